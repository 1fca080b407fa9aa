//! From a call in SQL to a node of the logical plan.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema, DFSchemaRef, Diagnostic, Span, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Ident, ObjectName, Spanned, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use serde_json::{Map, Value};

use super::{Call, FUNCTIONS, Function};
use crate::roles::traced_schema;

/// A call of a function over a table. No limit or projection is pushed through it, and a filter only where the function allows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct CallNode {
    function: &'static str,
    arguments: Value,
    input: LogicalPlan,
    /// The input with its roles, traced before the optimiser rewrites it.
    pub input_schema: SchemaRef,
    schema: DFSchemaRef,
    passes_filters_on: Option<&'static str>,
}

impl CallNode {
    pub fn call(&self, registry: Registry) -> Result<Arc<dyn Call>> {
        let function = registry.named(self.function);
        bind(function.ok_or_else(|| plan_datafusion_err!("there is no function {}", self.function))?, &self.arguments)
    }
}

fn bind(function: &Function, arguments: &Value) -> Result<Arc<dyn Call>> {
    (function.bind)(arguments).map_err(|error| {
        let error = error.to_string().replace(" field ", " argument ").replace("usize", "a whole number");
        plan_datafusion_err!("{error}; write {}", function.doc.syntax)
    })
}

/// The function's name and its arguments, if `plan` is a call.
pub fn called(plan: &LogicalPlan) -> Option<(&'static str, &Value)> {
    let LogicalPlan::Extension(extension) = plan else { return None };
    extension.node.as_any().downcast_ref::<CallNode>().map(|call| (call.function, &call.arguments))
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

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let names = self.schema.fields().iter().map(|field| field.name().clone());
        names.filter(|name| Some(name.as_str()) != self.passes_filters_on).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.function, self.arguments)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.swap_remove(0), ..self.clone() })
    }
}

/// This crate's functions over tables, and a program's own. It plans their calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registry(pub(crate) &'static [Function]);

impl Registry {
    pub fn of(session: &dyn Session) -> Self {
        session.config().get_extension::<Self>().map(|registry| *registry).unwrap_or_default()
    }

    pub fn named(self, name: &str) -> Option<&'static Function> {
        FUNCTIONS.iter().chain(self.0).find(|function| function.doc.name.eq_ignore_ascii_case(name))
    }

    /// Rewrites `f(t, ...)` to `f((SELECT * FROM t), ...)`. DataFusion loads only the tables that it
    /// sees in a `FROM`. Returns each call's function and arguments.
    pub fn expand_table_arguments(self, statement: &mut Statement) -> Vec<(&'static str, Map<String, Value>)> {
        let mut expander = Expander(self, Vec::new());
        let _ = match statement {
            Statement::Statement(statement) => statement.visit(&mut expander),
            Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(&mut expander),
            Statement::Explain(explain) => return self.expand_table_arguments(&mut explain.statement),
            _ => ControlFlow::Continue(()),
        };
        expander.1
    }
}

impl RelationPlanner for Registry {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::Table { name, alias, args: Some(arguments), .. } = &relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let Some(function) = self.named(&name.to_string()) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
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

fn arguments(function: &Function, named: &[FunctionArg]) -> Result<Map<String, Value>> {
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
    Ok(arguments)
}

fn node(function: &Function, named: &[FunctionArg], mut input: LogicalPlan) -> Result<CallNode> {
    let (mut arguments, input_schema) = (arguments(function, named)?, traced_schema(&input));
    let call = bind(function, &arguments.clone().into())?;
    let schema = DFSchema::try_from(Schema::new(call.fields(&input_schema)?))?;
    arguments.extend(call.implied(&input));
    let arguments = Value::Object(arguments);
    let passes_filters_on = bind(function, &arguments)?.passes_filters_on(&input_schema);
    if passes_filters_on.is_some() {
        // The filter names its column without a table.
        let bare = |column: Column| Expr::Column(column.clone()).alias(column.name);
        let columns: Vec<Expr> = input.schema().columns().into_iter().map(bare).collect();
        input = LogicalPlanBuilder::from(input).project(columns)?.build()?;
    }
    Ok(CallNode {
        function: function.doc.name,
        arguments,
        input,
        input_schema,
        schema: Arc::new(schema),
        passes_filters_on,
    })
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

struct Expander(Registry, Vec<(&'static str, Map<String, Value>)>);

impl VisitorMut for Expander {
    type Break = ();

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(given), .. } = relation
            && let Some(function) = self.0.named(&name.to_string())
            && let Some((FunctionArg::Unnamed(FunctionArgExpr::Expr(table)), named)) = given.args.split_first_mut()
        {
            // Planning reports what is wrong with them.
            self.1.extend(arguments(function, named).ok().map(|arguments| (function.doc.name, arguments)));
            if let Some(subquery) = select_all(table) {
                *table = ast::Expr::Subquery(subquery);
            }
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
