//! From a pipeline's text to its stages, with every mistake that the text alone shows.

use flowsieve_udfs::suggest;
use serde_json::{Value, json};

use super::params::{self, Params};
use super::schema;
use super::source::Source;
use super::yaml::{Content, Node};
use crate::error::{Error, Mistake, Result};
use crate::lake::manifest::PUBLIC;
use crate::lake::{store, system};
use crate::sql::diagnose::Finding;
use crate::stages::{Flaw, KINDS, Kind, Stage, names_table};

pub struct Definition {
    pub source: Source,
    /// Its SQL schema.
    pub name: String,
    /// The file says `name`.
    pub is_named: bool,
    pub description: Option<String>,
    pub params: Params,
    pub steps: Vec<Step>,
    pub mistakes: Vec<Mistake>,
}

/// A stage in its pipeline.
pub struct Step {
    pub name: String,
    pub line: usize,
    /// `None` where a mistake leaves it unknown.
    pub kind: Option<&'static Kind>,
    pub stage: Option<Box<dyn Stage>>,
    settings: Node,
    /// The file that holds its SQL, and the line there of each line of the SQL.
    script: Option<(Source, Vec<usize>)>,
    pub sql: String,
}

/// Why `name` cannot be a table's or a pipeline's, if it cannot.
pub fn unfit_name(name: &str) -> Option<String> {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.len() <= 100
        && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    match is_plain {
        false => {
            Some(format!("`{name}` cannot be a name: use lower-case letters, digits and `_`, and begin with a letter"))
        }
        true => (system::NAMES.contains(&name) || [PUBLIC, "information_schema"].contains(&name))
            .then(|| format!("the name `{name}` is the lake's own")),
    }
}

impl Definition {
    /// `set` holds params, and settings as `stage.key`.
    pub fn load(source: Source, set: &[(String, String)]) -> Result<Self> {
        let mut root = Node::parse(&source.text).map_err(|(line, cause)| {
            let hint = source
                .text
                .lines()
                .nth(line.saturating_sub(1))
                .is_some_and(|line| line.contains("${"))
                .then(|| "inside { } and [ ], put \"${name}\" in quotes".to_owned());
            Error::Mistakes(vec![source.mistake(line, cause, hint)])
        })?;
        let mut findings = Vec::new();
        schema::validate("the pipeline", &mut root, &schema::outline(), &mut findings);
        let (overrides, given): (Vec<_>, Vec<_>) =
            set.iter().map(|(key, value)| (key.as_str(), value.as_str())).partition(|(key, _)| key.contains('.'));
        let params = Params::new(root.get("params"), &given)?;
        let named = root.get("name").and_then(|name| Some((name.line, name.text()?.replace('-', "_"))));
        if let Some((line, cause)) = named.as_ref().and_then(|(line, name)| Some((*line, unfit_name(name)?))) {
            findings.push(Finding { line, message: cause, suggestion: None });
        }
        let stem = source.default_name();
        let from_file = if unfit_name(&stem).is_some() { format!("pipeline_{stem}") } else { stem };
        let mut definition = Self {
            is_named: named.is_some(),
            name: named.map_or(from_file, |(_, name)| name),
            description: root.get("description").and_then(Node::text).map(|text| text.trim().to_owned()),
            mistakes: Vec::new(),
            source,
            params,
            steps: Vec::new(),
        };
        definition.note(findings);
        let mut stages =
            root.get("stages").cloned().and_then(|mut stages| stages.entries().cloned()).unwrap_or_default();
        if let Some((key, _)) =
            overrides.iter().find(|(key, _)| !stages.contains_key(key.split('.').next().unwrap_or_default()))
        {
            let stage = key.split('.').next().unwrap_or_default();
            return Err(Error::Usage(format!(
                "--set {key}: there is no stage `{stage}`; {}",
                suggest::hint(stage, stages.keys())
            )));
        }
        for (name, node) in &mut stages {
            let own: Vec<_> = overrides
                .iter()
                .filter_map(|(key, value)| Some((key.strip_prefix(name.as_str())?.strip_prefix('.')?, *value)))
                .collect();
            let step = definition.step(name, node, &own);
            definition.steps.push(step);
        }
        Ok(definition)
    }

