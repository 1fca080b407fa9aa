use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono::Utc;
use datafusion::arrow::datatypes::SchemaRef;
use flowsieve_udfs::kernels::columns::text;
use flowsieve_udfs::roles::Role;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Flaw, Job, Output, Place, Read, Stage, in_sql, settings};
use crate::error::{Error, Result};
use crate::features::derive::Derivation;
use crate::features::shared::{self, Shared};
use crate::lake::manifest::{Recipe, Version};
use crate::models::training::Training;
use crate::models::{KINDS, Kind};
use crate::sql::{Session, diagnose};

/// Trains a model, and adds it to the registry as the champion.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Train {
    /// A table with `label` and `split`. Its validation rows stop the training and calibrate the scores.
    on: String,
    /// The rows to learn from, such as a balanced sample. By default, the training rows of `on`.
    targets: Option<String>,
    /// A query, or its .sql file, that maps each row of the table `input` to its features. By default, every feature column.
    features: Option<String>,
    /// A table from `select_features`. Only the features that it selects are used.
    select: Option<String>,
    /// `zeek`, `suricata`, `capture` or a table. Only the columns that it has too are used, so that the model can score it.
    shared_with: Option<String>,
    /// The kind of model.
    #[serde(default = "default_model")]
    #[schemars(extend("enum" = KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>()))]
    model: String,
    /// Settings by the kind of model. Those of the kind in use apply.
    #[serde(default)]
    settings: Settings,
    /// Train on a stratified sample of at most this many rows.
    #[schemars(range(min = 10))]
    train_rows: Option<usize>,
    /// The least `attack_score` of an attack.
    #[serde(default = "default_threshold")]
    #[schemars(range(min = 0, max = 1))]
    threshold: f64,
    /// The same seed and rows give the same model.
    #[serde(default)]
    seed: u64,
}

fn default_model() -> String {
    "xgboost".to_owned()
}

fn default_threshold() -> f64 {
    0.5
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Settings(BTreeMap<String, Value>);

impl JsonSchema for Settings {
    fn schema_name() -> Cow<'static, str> {
        "Settings".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let kinds: serde_json::Map<String, Value> =
            KINDS.iter().map(|kind| (kind.name.to_owned(), (kind.schema)(generator).into())).collect();
        json_schema!({"type": "object", "properties": kinds})
    }
}

impl Train {
    fn kind(&self) -> Result<(&'static Kind, Value)> {
        let kind = Kind::named(&self.model)?;
        Ok((kind, kind.settings(self.settings.0.get(kind.name).unwrap_or(&Value::Null))?))
    }

    fn usable_columns(&self, job: &Job) -> Result<SchemaRef> {
        let all = job.table(&self.on)?.schema();
        let Some(other) = &self.shared_with else { return Ok(all) };
        let shared = match Shared::NAMED.contains(&other.as_str()) {
            true => Shared::with_named(other)?,
            false => Shared::with_table(job.table(other)?),
        };
        let narrowed = shared.narrow(&all);
        let features: Vec<&str> = narrowed
            .fields()
            .iter()
            .filter(|field| Role::of(field) == Role::Feature)
            .map(|field| field.name().as_str())
            .collect();
        if features.is_empty() {
            return Err(Error::Data(format!("`{}` shares no feature column with `{other}`", self.on)));
        }
        tracing::warn!("{} feature columns are shared with `{other}`: {}", features.len(), features.join(", "));
        Ok(narrowed.into())
    }

    fn targets(&self, session: &Session) -> Result<String> {
        let Some(targets) = &self.targets else {
            return Ok(format!("SELECT * FROM {} WHERE split = 'train'", in_sql(&self.on)));
        };
        let all = format!("SELECT * FROM {}", in_sql(targets));
        let has = |table: &String, column| {
            session.schema_of(&table.into()).is_some_and(|schema| schema.index_of(column).is_ok())
        };
        let mut held_out = Vec::new();
        if has(targets, "split") {
            held_out.push(format!("SELECT split FROM ({all}) WHERE split <> 'train' LIMIT 1"));
        }
        if has(targets, "row_id") && has(&self.on, "row_id") {
            let id = if has(targets, "parent_id") { "coalesce(row_id, parent_id)" } else { "row_id" };
            held_out.push(format!(
                "SELECT split FROM {} WHERE split <> 'train' AND row_id IN (SELECT {id} FROM ({all})) LIMIT 1",
                in_sql(&self.on)
            ));
        }
        if held_out.is_empty() {
            return Err(Error::Data(format!(
                "`{targets}` must keep `split` or `row_id`, to show that it holds no test rows"
            )));
        }
        if let Some(split) =
            held_out.iter().map(|query| texts(session, query)).collect::<Result<Vec<_>>>()?.concat().pop()
        {
            return Err(Error::Data(format!(
                "`{targets}` holds {split} rows, which must not be trained on; make it from the rows WHERE split = 'train'"
            )));
        }
        Ok(all)
    }
}

