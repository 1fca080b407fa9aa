mod balance;
mod rows;

use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono::Utc;
use datafusion::arrow::datatypes::{Field, Schema as Columns, SchemaRef};
use flowsieve_udfs::context;
use flowsieve_udfs::roles::{Role, Traits};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::rows::{Labels, Rows, texts};
use super::{Flaw, Job, Output, Place, Read, Stage, in_sql, settings};
use crate::error::{Error, Result};
use crate::evaluate::audit::Audit;
use crate::features::derive::Derivation;
use crate::features::shared::{self, Shared};
use crate::features::windows::{Frame, Order, Windows};
use crate::lake::manifest::{Recipe, Registered, Version};
use crate::lake::system::AUDIT;
use crate::models::training::{Limit, Training};
use crate::models::{KINDS, Kind, novelty};
use crate::resources;
use crate::sql::{Session, diagnose};

/// Audits the rows, trains a model, and adds it to the registry as the champion.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Train {
    /// A table with `split`. Its validation rows stop the training, calibrate the scores and set the threshold.
    on: String,
    /// The rows to learn from, such as a balanced sample. By default, the training rows of `on`.
    targets: Option<String>,
    /// A query, or its .sql file, that maps each row of the table `input` to its features. By default, every feature column.
    features: Option<String>,
    /// A table from `select_features`. Only the features that it selects are used.
    select: Option<String>,
    /// `zeek`, `suricata`, `capture` or a table. Only the columns that it has too are used, so that the model can score it.
    shared_with: Option<String>,
    /// Give the model host context, where there are times and addresses. By default `sieve` and `novelty` get it, and any model whose table went through `host_context`.
    context: Option<bool>,
    /// The order in which `hyperids` reads the flows. `file` is for a file in time order that has no times.
    #[serde(default)]
    order: Order,
    /// Columns that stay features, though the audit takes them for a row number or a copy of the label.
    #[serde(default)]
    keep: Vec<String>,
    /// The kind of model. Where no training row is labelled as an attack, it is `novelty`.
    #[serde(default = "default_model")]
    #[schemars(extend("enum" = KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>()))]
    model: String,
    /// Settings by the kind of model. Those of the kind in use apply.
    #[serde(default)]
    settings: Settings,
    /// Train on a stratified sample of at most this many rows.
    #[schemars(range(min = 10))]
    train_rows: Option<usize>,
    /// The false-alarm budget, as the share of benign flows that may be flagged. By default that of `sieve` or `novelty`; other models have none.
    #[schemars(range(min = 0.000001, max = 0.5))]
    false_alarms: Option<f64>,
    /// The budget as false alerts a day, in place of `false_alarms`.
    #[schemars(range(min = 0.001))]
    alerts_per_day: Option<f64>,
    /// The least `attack_score` of an attack, in place of a budget. Without either it is 0.5.
    #[schemars(range(min = 0.000000001, max = 1))]
    threshold: Option<f64>,
    /// The same seed and rows give the same model.
    #[serde(default)]
    seed: u64,
}

