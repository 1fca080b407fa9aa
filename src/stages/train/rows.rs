//! The queries that give a training its rows.

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use flowsieve_udfs::context;
use flowsieve_udfs::kernels::columns::text;
use flowsieve_udfs::scalar::label::BENIGN;
use flowsieve_udfs::spool::Spool;

use crate::error::{Error, Result};
use crate::sql::{Session, quoted};
use crate::stages::in_sql;

pub struct Rows<'a> {
    session: &'a Session,
    on: &'a str,
    targets: Option<&'a str>,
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
        let mut rows = Self { session, on, targets, columns, labels: Labels::Nothing };
        rows.refuse_leaks()?;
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

    pub fn has(&self, table: &str, column: &str) -> bool {
        self.session.schema_of(&table.into()).is_some_and(|schema| schema.index_of(column).is_ok())
    }

    fn any(&self, query: &str) -> Result<bool> {
        Ok(!texts(self.session, &format!("{query} LIMIT 1"))?.is_empty())
    }

    fn refuse_leaks(&self) -> Result<()> {
        let on = in_sql(self.on);
        let is_synthetic = |table: &str| self.has(table, "synthetic") && self.has(table, "parent_id");
        if is_synthetic(self.on) && self.any(&format!("SELECT split FROM {on} WHERE synthetic AND split <> 'train'"))? {
            return Err(Error::Data(format!(
                "`{}` has synthetic rows outside the training rows; split first, and balance only those",
                self.on
            )));
        }
        let Some(targets) = self.targets else { return Ok(()) };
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
        let targets = self.targets.filter(|targets| self.has(targets, "row_id") && self.has(self.on, "row_id"))?;
        Some(if self.has(targets, "parent_id") { "coalesce(t.row_id, t.parent_id)" } else { "t.row_id" })
    }

    /// Whether the targets can be given their context in `on`.
    pub fn can_find_context(&self) -> bool {
        self.targets.is_none() || self.target_id().is_some()
    }

    /// The rows of one split of `on`. Their context comes from all its rows.
    pub fn split(&self, split: &str, with_context: bool) -> Result<Spool> {
        let all = format!("(SELECT {} FROM {})", list(&self.columns, "", |_| true), in_sql(self.on));
        let all = if with_context { format!("host_context({all})") } else { all };
        self.spool(&format!("SELECT * FROM {all} WHERE split = '{split}'"))
    }

    /// The rows to learn from. A synthetic row takes its parent's context.
    pub fn targets(&self, context: Option<&[String]>) -> Result<Spool> {
        let Some(targets) = self.targets else { return self.split("train", context.is_some()) };
        let Some(((inputs, id), own)) = context.zip(self.target_id()).zip(self.session.schema_of(&targets.into()))
        else {
            return self.spool(&format!("SELECT * FROM {}", in_sql(targets)));
        };
        self.spool(&format!(
            "SELECT {}, {} FROM {} t LEFT JOIN host_context((SELECT row_id, {} FROM {})) c ON {id} = c.row_id",
            list(&own, "t.", |name| !context::is_column(name)),
            list(&Schema::new(context::fields(&Schema::empty())), "c.", |_| true),
            in_sql(targets),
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
