//! From a source's columns to the lake's: public names, units, labels, and the columns that we add.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, new_empty_array};
use datafusion::arrow::datatypes::{
    DataType, Field, Float64Type, Int64Type, Schema, SchemaRef, TimestampMicrosecondType,
};
use flowsieve_udfs::kernels::columns::numbers;
use flowsieve_udfs::roles::{BOOKKEEPING, Role, Traits};
use flowsieve_udfs::scalar::label::{BENIGN, normalize, snake_case};
use flowsieve_udfs::scalar::map_text;
use flowsieve_udfs::suggest;

use super::Options;
use super::layouts::{self, Layout, PUBLIC_COLUMNS};
use crate::error::Result;
use crate::lake::system::timestamp;

/// `row_id` is a file's number times this, plus the record's position.
const POSITIONS: u64 = 10_000_000_000;
/// Far above any flow layout.
const MOST_COLUMNS: usize = 4096;

/// What a column must hold. A row with anything else there is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    Anything,
    Text,
    Number,
    Port,
    Time,
}

#[derive(Debug)]
pub struct Target {
    pub name: String,
    pub want: Want,
    /// Its header cell is blank.
    pub unnamed: bool,
    role: Role,
}

#[derive(Debug)]
pub struct Shape {
    pub targets: Vec<Target>,
    constants: Vec<(Target, String)>,
    pub layout: &'static Layout,
    ticks: f64,
    benign: Option<String>,
}

#[derive(Default)]
pub struct Origin {
    pub number: u64,
    pub file: String,
    pub sensor: String,
}

impl Shape {
    /// `constants` are further columns, each with its one value. `suits` says whether most of a column's values are what a public column wants.
    pub fn new(
        header: &[String],
        mut constants: Vec<(String, String)>,
        options: &Options,
        suits: impl Fn(usize, Want) -> bool,
    ) -> Result<Self, String> {
        if header.len() > MOST_COLUMNS {
            return Err(format!("it has {} columns, and the limit is {MOST_COLUMNS}", header.len()));
        }
        let mut own: Vec<String> = header.iter().map(|name| snake_case(name)).collect();
        constants.retain(|(name, _)| !own.contains(&snake_case(name)));
        own.extend(constants.iter().map(|(name, _)| snake_case(name)));
        let suits = |i: usize, want: Want| if i < header.len() { suits(i, want) } else { want == Want::Text };
        let layout = Layout::of(&own);
        let position = |name: &str| own.iter().position(|own| own == name);
        let label = match &options.label {
            Some(name) if position(&snake_case(name)).is_none() && !options.label_is_optional => {
                return Err(format!("it has no column `{name}` to take labels from; {}", suggest::hint(name, &own)));
            }
            Some(name) => position(&snake_case(name)),
            None => layout.labels.iter().find_map(|name| position(name)),
        };

        let mut public: Vec<Option<(&str, Want)>> = vec![None; own.len()];
        label.into_iter().for_each(|label| public[label] = Some(("label", Want::Text)));
        for names in PUBLIC_COLUMNS {
            let want = match names[0] {
                "ts" => Want::Time,
                "src_port" | "dst_port" => Want::Port,
                "src_ip" | "dst_ip" | "protocol" => Want::Text,
                _ => Want::Number,
            };
            if let Some(i) =
                names.iter().filter_map(|name| position(name)).find(|&i| public[i].is_none() && suits(i, want))
            {
                public[i] = Some((names[0], want));
            }
        }

        let reserved = |name: &str| {
            name == "label"
                || PUBLIC_COLUMNS.iter().any(|names| names[0] == name)
                || (BOOKKEEPING.contains(&name) && name != "split")
        };
        let mut taken: HashSet<String> = public.iter().flatten().map(|(name, _)| (*name).to_owned()).collect();
        let target = |(i, name): (usize, &String)| {
            let first = position(name).unwrap_or(i);
            let is_label = label == Some(first) || layout.labels.contains(&name.as_str());
            let role = if is_label { Role::Label } else { Role::Feature };
            let (unique, want) = public[i].map(|(name, want)| (name.to_owned(), want)).unwrap_or_else(|| {
                let base = match name.as_str() {
                    "" => "unnamed".to_owned(),
                    name if reserved(name) && first == i => format!("source_{name}"),
                    name => name.to_owned(),
                };
                let numbered = (1..).map(|nth| format!("{base}_{nth}")).filter(|name| !own.contains(name));
                let plain = (first == i && !reserved(&base)).then(|| base.clone());
                (
                    plain.into_iter().chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default(),
                    Want::Anything,
                )
            });
            Target { name: unique, want, unnamed: name.is_empty(), role }
        };
        let mut targets: Vec<Target> = own.iter().enumerate().map(target).collect();
        let in_millis =
            targets.iter().zip(&own).any(|(target, own)| target.name == "duration" && own.ends_with("milliseconds"));
        let constants =
            targets.split_off(header.len()).into_iter().zip(constants.into_iter().map(|(_, value)| value)).collect();
        Ok(Self {
            targets,
            constants,
            layout,
            ticks: if in_millis { 1e3 } else { layout.ticks },
            benign: options.benign.clone(),
        })
    }

