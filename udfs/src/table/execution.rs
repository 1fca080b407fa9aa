//! From a call's logical node to its rows.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
    execute_stream_partitioned,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};

use super::Call;
use super::planning::{CallNode, Registry};
use crate::spool::{Spool, with_schema};

/// DataFusion's planner, extended to this crate's functions over tables.
#[derive(Debug)]
pub struct CallQueryPlanner;

#[async_trait]
impl QueryPlanner for CallQueryPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]).create_physical_plan(plan, session).await
    }
}

#[async_trait]
impl ExtensionPlanner for CallQueryPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(call) = node.as_any().downcast_ref::<CallNode>() else { return Ok(None) };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(node.schema().inner().clone()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Some(Arc::new(CallExec {
            call: call.call(Registry::of(session))?,
            input: inputs[0].clone(),
            input_schema: call.input_schema.clone(),
            properties: Arc::new(properties),
        })))
    }
}

#[derive(Clone, Debug)]
struct CallExec {
    call: Arc<dyn Call>,
    input: Arc<dyn ExecutionPlan>,
    input_schema: SchemaRef,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for CallExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CallExec: {:?}", self.call)
    }
}

impl ExecutionPlan for CallExec {
    fn name(&self) -> &str {
        "CallExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..self.as_ref().clone() }))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Self { call, input, input_schema, .. } = self.clone();
        let output = self.schema();
        let rows = async move {
            let asked = (call.clone(), task.clone(), input_schema.clone());
            if let Some(map) = blocking(move || asked.0.row_wise(&asked.1, &asked.2)).await? {
                let threads = task.session_config().target_partitions();
                let apply = move |batch| {
                    let (map, schema) = (map.clone(), input_schema.clone());
                    Ok(blocking(move || map(with_schema(&batch, schema)?)))
                };
                return Ok(execute_stream(input, task)?
                    .map(move |batch| batch.and_then(&apply))
                    .try_buffered(threads)
                    .boxed());
            }
            let spool = Spool::collect(input_schema, execute_stream_partitioned(input, task.clone())?, task).await?;
            let mut rows = RecordBatchReceiverStream::builder(output.clone(), 4);
            let sender = rows.tx();
            rows.spawn_blocking(move || {
                // A failed send means that the reader has stopped, as after a LIMIT.
                let _ = call.run(spool, output)?.try_for_each(|batch| sender.blocking_send(batch).map_err(drop));
                Ok(())
            });
            Result::<_>::Ok(rows.build().boxed())
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(rows).try_flatten())))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    SpawnedTask::spawn_blocking(work).join_unwind().await.map_err(|error| exec_datafusion_err!("{error}"))?
}
