//! The reasons to distrust a good score, which every training looks for.

mod columns;

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use flowsieve_udfs::kernels::columns::text;
use flowsieve_udfs::roles::{BOOKKEEPING, Role};
use flowsieve_udfs::scalar::label::BENIGN;
use flowsieve_udfs::spool::Spool;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use self::columns::{Sample, Skill};
use super::repeats;
use crate::error::Result;
use crate::features::selection::{Rules, Selection};
use crate::lake::system;
use crate::models::novelty::Dropped;
use crate::sql::Session;

const SAMPLE_ROWS: usize = 20_000;
/// Repeats beyond this share of the test rows are worth a note.
const NOTABLE_REPEATS: f64 = 0.1;
/// What is known to be measured stays a feature, however well it predicts.
const MEASURED: [&str; 11] = [
    "dst_port",
    "protocol",
    "service",
    "state",
    "conn_state",
    "flag",
    "duration",
    "src_packets",
    "dst_packets",
    "src_bytes",
    "dst_bytes",
];

#[derive(Debug, Serialize)]
struct Finding {
    finding: &'static str,
    subject: Option<String>,
    value: Option<f64>,
    action: Action,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    /// The audit has kept it from the model.
    LeftOut,
    /// It was no feature anyway.
    NotAFeature,
    Warned,
    Noted,
}

#[derive(Default)]
pub struct Audit {
    findings: Vec<Finding>,
    /// The columns that must not be features, and what they are instead.
    pub left_out: BTreeMap<String, Role>,
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

impl Audit {
    fn add(
        &mut self,
        finding: &'static str,
        subject: Option<&str>,
        value: Option<f64>,
        action: Action,
        message: String,
    ) {
        if matches!(action, Action::LeftOut | Action::Warned) {
            tracing::warn!("audit: {message}");
        }
        self.findings.push(Finding { finding, subject: subject.map(str::to_owned), value, action, message });
    }

    /// Looks at each column of the training rows by itself. Those in `keep` stay features.
    pub fn columns(&mut self, training_rows: Spool, keep: &[String]) -> Result<()> {
        let schema = training_rows.schema().clone();
        let is_content =
            |field: &&FieldRef| !BOOKKEEPING.contains(&field.name().as_str()) && !field.data_type().is_nested();
        let content = Schema::new(schema.fields().iter().filter(is_content).cloned().collect::<Vec<_>>());
        let rules =
            Rules { features: &content, distinct: false, tie: None, classes: None, most_rows: SAMPLE_ROWS, seed: 0 };
        let selection = Selection::new(training_rows, &rules)?;
        let Some(benign) = selection.classes.iter().position(|(class, _)| class == BENIGN) else { return Ok(()) };
        let rows = selection.first(usize::MAX, None)?;
        let sample = Sample { rows: &rows, labels: &selection.labels, benign: benign as u32 };

        let examine = |field: &FieldRef| {
            let column = rows.column(schema.index_of(field.name())?);
            let may_go = Role::of(field) == Role::Feature
                && !MEASURED.contains(&field.name().as_str())
                && !keep.contains(field.name());
            let role = match () {
                () if may_go && sample.copies_label(column)? => Some(Role::Label),
                () if may_go && sample.numbers_rows(column)? => Some(Role::Identity),
                () => None,
            };
            Ok((field.clone(), role, sample.skills(column)?))
        };
        let others =
            content.fields().par_iter().filter(|field| !matches!(field.name().as_str(), "label" | "label_source"));
        for (field, role, skills) in others.map(examine).collect::<Result<Vec<_>>>()? {
            self.column(&field, role, skills);
        }
        for (column, words) in [("source_file", "a row's file"), ("row_id", "a row's place in the files")] {
            let skills = rows.column_by_name(column).map(|column| sample.skills(column)).transpose()?.flatten();
            if let Some((skill, claim)) = skills.and_then(giveaway) {
                let message = format!("the files are grouped by label: {words} {claim}");
                self.add("grouped_by_label", Some(column), Some(skill.accuracy), Action::Warned, message);
                break;
            }
        }
        Ok(())
    }

