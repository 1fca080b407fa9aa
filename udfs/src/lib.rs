//! DataFusion functions that clean, split, balance and select network flows.
//!
//! [`register`] adds them to a session. Plan statements with [`plan`], so that a function over a
//! table also takes a table's bare name.

pub mod context;
pub mod kernels;
pub mod roles;
pub mod scalar;
pub mod sorter;
pub mod spool;
pub mod suggest;
pub mod table;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;

/// A function's entry in the reference.
#[derive(Debug)]
pub struct Doc {
    pub name: &'static str,
    pub syntax: &'static str,
    pub description: &'static str,
}

/// Adds every function of this crate, and the program's `own` functions over tables. Call it after `with_default_features`.
pub fn register(mut builder: SessionStateBuilder, own: &'static [table::Function]) -> SessionStateBuilder {
    builder.config().get_or_insert_default().set_extension(Arc::new(table::Registry(own)));
    builder.scalar_functions().get_or_insert_default().extend(scalar::udfs());
    builder.relation_planners().get_or_insert_default().push(Arc::new(table::Registry(own)));
    builder.with_query_planner(Arc::new(table::CallQueryPlanner))
}

/// Plans a statement whose functions over tables may name their table.
pub async fn plan(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    table::Registry::of(state).expand_table_arguments(&mut statement);
    state.statement_to_plan(statement).await
}

/// The documentation of every function, scalar functions first.
pub fn docs() -> impl Iterator<Item = &'static Doc> {
    scalar::FUNCTIONS.iter().map(|f| &f.doc).chain(table::FUNCTIONS.iter().map(|f| &f.doc))
}
