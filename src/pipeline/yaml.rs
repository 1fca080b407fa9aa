//! YAML as a tree whose nodes know their lines.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// A value has the line of its key.
    Map(IndexMap<String, Node>),
}

impl Node {
    /// On failure, the line and the cause.
    pub fn parse(text: &str) -> Result<Self, (usize, String)> {
        // Otherwise `no` and `on` would be booleans.
        let options = serde_saphyr::options! { strict_booleans: true };
        let content = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let cause = error.without_snippet().to_string();
            let cause = cause
                .split(" at line ")
                .next()
                .unwrap_or_default()
                .split(", set ")
                .next()
                .unwrap_or_default()
                .to_owned();
            (error.location().map_or(1, |place| place.line() as usize), cause)
        })?;
        Ok(Self { line: 1, content })
    }

    pub fn of(value: Value, line: usize) -> Self {
        let content = match value {
            Value::Array(items) => Content::List(items.into_iter().map(|item| Self::of(item, line)).collect()),
            Value::Object(entries) => {
                Content::Map(entries.into_iter().map(|(key, value)| (key, Self::of(value, line))).collect())
            }
            scalar => Content::Scalar(scalar),
        };
        Self { line, content }
    }

    pub fn value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::value).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.value())).collect(),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar(value) = &self.content { value.as_str() } else { None }
    }

    pub fn entries(&mut self) -> Option<&mut IndexMap<String, Self>> {
        if let Content::Map(entries) = &mut self.content { Some(entries) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Content::Map(entries) = &self.content { entries.get(key) } else { None }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Anything)
    }
}

struct Anything;

impl<'de> Visitor<'de> for Anything {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML value")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        let mut nodes = Vec::new();
        while let Some(item) = items.next_element::<Spanned<Content>>()? {
            nodes.push(Node { line: item.referenced.line() as usize, content: item.value });
        }
        Ok(Content::List(nodes))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Content, A::Error> {
        let mut nodes = IndexMap::new();
        while let Some((key, content)) = entries.next_entry::<Spanned<String>, Content>()? {
            nodes.insert(key.value, Node { line: key.referenced.line() as usize, content });
        }
        Ok(Content::Map(nodes))
    }
}
