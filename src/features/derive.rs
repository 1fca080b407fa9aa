//! A model's `features` query, as expressions that map each row to one row.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, plan_datafusion_err};
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use flowsieve_udfs::context::{self, times::is_timed};
use flowsieve_udfs::roles::{COMPUTED, EITHER, MEASURE, Role, traced_schema};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::encoder::Encoder;
use super::windows::{Order, Windows};
use crate::error::{Error, Result};
use crate::lake::manifest::Column;
use crate::sql::{self, Session, reach};

/// The table that a `features` query reads.
const INPUT: &str = "input";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derivation {
    /// The training table's columns, with all numbers as doubles, since another file may type them otherwise.
    columns: Vec<Column>,
    query: String,
    /// The columns that some training files lacked, and that other files may therefore lack too.
    pub optional: BTreeSet<String>,
    /// The columns that host context is made of, if the query is given it.
    context: Option<Vec<String>>,
    /// Those that the model reads, if any.
    #[serde(default)]
    pub windows: Option<Windows>,
}

/// A derivation that is ready to run.
pub struct Deriver {
    /// The columns that the features are made of.
    pub needs: SchemaRef,
    pub features: Vec<Field>,
    /// The columns that host context is made of, if `needs` has any of it.
    pub context: Option<Vec<String>>,
    pub windows: Option<Windows>,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    optional: BTreeSet<String>,
}

fn general(kind: &DataType) -> DataType {
    match kind {
        kind if kind.is_numeric() => DataType::Float64,
        kind if kind.is_temporal() || kind.is_nested() => kind.clone(),
        _ => DataType::Utf8,
    }
}

impl Derivation {
    /// With `context`, the query sees host context too, if the table has times and addresses. It is always
    /// computed anew, so a table's own columns of those names are not read.
    pub fn new(table: &Schema, query: Option<&str>, context: bool) -> Self {
        let context = context::inputs(table).filter(|_| context);
        let mut fields = context::fields(table);
        fields.retain(|field| context.is_some() || !context::is_column(field.name()));
        let columns = Column::all(&Schema::new(fields))
            .into_iter()
            .map(|column| Column { data_type: general(&column.data_type), ..column });
        Self {
            columns: columns.collect(),
            query: query.map_or_else(|| format!("SELECT * FROM {INPUT}"), str::to_owned),
            optional: BTreeSet::new(),
            context,
            windows: None,
        }
    }

    /// Compiles the features that `encoder` reads.
    pub fn compile_for(&self, encoder: &Encoder) -> Result<Deriver> {
        self.compile(|name| encoder.features.iter().any(|feature| feature.name == name))
    }

    /// Compiles the query's columns that have the role of a feature and that `keep` accepts.
    pub fn compile(&self, keep: impl Fn(&str) -> bool) -> Result<Deriver> {
        let input = Column::schema(&self.columns);
        let session = Session::empty()?;
        session.bind(&INPUT.into(), Arc::new(EmptyTable::new(input.clone())))?;
        let plan = session.plan_sql(&self.query)?;
        if let Some(function) = reach::changing_function(&plan) {
            return Err(plan_datafusion_err!(
                "features cannot call {function}(), whose result changes from run to run"
            )
            .into());
        }
        let (mut features, mut exprs, mut needed) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (field, expr) in traced_schema(&plan).fields().iter().zip(inline(&plan)?) {
            let role = Role::of(field);
            if role == Role::Label && !matches!(expr, Expr::Column(_)) {
                return Err(plan_datafusion_err!(
                    "`{}` is made of a label, which new data does not have",
                    field.name()
                )
                .into());
            }
            if role == Role::Feature && !field.data_type().is_nested() && keep(field.name()) {
                needed.extend(expr.column_refs().into_iter().filter_map(|column| input.index_of(&column.name).ok()));
                features.push(field.as_ref().clone());
                exprs.push(expr);
            }
        }
        let needs = Arc::new(input.project(&needed.into_iter().collect::<Vec<_>>())?);
        let (schema, state) = (Arc::new(DFSchema::try_from(needs.clone())?), session.context.state());
        let exprs =
            exprs.into_iter().map(|expr| sql::compile(&state, expr, schema.clone())).collect::<Result<_, _>>()?;
        let context =
            self.context.clone().filter(|_| needs.fields().iter().any(|field| context::is_column(field.name())));
        Ok(Deriver { needs, features, context, windows: self.windows.clone(), exprs, optional: self.optional.clone() })
    }
}

