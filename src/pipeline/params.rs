//! A pipeline's params, and their values in its settings and SQL.

use flowsieve_udfs::suggest;
use indexmap::IndexMap;
use serde_json::Value;

use super::yaml::{Content, Node};
use crate::error::{Error, Result};
use crate::sql::diagnose::Finding;

#[derive(Debug, Default)]
pub struct Params {
    /// NULL is a param that has no value.
    pub values: IndexMap<String, Value>,
    /// The names that `--set` gave.
    given: Vec<String>,
}

/// A value from the command line: a number, a flag, a list or a map if it reads as one, and else text.
pub fn read_value(text: &str) -> Value {
    let parsed = Node::parse(text).ok().map(|node| node.value());
    // `007` and `1.10` stay as they were typed.
    let is_exact = |value: &Value| match value {
        Value::Number(number) => number.to_string() == text || (number.is_f64() && text.contains('e')),
        Value::Bool(_) | Value::Null => matches!(text, "true" | "false" | "null"),
        Value::Array(_) | Value::Object(_) => text.starts_with(['[', '{']),
        Value::String(_) => false,
    };
    parsed.filter(is_exact).unwrap_or_else(|| text.into())
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Params {
    /// Each declared param is its default, or `{default: ..., choices: [...]}`.
    pub fn new(declared: Option<&Node>, set: &[(&str, &str)]) -> Result<Self> {
        let declared = declared.map(Node::value).and_then(|declared| declared.as_object().cloned()).unwrap_or_default();
        let default = |declared: &Value| {
            if declared.get("choices").is_some() { declared["default"].clone() } else { declared.clone() }
        };
        let mut params = Self {
            values: declared.iter().map(|(name, declared)| (name.clone(), default(declared))).collect(),
            given: Vec::new(),
        };
        for &(name, text) in set {
            let refuse = |cause: String| Error::Usage(format!("--set {name}={text}: {cause}"));
            let value = match params.values.get(name) {
                None => {
                    return Err(refuse(format!(
                        "the pipeline has no param `{name}`; {}",
                        suggest::hint(name, declared.keys())
                    )));
                }
                Some(Value::String(_)) => text.into(),
                Some(Value::Number(_)) => {
                    text.parse().map(Value::Number).map_err(|_| refuse(format!("`{name}` is a number")))?
                }
                Some(Value::Bool(_)) => {
                    text.parse().map(Value::Bool).map_err(|_| refuse(format!("`{name}` is true or false")))?
                }
                Some(_) => read_value(text),
            };
            if let Some(choices) = declared[name]["choices"].as_array().filter(|choices| !choices.contains(&value)) {
                return Err(refuse(suggest::hint(text, choices.iter().map(shown))));
            }
            params.values.insert(name.to_owned(), value);
            params.given.push(name.to_owned());
        }
        Ok(params)
    }

    /// Whether a setting begins with a value from the command line.
    pub fn begins_with_given(&self, text: &str) -> bool {
        self.given.iter().any(|name| text.starts_with(&format!("${{{name}}}")))
    }

    /// The param that is a setting's whole value, if it has no value.
    pub fn unset<'a>(&self, node: &'a Node) -> Option<&'a str> {
        whole_reference(node.text()?).filter(|name| self.values.get(*name).is_some_and(Value::is_null))
    }

    fn value(&self, name: &str, line: usize) -> Result<&Value, Finding> {
        let unknown = || Finding {
            line,
            message: format!("there is no param `{name}`"),
            suggestion: Some(suggest::hint(name, self.values.keys())),
        };
        self.values.get(name).ok_or_else(unknown)
    }

    fn text(&self, name: &str, line: usize) -> Result<String, Finding> {
        match self.value(name, line)? {
            Value::Null => Err(needs_value(name, line)),
            value => Ok(shown(value)),
        }
    }

    /// Replaces each `${name}` in a setting. One that is the whole value keeps its type.
    pub fn fill(&self, node: &mut Node, findings: &mut Vec<Finding>) {
        let line = node.line;
        match &mut node.content {
            Content::Scalar(Value::String(text)) => {
                let filled = match whole_reference(text) {
                    Some(name) => {
                        self.value(name, line).cloned().map_err(|finding| findings.push(finding)).unwrap_or_default()
                    }
                    None => replace(text, findings, |name, _| self.text(name, line)).into(),
                };
                *node = Node::of(filled, line);
            }
            Content::Scalar(_) => {}
            Content::List(items) => items.iter_mut().for_each(|item| self.fill(item, findings)),
            Content::Map(entries) => {
                entries.retain(|_, node| self.unset(node).is_none());
                entries.values_mut().for_each(|node| self.fill(node, findings));
            }
        }
    }

    /// Replaces each `${name}` in SQL so that its value stays a value: a literal where it stands
    /// alone, and escaped inside quotes.
    pub fn fill_sql(&self, sql: &str, findings: &mut Vec<Finding>) -> String {
        let (mut within, mut scanned, mut line) = ("", 0, 1);
        replace(sql, findings, |name, at| {
            within = enclosure(within, &sql[scanned..at]);
            line += sql[scanned..at].matches('\n').count();
            scanned = at;
            match within {
                "" => self.value(name, line).map(literal),
                "'" | "\"" | "`" => self.text(name, line).map(|text| text.replace(within, &within.repeat(2))),
                _ => Ok(String::new()),
            }
        })
    }
}

