//! The lake's tables that a query's flows come from.

use std::collections::BTreeSet;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use flowsieve_udfs::context::times::is_timed;
use flowsieve_udfs::context::{NEEDS, USES};
use serde_json::{Map, Value, json};

use crate::lake::provider::Files;

/// A schema and a table.
pub type Name = (String, String);

/// The argument `history`: the tables whose flows `plan` passes on, unchanged in all that context and order are made of.
pub fn history(plan: &LogicalPlan) -> Map<String, Value> {
    Map::from_iter([("history".to_owned(), json!(tables(plan)))])
}

fn tables(plan: &LogicalPlan) -> BTreeSet<Name> {
    let inputs = if is_timed(plan.schema().as_arrow()) { [&NEEDS[..], &USES].concat() } else { vec!["row_id"] };
    let present =
        inputs.into_iter().filter_map(|name| Some((plan.schema().index_of_column_by_name(None, name)?, name)));
    let mut each = present.map(|(index, name)| origins(plan, index, name));
    each.next().flatten().filter(|first| each.all(|other| other.as_ref() == Some(first))).unwrap_or_default()
}

/// The tables whose column `name` the plan's column at `index` copies. `None` if any of its rows are not from the lake.
fn origins(plan: &LogicalPlan, index: usize, name: &str) -> Option<BTreeSet<Name>> {
    let follow = |input: &LogicalPlan, column| origins(input, input.schema().maybe_index_of_column(column)?, name);
    match plan {
        LogicalPlan::TableScan(scan) => {
            let provider = source_as_provider(&scan.source).ok()?;
            let table = provider.downcast_ref::<Files>()?.name.clone()?;
            (plan.schema().field(index).name() == name).then(|| [table].into())
        }
        LogicalPlan::Projection(projection) => match projection.expr[index].clone().unalias() {
            Expr::Column(column) => follow(&projection.input, &column),
            _ => None,
        },
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            let each = plan.inputs().into_iter().map(|input| origins(input, index, name));
            Some(each.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
        }
        _ => {
            let column = plan.schema().qualified_field(index).into();
            plan.inputs().into_iter().find_map(|input| follow(input, &column))
        }
    }
}
