//! The queries that give a training its rows.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use flowsieve_udfs::context;
use flowsieve_udfs::kernels::columns::text;
use flowsieve_udfs::scalar::label::BENIGN;
use flowsieve_udfs::spool::Spool;

use super::balance::balanced;
use crate::error::{Error, Result};
use crate::features::derive::Deriver;
use crate::models::decision::Balance;
use crate::sql::{Session, quoted};
use crate::stages::in_sql;

pub struct Rows<'a> {
    session: &'a Session,
    on: &'a str,
    /// As SQL for a table, with its columns.
    targets: Option<(String, SchemaRef)>,
    /// The columns of `on` that may be used.
    columns: SchemaRef,
    pub labels: Labels,
}

/// What the training rows' labels name.
#[derive(Clone, Copy, PartialEq)]
pub enum Labels {
    Attacks,
    OnlyBenign,
    Nothing,
}

/// The first column's values.
pub fn texts(session: &Session, query: &str) -> Result<Vec<String>> {
    let mut values = Vec::new();
    for batch in session.query(query)? {
        values.extend(text(batch?.column(0))?.iter().flatten().map(str::to_owned));
    }
    Ok(values)
}

/// The names that `keep` accepts, as SQL after `prefix`.
fn list(columns: &Schema, prefix: &str, keep: impl Fn(&str) -> bool) -> String {
    let names = columns.fields().iter().map(|field| field.name()).filter(|name| keep(name));
    names.map(|name| format!("{prefix}{}", quoted(name))).collect::<Vec<_>>().join(", ")
}

impl<'a> Rows<'a> {
    pub fn new(session: &'a Session, on: &'a str, targets: Option<&'a str>, columns: SchemaRef) -> Result<Self> {
        let mut rows = Self { session, on, targets: None, columns, labels: Labels::Nothing };
        rows.targets = targets.map(|targets| rows.with_columns(in_sql(targets))).transpose()?;
        rows.refuse_leaks(targets)?;
        let labelled = match targets {
            Some(targets) => format!("{} WHERE true", in_sql(targets)),
            None => format!("{} WHERE split = 'train'", in_sql(on)),
        };
        let any = |condition: &str| rows.any(&format!("SELECT 'x' FROM {labelled} AND {condition}"));
        if rows.has(targets.unwrap_or(on), "label") && any("label IS NOT NULL")? {
            rows.labels =
                if any(&format!("CAST(label AS text) <> '{BENIGN}'"))? { Labels::Attacks } else { Labels::OnlyBenign };
        }
        Ok(rows)
    }

    fn with_columns(&self, table: String) -> Result<(String, SchemaRef)> {
        let columns = self.session.plan_sql(&format!("SELECT * FROM {table}"))?.schema().inner().clone();
        Ok((table, columns))
    }

    /// Balances the training rows, unless the pipeline has chosen or balanced them.
    pub fn balance(&mut self, balance: Balance, seed: u64) -> Result<()> {
        if self.targets.is_none() && !["synthetic", "parent_id"].iter().any(|column| self.has(self.on, column)) {
            let training = format!(
                "(SELECT {} FROM {} WHERE split = 'train')",
                list(&self.columns, "", |_| true),
                in_sql(self.on)
            );
            self.targets =
                balanced(self.session, &training, balance, seed)?.map(|table| self.with_columns(table)).transpose()?;
        }
        Ok(())
    }

    pub fn has(&self, table: &str, column: &str) -> bool {
        self.session.schema_of(&table.into()).is_some_and(|schema| schema.index_of(column).is_ok())
    }

    fn any(&self, query: &str) -> Result<bool> {
        Ok(!texts(self.session, &format!("{query} LIMIT 1"))?.is_empty())
    }

    fn refuse_leaks(&self, targets: Option<&str>) -> Result<()> {
        let on = in_sql(self.on);
        let is_synthetic = |table: &str| self.has(table, "synthetic") && self.has(table, "parent_id");
        if is_synthetic(self.on) && self.any(&format!("SELECT split FROM {on} WHERE synthetic AND split <> 'train'"))? {
            return Err(Error::Data(format!(
                "`{}` has synthetic rows outside the training rows; split first, and balance only those",
                self.on
            )));
        }
        let Some(targets) = targets else { return Ok(()) };
        let (all, mut held_out) = (in_sql(targets), Vec::new());
        if self.has(targets, "split") {
            held_out.push(format!("SELECT split FROM {all} WHERE split <> 'train' LIMIT 1"));
        }
        if let Some(id) = self.target_id() {
            held_out.push(format!(
                "SELECT split FROM {on} WHERE split <> 'train' AND row_id IN (SELECT {id} FROM {all} t) LIMIT 1"
            ));
        }
        if held_out.is_empty() {
            return Err(Error::Data(format!(
                "`{targets}` must keep `split` or `row_id`, to show that it holds no test rows"
            )));
        }
        match held_out.iter().map(|query| texts(self.session, query)).collect::<Result<Vec<_>>>()?.concat().pop() {
            Some(split) => Err(Error::Data(format!(
                "`{targets}` holds {split} rows, which must not be trained on; make it from the rows WHERE split = 'train'"
            ))),
            None => Ok(()),
        }
    }

