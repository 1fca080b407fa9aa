//! From a source's columns to the lake's: public names, units, labels, and the columns that we add.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, new_empty_array};
use datafusion::arrow::datatypes::{
    DataType, Field, Float64Type, Int64Type, Schema, SchemaRef, TimestampMicrosecondType,
};
use flowsieve_udfs::kernels::columns::numbers;
use flowsieve_udfs::kernels::network;
use flowsieve_udfs::roles::{Role, Traits};
use flowsieve_udfs::scalar::label::{normalize, snake_case};
use flowsieve_udfs::scalar::map_text;
use indexmap::IndexMap;

use super::input::Input;
use super::layout::{Layout, Unit, derived};
use super::options::parse_zone;
use super::targets::{self, Target, Want};
use super::text::times::Clock;
use super::{DateOrder, Options};
use crate::error::{Error, Result};
use crate::lake::constant;
use crate::lake::system::timestamp;

/// `row_id` is a file's number times this, plus the record's position.
pub const POSITIONS: u64 = 10_000_000_000;
/// Far above any flow layout.
pub const MOST_COLUMNS: usize = 4096;

#[derive(Debug)]
pub struct Shape {
    pub targets: Vec<Target>,
    /// The columns that a file's folders give it, each with its one value.
    constants: Vec<(Target, String)>,
    pub layout: Arc<Layout>,
    clock: Clock,
    file: String,
    benign: Option<String>,
    /// The user chose the label's column, so the layout's rule for labels does not apply.
    own_label: bool,
}

#[derive(Clone, Default)]
pub struct Origin {
    pub number: u64,
    pub file: String,
    pub sensor: String,
}

impl Shape {
    /// `suits` says whether most of a column's values are what a public column wants.
    pub fn new(
        input: &Input,
        header: &[String],
        layout: Arc<Layout>,
        options: &Options,
        suits: impl Fn(usize, Want) -> bool,
    ) -> Result<Self> {
        if header.len() > MOST_COLUMNS {
            return Err(input.error(format!("it has {} columns, and the limit is {MOST_COLUMNS}", header.len())));
        }
        let mut own: Vec<String> = header.iter().map(|name| snake_case(name)).collect();
        let mut constants = input.folder_values();
        constants.retain(|(name, _)| !own.contains(&snake_case(name)));
        own.extend(constants.iter().map(|(name, _)| snake_case(name)));
        let suits = |i: usize, want: Want| if i < header.len() { suits(i, want) } else { want == Want::Text };
        let mut targets = targets::assign(&own, &layout, options, suits).map_err(|cause| input.error(cause))?;
        let constants =
            targets.split_off(header.len()).into_iter().zip(constants.into_iter().map(|(_, value)| value)).collect();
        let declared = layout.clock.clone().unwrap_or_default();
        let zone = options.timezone.as_ref().or(declared.timezone.as_ref()).and_then(|zone| parse_zone(zone).ok());
        Ok(Self {
            targets,
            constants,
            layout,
            clock: Clock { zone, cic: declared.cic_days, ends_day: false },
            file: input.name.clone(),
            benign: options.benign.clone(),
            own_label: options.label.is_some(),
        })
    }

    pub fn clock(&self, target: &Target) -> Clock {
        Clock { ends_day: target.is_end, ..self.clock }
    }

    /// How the layout's dates are read where the file leaves it open.
    pub fn dates(&self) -> Option<DateOrder> {
        self.layout.clock.as_ref()?.dates
    }

    pub fn schema(&self, types: impl Iterator<Item = DataType>) -> Result<SchemaRef> {
        let columns = types.map(|kind| new_empty_array(&kind)).collect();
        Ok(self.batch(columns, &[], &Origin::default())?.schema())
    }

