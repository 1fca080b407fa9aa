//! JSON, an object a line, to cells. A nested object's values are columns named by their path.
//!
//! A general parser builds or converts each value. Here a value stays the bytes that it is, for
//! the same readers that delimited text has.

use std::borrow::Cow;

use datafusion::common::HashMap;
use indexmap::IndexSet;
use memchr::memchr2;

use super::cells::append;
use crate::ingest::shape::MOST_COLUMNS;

/// Far above what any log nests.
const DEEPEST: usize = 32;

type Fault = &'static str;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value<'a> {
    /// A number, a flag, or a string without its quotes: the line from there on, and its length. Empty for null.
    Plain(&'a [u8], usize),
    /// A string with escapes, or an array.
    Json(&'a [u8]),
}

const NULL: Value = Value::Plain(&[0; 32], 0);

/// `"name":` and the mask of its bytes, which matches nothing if it is too long.
struct Spelling {
    bytes: [u128; 2],
    mask: [u128; 2],
    length: usize,
}

impl Spelling {
    fn new(name: &str) -> Self {
        let written = format!("\"{name}\":");
        let words =
            |byte: &dyn Fn(usize) -> u8| [0, 16].map(|at| u128::from_le_bytes(std::array::from_fn(|i| byte(at + i))));
        let bytes = words(&|i| written.as_bytes().get(i).copied().unwrap_or(0));
        Self {
            bytes,
            mask: words(&|i| if i < written.len() && written.len() <= 32 { 0xff } else { 0 }),
            length: written.len(),
        }
    }

    #[inline(always)]
    fn begins(&self, text: &[u8; 32]) -> bool {
        let halves = text.as_chunks::<16>().0;
        (0..2).fold(true, |same, i| same & (u128::from_le_bytes(halves[i]) & self.mask[i] == self.bytes[i]))
    }
}

/// Whether most of the first lines are objects.
pub fn is_lines(head: &[u8]) -> bool {
    let lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).take(20);
    let is_object = |line: &[u8]| line.starts_with(b"{") && line.ends_with(b"}");
    let balance: i32 = lines.map(|line| if is_object(line) { 1 } else { -1 }).sum();
    balance >= 0 && head.contains(&b'}')
}

/// Sorts the values of one object after another into known columns.
pub struct Objects<'a> {
    spellings: Vec<Spelling>,
    columns: HashMap<&'a [u8], usize>,
    values: Vec<Value<'a>>,
    path: Vec<u8>,
    /// The likely column of the next key.
    expected: usize,
    /// The last object's keys that are no columns, each ended by a line feed.
    unknown: Vec<u8>,
}

impl<'a> Objects<'a> {
    pub fn new(names: &'a [String]) -> Self {
        let columns = names.iter().enumerate().map(|(column, name)| (name.as_bytes(), column)).collect();
        let spellings = names.iter().map(|name| Spelling::new(name)).collect();
        Self { spellings, columns, values: Vec::new(), path: Vec::new(), expected: 0, unknown: Vec::new() }
    }

    pub fn read(&mut self, line: &'a [u8]) -> Result<(), Fault> {
        self.values.clear();
        self.values.resize(self.spellings.len(), NULL);
        self.path.clear();
        self.unknown.clear();
        self.expected = 0;
        let mut cursor = Cursor { line, at: 0 };
        if cursor.peek() != Some(b'{') {
            return Err("the line is no JSON object");
        }
        self.object(&mut cursor, 0)?;
        cursor.peek().map_or(Ok(()), |_| Err("text follows the JSON object"))
    }

    /// A string is unescaped, and an array of strings is joined by commas, as in Zeek's TSV.
    #[inline]
    pub fn cell(&self, column: usize) -> Cow<'a, [u8]> {
        match self.values[column] {
            Value::Plain(rest, length) => Cow::Borrowed(&rest[..length]),
            Value::Json(json) => serde_json::from_slice::<String>(json)
                .or_else(|_| serde_json::from_slice::<Vec<String>>(json).map(|words| words.join(",")))
                .map_or(Cow::Borrowed(json), |text| Cow::Owned(text.into_bytes())),
        }
    }

    /// Appends each cell and one more byte to `cells`, and where that ends to `bounds`.
    pub fn write_cells(&self, cells: &mut Vec<u8>, bounds: &mut Vec<u32>) {
        bounds.extend(self.values.iter().enumerate().map(|(column, value)| {
            match *value {
                Value::Plain(rest, length) => append(cells, rest, length + 1),
                Value::Json(_) => cells.extend(self.cell(column).iter().chain(b",")),
            }
            cells.len() as u32
        }));
    }

    /// Adds the last object's keys that are no columns, up to one more than a table may have.
    pub fn add_unknown(&self, keys: &mut IndexSet<String>) {
        for key in self.unknown.split_inclusive(|&byte| byte == b'\n') {
            let key = String::from_utf8_lossy(&key[..key.len() - 1]);
            if keys.len() <= MOST_COLUMNS && !keys.contains(key.as_ref()) && !self.columns.contains_key(key.as_bytes())
            {
                keys.insert(key.into_owned());
            }
        }
    }

    fn object(&mut self, cursor: &mut Cursor<'a>, depth: usize) -> Result<(), Fault> {
        if depth > DEEPEST {
            return Err("the JSON is nested more than 32 deep");
        }
        cursor.at += 1;
        if cursor.take(b'}') {
            return Ok(());
        }
        loop {
            match self.foreseen(cursor).filter(|_| depth == 0) {
                Some(column) => {
                    cursor.at += self.spellings[column].length;
                    (self.values[column], self.expected) = (cursor.value()?, column + 1);
                }
                None => self.member(cursor, depth)?,
            }
            if !cursor.take(b',') {
                return cursor.take(b'}').then_some(()).ok_or_else(|| cursor.fault());
            }
        }
    }

    /// The column of the next key, if it is one of the few that are likely to come next, and holds no object.
    #[inline(always)]
    fn foreseen(&self, cursor: &mut Cursor) -> Option<usize> {
        cursor.peek();
        let (text, after) =
            (cursor.line[cursor.at..].first_chunk()?, |column: usize| cursor.at + self.spellings[column].length);
        let column =
            (self.expected..self.spellings.len()).take(5).find(|&column| self.spellings[column].begins(text))?;
        let value = cursor.line[after(column)..].trim_ascii_start();
        (value.first() != Some(&b'{')).then_some(column)
    }

    fn member(&mut self, cursor: &mut Cursor<'a>, depth: usize) -> Result<(), Fault> {
        let (parent, (key, length, _)) = (self.path.len(), cursor.string()?);
        self.path.extend_from_slice(&key[..length]);
        cursor.take(b':').then_some(()).ok_or_else(|| cursor.fault())?;
        if cursor.peek() == Some(b'{') {
            self.path.push(b'.');
            self.object(cursor, depth + 1)?;
        } else {
            match (cursor.value()?, self.columns.get(self.path.as_slice())) {
                (value, Some(&column)) => (self.values[column], self.expected) = (value, column + 1),
                (_, None) => self.unknown.extend(self.path.iter().chain(b"\n")),
            }
        }
        self.path.truncate(parent);
        Ok(())
    }
}

