use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ingest::{Ingest, Paths};
use super::{Flaw, Job, Output, Place, Stage, settings};
use crate::error::{Error, Result};
use crate::ingest::layout::Choice;
use crate::ingest::{Captured, Options, Plan, Request, capture};
use crate::lake::manifest::{Ledger, Recipe, Table};
use crate::resources;
use crate::simulate::{Simulation, captures, incidents, table};

const SIMULATED: &str = "simulated";

/// Makes simulated IoT traffic.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Simulate {
    /// Labelled flows; or the unlabelled flows that the meter finds in captures of them; or their incident list.
    #[serde(default)]
    yields: Yield,
    /// What `flowsieve simulate` wrote, to read in place of new traffic.
    from: Option<Paths>,
    #[serde(flatten)]
    simulation: Simulation,
    #[serde(skip)]
    files: Option<Ingest>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Yield {
    #[default]
    Flows,
    Captures,
    Incidents,
}

/// Gives flows the columns that they would have from a file. No file is ever given the number 0.
fn as_ingested(flows: RecordBatch, rows_before: i64) -> Result<RecordBatch> {
    let (schema, rows) = (flows.schema(), flows.num_rows());
    let name = Arc::new(StringArray::new_repeated(SIMULATED, rows)) as ArrayRef;
    let ids = Arc::new(Int64Array::from_iter_values((rows_before + 1..).take(rows))) as ArrayRef;
    let own = schema.fields().iter().map(|field| field.name().as_str()).zip(flows.columns().to_vec());
    let all = own.chain([("row_id", ids), ("source_file", name.clone()), ("sensor", name)]);
    Ok(RecordBatch::try_from_iter_with_nullable(all.map(|(name, column)| (name, column, true)))?)
}

impl Simulate {
    fn schema(&self) -> Result<SchemaRef> {
        match self.yields {
            Yield::Flows => Ok(as_ingested(table::batch(&[])?, 0)?.schema()),
            Yield::Captures => capture::schema(Captured::Traffic),
            Yield::Incidents => Ok(incidents::batch(&[])?.schema()),
        }
    }

    /// The files that stand in for it. A table of flows has its labels, and no list beside it.
    fn files(&self) -> Option<Ingest> {
        let from = self.from.clone()?;
        if self.yields != Yield::Incidents {
            return Some(Ingest::of(from, Options::default()));
        }
        let lists =
            from.all().iter().map(|folder| Path::new(folder).join(incidents::FILE)).filter(|list| list.exists());
        let lists: Vec<String> = lists.map(|list| list.display().to_string()).collect();
        let options = Options { layout: Some(Choice::Named("incidents".to_owned())), ..Options::default() };
        (!lists.is_empty()).then(|| Ingest::of(Paths::Many(lists), options))
    }

    fn metered(&self, job: &mut Job) -> Result<Output> {
        let spill = &resources::get().temp_dir;
        let folder = tempfile::tempdir_in(spill).map_err(Error::io(spill.display()))?;
        captures::write(&self.simulation, folder.path())?;
        let (paths, options) = ([folder.path().display().to_string()], Options::default());
        let plan = Plan::new(job.lake, None, &Request { paths: &paths, only: &[], options: &options, mirror: true })?;
        let (table, report) = plan.shown_in(SIMULATED).run(job.lake, job.schema, job.name)?;
        Ok(Output::Table(Table { ledger: Ledger::default(), ..table }, Some(report)))
    }
}

impl Stage for Simulate {
    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        match self.files() {
            Some(files) => self.files.insert(files).check(place),
            None => self.schema().map(Some).map_err(|error| vec![Flaw::at("flows", error, None)]),
        }
    }

    fn recipe(&self) -> Recipe {
        self.files.as_ref().map_or_else(|| settings(self), Stage::recipe)
    }

    fn changes(&self) -> Option<Vec<String>> {
        self.files.as_ref()?.changes()
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let (schema, mut made) = (self.schema()?, 0);
        let batches: Box<dyn Iterator<Item = _> + Send> = match (&mut self.files, self.yields) {
            (Some(files), _) => return files.run(job),
            (None, Yield::Captures) => return self.metered(job),
            (None, Yield::Incidents) if self.from.is_some() => Box::new(std::iter::empty()),
            (None, Yield::Incidents) => Box::new(std::iter::once(incidents::batch(&self.simulation.episodes()))),
            (None, Yield::Flows) => Box::new(self.simulation.stretches().map(move |(_, flows)| {
                made += flows.len() as i64;
                as_ingested(table::batch(&flows)?, made - flows.len() as i64)
            })),
        };
        let files = job.writer(schema.clone(), None).write(batches, |run| Ok(vec![concat_batches(&schema, &run)?]))?;
        Ok(Output::Table(Table::of(&schema, files), None))
    }
}
