use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use serde::Deserialize;

use super::{Call, Function, bind, rows};
use crate::Doc;
use crate::context::{self, Part, Stream};
use crate::spool::{Batches, Spool};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "host_context",
        syntax: "host_context(t)",
        description: "`t` with counts over the flows of `t` that have the same `sensor` and ended earlier (`ts + duration`).\n\n\
            | Columns | Over the last minute (`_1m`) or hour (`_1h`) |\n|---|---|\n\
            | `src_flows_1m`, `src_flows_1h`, `dst_flows_1m` | The flows from this source, or to this destination |\n\
            | `src_peers_1m`, `src_peers_1h`, `dst_peers_1m`, `dst_peers_1h` | The distinct hosts at their other end |\n\
            | `src_ports_1m`, `src_ports_1h` | The distinct ports that the source went to |\n\
            | `src_failed_1m`, `dst_failed_1m` | The share without an answer: no packet back, or for TCP only one |\n\
            | `pair_flows_1h` | The flows from this source to this destination and port |\n\
            | `pair_gap` | The seconds since the last of those |\n\
            | `pair_jitter` | σ/μ of the gaps between them and this flow: near 0 for a beacon, near 1 for chance |\n\n\
            Flows that end at one instant are ordered by start, port and outcome; those that tie in these too do not see each \
            other. A flow of over 23 hours is in no other's context, and gets its own after 23 hours. A row without a time or \
            an address gets NULL. The sort spills, and one hour of one sensor's flows is held at up to 400 bytes each.",
    },
    bind: bind::<HostContext>,
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct HostContext {}

fn inputs(table: &Schema) -> Result<Vec<String>> {
    context::inputs(table)
        .ok_or_else(|| plan_datafusion_err!("the table needs `src_ip`, `dst_ip` and a timestamp `ts`"))
}

impl Call for HostContext {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        inputs(input).map(|_| context::fields(input))
    }

    fn run(&self, input: Spool, _: SchemaRef) -> Result<Batches> {
        let mut stream = Stream::new(&inputs(input.schema())?, input.task());
        input.batches().try_for_each(|batch| stream.add(&batch?, Part::Both))?;
        let mut contexts = stream.finish()?;
        Ok(rows::map(&input, move |batch, _| contexts.attach(&batch)))
    }
}
