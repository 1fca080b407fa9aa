//! Splits into training, validation and test rows.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::Result;
use serde::Deserialize;

use super::{Call, Function, bind, column, default_label, features, fields_of, label_column, rows};
use crate::Doc;
use crate::kernels::columns::{numbers, text};
use crate::kernels::strata::{Member, Strata, content_columns};
use crate::roles::is_balanced;
use crate::spool::{Batches, Spool};

pub const STRATIFIED: Function = Function {
    doc: Doc {
        name: "stratified_split",
        syntax: "stratified_split(t, label => 'label', test => 0.2, validation => 0.1, seed => 0, copies_together => false)",
        description: "`t` with the column `split`: `train`, `validation` or `test`. `test` and `validation` are shares of \
            each class, and every class keeps a training row. The choice follows from the seed and the rows' values, never \
            from their order or `row_id`. Unlabelled rows get NULL, unless no row has a label.\n\nWith `copies_together`, rows with equal features \
            and label count as one and land on one side. If `t` has a `split` already, rows keep theirs, and a split that \
            has rows gets no more: that is how to keep a publisher's test file.",
    },
    bind: bind::<Stratified>,
};

pub const BY_TIME: Function = Function {
    doc: Doc {
        name: "time_split",
        syntax: "time_split(t, time => 'ts', test => 0.2, validation => 0.1, label => NULL)",
        description: "`t` with the column `split`: the latest rows are `test`, those before them `validation`, and the \
            rest `train`. With `label`, each class is split by itself. Rows of one instant land on one side, and rows \
            without a time get NULL. An existing `split` is kept as in `stratified_split`.",
    },
    bind: bind::<ByTime>,
};

pub const BY_METHOD: Function = Function {
    doc: Doc {
        name: "benchmark_split",
        syntax: "benchmark_split(t, method => 'auto', test => 0.2, validation => 0.1, seed => 0)",
        description: "`t` with the column `split`, by a method that it names in a note:\n\n\
            - `time`: the latest rows of each class are `test`.\n\
            - `stratified`: a seeded draw from each class. A row that repeats another in every column gets NULL.\n\
            - `auto`: `time` if every row has a `ts`, and else `stratified`.\n\
            - `chronological`: the latest rows are `test`, whatever their class.\n\
            - `distinct`: a seeded draw that keeps rows with equal features on one side.",
    },
    bind: bind::<ByMethod>,
};

const NAMES: [&str; 3] = ["train", "validation", "test"];
const TRAIN: u8 = 0;
const VALIDATION: u8 = 1;
const TEST: u8 = 2;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Stratified {
    label: String,
    test: f64,
    validation: f64,
    seed: u64,
    copies_together: bool,
    /// Of rows that are equal in every column, only one gets a split.
    #[serde(skip)]
    without_repeats: bool,
}

impl Default for Stratified {
    fn default() -> Self {
        Self {
            label: default_label(),
            test: 0.2,
            validation: 0.1,
            seed: 0,
            copies_together: false,
            without_repeats: false,
        }
    }
}

