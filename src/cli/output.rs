//! Results to standard output, or to a file.

use std::fmt::Display;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::arrow::json::writer::LineDelimited;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::arrow::{csv, json};

use crate::error::{Error, Result};
use crate::lake::row_groups::{self, RowGroup};
use crate::{parallel, resources};

const STDOUT: &str = "standard output";
/// A table is aligned this many rows at a time, so that a long result streams.
const PAGE_ROWS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// An array with an object for each row.
    Json,
    #[value(skip)]
    JsonLines,
    #[value(skip)]
    Parquet,
}

pub fn print(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(Error::io(STDOUT))
}

/// 1234567 as 1,234,567.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn print_rows(
    format: Format,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
) -> Result<()> {
    write(&mut io::stdout(), STDOUT, format, schema, batches)
}

/// Writes Parquet, JSON lines or CSV, by the file's extension.
pub fn save_rows(
    path: &Path,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
) -> Result<()> {
    let format = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("parquet") => Format::Parquet,
        Some("json") => Format::JsonLines,
        Some("csv") | None => Format::Csv,
        Some(_) => return Err(Error::Usage(format!("{}: name a .csv, .json or .parquet file", path.display()))),
    };
    save(path, |file| write(file, &path.display().to_string(), format, schema, batches))
}

/// The file appears whole, or what was there stays.
pub fn save(path: &Path, fill: impl FnOnce(&mut std::fs::File) -> Result<()>) -> Result<()> {
    let failed = || Error::io(path.display());
    // A device or a pipe, such as /dev/null, must not be replaced.
    if path.exists() && !path.is_file() {
        return fill(&mut std::fs::File::create(path).map_err(failed())?);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    std::fs::create_dir_all(folder).map_err(failed())?;
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder).map_err(failed())?;
    fill(draft.as_file_mut())?;
    draft.persist(path).map(drop).map_err(|error| failed()(error.error))
}

fn write(
    sink: &mut (impl Write + Send),
    name: &str,
    format: Format,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
) -> Result<()> {
    let threads = resources::get().threads;
    let mut batches = batches.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)).peekable();
    // An error at the start prints no header.
    if let Some(Err(error)) = batches.next_if(Result::is_err) {
        return Err(error);
    }
    if format == Format::Parquet {
        let mut file = row_groups::file(sink, schema)?;
        parallel::ordered(
            threads,
            row_groups::gather(batches),
            |run| RowGroup::encode(schema, &run),
            |group| group.append_to(&mut file),
        )?;
        return Ok(file.close().map(drop)?);
    }
    let mut put = |text: &[u8]| sink.write_all(text).map_err(Error::io(name));
    match format {
        Format::Csv => {
            put(&as_csv(&RecordBatch::new_empty(schema.clone()), true)?)?;
            parallel::ordered(threads, batches, |batch| as_csv(&batch, false), |text| put(&text))
        }
        Format::JsonLines => parallel::ordered(threads, batches, |batch| as_json_lines(&batch), |text| put(&text)),
        Format::Json => {
            let mut before = "";
            put(b"[")?;
            parallel::ordered(
                threads,
                batches,
                |batch| as_json(&batch),
                |text| put(std::mem::replace(&mut before, ",\n").as_bytes()).and_then(|()| put(&text)),
            )?;
            put(b"]\n")
        }
        _ => loop {
            let mut page: Vec<RecordBatch> = Vec::new();
            while page.iter().map(RecordBatch::num_rows).sum::<usize>() < PAGE_ROWS
                && let Some(batch) = batches.next()
            {
                page.push(batch?);
            }
            put(format!("{}\n", pretty_format_batches_with_schema(schema.clone(), &page)?).as_bytes())?;
            if batches.peek().is_none() {
                return Ok(());
            }
        },
    }
}

fn as_csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>> {
    // CSV has no lists or structs, so they are written as a table shows them.
    let flat = |(field, column): (&FieldRef, &ArrayRef)| -> Result<(String, ArrayRef)> {
        if !column.data_type().is_nested() {
            return Ok((field.name().clone(), column.clone()));
        }
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
        Ok((
            field.name().clone(),
            Arc::new(StringArray::from_iter_values((0..column.len()).map(|row| formatter.value(row).to_string()))),
        ))
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(flat).collect::<Result<Vec<_>>>()?;
    let mut writer = csv::WriterBuilder::new().with_header(header).build(Vec::new());
    writer.write(&RecordBatch::try_from_iter(columns)?)?;
    Ok(writer.into_inner())
}

fn as_json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = json::WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

/// The rows as objects, with commas between them.
fn as_json(batch: &RecordBatch) -> Result<Vec<u8>> {
    Ok(as_json_lines(batch)?.trim_ascii_end().split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b",\n"[..]))
}
