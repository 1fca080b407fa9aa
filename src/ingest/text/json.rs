//! JSON, an object a line, to cells. A nested object's values are columns named by their path.
//!
//! A general parser builds or converts each value. Here a value stays the bytes that it is, for
//! the same readers that delimited text has.

use std::borrow::Cow;

use datafusion::common::HashMap;
use indexmap::IndexSet;
use memchr::memchr2;

use crate::ingest::shape::MOST_COLUMNS;

/// Far above what any log nests.
const DEEPEST: usize = 32;

type Fault = &'static str;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value<'a> {
    /// A number, a flag, or a string without its quotes. Empty for null.
    Plain(&'a [u8]),
    /// A string with escapes, or an array.
    Json(&'a [u8]),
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
    names: &'a [String],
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
        Self { names, columns, values: Vec::new(), path: Vec::new(), expected: 0, unknown: Vec::new() }
    }

    pub fn read(&mut self, line: &'a [u8]) -> Result<(), Fault> {
        self.values.clear();
        self.values.resize(self.names.len(), Value::Plain(b""));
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
            Value::Plain(text) => Cow::Borrowed(text),
            Value::Json(json) => serde_json::from_slice::<String>(json)
                .or_else(|_| serde_json::from_slice::<Vec<String>>(json).map(|words| words.join(",")))
                .map_or(Cow::Borrowed(json), |text| Cow::Owned(text.into_bytes())),
        }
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
        let parent = self.path.len();
        loop {
            let (key, _) = cursor.string()?;
            cursor.take(b':').then_some(()).ok_or_else(|| cursor.fault())?;
            if cursor.peek() == Some(b'{') {
                self.path.extend(key.iter().chain(b"."));
                self.object(cursor, depth + 1)?;
            } else {
                let value = cursor.value()?;
                self.put(key, value);
            }
            self.path.truncate(parent);
            if !cursor.take(b',') {
                return cursor.take(b'}').then_some(()).ok_or_else(|| cursor.fault());
            }
        }
    }

    #[inline]
    fn put(&mut self, key: &[u8], value: Value<'a>) {
        let path = if self.path.is_empty() {
            key
        } else {
            self.path.extend(key);
            &self.path
        };
        let is_expected = self.names.get(self.expected).is_some_and(|name| name.as_bytes() == path);
        match if is_expected { Some(self.expected) } else { self.columns.get(path).copied() } {
            Some(column) => (self.values[column], self.expected) = (value, column + 1),
            None => self.unknown.extend(path.iter().chain(b"\n")),
        }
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

    /// What is between the quotes, and whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<(&'a [u8], bool), Fault> {
        self.take(b'"').then_some(()).ok_or_else(|| self.fault())?;
        let (start, mut escaped) = (self.at, false);
        loop {
            let found = self.line.get(self.at..).and_then(|rest| memchr2(b'"', b'\\', rest));
            self.at += found.ok_or("the JSON object is cut short")? + 1;
            if self.line[self.at - 1] == b'"' {
                return Ok((&self.line[start..self.at - 1], escaped));
            }
            (self.at, escaped) = (self.at + 1, true);
        }
    }

    #[inline(always)]
    fn value(&mut self) -> Result<Value<'a>, Fault> {
        let (first, start) = (self.peek(), self.at);
        match first {
            Some(b'"') => self.string().map(|(text, escaped)| match escaped {
                true => Value::Json(&self.line[start..self.at]),
                false => Value::Plain(text),
            }),
            Some(b'[') => {
                let mut values = serde_json::Deserializer::from_slice(&self.line[start..]).into_iter();
                let _: serde::de::IgnoredAny =
                    values.next().and_then(Result::ok).ok_or("an array is not valid JSON")?;
                self.at += values.byte_offset();
                Ok(Value::Json(&self.line[start..self.at]))
            }
            _ => {
                let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+');
                self.at += self.line[start..].iter().take_while(is_part).count();
                match &self.line[start..self.at] {
                    b"null" => Ok(Value::Plain(b"")),
                    word @ ([b'0'..=b'9' | b'-', ..] | b"true" | b"false" | b"NaN" | b"Infinity") => {
                        Ok(Value::Plain(word))
                    }
                    _ => Err(self.fault()),
                }
            }
        }
    }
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
