//! What each column is for, and how that follows a column through SQL.
//!
//! A role comes from the column's name or type, or from its metadata. DataFusion drops metadata in
//! most expressions, so [`traced_schema`] follows each output column back through the plan.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::table;

/// The metadata key of a role that the name alone does not give.
pub const ROLE: &str = "flowsieve.role";
/// The metadata key that says how a column was measured, such as `payload bytes`.
pub const MEASURE: &str = "flowsieve.measure";
/// Joins the measures of a column whose files measure it differently.
pub const EITHER: &str = " or ";
/// The measure of a column that SQL computed, and that no raw file therefore has.
pub const COMPUTED: &str = "computed in SQL";
/// The measure of a label whose classes have been raised or cut.
pub const BALANCED: &str = "balanced";

/// Columns that say where a row came from or what we did with it, and not what it holds.
pub const BOOKKEEPING: &[&str] = &[
    "row_id",
    "source_file",
    "sensor",
    "split",
    "synthetic",
    "parent_id",
    "predicted",
    "confidence",
    "attack_score",
    "novel",
    "model_name",
    "model_version",
    "run_id",
];
const IDENTITY: &[&str] = &[
    "src_ip",
    "dst_ip",
    "src_port",
    "src_mac",
    "dst_mac",
    "smac",
    "dmac",
    "ip",
    "mac",
    "vlan",
    "inner_vlan",
    "id",
    "uid",
    "uuid",
    "flow_id",
    "community_id",
    "index",
    "row",
    "row_number",
    "no",
    "unnamed",
    "unnamed_0",
    "pkseqid",
    "seq",
    "srcid",
    "file",
    "file_name",
    "filename",
    "dataset",
    "dns_query_id",
    "record",
    "client_port",
    "id_orig_p",
    "sourcetransportport",
];
const TIME: &[&str] = &["ts", "timestamp", "time", "date", "datetime", "stime", "ltime", "start_time", "end_time"];
const LABEL: &[&str] = &[
    "label",
    "labels",
    "class",
    "target",
    "attack",
    "is_attack",
    "attack_cat",
    "attack_type",
    "attack_name",
    "attack_label",
    "category",
    "subcategory",
    "attempted_category",
    "detailed_label",
    "difficulty",
    "attacktype",
    "malicious",
    "is_malicious",
    "anomaly",
    "is_anomaly",
];

/// Ordered so that the greater role wins when two columns are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Feature,
    Identity,
    Time,
    Label,
}

impl Role {
    pub fn of(field: &Field) -> Self {
        let stored = field.metadata().get(ROLE);
        let stored =
            [Self::Identity, Self::Time, Self::Label].into_iter().find(|r| stored.is_some_and(|s| s == r.name()));
        stored.unwrap_or(Self::Feature).max(Self::implied(field))
    }

    fn implied(field: &Field) -> Self {
        let name = field.name().to_lowercase();
        // Ingest renames a clashing column to `source_NAME`, and a repeated one to `NAME_1`.
        let base = name.strip_prefix("source_").unwrap_or(&name);
        let base = base.strip_suffix("_1").unwrap_or(base);
        let among = |names: &[&str]| names.contains(&name.as_str()) || names.contains(&base);
        let begins = |starts: &[&str]| starts.iter().any(|start| base.trim_start_matches('_').starts_with(start));
        let ends = |ends: &[&str]| ends.iter().any(|end| base.ends_with(end));
        if among(LABEL) || begins(&["label_"]) || (ends(&["_label"]) && !ends(&["flow_label"])) {
            Self::Label
        } else if among(TIME)
            || begins(&["flowstart", "flowend", "flow_start", "flow_end"])
            || ends(&["_timestamp", "_ts"])
            || matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
        {
            Self::Time
        } else if among(IDENTITY) || begins(&["index_level_", "unnamed_"]) || among(BOOKKEEPING) {
            Self::Identity
        } else {
            Self::Feature
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Feature => "feature",
            Self::Identity => "identity",
            Self::Time => "time",
            Self::Label => "label",
        }
    }
}

/// What a column carries with it through SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Traits {
    pub role: Role,
    pub measure: Option<String>,
}

impl Traits {
    pub fn of(field: &Field) -> Self {
        Self { role: Role::of(field), measure: field.metadata().get(MEASURE).cloned() }
    }

    /// `field` with these traits as its only metadata.
    pub fn mark(&self, field: &Field) -> Field {
        let role = (self.role > Role::implied(field)).then(|| (ROLE.to_owned(), self.role.name().to_owned()));
        let measure = self.measure.clone().map(|measure| (MEASURE.to_owned(), measure));
        field.clone().with_metadata(role.into_iter().chain(measure).collect::<HashMap<_, _>>())
    }