    pub fn schema(&self, types: impl Iterator<Item = DataType>) -> Result<SchemaRef> {
        let columns = types.map(|kind| new_empty_array(&kind)).collect();
        Ok(self.batch(columns, &[], &Origin::default())?.schema())
    }

    /// The lake's rows for the source's `columns`, whose records lie at `positions`.
    pub fn batch(&self, columns: Vec<ArrayRef>, positions: &[u64], origin: &Origin) -> Result<RecordBatch> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        let mut add = |name: &str, role, array: ArrayRef| {
            let measure = self.layout.bytes.filter(|_| matches!(name, "src_bytes" | "dst_bytes")).map(str::to_owned);
            fields.push(Traits { role, measure }.mark(&Field::new(name, array.data_type().clone(), true)));
            arrays.push(array);
        };
        for (target, column) in self.targets.iter().zip(columns) {
            // A separator at the end of every line is no column.
            if !(target.unnamed && column.data_type().is_null()) {
                add(&target.name, target.role, self.convert(&target.name, column)?);
            }
        }
        for (target, value) in &self.constants {
            add(
                &target.name,
                target.role,
                self.convert(&target.name, Arc::new(StringArray::new_repeated(value, positions.len())))?,
            );
        }
        let ids: Int64Array =
            positions.iter().map(|position| (origin.number * POSITIONS + position) as i64).collect::<Vec<_>>().into();
        add("row_id", Role::Identity, Arc::new(ids));
        add("source_file", Role::Identity, Arc::new(StringArray::new_repeated(&origin.file, positions.len())));
        add("sensor", Role::Identity, Arc::new(StringArray::new_repeated(&origin.sensor, positions.len())));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }

    fn convert(&self, name: &str, column: ArrayRef) -> Result<ArrayRef> {
        Ok(match name {
            "label" => {
                let labels = map_text(&column, |label| normalize(label, self.benign.as_deref()))?;
                match self.layout.blank_is_benign {
                    true => Arc::new(
                        labels.as_string::<i32>().iter().map(|label| label.or(Some(BENIGN))).collect::<StringArray>(),
                    ),
                    false => labels,
                }
            }
            "protocol" => map_text(&column, |protocol| Some(layouts::protocol(protocol)))?,
            "duration" => Arc::new(numbers(&column)?.unary::<_, Float64Type>(|ticks| ticks / self.ticks)),
            "ts" if *column.data_type() != timestamp() => {
                let times = match column
                    .as_primitive_opt::<Int64Type>()
                    .filter(|epochs| epochs.values().iter().any(|&epoch| epoch as f64 >= 1e17))
                {
                    // A double would round nanoseconds.
                    Some(epochs) => epochs
                        .unary(|epoch| if epoch as f64 >= 1e17 { epoch / 1000 } else { epoch_micros(epoch as f64) }),
                    None => numbers(&column)?.unary::<_, TimestampMicrosecondType>(epoch_micros),
                };
                Arc::new(times.with_timezone("UTC"))
            }
            _ => column,
        })
    }
}

/// A count since 1970, in whichever of seconds to nanoseconds puts it before the year 5138.
fn epoch_micros(epoch: f64) -> i64 {
    let per_unit = [1e6, 1e3, 1.0].into_iter().find(|per_unit| epoch.abs() * per_unit < 1e17).unwrap_or(1e-3);
    (epoch * per_unit).round().clamp(-6e16, 2.5e17) as i64
}
