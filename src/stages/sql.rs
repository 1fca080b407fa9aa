use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{cast, ident, lit};
use datafusion::scalar::ScalarValue;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Flaw, Job, Output, Place, Read, Stage};
use crate::error::Result;
use crate::lake::manifest::{DataFile, Partition, Recipe, Table, digest};
use crate::lake::system::timestamp;
use crate::lake::writer::TableWriter;
use crate::sql::diagnose::{self, Finding};
use crate::sql::{self, Session, conform, reach, stored_schema};

/// Stores a query's result.
#[derive(Deserialize, JsonSchema)]
pub struct Sql {
    /// The query.
    query: String,
    /// A file that holds the query, in place of `query`.
    #[allow(dead_code, reason = "loading a pipeline turns it into `query`; the schema needs it")]
    file: Option<String>,
    /// A promise that a row depends only on its sensor's rows of its own date and of this many days
    /// before. Then only changed dates are made again.
    #[schemars(range(max = 3660))]
    lookback_days: Option<u64>,
    #[serde(skip)]
    changing_function: Option<String>,
}

impl Stage for Sql {
    fn reads(&self, session: &Session) -> Result<Vec<Read>, Vec<Flaw>> {
        let read = sql::parse_one(&self.query).and_then(|statement| session.reads(&statement));
        let (tables, models) = read.map_err(|error| Flaw::in_sql(diagnose::findings(&error, &self.query, &[])))?;
        let tables = tables.iter().map(|table| Read { name: table.to_quoted_string(), is_model: false, key: None });
        Ok(tables.chain(models.into_iter().map(|name| Read { name, is_model: true, key: None })).collect())
    }

    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        let statement =
            sql::parse_one(&self.query).map_err(|error| Flaw::in_sql(diagnose::findings(&error, &self.query, &[])))?;
        let plan = diagnose::plan(place.session, statement, &self.query).map_err(Flaw::in_sql)?;
        self.changing_function = reach::changing_function(&plan);
        let schema = stored_schema(&plan);
        if let Some(twice) =
            schema.fields().iter().enumerate().find(|(i, field)| schema.index_of(field.name()).ok() != Some(*i))
        {
            let (message, suggestion) =
                (format!("the result has two columns `{}`", twice.1.name()), Some("rename one with AS".to_owned()));
            return Err(Flaw::in_sql(vec![Finding { line: 1, message, suggestion }]));
        }
        let is_dated = schema.field_with_name("ts").is_ok_and(|ts| *ts.data_type() == timestamp());
        if self.lookback_days.is_some()
            && (self.reads(place.session)?.iter().filter(|read| !read.is_model).count() != 1 || !is_dated)
        {
            return Err(vec![Flaw::at(
                "lookback_days",
                "a query that looks back reads one table, and keeps its `ts`",
                None,
            )]);
        }
        Ok(Some(schema))
    }

    fn recipe(&self) -> Recipe {
        [
            ("its SQL".to_owned(), digest(&self.query)),
            ("the setting `lookback_days`".to_owned(), digest(&self.lookback_days)),
        ]
        .into()
    }

    fn changes(&self) -> Option<Vec<String>> {
        self.changing_function.as_ref().map(|function| vec![format!("its SQL calls {function}()")])
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let plan = job.session.plan_sql(&self.query)?;
        let schema = stored_schema(&plan);
        let write = |plan, writer: TableWriter| -> Result<Vec<DataFile>> {
            writer.write(job.session.run(plan)?, |run| run.iter().map(|batch| conform(batch, &schema)).collect())
        };
        // Rows of very many dates share a partition, where looking back would miss them.
        let is_dated = |table: &Table| table.partitions().iter().all(|partition| partition.date.is_some());
        let table = match (job.tables.as_slice(), self.lookback_days) {
            ([(input, table)], days)
                if self.changing_function.is_none()
                    && days.map_or_else(|| reach::is_row_wise(&plan), |_| is_dated(table)) =>
            {
                let looks_back = |own: &Partition, other: &Partition| {
                    let back =
                        own.date.zip(other.date).and_then(|(own, other)| u64::try_from((own - other).num_days()).ok());
                    own.sensor == other.sensor && back.is_some_and(|back| back <= days.unwrap_or(0))
                };
                job.remake(job.pieces(input, looks_back)?, &schema, |partition, rows, writer| {
                    job.session.bind(&input.into(), sql::files(&job.lake.store, rows))?;
                    let plan = job.session.plan_sql(&self.query)?;
                    write(if days.is_some() { only_date(plan, partition)? } else { plan }, writer)
                })?
            }
            _ => Table::of(&schema, write(plan, job.writer(schema.clone(), None))?),
        };
        Ok(Output::Table(table, None))
    }
}

fn only_date(plan: LogicalPlan, partition: &Partition) -> Result<LogicalPlan> {
    let date = lit(ScalarValue::Date32(partition.date.map(|date| date.to_epoch_days())));
    Ok(LogicalPlanBuilder::from(plan).filter(cast(ident("ts"), DataType::Date32).eq(date))?.build()?)
}