pub fn needs_value(name: &str, line: usize) -> Finding {
    Finding {
        line,
        message: format!("the param `{name}` has no value"),
        suggestion: Some(format!("give it one with --set {name}=...")),
    }
}

fn whole_reference(text: &str) -> Option<&str> {
    text.strip_prefix("${")?.strip_suffix('}').filter(|name| !name.contains('}'))
}

/// `value` gets each name and its place in `text`.
fn replace(
    text: &str,
    findings: &mut Vec<Finding>,
    mut value: impl FnMut(&str, usize) -> Result<String, Finding>,
) -> String {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        filled += before;
        match value(name, text.len() - rest.len() + before.len()) {
            Ok(value) => filled += &value,
            Err(finding) => findings.push(finding),
        }
        rest = after;
    }
    filled + rest
}

/// What closes the quote or comment that is open after `sql`, given what closes the one open before it.
fn enclosure(mut closer: &'static str, mut sql: &str) -> &'static str {
    const PAIRS: [(&str, &str); 5] = [("'", "'"), ("\"", "\""), ("`", "`"), ("--", "\n"), ("/*", "*/")];
    while let Some(first) = sql.chars().next() {
        let step = match closer {
            "" => PAIRS.into_iter().find(|(opener, _)| sql.starts_with(opener)),
            _ => sql.starts_with(closer).then_some((closer, "")),
        };
        sql = &sql[step.map_or(first.len_utf8(), |(token, _)| token.len())..];
        closer = step.map_or(closer, |(_, next)| next);
    }
    closer
}

fn literal(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(literal).collect::<Vec<_>>().join(", "),
        // After a minus sign, another would begin a comment.
        Value::Number(number) if number.to_string().starts_with('-') => format!("({number})"),
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
        text => format!("'{}'", shown(text).replace('\'', "''")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_cannot_leave_its_place_in_sql() {
        let declared = Node::of(json!({"name": "", "low": -1, "ports": [22, 23]}), 1);
        let params = Params::new(Some(&declared), &[("name", "o'x\" --")]).unwrap();
        let filled = params
            .fill_sql("${name}, 'a ${name}', \"${name}\", 1-${low} -- it's ${no}\nIN (${ports})", &mut Vec::new());
        assert_eq!(filled, "'o''x\" --', 'a o''x\" --', \"o'x\"\" --\", 1-(-1) -- it's \nIN (22, 23)");
    }
}
