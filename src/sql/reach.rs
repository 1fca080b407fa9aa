//! How much of its input a query needs to make one row.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

/// Whether each output row follows from one row of one table.
pub fn is_row_wise(plan: &LogicalPlan) -> bool {
    let mut row_wise = true;
    let _ = plan.apply_with_subqueries(|node| {
        row_wise &= match node {
            // A subquery in an expression is visited as a node of its own, and so refused.
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => true,
            LogicalPlan::TableScan(_) => true,
            _ => false,
        };
        Ok(TreeNodeRecursion::Continue)
    });
    row_wise
}

/// A function in the plan, such as `now` or `random`, that gives another result at another time.
pub fn changing_function(plan: &LogicalPlan) -> Option<String> {
    let mut found = None;
    let _ = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::ScalarFunction(call) = expr
                    && call.func.signature().volatility != Volatility::Immutable
                {
                    found = Some(call.name().to_owned());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    found
}
