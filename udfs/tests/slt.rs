//! Runs every file under `tests/slt`, once with memory to spare and once spilling.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

struct Database(SessionContext);

impl Database {
    fn new(memory: usize, partitions: usize) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory, 1.0).build()?;
        let mut config = SessionConfig::new().with_target_partitions(partitions).with_batch_size(1000);
        config.options_mut().execution.sort_spill_reservation_bytes = 0;
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(Arc::new(runtime));
        Ok(Self(SessionContext::new_with_state(flowsieve_udfs::register(builder.with_default_features(), &[]).build())))
    }
}

#[async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let state = self.0.state();
        let plan = flowsieve_udfs::plan(&state, state.sql_to_statement(sql, &Default::default())?).await?;
        let result = self.0.execute_logical_plan(plan).await?;
        let types = vec![DefaultColumnType::Any; result.schema().fields().len()];
        let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("NULL"));
        for batch in result.collect().await? {
            let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|c| c.value(row).to_string()).collect()));
        }
        Ok(DBOutput::Rows { types, rows })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_logic() {
    for file in std::fs::read_dir("tests/slt").unwrap() {
        let path = file.unwrap().path();
        for (memory, partitions) in [(1 << 30, 4), (4 << 20, 1)] {
            let mut runner = Runner::new(|| async { Database::new(memory, partitions) });
            if let Err(error) = runner.run_file_async(&path).await {
                panic!("with {memory} bytes: {}", error.display(false));
            }
        }
    }
}
