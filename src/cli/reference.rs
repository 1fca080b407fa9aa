use serde_json::Value;

use super::output::print;
use crate::error::{Exit, Result};
use crate::pipeline::schema;
use crate::sql::functions::FUNCTIONS;
use crate::stages::KINDS;

#[derive(clap::Args)]
pub struct Reference {
    page: Page,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Page {
    /// The JSON Schema of pipelines, for editors.
    Schema,
    /// The settings of every kind of stage and model.
    Settings,
    /// The SQL functions.
    Functions,
}

impl Reference {
    pub fn run(&self) -> Result<Exit> {
        print(match self.page {
            Page::Schema => format!("{:#}", schema::for_editors()),
            Page::Settings => settings(),
            Page::Functions => functions(),
        })?;
        Ok(Exit::Done)
    }
}

fn functions() -> String {
    let intro = "# SQL functions\n\nThese come beside all of DataFusion's. A function over a table takes a table's name or a subquery in \
        parentheses, then named arguments. `flowsieve reference functions` prints this page.";
    flowsieve_udfs::docs().chain(FUNCTIONS.iter().map(|function| &function.doc)).fold(intro.to_owned(), |page, doc| {
        format!("{page}\n\n## {}\n\n    {}\n\n{}", doc.name, doc.syntax, doc.description)
    })
}

fn settings() -> String {
    let mut page = "# Settings\n\n`flowsieve reference settings` prints this page.".to_owned();
    let stages: Vec<(&str, Value)> = KINDS.iter().map(|kind| (kind.name, schema::of_kind(kind))).collect();
    page.extend(stages.iter().map(|(name, schema)| section(&format!("The stage `{name}`"), schema)));
    let layout = &stages[0].1["properties"]["layout"]["anyOf"][0]["anyOf"][1];
    page += &section("A layout", layout);
    let models =
        stages.iter().filter_map(|(_, schema)| schema["properties"]["settings"]["properties"].as_object()).flatten();
    page.extend(models.map(|(name, schema)| section(&format!("The model `{name}`"), schema)));
    page
}

fn section(title: &str, schema: &Value) -> String {
    let description =
        |schema: &Value| schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
    let row = |(key, setting): (&String, &Value)| {
        let default = match &setting["default"] {
            _ if schema["required"].as_array().is_some_and(|required| required.contains(&key.as_str().into())) => {
                "required".to_owned()
            }
            Value::Null | Value::Object(_) => String::new(),
            Value::Array(items) if items.is_empty() => String::new(),
            Value::String(text) => format!("`{text}`"),
            other => format!("`{other}`"),
        };
        let listed = setting["enum"]
            .as_array()
            .or(setting["anyOf"][0]["enum"].as_array())
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let choices: Vec<String> = listed.map(|choice| format!("`{choice}`")).collect();
        let choices = if choices.is_empty() { String::new() } else { format!(" One of {}.", choices.join(", ")) };
        format!("\n| `{key}` | {default} | {}{choices} |", description(setting))
    };
    let rows: String = schema["properties"].as_object().into_iter().flatten().map(row).collect();
    format!("\n\n## {title}\n\n{}\n\n| Setting | Default | Meaning |\n|---|---|---|{rows}", description(schema))
}