    fn note(&mut self, findings: Vec<Finding>) {
        self.mistakes.extend(
            findings.into_iter().map(|finding| self.source.mistake(finding.line, finding.message, finding.suggestion)),
        );
    }

    fn step(&mut self, name: &str, node: &mut Node, overrides: &[(&str, &str)]) -> Step {
        let line = node.line;
        let mut step = Step {
            name: name.to_owned(),
            line,
            kind: None,
            stage: None,
            settings: Node::of(Value::Null, line),
            script: None,
            sql: String::new(),
        };
        self.mistakes.extend(unfit_name(name).map(|cause| self.source.mistake(line, cause, None)));
        let kinds = || KINDS.iter().map(|kind| kind.name);
        let Some((kind, settings)) =
            node.entries().filter(|entries| entries.len() == 1).and_then(|entries| entries.pop())
        else {
            let suggestion = format!("write its settings under one of {}", kinds().collect::<Vec<_>>().join(", "));
            self.mistakes.push(self.source.mistake(
                line,
                format!("the stage `{name}` must have exactly one key, its kind"),
                Some(suggestion),
            ));
            return step;
        };
        (step.kind, step.settings) = (KINDS.iter().find(|known| known.name == kind), settings);
        let Some(kind) = step.kind else {
            self.mistakes.push(self.source.mistake(
                step.settings.line,
                format!("there is no kind of stage `{kind}`"),
                Some(suggest::hint(&kind, kinds())),
            ));
            return step;
        };
        if let ("sql", Some(query)) = (kind.name, step.settings.text()) {
            step.settings = Node::of(json!({"query": query}), step.settings.line);
        }
        overrides.iter().for_each(|(path, value)| set_path(&mut step.settings, path, params::read_value(value)));

        let (schema, before) = (schema::of_kind(kind), self.mistakes.len());
        let required =
            schema["required"].as_array().into_iter().flatten().filter_map(|key| step.settings.get(key.as_str()?));
        let unset: Vec<Finding> =
            required.filter_map(|node| Some(params::needs_value(self.params.unset(node)?, node.line))).collect();
        self.note(unset);
        let script = self.take_script(kind, &mut step);
        self.anchor_paths(&mut step.settings);
        let mut findings = Vec::new();
        self.params.fill(&mut step.settings, &mut findings);
        self.note(findings);
        if self.mistakes.len() > before {
            return step;
        }
        step.settings.entries().into_iter().for_each(|entries| entries.extend(script.clone()));
        let mut findings = Vec::new();
        if schema::validate(kind.name, &mut step.settings, &schema, &mut findings) {
            let unfit = |error: serde_json::Error| {
                findings.push(Finding { line, message: error.to_string(), suggestion: None })
            };
            step.stage = (kind.parse)(step.settings.value()).map_err(unfit).ok();
        }
        self.note(findings);
        step
    }

    /// Takes the stage's SQL out of its settings. Returns it with its file read and its params filled in.
    fn take_script(&mut self, kind: &Kind, step: &mut Step) -> Option<(String, Node)> {
        let (key, entries) = (kind.sql_key?, step.settings.entries()?);
        let in_file = key == "query" && entries.contains_key("file");
        if in_file && entries.contains_key(key) {
            self.mistakes.push(self.source.mistake(entries["file"].line, "give `query` or `file`, not both", None));
            return None;
        }
        let written = if in_file { "file" } else { key };
        entries.get(written).filter(|node| self.params.unset(node).is_none())?.text()?;
        let mut node = entries.shift_remove(written)?;
        let is_name = |text: &str| text.ends_with(".sql") || (text.starts_with("${") && !text.contains(' '));
        let (source, text, lines) = if in_file || node.text().is_some_and(is_name) {
            let mut findings = Vec::new();
            self.params.fill(&mut node, &mut findings);
            self.note(findings);
            let file = self
                .source
                .query(node.text()?)
                .map_err(|cause| self.mistakes.push(self.source.mistake(node.line, cause, None)))
                .ok()?;
            let (text, lines) = (file.text.clone(), (1..=file.text.lines().count()).collect());
            (file, text, lines)
        } else {
            (self.source.clone(), node.text()?.to_owned(), lines_within(&self.source.text, node.line, node.text()?))
        };
        let mut findings = Vec::new();
        (step.sql, step.script) = (self.params.fill_sql(&text, &mut findings), Some((source, lines)));
        self.mistakes
            .extend(findings.into_iter().map(|finding| step.mistake(&self.source, Flaw { key: None, finding })));
        Some((key.to_owned(), Node::of(step.sql.clone().into(), node.line)))
    }