fn default_model() -> String {
    "sieve".to_owned()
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
    fn kind(&self, name: &str) -> Result<(&'static Kind, Value)> {
        let kind = Kind::named(name)?;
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

    /// The kind to train, which is the one asked for if there are attacks to learn from.
    fn kind_for(&self, labels: Labels) -> Result<(&'static Kind, Value)> {
        let instead =
            if self.model == novelty::NAME { String::new() } else { format!(", in place of `{}`", self.model) };
        match labels {
            Labels::Attacks => return self.kind(&self.model),
            Labels::OnlyBenign if instead.is_empty() => {}
            Labels::OnlyBenign => {
                tracing::warn!("no training row is labelled as an attack, so `novelty` is trained{instead}")
            }
            Labels::Nothing => {
                tracing::warn!("no training row has a `label`, so `novelty` is trained on all of them{instead}")
            }
        }
        self.kind(novelty::NAME)
    }

    fn wants_context(&self, columns: &Columns, (kind, settings): &(&Kind, Value)) -> Result<bool> {
        let has_it =
            columns.fields().iter().any(|field| context::is_column(field.name()) && Role::of(field) == Role::Feature);
        Ok(self.context.unwrap_or(has_it || kind.config(settings)?.policy().context))
    }

    fn windows(&self, frame: Frame, columns: &Columns, rows: &Rows) -> Result<Option<Windows>> {
        let cause = match Windows::over(columns, frame, self.order) {
            _ if !rows.can_find_context() || columns.index_of("row_id").is_err() => {
                "no `row_id` to find their place by"
            }
            None => "no times",
            windows if self.order == Order::File => return rows.refuse_grouped().map(|()| windows),
            windows => return Ok(windows),
        };
        tracing::warn!("the training rows have {cause}, so there is no sequence and each is a window of one");
        Ok(None)
    }

    fn limit(&self, rows: &Rows) -> Result<Option<Limit>> {
        // Each false flow may be an alert of its own.
        let daily =
            self.alerts_per_day.map(|alerts| rows.flows_a_day().map(|flows| (alerts / flows).min(0.5))).transpose()?;
        Ok(self.false_alarms.or(daily).map(Limit::FalseAlarms).or(self.threshold.map(Limit::Threshold)))
    }

    fn derivation(&self, job: &Job, columns: &Columns, audit: &Audit, context: bool) -> Derivation {
        let audited = |field: &Field| match audit.left_out.get(field.name()) {
            Some(&role) => Traits { role, ..Traits::of(field) }.mark(field),
            None => field.clone(),
        };
        let columns = Columns::new(columns.fields().iter().map(|field| audited(field)).collect::<Vec<_>>());
        let features = self
            .features
            .clone()
            .or_else(|| self.shared_with.as_ref().and_then(|_| shared::default_features(&columns)));
        let mut derivation = Derivation::new(&columns, features.as_deref(), context);
        derivation.optional.extend(job.gaps.keys().cloned());
        derivation
    }

    /// The features that `select` picks, and the context that it did not get to see.
    fn selected(&self, session: &Session) -> Result<Option<Vec<String>>> {
        let Some(select) = &self.select else { return Ok(None) };
        let listed =
            |condition: &str| texts(session, &format!("SELECT feature FROM {} WHERE {condition}", in_sql(select)));
        let (mut selected, refused) = (listed("selected")?, listed("NOT selected")?);
        selected
            .extend(context::COLUMNS.iter().map(|(name, _)| (*name).to_owned()).filter(|name| !refused.contains(name)));
        Ok(Some(selected))
    }

    fn check_features(&self, on: &Columns, targets: Option<SchemaRef>) -> Vec<Flaw> {
        let context = self.kind(&self.model).and_then(|kind| self.wants_context(on, &kind)).unwrap_or(false);
        match Derivation::new(on, self.features.as_deref(), context).compile(|_| true) {
            Ok(deriver) if deriver.features.is_empty() => vec![Flaw::at("on", "there are no feature columns", None)],
            Ok(deriver) => {
                let error = targets.and_then(|targets| deriver.check_own(&targets).err());
                error.map(|error| Flaw::at("targets", error, None)).into_iter().collect()
            }
            Err(error) => Flaw::in_sql(diagnose::findings(
                &error,
                self.features.as_deref().unwrap_or_default(),
                &["input".to_owned()],
            )),
        }
    }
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
        let times = self.alerts_per_day.map(|_| "ts");
        let hosts = context::NEEDS.into_iter().filter(|_| self.context == Some(true));
        let needed: Vec<&str> =
            ["split"].into_iter().chain(times).chain(hosts).chain(self.keep.iter().map(String::as_str)).collect();
        let on = place.columns("on", &self.on, &needed);
        let targets = self.targets.as_ref().map(|targets| place.columns("targets", targets, &["label"])).transpose();
        let select =
            self.select.as_ref().map(|select| place.columns("select", select, &["feature", "selected"])).transpose();
        let mut flaws: Vec<Flaw> = [on.as_ref().err(), targets.as_ref().err(), select.as_ref().err()]
            .into_iter()
            .flatten()
            .flatten()
            .cloned()
            .collect();
        let limits = [
            ("threshold", self.threshold),
            ("false_alarms", self.false_alarms),
            ("alerts_per_day", self.alerts_per_day),
        ];
        let second = limits.into_iter().filter(|(_, limit)| limit.is_some()).nth(1);
        flaws.extend(
            second.map(|(key, _)| {
                Flaw::at(key, "give only one of `threshold`, `false_alarms` and `alerts_per_day`", None)
            }),
        );
        let unfit = self.kind(&self.model).ok().and_then(|(kind, settings)| kind.config(&settings).err());
        flaws.extend(unfit.map(|error| Flaw::at("settings", error, None)));
        flaws.extend(on.into_iter().flat_map(|on| self.check_features(&on, targets.clone().ok().flatten())));
        if flaws.is_empty() { Ok(None) } else { Err(flaws) }
    }

    fn recipe(&self) -> Recipe {
        // Another kind's settings do not matter, and this kind's defaults do.
        let mut recipe = settings(&Self { settings: Settings::default(), ..self.clone() });
        let own = [&self.model, novelty::NAME].map(|name| self.kind(name).ok().map(|(_, own)| own));
        recipe.extend(settings(&serde_json::json!({"settings": own})));
        recipe
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let (session, columns, on) = (job.session, self.usable_columns(job)?, in_sql(&self.on));
        let mut rows = Rows::new(session, &self.on, self.targets.as_deref(), columns.clone())?;
        let (kind, mut audit) = (self.kind_for(rows.labels)?, Audit::default());
        audit.columns(rows.split("train", false)?, &self.keep)?;
        let policy = kind.0.config(&kind.1)?.policy();
        rows.balance(policy.balance, self.seed)?;
        let mut context = self.wants_context(&columns, &kind)? && context::inputs(&columns).is_some();
        if context && !rows.can_find_context() {
            tracing::warn!("the targets have no `row_id` to find their host context by, so the model gets none");
            context = false;
        }
        let mut derivation = self.derivation(job, &columns, &audit, context);
        derivation.windows = policy.frame.map(|frame| self.windows(frame, &columns, &rows)).transpose()?.flatten();
        let all = derivation.compile(|_| true)?;
        let (inputs, stream) = (&all.context, all.windows.as_ref().map(|_| rows.stream(&all)).transpose()?);
        let name = format!("{}.{}", job.schema, job.name);
        let training = Training {
            name: &name,
            kind: kind.0,
            settings: kind.1,
            derivation,
            selected: self.selected(session)?,
            most_rows: self.train_rows,
            limit: self.limit(&rows)?,
            is_unlabelled: rows.labels == Labels::Nothing,
            reading: job.reading.clone(),
            seed: self.seed,
            device: resources::get().device.resolve()?,
        };
        let (bundle, dropped) =
            training.run(rows.targets(inputs.as_deref())?, rows.split("validation", inputs.is_some())?, stream)?;

        let deriver = bundle.card.derivation.compile_for(&bundle.card.encoder)?;
        if rows.has(&self.on, "label") {
            audit.repeats(
                session,
                &on,
                &deriver.own_columns().map(|field| field.name().as_str()).collect::<Vec<_>>(),
            )?;
            audit.missing_classes(session, &on)?;
        }
        audit.dropped_prototypes(&dropped);
        let number = job.lake.manifest.model(job.schema, job.name).map_or(1, Registered::next_number);
        let audit = job.store(AUDIT, audit.rows(&name, number)?)?.files;
        let (path, fingerprint) = job.lake.write_bundle(job.schema, job.name, bundle.to_bytes()?)?;
        let (classes, rows): (Vec<String>, Vec<usize>) = bundle.card.classes.into_iter().unzip();
        Ok(Output::Model(Version {
            number,
            kind: bundle.card.kind,
            audit,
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