    fn merge(self, other: Self) -> Self {
        Self { role: self.role.max(other.role), measure: self.measure.or(other.measure) }
    }
}

/// Whether `smote` or `undersample` has changed the sizes of the table's classes.
pub fn is_balanced(table: &Schema) -> bool {
    table.fields().iter().any(|field| field.metadata().get(MEASURE).is_some_and(|measure| measure == BALANCED))
}

/// The plan's output schema, with each column's role and measure in its metadata.
pub fn traced_schema(plan: &LogicalPlan) -> SchemaRef {
    let fields = plan.schema().fields().iter().zip(trace(plan)).map(|(field, traits)| traits.mark(field));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn trace(plan: &LogicalPlan) -> Vec<Traits> {
    let through = |exprs: &[Expr], input: &LogicalPlan, traits: &[Traits]| -> Vec<Traits> {
        exprs.iter().map(|expr| of_expr(expr, input.schema(), traits)).collect()
    };
    let inputs = plan.inputs();
    let inherited: Vec<Vec<Traits>> = inputs.iter().map(|input| trace(input)).collect();
    let traced: Vec<Option<Traits>> = match (plan, inputs.as_slice()) {
        (LogicalPlan::Projection(p), [input]) => through(&p.expr, input, &inherited[0]).into_iter().map(Some).collect(),
        (LogicalPlan::Window(w), [input]) => {
            inherited[0].iter().cloned().chain(through(&w.window_expr, input, &inherited[0])).map(Some).collect()
        }
        (LogicalPlan::Aggregate(a), [input]) => {
            let exprs = [a.group_expr.as_slice(), &a.aggr_expr].concat();
            through(&exprs, input, &inherited[0]).into_iter().map(Some).collect()
        }
        (LogicalPlan::Distinct(datafusion::logical_expr::Distinct::On(on)), [input]) => {
            through(&on.select_expr, input, &inherited[0]).into_iter().map(Some).collect()
        }
        (LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_), _) => (0..plan.schema().fields().len())
            .map(|i| inherited.iter().filter_map(|traits| traits.get(i).cloned()).reduce(Traits::merge))
            .collect(),
        _ => {
            let by_name = |column| {
                inputs.iter().zip(&inherited).find_map(|(input, traits)| {
                    input.schema().maybe_index_of_column(&column).map(|i| traits[i].clone())
                })
            };
            plan.schema().columns().into_iter().map(by_name).collect()
        }
    };
    let call = table::called(plan);
    let label = call.map(|(_, arguments)| arguments["label"].as_str().unwrap_or("label"));
    let balances = call.is_some_and(|(function, _)| matches!(function, "smote" | "undersample"));
    let mut traced = traced.into_iter();
    let merged = plan.schema().fields().iter().map(|field| {
        let mut traits = match traced.next().flatten() {
            Some(traits) => Traits { role: traits.role.max(Role::implied(field)), ..traits },
            None => Traits::of(field),
        };
        if label == Some(field.name()) {
            traits.role = Role::Label;
            traits.measure = balances.then(|| BALANCED.to_owned()).or(traits.measure);
        }
        traits
    });
    merged.collect()
}

/// A copy or cast keeps its traits. Anything else is a new feature, unless it reads a label.
fn of_expr(expr: &Expr, input: &DFSchema, traits: &[Traits]) -> Traits {
    let of_column = |column| input.maybe_index_of_column(column).map(|i| &traits[i]);
    let copied = match expr {
        Expr::Column(column) => of_column(column).cloned(),
        Expr::Alias(alias) => Some(of_expr(&alias.expr, input, traits)),
        Expr::Cast(cast) => Some(of_expr(&cast.expr, input, traits)),
        Expr::TryCast(cast) => Some(of_expr(&cast.expr, input, traits)),
        Expr::ScalarFunction(call) if matches!(call.name(), "finite" | "arrow_cast") => {
            call.args.first().map(|value| of_expr(value, input, traits))
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "community_id" | "network") => {
            Some(Traits { role: Role::Identity, measure: None })
        }
        _ => None,
    };
    copied.unwrap_or_else(|| {
        let read: Vec<&Traits> = expr.column_refs().into_iter().filter_map(of_column).collect();
        let role = if read.iter().any(|read| read.role == Role::Label) { Role::Label } else { Role::Feature };
        let is_balanced = read.iter().any(|read| read.measure.as_deref() == Some(BALANCED));
        Traits { role, measure: Some(if is_balanced { BALANCED } else { COMPUTED }.to_owned()) }
    })
}
