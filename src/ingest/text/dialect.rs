//! How a text file is written: its format, its columns and their layout.

use std::sync::Arc;

use flowsieve_udfs::scalar::label::snake_case;
use indexmap::IndexSet;

use super::chunks::Chunk;
use super::records::Syntax;
use super::rows::Rows;
use super::{delimited, json, zeek};
use crate::ingest::Options;
use crate::ingest::layout::filter::Filter;
use crate::ingest::layout::{self, Layout};
use crate::ingest::reader::NOT_A_TABLE;

/// A byte that UTF-8 never has.
const NO_QUOTE: u8 = 0xff;

#[derive(Debug)]
pub enum Format {
    Delimited,
    Arff,
    Zeek(zeek::Header),
    /// The first `seen` names were found in the file. The layout declares the rest.
    Json {
        seen: usize,
    },
}

#[derive(Debug)]
pub struct Dialect {
    pub format: Format,
    pub syntax: Syntax,
    pub names: Vec<String>,
    pub has_header: bool,
    /// The byte and line at which the rows begin.
    pub start: usize,
    pub first_line: u64,
    pub title_lines: u64,
    pub layout: Arc<Layout>,
    pub filter: Filter,
}

impl Dialect {
    /// Rows from the first line on.
    pub fn new(format: Format, syntax: Syntax, names: Vec<String>) -> Self {
        let (layout, filter) = Default::default();
        Self { format, syntax, names, has_header: false, start: 0, first_line: 1, title_lines: 0, layout, filter }
    }

    /// `constants` are the columns that the file's folders give it.
    pub fn sniff(head: &[u8], constants: &[(String, String)], options: &Options) -> Result<Self, String> {
        let mut dialect = match Self::of_log(head) {
            Some(log) => log,
            None if matches!(
                head.trim_ascii_start(),
                [b'{' | b'[', b'"' | b'{' | b'\n' | b'\r', ..] | [b'{', b' ', ..]
            ) =>
            {
                return Err(format!("{NOT_A_TABLE}: it is JSON, but not an object a line"));
            }
            None if head.starts_with(b"#separator ") => {
                return Err(format!("{NOT_A_TABLE}: it is a Zeek log without `#fields`"));
            }
            None => delimited::sniff(head, options)?,
        };
        dialect.layout = layout::choose(dialect.names.iter().chain(constants.iter().map(|(name, _)| name)), options)?;
        dialect.filter = Filter::new(&dialect.layout, &dialect.names);
        if let Format::Json { .. } = dialect.format {
            // Only the rows that the layout reads give columns.
            let all = std::mem::take(&mut dialect.names);
            dialect.learn(dialect.filter.columns().map(|column| all[column].clone()).collect());
            let mut kept = dialect.new_keys(head);
            kept.extend(dialect.names.drain(..));
            dialect.learn(all.into_iter().filter(|name| kept.contains(name)).collect());
        }
        if dialect.names.is_empty() { Err(format!("{NOT_A_TABLE}: it has no columns")) } else { Ok(dialect) }
    }

    /// Zeek's TSV or lines of JSON, before their layout is known.
    fn of_log(head: &[u8]) -> Option<Self> {
        let syntax = |separator| Syntax { separator, quote: NO_QUOTE, newline: b'\n' };
        if let Some(mut header) = zeek::Header::read(head) {
            let (syntax, names) = (syntax(header.separator), std::mem::take(&mut header.fields));
            return Some(Self::new(Format::Zeek(header), syntax, names));
        }
        let mut dialect =
            json::is_lines(head).then(|| Self::new(Format::Json { seen: 0 }, syntax(b'\t'), Vec::new()))?;
        dialect.names = dialect.new_keys(head).into_iter().collect();
        Some(dialect)
    }

    /// Whether `head` begins flows of a built-in layout.
    pub fn is_known(head: &[u8]) -> bool {
        Self::sniff(head, &[], &Options::default())
            .is_ok_and(|dialect| !dialect.layout.name.is_empty() && dialect.layout.holds_flows())
    }

    fn new_keys(&self, lines: &[u8]) -> IndexSet<String> {
        let chunk = Chunk::new(lines.to_vec(), 1, self);
        let mut rows = Rows::new(&chunk, self);
        while rows.next_block() {}
        rows.new_keys
    }

    /// Adds columns to JSON. It leaves out the keys that are unset, so a column with a declared type is always there.
    pub fn learn(&mut self, keys: IndexSet<String>) {
        let Format::Json { seen } = &mut self.format else { return };
        self.names.truncate(*seen);
        self.names.extend(keys);
        *seen = self.names.len();
        let present: Vec<String> = self.names.iter().map(|name| snake_case(name)).collect();
        let typed = self.layout.columns().filter(|(own, name, column)| {
            column.kind.is_some() && !present.contains(&snake_case(own)) && !present.contains(name)
        });
        self.names.extend(typed.map(|(own, ..)| own.to_owned()));
        self.filter = Filter::new(&self.layout, &self.names);
    }
}