/// Each output column as one expression over the input's columns.
fn inline(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    match plan {
        LogicalPlan::TableScan(scan) => Ok(scan.projected_schema.fields().iter().map(|field| datafusion::prelude::ident(field.name())).collect()),
        LogicalPlan::SubqueryAlias(alias) => inline(&alias.input),
        LogicalPlan::Projection(projection) if reach::is_row_wise(plan) => {
            let (below, schema) = (inline(&projection.input)?, projection.input.schema());
            let replace = |expr| match expr {
                Expr::Column(column) => Ok(Transformed::yes(below[schema.index_of_column(&column)?].clone())),
                other => Ok(Transformed::no(other)),
            };
            projection.expr.iter().map(|expr| Ok(expr.clone().unalias().transform_up(replace)?.data)).collect()
        }
        _ => Err(plan_datafusion_err!("features map each row of `{INPUT}` to one row\nleave out WHERE, joins, groups, windows, order and subqueries").into()),
    }
}

impl Deriver {
    /// Whether a flow's score depends on earlier flows.
    pub fn looks_back(&self) -> bool {
        self.context.is_some() || self.windows.is_some()
    }

    /// The columns by which those flows are found.
    pub fn order_columns(&self) -> Vec<String> {
        let all = self.context.iter().flatten().chain(self.windows.iter().flat_map(|windows| &windows.inputs));
        all.cloned().collect::<IndexSet<_>>().into_iter().collect()
    }

    pub fn requires(&self, column: &str) -> bool {
        let for_order =
            !["sensor", "row_id"].contains(&column) && self.order_columns().iter().any(|input| input == column);
        (for_order || self.own_columns().any(|own| own.name() == column)) && !self.optional.contains(column)
    }

    /// The needed columns that are the flow's own, and not its context.
    pub fn own_columns(&self) -> impl Iterator<Item = &Field> {
        self.needs.fields().iter().map(AsRef::as_ref).filter(|field| !context::is_column(field.name()))
    }

    /// Refuses a table that lacks a needed column, or measures one differently.
    pub fn check(&self, table: &Schema) -> Result<()> {
        self.check_own(table)?;
        let lacks = |input: &String| self.requires(input) && table.index_of(input).is_err();
        let missing: Vec<String> =
            self.order_columns().into_iter().filter(lacks).map(|input| format!("`{input}`")).collect();
        let purpose = if self.context.is_some() { "host context" } else { "its windows" };
        let needs_times =
            self.context.is_some() || self.windows.as_ref().is_some_and(|windows| windows.order == Order::Time);
        match missing.is_empty() {
            false => Err(Error::Data(format!(
                "for {purpose}, the model needs columns that the data lacks: {}",
                missing.join(", ")
            ))),
            true if needs_times && table.index_of("ts").is_ok() && !is_timed(table) => Err(Error::Data(format!(
                "`ts` holds no times here, and the model needs them for {purpose}; cast it to a timestamp"
            ))),
            true => Ok(()),
        }
    }

    /// As [`Self::check`], for rows that have their context already.
    pub fn check_own(&self, table: &Schema) -> Result<()> {
        let (mut missing, mut faults) = (Vec::new(), Vec::new());
        for needed in self.own_columns() {
            let (name, found) = (needed.name(), table.field_with_name(needed.name()).ok());
            match (needed.metadata().get(MEASURE), found.map(|found| found.metadata().get(MEASURE))) {
                (Some(trained), given) if trained == COMPUTED && given.flatten() != Some(trained) => faults.push(format!(
                    "the model's `{name}` was computed in a SQL stage, so this data does not have it; compute it in the model's `features` instead"
                )),
                (_, None) if !self.requires(name) => {}
                (_, None) if table.index_of(&format!("source_{name}")).is_ok() => {
                    faults.push(format!("`{name}` does not hold plain numbers here"))
                }
                (_, None) => missing.push(format!("`{name}`")),
                (Some(trained), Some(Some(given))) if trained != given && !trained.split(EITHER).any(|one| one == given) => faults.push(format!("`{name}` is {given} here, and the model was trained on {trained}")),
                _ => {}
            }
        }
        if !missing.is_empty() {
            faults.insert(0, format!("the model needs columns that the data lacks: {}", missing.join(", ")));
        }
        if faults.is_empty() { Ok(()) } else { Err(Error::Data(faults.join("; "))) }
    }

    /// The features of a batch that has passed [`Self::check`].
    pub fn apply(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let column = |needed: &Arc<Field>| {
            let Some(given) = batch.column_by_name(needed.name()) else {
                return Ok(new_null_array(needed.data_type(), batch.num_rows()));
            };
            let converted = cast(given, needed.data_type())?;
            if (converted.logical_null_count() - given.logical_null_count()) * 2 > given.len() {
                return Err(Error::Data(format!(
                    "`{}` holds text here, and the model was trained on numbers",
                    needed.name()
                )));
            }
            Ok(converted)
        };
        let columns = self.needs.fields().iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let input = RecordBatch::try_new_with_options(self.needs.clone(), columns, &options)?;
        self.exprs.iter().map(|expr| Ok(expr.evaluate(&input)?.into_array(batch.num_rows())?)).collect()
    }
}