fn texts(session: &Session, query: &str) -> Result<Vec<String>> {
    let mut values = Vec::new();
    for batch in session.query(query)? {
        values.extend(text(batch?.column(0))?.iter().flatten().map(str::to_owned));
    }
    Ok(values)
}

impl Stage for Train {
    fn reads(&self, _: &Session) -> Result<Vec<Read>, Vec<Flaw>> {
        let other = self.shared_with.as_ref().filter(|name| !Shared::NAMED.contains(&name.as_str()));
        let named = [
            ("on", Some(&self.on)),
            ("targets", self.targets.as_ref()),
            ("select", self.select.as_ref()),
            ("shared_with", other),
        ];
        Ok(named.into_iter().filter_map(|(key, name)| Some(Read::table(key, name?))).collect())
    }

    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        let on = place.columns("on", &self.on, &["label", "split"]);
        let targets = self.targets.as_ref().map(|targets| place.columns("targets", targets, &["label"])).transpose();
        let select =
            self.select.as_ref().map(|select| place.columns("select", select, &["feature", "selected"])).transpose();
        let mut flaws: Vec<Flaw> = [on.as_ref().err(), targets.as_ref().err(), select.as_ref().err()]
            .into_iter()
            .flatten()
            .flatten()
            .cloned()
            .collect();
        if let Ok(on) = on {
            match Derivation::new(&on, self.features.as_deref()).compile(|_| true) {
                Ok(deriver) if deriver.features.is_empty() => {
                    flaws.push(Flaw::at("on", "there are no feature columns", None))
                }
                Ok(deriver) => flaws.extend(
                    targets
                        .ok()
                        .flatten()
                        .and_then(|targets| deriver.check(&targets).err())
                        .map(|error| Flaw::at("targets", error, None)),
                ),
                Err(error) => flaws.extend(Flaw::in_sql(diagnose::findings(
                    &error,
                    self.features.as_deref().unwrap_or_default(),
                    &["input".to_owned()],
                ))),
            }
        }
        if flaws.is_empty() { Ok(None) } else { Err(flaws) }
    }

    fn recipe(&self) -> Recipe {
        // Another kind's settings do not matter, and this kind's defaults do.
        let mut recipe = settings(&Self { settings: Settings::default(), ..self.clone() });
        recipe.extend(self.kind().map(|(_, own)| settings(&serde_json::json!({"settings": own}))).unwrap_or_default());
        recipe
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let ((kind, settings), session) = (self.kind()?, job.session);
        let selected = self
            .select
            .as_ref()
            .map(|select| texts(session, &format!("SELECT feature FROM {} WHERE selected", in_sql(select))));
        let columns = self.usable_columns(job)?;
        let features = self
            .features
            .clone()
            .or_else(|| self.shared_with.as_ref().and_then(|_| shared::default_features(&columns)));
        let mut derivation = Derivation::new(&columns, features.as_deref());
        derivation.optional.extend(job.gaps.keys().cloned());
        let training = Training {
            name: &format!("{}.{}", job.schema, job.name),
            kind,
            settings,
            derivation,
            selected: selected.transpose()?,
            most_rows: self.train_rows,
            threshold: self.threshold,
            reading: job.reading.clone(),
            seed: self.seed,
            device: job.device.resolve()?,
        };
        let spool = |query: String| session.spool(session.plan_sql(&query)?);
        let bundle = training.run(
            spool(self.targets(session)?)?,
            spool(format!("SELECT * FROM {} WHERE split = 'validation'", in_sql(&self.on)))?,
        )?;
        let (path, fingerprint) = job.lake.write_bundle(job.schema, job.name, bundle.to_bytes()?)?;
        let (classes, rows): (Vec<String>, Vec<usize>) = bundle.card.classes.into_iter().unzip();
        Ok(Output::Model(Version {
            number: 0,
            kind: kind.name.to_owned(),
            path,
            fingerprint,
            trained: Utc::now(),
            run_id: job.run_id.to_owned(),
            training_rows: rows.iter().sum::<usize>() as u64,
            classes,
            recipe: job.recipe.clone(),
        }))
    }
}
