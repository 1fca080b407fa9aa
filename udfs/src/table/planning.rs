//! From a call in SQL to a node of the logical plan.

use std::cmp::Ordering;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef, Diagnostic, Span, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Ident, ObjectName, Spanned, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use serde_json::{Map, Value};

use super::{Call, FUNCTIONS, Function};
use crate::roles::traced_schema;

/// A call of a function over a table. No filter, limit or projection is pushed through it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct CallNode {
    function: &'static str,
    arguments: Value,
    input: LogicalPlan,
    /// The input with its roles, traced before the optimiser rewrites it.
    pub input_schema: SchemaRef,
    schema: DFSchemaRef,
}

impl CallNode {
    pub fn call(&self) -> Result<Arc<dyn Call>> {
        let function = FUNCTIONS.iter().find(|function| function.doc.name == self.function);
        bind(function.ok_or_else(|| plan_datafusion_err!("there is no function {}", self.function))?, &self.arguments)
    }
}

fn bind(function: &Function, arguments: &Value) -> Result<Arc<dyn Call>> {
    (function.bind)(arguments).map_err(|error| {
        let error = error.to_string().replace(" field ", " argument ").replace("usize", "a whole number");
        plan_datafusion_err!("{error}; write {}", function.doc.syntax)
    })
}

/// The column that a call takes as its label, if `plan` is such a call.
pub(crate) fn label_argument(plan: &LogicalPlan) -> Option<&str> {
    let LogicalPlan::Extension(extension) = plan else { return None };
    extension.node.as_any().downcast_ref::<CallNode>()?.arguments.get("label")?.as_str()
}

impl PartialOrd for CallNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for CallNode {
    fn name(&self) -> &str {
        self.function
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.function, self.arguments)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.swap_remove(0), ..self.clone() })
    }
}

/// Plans calls of this crate's functions over tables.
#[derive(Debug)]
pub struct CallPlanner;

impl RelationPlanner for CallPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::Table { name, alias, args: Some(arguments), .. } = &relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let Some(function) = function_named(name) else { return Ok(RelationPlanning::Original(Box::new(relation))) };
        let locate = |error: DataFusionError| {
            let cause = match &error {
                DataFusionError::Plan(cause) => cause.clone(),
                other => other.to_string(),
            };
            let message = format!("{}: {cause}", function.doc.name);
            plan_datafusion_err!("{message}")
                .with_diagnostic(Diagnostic::new_error(message, Span::try_from_sqlparser_span(name.span())))
        };
        let Some((FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Subquery(subquery))), named)) =
            arguments.args.split_first()
        else {
            return Err(locate(plan_datafusion_err!("the first argument is a table or a subquery in parentheses")));
        };
        let input = context.plan(TableFactor::Derived {
            lateral: false,
            subquery: subquery.clone(),
            alias: None,
            sample: None,
        })?;
        let node = Arc::new(node(function, named, input).map_err(locate)?);
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            LogicalPlan::Extension(Extension { node }),
            alias.clone(),
        ))))
    }
}

fn function_named(name: &ObjectName) -> Option<&'static Function> {
    let name = name.to_string();
    FUNCTIONS.iter().find(|function| function.doc.name.eq_ignore_ascii_case(&name))
}

fn node(function: &Function, named: &[FunctionArg], input: LogicalPlan) -> Result<CallNode> {
    let mut arguments = Map::new();
    for argument in named {
        let (FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. }) =
            argument
        else {
            return plan_err!("`{argument}` needs a name; write {}", function.doc.syntax);
        };
        if arguments.insert(name.value.to_lowercase(), constant(value)?).is_some() {
            return plan_err!("`{name}` is given twice");
        }
    }
    let (arguments, input_schema) = (Value::Object(arguments), traced_schema(&input));
    let schema = DFSchema::try_from(Schema::new(bind(function, &arguments)?.fields(&input_schema)?))?;
    Ok(CallNode { function: function.doc.name, arguments, input, input_schema, schema: Arc::new(schema) })
}

fn constant(expr: &ast::Expr) -> Result<Value> {
    let value = match expr {
        ast::Expr::Nested(inner) => return constant(inner),
        ast::Expr::Value(literal) => match &literal.value {
            ast::Value::SingleQuotedString(text) => Some(Value::from(text.as_str())),
            ast::Value::Boolean(flag) => Some(Value::from(*flag)),
            ast::Value::Null => Some(Value::Null),
            _ => number(&literal.to_string()),
        },
        other => number(&other.to_string()),
    };
    value.ok_or_else(|| plan_datafusion_err!("`{expr}` is not a constant; a column's name goes in single quotes"))
}

fn number(text: &str) -> Option<Value> {
    text.parse::<i64>()
        .map(Value::from)
        .ok()
        .or_else(|| text.parse::<f64>().ok().filter(|n| n.is_finite()).map(Value::from))
}

/// Rewrites `f(t, ...)` to `f((SELECT * FROM t), ...)`. DataFusion loads only the tables that it
/// sees in a `FROM`.
pub fn expand_table_arguments(statement: &mut Statement) {
    let _ = match statement {
        Statement::Statement(statement) => statement.visit(&mut Expander),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(&mut Expander),
            CopyToSource::Relation(_) => return,
        },
        Statement::Explain(explain) => return expand_table_arguments(&mut explain.statement),
        _ => return,
    };
}

struct Expander;

impl VisitorMut for Expander {
    type Break = ();

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(arguments), .. } = relation
            && function_named(name).is_some()
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(table))) = arguments.args.first_mut()
            && let Some(subquery) = select_all(table)
        {
            *table = ast::Expr::Subquery(subquery);
        }
        ControlFlow::Continue(())
    }
}

/// `SELECT * FROM table`, built around the parsed name so that its place in the text is kept.
fn select_all(table: &ast::Expr) -> Option<Box<ast::Query>> {
    let (parts, args) = match table {
        ast::Expr::Identifier(name) => (vec![name.clone()], None),
        ast::Expr::CompoundIdentifier(parts) => (parts.clone(), None),
        ast::Expr::Value(literal) => {
            (vec![Ident::with_quote_and_span('\'', literal.span, literal.value.clone().into_string()?)], None)
        }
        ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) => {
            let parts = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
            (parts, Some(ast::TableFunctionArgs { args: list.args.clone(), settings: None }))
        }
        _ => return None,
    };
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT * FROM t").ok()?.parse_query().ok()?;
    let ast::SetExpr::Select(select) = query.body.as_mut() else { return None };
    let TableFactor::Table { name, args: arguments, .. } = &mut select.from[0].relation else { return None };
    (*name, *arguments) = (ObjectName::from(parts), args);
    Some(query)
}