    /// The `row_id` in `on` of a row of the targets `t`, or of its parent.
    fn target_id(&self) -> Option<&'static str> {
        let has = |name| self.targets.as_ref().is_some_and(|(_, columns)| columns.index_of(name).is_ok());
        let id = if has("parent_id") { "coalesce(t.row_id, t.parent_id)" } else { "t.row_id" };
        (has("row_id") && self.has(self.on, "row_id")).then_some(id)
    }

    /// Whether the targets can be given their context in `on`.
    pub fn can_find_context(&self) -> bool {
        self.targets.is_none() || self.target_id().is_some()
    }

    /// All rows of `on`, as SQL.
    fn all(&self, with_context: bool) -> String {
        let all = format!("(SELECT {} FROM {})", list(&self.columns, "", |_| true), in_sql(self.on));
        if with_context { format!("host_context({all})") } else { all }
    }

    /// The rows of one split of `on`. Their context comes from all its rows.
    pub fn split(&self, split: &str, with_context: bool) -> Result<Spool> {
        self.spool(&format!("SELECT * FROM {} WHERE split = '{split}'", self.all(with_context)))
    }

    /// The rows of every split, without their labels.
    pub fn stream(&self, deriver: &Deriver) -> Result<Spool> {
        let order = deriver.order_columns();
        let is_needed = |name: &str| {
            name == "row_id" || deriver.needs.index_of(name).is_ok() || order.iter().any(|own| own == name)
        };
        let (all, columns) = self.with_columns(self.all(deriver.context.is_some()))?;
        self.session.spool(self.session.plan_sql(&format!("SELECT {} FROM {all}", list(&columns, "", is_needed)))?)
    }

    /// Refuses an order in which the flows before one would give its label away.
    pub fn refuse_grouped(&self) -> Result<()> {
        /// A file that was put together class by class may hold a class in a few pieces.
        const RUNS_A_CLASS: usize = 4;
        let query = format!(
            "SELECT label FROM {} WHERE split = 'train' AND label IS NOT NULL ORDER BY row_id",
            in_sql(self.on)
        );
        let (mut runs, mut classes, mut last) = (0, HashSet::new(), String::new());
        for batch in self.session.query(&query)? {
            for label in text(batch?.column(0))?.iter().flatten() {
                if label != last {
                    (runs, last) = (runs + 1, label.to_owned());
                    classes.insert(last.clone());
                }
            }
        }
        if runs > RUNS_A_CLASS * classes.len() {
            return Ok(());
        }
        Err(Error::Data(format!(
            "`order: file` is refused, since the rows of `{}` are grouped by label: {} classes stand in {runs} runs, so a window would give the label away",
            self.on,
            classes.len()
        )))
    }

    /// The rows to learn from. A synthetic row takes its parent's context.
    pub fn targets(&self, context: Option<&[String]>) -> Result<Spool> {
        let Some((targets, own)) = &self.targets else { return self.split("train", context.is_some()) };
        let Some((inputs, id)) = context.zip(self.target_id()) else {
            return self.spool(&format!("SELECT * FROM {targets}"));
        };
        self.spool(&format!(
            "SELECT {}, {} FROM {} t LEFT JOIN host_context((SELECT row_id, {} FROM {})) c ON {id} = c.row_id",
            list(own, "t.", |name| !context::is_column(name)),
            list(&Schema::new(context::fields(&Schema::empty())), "c.", |_| true),
            targets,
            inputs.join(", "),
            in_sql(self.on),
        ))
    }

    /// Where nothing is labelled, every row is taken as benign.
    fn spool(&self, query: &str) -> Result<Spool> {
        let mut plan = self.session.plan_sql(query)?;
        if self.labels == Labels::Nothing {
            let others = list(plan.schema().as_arrow(), "", |name| name != "label");
            plan = self.session.plan_sql(&format!("SELECT {others}, '{BENIGN}' AS label FROM ({query})"))?;
        }
        self.session.spool(plan)
    }

    /// The flows of a day at the pace of the hours that have any.
    pub fn flows_a_day(&self) -> Result<f64> {
        let query = format!(
            "SELECT 24.0 * count(ts) / nullif(count(DISTINCT date_trunc('hour', ts)), 0) FROM {}",
            in_sql(self.on)
        );
        let flows = texts(self.session, &query)?.pop().and_then(|flows| flows.parse().ok());
        flows.ok_or_else(|| Error::Data(format!("`alerts_per_day` needs times, and no row of `{}` has one", self.on)))
    }
}