    /// The lake's rows for the source's `columns`, whose records lie at `positions`.
    pub fn batch(&self, columns: Vec<ArrayRef>, positions: &[u64], origin: &Origin) -> Result<RecordBatch> {
        let repeated = |value: &str| Arc::new(StringArray::new_repeated(value, positions.len())) as ArrayRef;
        let constants = self.constants.iter().map(|(target, value)| (target, repeated(value)));
        let mut all: IndexMap<String, (ArrayRef, Role)> = IndexMap::new();
        for (target, column) in self.targets.iter().zip(columns).chain(constants) {
            // A separator at the end of every line is no column.
            if !(target.unnamed && column.data_type().is_null()) {
                all.insert(target.name.clone(), (convert(target, column)?, target.role));
            }
        }
        for (name, sql) in self.layout.derive.iter().filter(|(name, _)| !(self.own_label && *name == "label")) {
            let name = snake_case(name);
            let derived = derived::evaluate(sql, &self.assemble(&all)?, &[&name, "label", "source_label"]);
            let derived =
                derived.map_err(|error| Error::input(&self.file, format!("deriving `{name}` as `{sql}`: {error}")))?;
            if let Some((values, role)) = derived {
                let role = all.get(&name).map_or(role, |(_, before)| role.max(*before));
                all.insert(name, (values, role));
            }
        }
        if let Some((labels, _)) = all.get_mut("label") {
            *labels = map_text(labels, |label| normalize(label, self.benign.as_deref()))?;
        }
        let ids: Int64Array =
            positions.iter().map(|position| (origin.number * POSITIONS + position) as i64).collect::<Vec<_>>().into();
        all.insert("row_id".to_owned(), (Arc::new(ids), Role::Identity));
        all.insert("source_file".to_owned(), (constant::column(&origin.file, positions.len()), Role::Identity));
        all.insert("sensor".to_owned(), (constant::column(&origin.sensor, positions.len()), Role::Identity));
        self.assemble(&all)
    }

    fn assemble(&self, columns: &IndexMap<String, (ArrayRef, Role)>) -> Result<RecordBatch> {
        let field = |(name, (values, role)): (&String, &(ArrayRef, Role))| {
            let measure = self.layout.bytes.and_then(|bytes| bytes.measure_of(name));
            Traits { role: *role, measure }.mark(&Field::new(name, values.data_type().clone(), true))
        };
        let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
        Ok(RecordBatch::try_new(Arc::new(schema), columns.values().map(|(values, _)| values.clone()).collect())?)
    }
}

fn convert(target: &Target, column: ArrayRef) -> Result<ArrayRef> {
    let per_second = target.unit.map(Unit::per_second);
    Ok(match (target.name.as_str(), target.want) {
        ("protocol", _) => map_text(&column, |protocol| Some(network::protocol(protocol)))?,
        (_, Want::Time) if *column.data_type() == timestamp() => column,
        (_, Want::Time) => {
            let micros = |epoch| epoch_micros(epoch, per_second);
            let is_nanos = |epoch: i64| epoch as f64 >= 1e17;
            let times = match column.as_primitive_opt::<Int64Type>() {
                // A double would round nanoseconds.
                Some(epochs) => epochs.unary(|epoch| if is_nanos(epoch) { epoch / 1000 } else { micros(epoch as f64) }),
                None => numbers(&column)?.unary::<_, TimestampMicrosecondType>(micros),
            };
            Arc::new(times.with_timezone("UTC"))
        }
        (name, _) if name == "duration" || per_second.is_some() => {
            Arc::new(numbers(&column)?.unary::<_, Float64Type>(|ticks| ticks / per_second.unwrap_or(1.0)))
        }
        _ => column,
    })
}

/// A count since 1970. Without a unit, it is in whichever of seconds to nanoseconds puts it before the year 5138.
fn epoch_micros(epoch: f64, per_second: Option<f64>) -> i64 {
    let guess = || [1e6, 1e3, 1.0].into_iter().find(|per_unit| epoch.abs() * per_unit < 1e17).unwrap_or(1e-3);
    (epoch * per_second.map_or_else(guess, |per_second| 1e6 / per_second)).round().clamp(-6e16, 2.5e17) as i64
}
