use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::Deserialize;

use super::ingest::{Ingest, Paths};
use super::{Flaw, Job, Output, Place, Stage, settings};
use crate::error::Result;
use crate::ingest::{Origin, Shape};
use crate::lake::manifest::{Recipe, Table};
use crate::simulate::{self, Simulation};

/// Makes simulated, labelled IoT flows.
#[derive(Deserialize, JsonSchema)]
pub struct Simulate {
    /// Files that `flowsieve simulate` wrote, to read in place of new flows.
    from: Option<Paths>,
    #[serde(flatten)]
    simulation: Simulation,
    #[serde(skip)]
    files: Option<Ingest>,
}

/// Gives the flows the columns that they would have from a file.
fn shape() -> Result<(Shape, SchemaRef)> {
    let flows = simulate::schema()?;
    let names: Vec<String> = flows.fields().iter().map(|field| field.name().clone()).collect();
    let shape = Shape::new(&names, Vec::new(), &Default::default(), |_, _| true).map_err(crate::error::Error::Data)?;
    let schema = shape.schema(flows.fields().iter().map(|field| field.data_type().clone()))?;
    Ok((shape, schema))
}

impl Stage for Simulate {
    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        match self.from.clone() {
            Some(from) => self.files.insert(Ingest::of(from)).check(place),
            None => shape().map(|(_, schema)| Some(schema)).map_err(|error| vec![Flaw::at("flows", error, None)]),
        }
    }

    fn recipe(&self) -> Recipe {
        self.files.as_ref().map_or_else(|| settings(&self.simulation), Stage::recipe)
    }

    fn changes(&self) -> Option<Vec<String>> {
        self.files.as_ref()?.changes()
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        if let Some(files) = &mut self.files {
            return files.run(job);
        }
        let ((shape, schema), mut made) = (shape()?, 0);
        // No file is ever given the number 0.
        let origin = Origin { number: 0, file: "simulated".to_owned(), sensor: "simulated".to_owned() };
        let batches = self.simulation.batches().map(|batch| {
            let batch = batch?;
            let positions: Vec<u64> = (made + 1..).take(batch.num_rows()).collect();
            made += positions.len() as u64;
            shape.batch(batch.columns().to_vec(), &positions, &origin)
        });
        let files = job.writer(schema.clone(), None).write(batches, |run| Ok(vec![concat_batches(&schema, &run)?]))?;
        Ok(Output::Table(Table::of(&schema, files), None))
    }
}
