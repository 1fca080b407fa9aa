//! How a delimited table is written, from its beginning: separator, line ends, titles and header.

use std::collections::BTreeMap;

use super::cells::unquote;
use super::dialect::{Dialect, Format};
use super::records::{Splitter, Syntax};
use super::survey::is_value;
use crate::ingest::Options;
use crate::ingest::layout::{self, public};
use crate::ingest::reader::NOT_A_TABLE;

/// Enough to outweigh any title.
const SAMPLE_RECORDS: usize = 200;

struct Line {
    start: (usize, u64),
    end: (usize, u64),
    cells: Vec<String>,
}

impl Line {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

pub fn sniff(head: &[u8], options: &Options) -> Result<Dialect, String> {
    let newline = if head.contains(&b'\n') { b'\n' } else { b'\r' };
    if let Some(arff) = arff(head, newline) {
        return Ok(arff);
    }
    // Most lines of one width wins. On a tie a comma loses, since it also occurs in numbers.
    let candidates = [b' ', b',', b'|', b';', b'\t'].map(|separator| {
        let syntax = Syntax { separator, quote: b'"', newline };
        let lines = lines(head, syntax);
        let mut widths: BTreeMap<usize, usize> = BTreeMap::new();
        lines
            .iter()
            .filter(|line| line.cells.len() > 1)
            .for_each(|line| *widths.entry(line.cells.len()).or_default() += 1);
        let (width, count) = widths.into_iter().max_by_key(|&(_, count)| count).unwrap_or((1, 0));
        // Prose has spaces and commas too, but not the same number in line after line.
        let enough =
            if separator == b' ' { count > 2 && count * 10 >= lines.len() * 9 } else { count * 3 > lines.len() };
        (enough && count > 0).then_some((syntax, lines, width, count))
    });
    let best = candidates.into_iter().flatten().max_by_key(|(syntax, _, _, count)| (syntax.separator != b' ', *count));
    // A list of single words, such as addresses, is a table of one column.
    let best = best.or_else(|| {
        let syntax = Syntax { separator: b',', quote: b'"', newline };
        let lines = lines(head, syntax);
        (lines.len() > 1 && lines.iter().all(|line| line.cells.len() == 1 && !line.cells[0].contains(' ')))
            .then_some((syntax, lines, 1, 0))
    });
    let (syntax, lines, width, _) =
        best.ok_or_else(|| format!("{NOT_A_TABLE}: no comma, semicolon, tab, bar or space divides its lines alike"))?;

    let is_wide = |line: &Line| line.filled() > 1 && line.filled() * 2 >= width;
    let is_names = |line: &Line| is_wide(line) && !line.cells.iter().any(|cell| is_value(cell.as_bytes()));
    let fitting = lines.iter().position(|line| line.cells.len() == width && is_wide(line));
    let mut first = fitting.or_else(|| lines.iter().position(|line| line.cells.len() == width)).unwrap_or(0);
    // A title as wide as the table stands right above a line that looks more like a header.
    let likeness = |line: &Line| {
        (
            line.cells.iter().filter(|cell| public::name_of(cell).is_some()).count(),
            !line.cells[0].starts_with('#'),
            line.filled(),
        )
    };
    while lines
        .get(first + 1)
        .is_some_and(|next| is_names(next) && next.cells.len() == width && likeness(next) > likeness(&lines[first]))
    {
        first += 1;
    }
    let header = if is_header(&lines[first], &lines[first + 1..]) {
        Some(first)
    } else {
        lines[..first].iter().rposition(is_names)
    };
    let Some(header) = header else {
        // A damaged first row is a reject, not a title.
        let damaged = lines[..first].iter().rev().take_while(|line| line.cells.len() * 2 > width).count();
        let (start, first_line) = lines[first - damaged].start;
        let rows: Vec<&[String]> = lines[first..].iter().map(|line| line.cells.as_slice()).collect();
        let ends_in_separator = rows.iter().all(|row| row.last().is_some_and(String::is_empty));
        let names = layout::names_for(rows[0].len() - usize::from(ends_in_separator), &rows, options);
        return Ok(Dialect {
            start,
            first_line,
            title_lines: first_line - 1,
            ..Dialect::new(Format::Delimited, syntax, names)
        });
    };
    let Line { start: (_, line), end: (start, first_line), cells } = &lines[header];
    let mut names = cells.clone();
    while names.len() > width && names.last().is_some_and(String::is_empty) {
        names.pop();
    }
    Ok(Dialect {
        has_header: true,
        start: (*start).min(head.len()),
        first_line: *first_line,
        title_lines: line - 1,
        ..Dialect::new(Format::Delimited, syntax, names)
    })
}

/// Weka's format: `@attribute NAME TYPE` lines, then `@data`.
fn arff(head: &[u8], newline: u8) -> Option<Dialect> {
    let (mut names, mut start, mut quote) = (Vec::new(), 0, b'\'');
    for (index, line) in head.split_inclusive(|&byte| byte == newline).enumerate() {
        start += line.len();
        let line = String::from_utf8_lossy(line);
        let (keyword, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        match keyword.to_lowercase().as_str() {
            "@attribute" => {
                let rest = rest.trim_start();
                let quoted = ['\'', '"'].into_iter().find_map(|quote| rest.strip_prefix(quote)?.split(quote).next());
                names.push(quoted.or_else(|| rest.split([' ', '\t', '{']).next())?.to_owned());
            }
            "@data" if !names.is_empty() => {
                head[start..]
                    .iter()
                    .find(|byte| matches!(byte, b'\'' | b'"'))
                    .into_iter()
                    .for_each(|&used| quote = used);
                let syntax = Syntax { separator: b',', quote, newline };
                return Some(Dialect {
                    start,
                    first_line: index as u64 + 2,
                    ..Dialect::new(Format::Arff, syntax, names)
                });
            }
            other if other.is_empty() || other == "@relation" || other.starts_with('%') => {}
            _ => return None,
        }
    }
    None
}

/// The first lines that hold anything.
fn lines(head: &[u8], syntax: Syntax) -> Vec<Line> {
    let mut splitter = Splitter::new(head, syntax, 1);
    let all = std::iter::from_fn(|| {
        let start = (splitter.at, splitter.line);
        let record = splitter.next_record()?;
        let cell =
            |i| String::from_utf8_lossy(unquote(splitter.cell(record, i), syntax.quote).trim_ascii()).into_owned();
        Some(Line { start, end: (splitter.at, splitter.line), cells: (0..record.cells).map(cell).collect() })
    });
    all.filter(|line| line.filled() > 0).take(SAMPLE_RECORDS).collect()
}

/// Whether `line` has words where the rows below it have numbers and times.
fn is_header(line: &Line, below: &[Line]) -> bool {
    let has_value = |line: &Line, i: usize| line.cells.get(i).is_some_and(|cell| is_value(cell.as_bytes()));
    let valued: Vec<usize> = (0..line.cells.len())
        .filter(|&i| below.iter().filter(|row| has_value(row, i)).count() * 2 > below.len())
        .collect();
    let own = |columns: &mut dyn Iterator<Item = usize>| columns.filter(|&i| has_value(line, i)).count();
    if valued.is_empty() {
        return own(&mut (0..line.cells.len())) * 2 < line.cells.len();
    }
    // pandas numbers the columns that have no names.
    let numbers: Vec<usize> = line.cells.iter().filter_map(|cell| cell.parse().ok()).collect();
    let is_numbered = numbers.len() > 2
        && numbers.len() == own(&mut (0..line.cells.len()))
        && numbers.iter().copied().eq(0..numbers.len());
    let words = valued
        .iter()
        .filter(|&&i| !has_value(line, i) && !super::numbers::is_missing(line.cells[i].as_bytes()))
        .count();
    is_numbered || words > own(&mut valued.iter().copied())
}