struct Cursor<'a> {
    line: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    /// The next byte that is no space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.line.get(self.at)? {
                b' ' | b'\t' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn fault(&self) -> Fault {
        if self.at >= self.line.len() { "the JSON object is cut short" } else { "the line is not valid JSON" }
    }

    /// The line after the opening quote, the length up to the closing one, and whether that has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<(&'a [u8], usize, bool), Fault> {
        self.take(b'"').then_some(()).ok_or_else(|| self.fault())?;
        let (start, mut escaped) = (self.at, false);
        loop {
            let found = self.line.get(self.at..).and_then(|rest| first_of(rest, [b'"', b'\\']));
            self.at += found.ok_or("the JSON object is cut short")? + 1;
            if self.line[self.at - 1] == b'"' {
                return Ok((&self.line[start..], self.at - 1 - start, escaped));
            }
            (self.at, escaped) = (self.at + 1, true);
        }
    }

    #[inline(always)]
    fn value(&mut self) -> Result<Value<'a>, Fault> {
        let (first, start) = (self.peek(), self.at);
        match first {
            Some(b'"') => self.string().map(|(rest, length, escaped)| match escaped {
                true => Value::Json(&self.line[start..self.at]),
                false => Value::Plain(rest, length),
            }),
            Some(b'[') => {
                let mut values = serde_json::Deserializer::from_slice(&self.line[start..]).into_iter();
                let _: serde::de::IgnoredAny =
                    values.next().and_then(Result::ok).ok_or("an array is not valid JSON")?;
                self.at += values.byte_offset();
                Ok(Value::Json(&self.line[start..self.at]))
            }
            _ => {
                let rest = &self.line[start..];
                self.at += first_of(rest, [b',', b'}']).unwrap_or(rest.len());
                match self.line[start..self.at].trim_ascii_end() {
                    _ if self.at == self.line.len() => Err(self.fault()),
                    word @ ([b'0'..=b'9']
                    | [b'0'..=b'9' | b'-', .., b'0'..=b'9']
                    | b"true"
                    | b"false"
                    | b"NaN"
                    | b"Infinity"
                    | b"-Infinity") => Ok(Value::Plain(rest, word.len())),
                    b"null" => Ok(NULL),
                    _ => Err(self.fault()),
                }
            }
        }
    }
}

/// Where the first of two bytes is. Most values are too short to pay for a call.
#[inline(always)]
fn first_of(text: &[u8], [a, b]: [u8; 2]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let zeros = |word: u64| word.wrapping_sub(ONES) & !word & ONES << 7;
    let (words, _) = text.as_chunks::<8>();
    for (nth, word) in words.iter().take(4).map(|word| u64::from_le_bytes(*word)).enumerate() {
        let found = zeros(word ^ (ONES * u64::from(a))) | zeros(word ^ (ONES * u64::from(b)));
        if found != 0 {
            return Some(8 * nth + found.trailing_zeros() as usize / 8);
        }
    }
    memchr2(a, b, text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn cells_are_what_serde_wrote(text in any::<String>(), number in any::<i64>(), words in prop::collection::vec("[a\"\\]]{1,3}", 0..3)) {
            let line = json!({"extra": [{"x": "]"}], "b": {"c": number, "d": null}, "a": text, "e": words}).to_string();
            let names = ["a", "b.c", "b.d", "e", "absent"].map(String::from);
            let (mut objects, mut unknown) = (Objects::new(&names), IndexSet::new());
            objects.read(line.as_bytes()).unwrap();
            objects.add_unknown(&mut unknown);
            let cells: Vec<_> = (0..5).map(|column| String::from_utf8(objects.cell(column).into()).unwrap()).collect();
            prop_assert_eq!(cells, [text, number.to_string(), String::new(), words.join(","), String::new()]);
            prop_assert_eq!(unknown.into_iter().collect::<Vec<_>>(), ["extra"]);
            for end in 0..line.len() {
                prop_assert!(objects.read(&line.as_bytes()[..end]).is_err());
            }
        }
    }
}
