//! The one builder of SQL sessions. A session sees one commit of the lake.

pub mod diagnose;
pub mod functions;
mod parse;
pub mod reach;
mod stored;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::{DFSchemaRef, TableReference, plan_datafusion_err};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use flowsieve_udfs::spool::Spool;
use flowsieve_udfs::table::Registry;
use futures::StreamExt;

pub use self::parse::{parse, parse_one};
pub use self::stored::{conform, stored_schema};
use crate::error::{Error, Result};
use crate::lake::manifest::{PUBLIC, Table};
use crate::lake::provider::{self, Files};
use crate::lake::store::Store;
use crate::lake::{Lake, system};
use crate::resources::{self, wait};
use crate::scoring::detectors::Detectors;

const CATALOG: &str = "flowsieve";

/// Whom a session serves.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// A pipeline's stages: bare names are its own tables, then ingested ones. No files, no writes.
    Pipeline(&'a str),
    /// The owner of the machine: bare names are ingested tables, then the default pipeline's. It
    /// may read files and `COPY` to them.
    User,
}

#[derive(Clone)]
pub struct Session {
    pub context: SessionContext,
    files: bool,
}

/// A name as SQL reads it, whatever it holds.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Session {
    /// A session with our functions and no tables.
    pub fn empty() -> Result<Self> {
        Self::build(PUBLIC, false, None)
    }

    fn build(home: &str, files: bool, detectors: Option<Detectors>) -> Result<Self> {
        let resources = resources::get();
        let mut config = SessionConfig::new()
            .with_default_catalog_and_schema(CATALOG, home)
            .with_information_schema(files)
            .with_target_partitions(resources.threads);
        detectors.into_iter().for_each(|detectors| config.set_extension(Arc::new(detectors)));
        let options = config.options_mut();
        options.sql_parser.collect_spans = true;
        options.sql_parser.map_string_types_to_utf8view = false;
        options.execution.parquet.schema_force_view_types = false;
        options.execution.parquet.compression = Some("zstd(1)".to_owned());
        options.execution.time_zone = Some("UTC".to_owned());
        options.execution.sort_spill_reservation_bytes = (resources.memory / resources.threads / 32).min(10 << 20);
        // Roles travel in field metadata, which DataFusion's logical and physical plans treat differently.
        options.execution.skip_physical_aggregate_schema_check = true;
        // Both would shuffle rows differently from run to run.
        options.execution.enable_file_stream_work_stealing = false;
        options.optimizer.enable_round_robin_repartition = false;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(resources.memory / 2)))
            .with_temp_file_path(&resources.temp_dir)
            .build_arc()?;
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let context = SessionContext::new_with_state(flowsieve_udfs::register(builder, functions::FUNCTIONS).build());
        Ok(Self { context: if files { context.enable_url_table() } else { context }, files })
    }

    pub fn new(lake: &Lake, scope: Scope) -> Result<Self> {
        let (home, fallback) = match scope {
            Scope::Pipeline(schema) => (schema, Some(PUBLIC)),
            Scope::User => (PUBLIC, lake.manifest.default_pipeline.as_deref()),
        };
        let is_user = matches!(scope, Scope::User);
        let detectors = Detectors::new(lake, if is_user { fallback } else { Some(home) });
        let session = Self::build(home, is_user, Some(detectors))?;
        session
            .context
            .register_object_store(&provider::URL.parse().expect("the URL is valid"), lake.store.objects.clone());
        let system = lake.system_tables()?;
        let tables_of = |schema: &str| -> Vec<(String, Arc<dyn TableProvider>)> {
            let stored = lake.manifest.schemas.get(schema).into_iter().flat_map(|namespace| &namespace.tables);
            let stored = stored
                .map(|(name, table)| (name.clone(), Arc::new(Files::named(&lake.store, schema, name, table)) as _));
            let own = system::NAMES.map(str::to_owned).into_iter().zip(system.clone()).filter(|_| schema == PUBLIC);
            let audit = (schema != PUBLIC).then(|| (system::AUDIT.to_owned(), lake.audit(schema)));
            stored.chain(own).chain(audit).collect()
        };
        let catalog = MemoryCatalogProvider::new();
        for name in lake.manifest.schemas.keys().map(String::as_str).chain([PUBLIC, home]) {
            let schema = MemorySchemaProvider::new();
            let borrowed = fallback.filter(|_| name == home).map(tables_of).unwrap_or_default();
            for (name, table) in tables_of(name).into_iter().chain(borrowed) {
                if !schema.table_exist(&name) {
                    schema.register_table(name, table)?;
                }
            }
            catalog.register_schema(name, Arc::new(schema))?;
        }
        session.context.register_catalog(CATALOG, Arc::new(catalog));
        Ok(session)
    }

    /// Makes `name` mean `table`, in this session only.
    pub fn bind(&self, name: &TableReference, table: Arc<dyn TableProvider>) -> Result<()> {
        self.context.deregister_table(name.clone())?;
        self.context.register_table(name.clone(), table)?;
        Ok(())
    }

    pub fn schema_of(&self, name: &TableReference) -> Option<SchemaRef> {
        wait(self.context.table_provider(name.clone())).ok().map(|table| table.schema())
    }

    /// Every table, by the shortest name that reaches it.
    pub fn table_names(&self) -> Vec<String> {
        let home = self.context.state().config_options().catalog.default_schema.clone();
        let Some(catalog) = self.context.catalog(CATALOG) else { return Vec::new() };
        let mut names = Vec::new();
        for schema in catalog.schema_names() {
            let tables = catalog.schema(&schema).map(|tables| tables.table_names()).unwrap_or_default();
            names.extend(
                tables.into_iter().map(|table| if schema == home { table } else { format!("{schema}.{table}") }),
            );
        }
        names.sort_by_key(|name| (name.contains('.'), name.clone()));
        names
    }

    /// The tables that a statement reads, and the models that it names.
    pub fn reads(&self, statement: &Statement) -> Result<(Vec<TableReference>, Vec<String>)> {
        let (mut statement, state) = (statement.clone(), self.context.state());
        let registry = Registry::of(&state);
        let calls = registry.expand_table_arguments(&mut statement);
        let models = calls.iter().filter_map(|(function, arguments)| functions::model_of(function, arguments));
        let is_function = |name: &str| state.table_functions().contains_key(name) || registry.named(name).is_some();
        let mut names = state.resolve_table_references(&statement)?;
        names.retain(|name| name.schema().is_some() || !is_function(name.table()));
        Ok((names, models.collect()))
    }

    pub fn plan(&self, statement: Statement) -> Result<LogicalPlan> {
        let plan = wait(flowsieve_udfs::plan(&self.context.state(), statement))?;
        if let LogicalPlan::Dml(_) | LogicalPlan::Ddl(DdlStatement::DropTable(_) | DdlStatement::DropCatalogSchema(_)) =
            plan
        {
            return Err(plan_datafusion_err!("only `ingest` and pipelines change the lake's tables").into());
        }
        let options =
            SQLOptions::new().with_allow_ddl(self.files).with_allow_dml(self.files).with_allow_statements(self.files);
        options.verify_plan(&plan)?;
        Ok(plan)
    }

    pub fn plan_sql(&self, sql: &str) -> Result<LogicalPlan> {
        self.plan(parse_one(sql)?)
    }

    /// Runs a plan, a batch at a time.
    pub fn run(&self, plan: LogicalPlan) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let stream = wait(async { self.context.execute_logical_plan(plan).await?.execute_stream().await })?;
        Ok(blocking(stream))
    }

    pub fn query(&self, sql: &str) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.run(self.plan_sql(sql)?)
    }

    /// Runs a plan into rows that can be read again, with their roles.
    pub fn spool(&self, plan: LogicalPlan) -> Result<Spool> {
        let schema = flowsieve_udfs::roles::traced_schema(&plan);
        let (state, task) = (self.context.state(), self.context.task_ctx());
        Ok(wait(async {
            let streams = execute_stream_partitioned(state.create_physical_plan(&plan).await?, task.clone())?;
            Spool::collect(schema, streams, task).await
        })?)
    }

    /// A table's rows in the order in which they were written.
    pub fn scan(
        &self,
        store: &Store,
        table: &Table,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let state = self.context.state();
        let stream =
            wait(async { files(store, table).scan(&state, None, &[], None).await?.execute(0, state.task_ctx()) })?;
        Ok(blocking(stream))
    }
}

/// An expression that is ready to evaluate. Some functions, such as `coalesce`, exist only to be simplified.
pub fn compile(state: &SessionState, expr: Expr, schema: DFSchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    Ok(state.create_physical_expr(simplifier.simplify(simplifier.coerce(expr, &schema)?)?, &schema)?)
}

pub fn files(store: &Store, table: &Table) -> Arc<dyn TableProvider> {
    Arc::new(Files::new(store, table.schema(), &table.files))
}

/// Ends at the first error, after which a stream must not be polled.
fn blocking(stream: SendableRecordBatchStream) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let mut stream = Some(stream);
    std::iter::from_fn(move || {
        let batch = wait(stream.as_mut()?.next())?;
        stream.take_if(|_| batch.is_err());
        Some(batch.map_err(Error::from))
    })
}
