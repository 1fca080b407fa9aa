use std::path::{Path, PathBuf};

use datafusion::arrow::datatypes::Schema;
use serde_json::json;

use super::Common;
use super::ingest::{add_to, exit, table_name, warn_if_hiding};
use super::output::{Format, count, print, print_rows, save_rows};
use crate::error::{Error, Exit, Result};
use crate::ingest::direct::{self, Direct};
use crate::ingest::{Options, Request};
use crate::lake::Lake;
use crate::lake::manifest::{PUBLIC, Recipe, Stamp, digest};
use crate::models::bundle::Bundle;
use crate::models::detector::{Detector, scored_schema};
use crate::pipeline::new_run_id;
use crate::resources;
use crate::scoring::feed::{Feed, Rows};
use crate::scoring::history::History;
use crate::scoring::{self, Scorer};
use crate::sql::{Scope, Session, quoted};
use crate::stages::Job;

/// The table that the files are read into, in a lake that is then thrown away.
const INPUT: &str = "input";

#[derive(clap::Args)]
pub struct Score {
    /// A model of the lake, such as detector or kdd99.detector@2, or an exported file.
    model: String,
    /// Files, folders, globs or URLs.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// Add the scored rows to a table of the lake. The files' own rows go to TABLE_input.
    #[arg(long, value_name = "TABLE", value_parser = table_name, conflicts_with = "output")]
    into: Option<String>,
    /// Write a .csv, .json or .parquet file, in place of CSV on standard output.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

fn is_file(model: &str) -> bool {
    Path::new(model).is_file() || model.contains('/') || model.ends_with(".safetensors")
}

/// An exported file, or else a model of the lake.
pub fn find_bundle(model: &str, common: &Common) -> Result<Bundle> {
    if is_file(model) {
        return Bundle::from_bytes(&std::fs::read(model).map_err(|error| Error::input(model, error))?, model);
    }
    let lake = common.lake()?;
    scoring::find_bundle(&lake, model, lake.manifest.default_pipeline.as_deref())
}

impl Score {
    pub fn run(&self, common: &Common) -> Result<Exit> {
        let mut detector = scoring::load(find_bundle(&self.model, common)?)?;
        if self.into.is_some() && is_file(&self.model) {
            // This lake may have another model of its name and version, which `shap` must not take for it.
            detector.card.name.clone_from(&self.model);
        }
        // Spelling belongs to a file, and the meaning of its columns to the model.
        let (given, trained) = (self.options.clone(), detector.card.reading.clone());
        let options = Options { label_is_optional: given.label.is_none(), ..given }.or(Options {
            dates: None,
            decimal: None,
            sensor: None,
            captures: None,
            ..trained
        });
        let request = Request { paths: &self.paths, only: &[], options: &options, mirror: false };
        match &self.into {
            Some(table) => store(common, detector, &request, table),
            None => self.emit(common, detector, &request),
        }
    }

    fn emit(&self, common: &Common, detector: Detector, request: &Request) -> Result<Exit> {
        if let Some(input) = direct::only_parquet(request)? {
            let file = Direct::open(&input, request.options)?;
            detector.deriver.check(file.schema()?.as_ref()).map_err(|cause| input.error(cause))?;
            self.refuse_overwriting([&input.stamp].into_iter())?;
            self.write(common, detector, file.schema()?.as_ref(), |only| Ok(Box::new(file.rows(only.is_none())?)))?;
            return Ok(Exit::Done);
        }
        let spill = &resources::get().temp_dir;
        let folder = tempfile::tempdir_in(spill).map_err(Error::io(spill.display()))?;
        let mut lake = Lake::open(&folder.path().to_string_lossy())?;
        let (table, report) = add_to(&mut lake, INPUT, request, |columns| detector.deriver.check(columns))?;
        self.refuse_overwriting(table.ledger.sources.iter().flat_map(|source| &source.stamps))?;
        let session = Session::new(&lake, Scope::Pipeline(PUBLIC))?;
        // A file of several dates has been split, and is put back in its order.
        let is_split = table.files.windows(2).any(|pair| pair[0].origin == pair[1].origin);
        self.write(common, detector, &table.schema(), |only| {
            let table = table.with_columns(|name| only.is_none_or(|only| only.iter().any(|column| column == name)));
            let columns: Vec<String> = table.columns.iter().map(|column| quoted(&column.name)).collect();
            Ok(match is_split {
                true => {
                    Box::new(session.query(&format!("SELECT {} FROM {INPUT} ORDER BY row_id", columns.join(", ")))?)
                }
                false => Box::new(session.scan(&lake.store, &table)?),
            })
        })?;
        Ok(exit(&report))
    }

    fn refuse_overwriting<'a>(&self, mut read: impl Iterator<Item = &'a Stamp>) -> Result<()> {
        match self.output.as_ref().and_then(|output| output.canonicalize().ok()) {
            Some(output) if read.any(|stamp| output == Path::new(&stamp.location)) => {
                Err(Error::Usage(format!("--output {} is one of the files to score; name another", output.display())))
            }
            _ => Ok(()),
        }
    }

    /// `read` gives the rows, always in one order; where it is given columns, it may leave the others out.
    fn write<'a>(
        &self,
        common: &Common,
        detector: Detector,
        columns: &Schema,
        read: impl Fn(Option<&[String]>) -> Result<Rows<'a>>,
    ) -> Result<()> {
        let task = Session::empty()?.context.task_ctx();
        let history = History::gather(&detector, &Feed::of_whole(|columns| read(Some(columns)), &task))?;
        let (schema, scorer, mut rows) = (scored_schema(columns), Scorer::new(detector, Some(&new_run_id())), 0);
        let scored = Scorer::score_all(scorer, read(None)?, history);
        let scored = scored.inspect(|batch| rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64));
        let Some(path) = &self.output else {
            return print_rows(if common.json { Format::Json } else { Format::Csv }, &schema, scored);
        };
        save_rows(path, &schema, scored)?;
        announce(common, rows, "output", &path.display().to_string())
    }
}

fn store(common: &Common, detector: Detector, request: &Request, name: &str) -> Result<Exit> {
    let (mut lake, input) = (common.lake()?, format!("{name}_input"));
    if lake.manifest.table(PUBLIC, name).is_some_and(|table| !table.ledger.sources.is_empty()) {
        return Err(Error::Usage(format!("`ingest` made the table `{name}`; name another")));
    }
    let (rows, report) = add_to(&mut lake, &input, request, |columns| detector.deriver.check(columns))?;
    let (session, before) = (Session::new(&lake, Scope::Pipeline(PUBLIC))?, lake.manifest.table(PUBLIC, name).cloned());
    let recipe: Recipe = [("the model".to_owned(), digest(&detector.card))].into();
    let job = Job {
        lake: &mut lake,
        session: &session,
        schema: PUBLIC,
        name,
        run_id: &new_run_id(),
        recipe: &recipe,
        tables: vec![(input.clone(), rows)],
        reading: Options::default(),
        gaps: Default::default(),
    };
    let scored = job.score(&input, detector)?;
    if !lake.replace_table(PUBLIC, name, before.as_ref(), &scored)? {
        return Err(Error::Lake(format!("another command has just written `{name}`; run this one again")));
    }
    warn_if_hiding(&lake, name);
    announce(common, scored.rows(), "table", name)?;
    Ok(exit(&report))
}

fn announce(common: &Common, rows: u64, key: &str, place: &str) -> Result<()> {
    if common.json {
        print(json!({"status": "ok", key: place, "rows": rows}))
    } else {
        print(format!("{place}: {} scored rows", count(rows)))
    }
}
