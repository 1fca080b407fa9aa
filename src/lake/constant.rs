//! A text column with one value, such as a file's name. Parquet's own writer would hash and compare it once a row.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int8DictionaryArray, StringArray};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::types::ColumnDescPtr;

use crate::error::Result;

/// A column that a [`TableWriter`](super::writer::TableWriter) takes in place of text. Without rows it is
/// plain text, so that an empty batch has its table's schema.
pub fn column(value: &str, rows: usize) -> ArrayRef {
    match rows {
        0 => Arc::new(StringArray::new_null(0)),
        _ => Arc::new(Int8DictionaryArray::new(vec![0; rows].into(), Arc::new(StringArray::from(vec![value])))),
    }
}

/// The one value of such a column, or of plain text that only repeats it.
pub fn value(column: &dyn Array) -> Option<&str> {
    if let Some(text) = column.as_string_opt::<i32>().filter(|text| !text.is_empty() && text.null_count() == 0) {
        let (offsets, first) = (text.value_offsets(), text.value(0));
        let bytes = &text.value_data()[offsets[0] as usize..offsets[text.len()] as usize];
        let repeats = bytes.len() == first.len() * text.len() && bytes.starts_with(&bytes[first.len()..]);
        return (repeats && offsets.windows(2).all(|pair| (pair[1] - pair[0]) as usize == first.len()))
            .then_some(first);
    }
    let values = column.as_dictionary_opt::<Int8Type>().filter(|_| column.null_count() == 0)?.values();
    values.as_string_opt::<i32>().filter(|values| values.len() == 1)?.iter().next()?
}

/// The column chunk of an optional column: a dictionary of the value, and one run of it.
pub fn encode(column: ColumnDescPtr, value: &str, rows: usize) -> Result<(Bytes, ColumnCloseResult)> {
    let with_length = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    // A run is twice its length in LEB128, as postcard writes a number, and then its value.
    let run = |of: u8| postcard::to_allocvec(&(2 * rows, of)).expect("numbers are serialisable");
    // Every row is defined, and has the index 0 in one bit.
    let data = [with_length(&run(1)), vec![1], run(0)].concat();
    let dictionary = with_length(value.as_bytes()).into();
    let pages = [
        Page::DictionaryPage { buf: dictionary, num_values: 1, encoding: Encoding::PLAIN, is_sorted: false },
        Page::DataPage {
            buf: data.into(),
            num_values: rows as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        },
    ];
    let (mut sink, mut data_offset) = (TrackedWrite::new(Vec::new()), 0);
    for page in pages {
        let bytes = page.buffer().len();
        data_offset = SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, bytes))?.offset;
    }
    let bytes = Bytes::from(sink.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(column)
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_num_values(rows as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(bytes.len() as i64)
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(data_offset as i64)
        .set_statistics(Statistics::byte_array(Some(value.into()), Some(value.into()), None, Some(0), false))
        .build()?;
    let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
    Ok((
        bytes,
        ColumnCloseResult {
            bytes_written,
            rows_written,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        },
    ))
}
