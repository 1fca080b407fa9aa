//! The JSON Schema of a pipeline, and the check of settings against it.

use flowsieve_udfs::suggest;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::yaml::{Content, Node};
use crate::sql::diagnose::Finding;
use crate::stages::{KINDS, Kind};

pub fn of_kind(kind: &Kind) -> Value {
    (kind.schema)(&mut SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator())
        .into()
}

/// The keys of a pipeline, down to its stages' names.
pub fn outline() -> Value {
    json!({
        "type": "object",
        "required": ["stages"],
        "properties": {
            "name": {"type": "string", "description": "The SQL schema of its tables. By default, the file's name."},
            "description": {"type": "string", "description": "What the summary of a run begins with."},
            "params": {"type": "object", "description": "Values that `${name}` stands for, and that `--set` changes."},
            "stages": {"type": "object", "description": "Each yields a table or a model of its own name."},
        },
    })
}

/// The whole schema, for editors. They see a setting before its params are filled in.
pub fn for_editors() -> Value {
    fn loosen(schema: &mut Value) {
        let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) else { return };
        for property in properties.values_mut() {
            loosen(property);
            let description = property.as_object_mut().and_then(|property| property.shift_remove("description"));
            *property = json!({"description": description.unwrap_or_else(|| "".into()), "anyOf": [property, {"type": "string", "pattern": "\\$\\{"}]});
        }
        schema["additionalProperties"] = false.into();
    }
    let kind = |kind: &Kind| {
        let mut schema = of_kind(kind);
        loosen(&mut schema);
        if schema["properties"].get("file").is_some() {
            schema.as_object_mut().and_then(|schema| schema.shift_remove("required"));
            schema["oneOf"] = json!([{"required": ["query"]}, {"required": ["file"]}]);
            schema = json!({"anyOf": [schema, {"type": "string", "description": "The query, or its .sql file."}]});
        }
        (kind.name.to_owned(), schema)
    };
    let kinds: Map<String, Value> = KINDS.iter().map(kind).collect();
    let mut schema = outline();
    schema["properties"]["stages"]["additionalProperties"] = json!({"type": "object", "minProperties": 1, "maxProperties": 1, "properties": kinds, "additionalProperties": false});
    schema["additionalProperties"] = false.into();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A flowsieve pipeline".into();
    schema
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The types that a schema allows, each with the part of the schema that describes it.
fn alternatives(schema: &Value) -> Vec<(&str, &Value)> {
    let own =
        list(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str).map(|name| (name, schema));
    own.chain(list(&schema["anyOf"]).iter().chain(list(&schema["oneOf"])).flat_map(alternatives)).collect()
}

fn in_words(kind: &str) -> &'static str {
    match kind {
        "string" => "text",
        "integer" => "a whole number",
        "number" => "a number",
        "boolean" => "true or false",
        "array" => "a list",
        "object" => "a map",
        _ => "nothing",
    }
}

/// Reports every way in which `node`, the value of `name`, departs from `schema`. Takes out what
/// is wrong where it can, so that the rest can still be checked. Returns whether `node` can stay.
pub fn validate(name: &str, node: &mut Node, schema: &Value, findings: &mut Vec<Finding>) -> bool {
    let (allowed, line) = (alternatives(schema), node.line);
    let mut refuse = |message: String, suggestion| {
        findings.push(Finding { line, message, suggestion });
        false
    };
    let given: &[&str] = match &node.content {
        Content::Scalar(Value::Null) => &["null", "object"],
        Content::Scalar(Value::Bool(_)) => &["boolean", "string"],
        Content::Scalar(Value::Number(number)) if number.is_f64() => &["number", "string"],
        Content::Scalar(Value::Number(_)) => &["integer", "number", "string"],
        Content::Scalar(_) => &["string"],
        Content::List(_) => &["array"],
        Content::Map(_) => &["object"],
    };
    let Some(&(kind, schema)) = given.iter().find_map(|given| allowed.iter().find(|(kind, _)| kind == given)) else {
        let wanted: Vec<&str> =
            allowed.iter().filter(|(kind, _)| *kind != "null").map(|(kind, _)| in_words(kind)).collect();
        return refuse(format!("`{name}` must be {}, and is {}", wanted.join(" or "), in_words(given[0])), None);
    };
    match (kind, node.value()) {
        ("object", Value::Null) => node.content = Content::Map(Default::default()),
        ("string", value) if !value.is_string() => *node = Node::of(value.to_string().into(), line),
        _ => {}
    }
    match &mut node.content {
        Content::Scalar(Value::String(text))
            if schema.get("enum").is_some() && !list(&schema["enum"]).contains(&text.as_str().into()) =>
        {
            refuse(
                format!("`{name}` cannot be `{text}`"),
                Some(suggest::hint(text, list(&schema["enum"]).iter().filter_map(Value::as_str))),
            )
        }
        Content::Scalar(value) => match (value.as_f64(), schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
            (Some(number), Some(least), _) if number < least => {
                refuse(format!("`{name}` must be at least {least}, and is {number}"), None)
            }
            (Some(number), _, Some(most)) if number > most => {
                refuse(format!("`{name}` must be at most {most}, and is {number}"), None)
            }
            _ => true,
        },
        Content::List(items) => match (items.len() as u64, schema["minItems"].as_u64(), schema["maxItems"].as_u64()) {
            (count, Some(least), _) if count < least => {
                refuse(format!("`{name}` needs at least {least} values, and has {count}"), None)
            }
            (count, _, Some(most)) if count > most => {
                refuse(format!("`{name}` takes at most {most} values, and has {count}"), None)
            }
            _ => {
                items
                    .iter_mut()
                    .filter_map(|item| (!validate(name, item, &schema["items"], findings)).then_some(()))
                    .count()
                    == 0
            }
        },
        Content::Map(entries) => {
            let Some(known) = schema["properties"].as_object() else {
                if let each @ Value::Object(_) = &schema["additionalProperties"] {
                    entries.retain(|key, node| validate(key, node, each, findings));
                }
                return true;
            };
            let mut accounted: Vec<String> = entries.keys().cloned().collect();
            entries.retain(|key, node| match known.get(key) {
                Some(schema) => validate(key, node, schema, findings),
                None => {
                    // A misspelt key is one mistake, and not also a missing one.
                    accounted.extend(suggest::closest(key, known.keys()).cloned());
                    findings.push(Finding {
                        line: node.line,
                        message: format!("`{name}` has no key `{key}`"),
                        suggestion: Some(suggest::hint(key, known.keys())),
                    });
                    false
                }
            });
            let required: Vec<&str> = list(&schema["required"]).iter().filter_map(Value::as_str).collect();
            for key in required.iter().filter(|key| !accounted.iter().any(|given| given == *key)) {
                findings.push(Finding {
                    line,
                    message: format!("`{name}` needs `{key}`"),
                    suggestion: known[*key]["description"].as_str().map(str::to_owned),
                });
            }
            required.iter().all(|key| entries.contains_key(*key))
        }
    }
}