impl Call for Stratified {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        label_column(input, &self.label)?;
        with_split(input, self.validation, self.test)
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        let label = label_column(input.schema(), &self.label)?;
        let keyed =
            if self.copies_together { features(input.schema(), label) } else { content_columns(input.schema()) };
        let mut strata = Strata::of(&input, label, &keyed)?;
        leave_out_unlabelled(&mut strata);
        if self.without_repeats {
            strata.0.values_mut().for_each(|members| members.dedup_by_key(|member| member.key));
        }
        strata.shuffle(self.seed, self.copies_together);
        let mut splits = Splits::given(&input, self.validation, self.test)?;
        for members in strata.0.values_mut() {
            members.retain(|member| splits.is_open(member));
            let groups: Vec<_> = members.chunk_by(|a, b| a.key == b.key).collect();
            for (rank, group) in groups.iter().enumerate() {
                splits.assign(group, rank, groups.len());
            }
        }
        Ok(splits.append_to(&input, output))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct ByTime {
    time: String,
    test: f64,
    validation: f64,
    label: Option<String>,
}

impl Default for ByTime {
    fn default() -> Self {
        Self { time: "ts".to_owned(), test: 0.2, validation: 0.1, label: None }
    }
}

impl Call for ByTime {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        self.label.as_ref().map(|label| label_column(input, label)).transpose()?;
        let time = input.field(column(input, &self.time)?).data_type();
        if !time.is_numeric() && !matches!(time, DataType::Timestamp(..)) {
            return plan_err!("`{}` is {time}; cast it to a timestamp or a number", self.time);
        }
        with_split(input, self.validation, self.test)
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        let label = self.label.as_ref().map(|label| label_column(input.schema(), label)).transpose()?.flatten();
        let time = column(input.schema(), &self.time)?;
        let mut times = Vec::with_capacity(input.rows());
        for batch in input.batches() {
            times.extend(numbers(batch?.column(time))?.iter().map(|time| time.unwrap_or(f64::NAN)));
        }
        let time = |member: &Member| times[member.row as usize];
        let mut splits = Splits::given(&input, self.validation, self.test)?;
        let mut strata = Strata::of(&input, label, &[])?;
        leave_out_unlabelled(&mut strata);
        for (class, mut members) in strata.0 {
            members.retain(|member| splits.is_open(member) && !time(member).is_nan());
            members.sort_unstable_by(|a, b| time(a).total_cmp(&time(b)));
            let mut rank = 0;
            for instant in members.chunk_by(|a, b| time(a) == time(b)) {
                splits.assign(instant, rank, members.len());
                rank += instant.len();
            }
            let is_untested = members.last().is_some_and(|last| splits.of_row[last.row as usize] != Some(TEST));
            if is_untested && members.len() as f64 * splits.test >= 1.0 {
                let rows = class.map_or_else(|| "the table".to_owned(), |class| format!("`{class}`"));
                tracing::warn!("{rows} gets no test rows, because its latest rows share one time");
            }
        }
        Ok(splits.append_to(&input, output))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Method {
    Auto,
    Time,
    Stratified,
    Chronological,
    Distinct,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct ByMethod {
    method: Method,
    test: f64,
    validation: f64,
    seed: u64,
}

impl Default for ByMethod {
    fn default() -> Self {
        Self { method: Method::Auto, test: 0.2, validation: 0.1, seed: 0 }
    }
}

impl ByMethod {
    /// The split, and what it is in words.
    fn choose(&self, all_have_times: bool) -> (Box<dyn Call>, &'static str) {
        let Self { test, validation, seed, .. } = *self;
        let by_time = |label| Box::new(ByTime { test, validation, label, ..ByTime::default() });
        let drawn = Stratified { test, validation, seed, ..Stratified::default() };
        match (self.method, all_have_times) {
            (Method::Time, _) | (Method::Auto, true) => {
                (by_time(Some(default_label())), "`time`: the test rows are the latest of each class")
            }
            (Method::Stratified | Method::Auto, _) => (
                Box::new(Stratified { without_repeats: true, ..drawn }),
                "`stratified`: the test rows are drawn from each class, and repeated lines get no split",
            ),
            (Method::Chronological, _) => {
                (by_time(None), "`chronological`: the test rows are the latest, whatever their class")
            }
            (Method::Distinct, _) => (
                Box::new(Stratified { copies_together: true, ..drawn }),
                "`distinct`: the test rows are drawn from each class, and none has a training row's features",
            ),
        }
    }
}

impl Call for ByMethod {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        if matches!(self.method, Method::Time | Method::Chronological) && input.index_of("ts").is_err() {
            return plan_err!("these rows have no times to split by; use `stratified` or `distinct`");
        }
        self.choose(false).0.fields(input)
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        let mut timeless = 0;
        for batch in input.batches() {
            let batch = batch?;
            timeless += batch.column_by_name("ts").map_or(batch.num_rows(), |times| times.logical_null_count());
        }
        let (split, words) = self.choose(timeless == 0);
        match timeless {
            0 => tracing::warn!("the split is {words}"),
            _ => tracing::warn!("the split is {words} ({timeless} of {} rows have no time)", input.rows()),
        }
        split.run(input, output)
    }
}

/// Where no row has a label, all are one class.
fn leave_out_unlabelled(strata: &mut Strata) {
    if strata.0.len() > 1 {
        strata.0.remove(&None);
    }
}

fn with_split(input: &Schema, validation: f64, test: f64) -> Result<Vec<Field>> {
    if validation < 0.0 || test < 0.0 || validation + test >= 1.0 {
        return plan_err!("`test` and `validation` are shares from 0 that must leave some rows to train on");
    }
    if is_balanced(input) || (input.index_of("synthetic").is_ok() && input.index_of("parent_id").is_ok()) {
        return plan_err!(
            "split first, and then balance the training rows; otherwise the test rows would not be real traffic"
        );
    }
    let others = fields_of(input).into_iter().filter(|field| field.name() != "split");
    Ok(others.chain([Field::new("split", DataType::Utf8, true)]).collect())
}

/// Each row's split, by its position.
struct Splits {
    of_row: Vec<Option<u8>>,
    validation: f64,
    test: f64,
}

impl Splits {
    /// Starts from the splits that the input has.
    fn given(input: &Spool, validation: f64, test: f64) -> Result<Self> {
        let mut of_row = Vec::with_capacity(input.rows());
        if let Ok(split) = input.schema().index_of("split") {
            for batch in input.batches() {
                for name in &text(batch?.column(split))? {
                    let code = name.map(|name| {
                        // Also `Val`, `valid`, `training` and so on.
                        let begins_alike =
                            |known: &str| name.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(&known[..3]));
                        (0..).zip(NAMES).find(|(_, known)| begins_alike(known)).map(|(code, _)| code).ok_or_else(|| {
                            exec_datafusion_err!(
                                "the column `split` holds '{name}', and not train, validation, test or NULL"
                            )
                        })
                    });
                    of_row.push(code.transpose()?);
                }
            }
        }
        of_row.resize(input.rows(), None);
        let unless_given = |split, share| if of_row.contains(&Some(split)) { 0.0 } else { share };
        Ok(Self { validation: unless_given(VALIDATION, validation), test: unless_given(TEST, test), of_row })
    }

    fn is_open(&self, member: &Member) -> bool {
        self.of_row[member.row as usize].is_none()
    }

    /// Gives `members` the split of place `rank` among `count`.
    fn assign(&mut self, members: &[Member], rank: usize, count: usize) {
        let test = ((count as f64 * self.test).round() as usize).min(count - 1);
        let validation = ((count as f64 * self.validation).round() as usize).min(count - 1 - test);
        let split = match count - rank {
            left if left <= test => TEST,
            left if left <= test + validation => VALIDATION,
            _ => TRAIN,
        };
        members.iter().for_each(|member| self.of_row[member.row as usize] = Some(split));
    }

    fn append_to(self, input: &Spool, output: SchemaRef) -> Batches {
        rows::map(input, move |mut batch, positions| {
            if let Ok(given) = batch.schema().index_of("split") {
                batch.remove_column(given);
            }
            let names: StringArray =
                self.of_row[positions].iter().map(|split| split.map(|code| NAMES[code as usize])).collect();
            Ok(RecordBatch::try_new(output.clone(), [batch.columns(), &[Arc::new(names)]].concat())?)
        })
    }
}