    /// A relative path in the file starts from the file's folder; one from `--set`, from the current one.
    fn anchor_paths(&self, settings: &mut Node) {
        let Some(folder) = self.source.folder().filter(|folder| !folder.as_os_str().is_empty()) else { return };
        fn anchor(node: &mut Node, params: &Params, folder: &std::path::Path) {
            if let Content::List(items) = &mut node.content {
                return items.iter_mut().for_each(|item| anchor(item, params, folder));
            }
            if params.unset(node).is_some() || node.text().is_none_or(|text| params.begins_with_given(text)) {
                return;
            }
            let (mut filled, mut findings) = (node.clone(), Vec::new());
            params.fill(&mut filled, &mut findings);
            match filled.text() {
                _ if !findings.is_empty() => {}
                Some(path) if store::remote(path).is_some() || store::local(path).is_absolute() => {}
                Some(path) => *node = Node::of(folder.join(path).to_string_lossy().into(), node.line),
                None => {
                    *node = filled;
                    anchor(node, params, folder);
                }
            }
        }
        let is_table = |node: &Node| {
            let mut filled = node.clone();
            self.params.fill(&mut filled, &mut Vec::new());
            filled.text().is_some_and(names_table)
        };
        for (key, node) in settings.entries().into_iter().flatten() {
            if key == "from" || (matches!(key.as_str(), "incidents" | "alerts") && !is_table(node)) {
                anchor(node, &self.params, folder);
            }
        }
    }
}

impl Step {
    pub fn mistake(&self, pipeline: &Source, Flaw { key, finding }: Flaw) -> Mistake {
        let Finding { line, message, suggestion } = finding;
        match (key, &self.script) {
            (None, Some((source, lines))) => source.mistake(
                lines.get(line.saturating_sub(1)).or(lines.last()).copied().unwrap_or(1),
                message,
                suggestion,
            ),
            _ => pipeline.mistake(
                key.and_then(|key| self.settings.get(key)).map_or(self.line, |node| node.line),
                message,
                suggestion,
            ),
        }
    }
}

/// The line of `file` that holds each line of `text`, a YAML value whose key is at `first`.
fn lines_within(file: &str, first: usize, text: &str) -> Vec<usize> {
    let file: Vec<&str> = file.lines().collect();
    let is_block = file.get(first - 1).is_some_and(|line| {
        line.split(" #").next().unwrap_or_default().trim_end_matches([' ', '-', '+']).ends_with(['|', '>'])
    });
    let next_has_it = file.get(first - 1).is_some_and(|line| line.trim_end().ends_with(':'));
    (first + usize::from(is_block || next_has_it)..).take(text.lines().count().max(1)).collect()
}

fn set_path(node: &mut Node, path: &str, value: Value) {
    let line = node.line;
    if node.entries().is_none() {
        node.content = Content::Map(Default::default());
    }
    let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
    let Some(entry) =
        node.entries().map(|entries| entries.entry(key.to_owned()).or_insert_with(|| Node::of(Value::Null, line)))
    else {
        return;
    };
    match rest {
        Some(rest) => set_path(entry, rest, value),
        None => *entry = Node::of(value, entry.line),
    }
}