    fn column(&mut self, field: &Field, role: Option<Role>, skills: Option<[Skill; 2]>) {
        let (name, giveaway) = (field.name(), skills.and_then(giveaway));
        let accuracy = giveaway.as_ref().map(|(skill, _)| skill.accuracy);
        if let Some(role) = role {
            let (finding, what) = if role == Role::Label {
                ("label_copy", "copies the label")
            } else {
                ("row_number", "numbers the rows")
            };
            let message = format!("`{name}` {what}, and is left out; the setting `keep` would keep it");
            self.add(finding, Some(name), accuracy, Action::LeftOut, message);
            self.left_out.insert(name.clone(), role);
        } else if let Some((_, claim)) = giveaway {
            let (action, use_of_it) = match Role::of(field) {
                Role::Feature => (Action::Warned, "check that new traffic will have it so"),
                _ => (Action::NotAFeature, "it is no feature"),
            };
            self.add("gives_label_away", Some(name), accuracy, action, format!("`{name}` alone {claim}; {use_of_it}"));
        }
    }

    /// Counts the test rows of `table`, which is SQL, that are a training row again in the model's `features`.
    pub fn repeats(&mut self, session: &Session, table: &str, features: &[&str]) -> Result<()> {
        let (mut repeated, mut tested) = (0, 0);
        repeats::visit(session, table, features, &[], |_, repeats| {
            (repeated, tested) =
                (repeated + repeats.iter().filter(|&&repeats| repeats).count(), tested + repeats.len());
            Ok(())
        })?;
        if tested > 0 {
            let share = repeated as f64 / tested as f64;
            let message = format!(
                "{} of the test rows ({repeated} of {tested}) repeat a training row; the `unrepeated_` metrics leave them out",
                percent(share)
            );
            let action = if share > NOTABLE_REPEATS { Action::Warned } else { Action::Noted };
            self.add("repeated_test_rows", None, Some(share), action, message);
        }
        Ok(())
    }

    pub fn missing_classes(&mut self, session: &Session, table: &str) -> Result<()> {
        let mut present: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        let query = format!("SELECT DISTINCT split, label FROM {table} WHERE split IS NOT NULL AND label IS NOT NULL");
        for batch in session.query(&query)? {
            let batch = batch?;
            for (split, class) in text(batch.column(0))?.iter().flatten().zip(text(batch.column(1))?.iter().flatten()) {
                present.entry(split.to_owned()).or_default().insert(class.to_owned());
            }
        }
        let all: BTreeSet<String> = present.values().flatten().cloned().collect();
        for (split, classes) in &present {
            let missing: Vec<&str> = all.difference(classes).map(String::as_str).collect();
            if !missing.is_empty() {
                tracing::warn!(
                    "audit: the split `{split}` has no rows of {}",
                    missing[..missing.len().min(12)].join(", ")
                );
            }
            for class in missing {
                let message = format!("the split `{split}` has no rows of `{class}`");
                self.findings.push(Finding {
                    finding: "missing_class",
                    subject: Some(class.to_owned()),
                    value: None,
                    action: Action::Warned,
                    message,
                });
            }
        }
        Ok(())
    }

    pub fn dropped_prototypes(&mut self, dropped: &[Dropped]) {
        if !dropped.is_empty() {
            let flows: usize = dropped.iter().map(|dropped| dropped.flows).sum();
            tracing::warn!(
                "audit: {} prototypes of {flows} flows in all are dropped, as they may be attacks",
                dropped.len()
            );
        }
        self.findings.extend(dropped.iter().map(|Dropped { flows, occasions, host }| Finding {
            finding: "dropped_prototype",
            message: match host {
                Some(host) => format!("a prototype rests on the one host {host}"),
                None => format!("a prototype rests on few occasions ({occasions})"),
            },
            subject: host.clone(),
            value: Some(*flows as f64),
            action: Action::LeftOut,
        }));
    }

    /// The rows of the table `audit`.
    pub fn rows(&self, model: &str, version: u64) -> Result<RecordBatch> {
        let row = |finding: &Finding| {
            let mut row = json!(finding);
            (row["model_name"], row["model_version"]) = (model.into(), version.into());
            row
        };
        system::batch(&system::audit_schema(), &self.findings.iter().map(row).collect::<Vec<_>>())
    }
}

/// The skill that gives the label away, if one does, and that in words.
fn giveaway([class, binary]: [Skill; 2]) -> Option<(Skill, String)> {
    let (skill, what) =
        [(class, "the class"), (binary, "attack or benign")].into_iter().find(|(skill, _)| skill.gives_away())?;
    Some((
        skill,
        format!(
            "tells {what} in {} of the rows, where a guess gets {}",
            percent(skill.accuracy),
            percent(skill.guessing)
        ),
    ))
}
