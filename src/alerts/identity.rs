//! An alert's id, which it keeps while it continues.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::array::{Array, RecordBatch};
use flowsieve_udfs::kernels::columns::{numbers, text};

use crate::error::Result;
use crate::lake::manifest::digest;

/// The columns that say what an alert is about.
pub const SUBJECT: [&str; 4] = ["sensor", "host", "host_role", "class"];
pub type Subject = [Option<String>; SUBJECT.len()];

/// The alerts of the run before.
#[derive(Default)]
pub struct Identities {
    /// By subject: each one's last time, its first and its id.
    before: BTreeMap<Subject, BTreeSet<(i64, i64, String)>>,
    used: BTreeSet<String>,
}

impl Identities {
    pub fn add(&mut self, alerts: &RecordBatch) -> Result<()> {
        let column = |name| Result::<_>::Ok(alerts.column(alerts.schema_ref().index_of(name)?));
        let subjects = SUBJECT.iter().map(|name| Ok(text(column(name)?)?)).collect::<Result<Vec<_>>>()?;
        let (firsts, lasts, ids) =
            (numbers(column("first_ts")?)?, numbers(column("last_ts")?)?, text(column("alert_id")?)?);
        for (row, (first, last)) in firsts.iter().zip(&lasts).enumerate() {
            let subject =
                std::array::from_fn(|nth| subjects[nth].is_valid(row).then(|| subjects[nth].value(row).to_owned()));
            let times = (last.unwrap_or(0.0) as i64, first.unwrap_or(0.0) as i64);
            self.before.entry(subject).or_default().insert((times.0, times.1, ids.value(row).to_owned()));
        }
        Ok(())
    }

    /// That of the earliest alert from before with this subject and some of this time. Else one that
    /// follows from the subject and the start, and so is the same in any lake.
    pub fn id(&mut self, subject: &Subject, [first, last]: [i64; 2]) -> String {
        let later =
            self.before.get(subject).into_iter().flat_map(|alerts| alerts.range((first, i64::MIN, String::new())..));
        let inherited = later.take_while(|alert| alert.1 <= last).map(|alert| alert.2.clone());
        let new = (0..).map(|attempt| digest(&(subject, first, attempt))[..16].to_owned());
        let id = inherited.chain(new).find(|id| !self.used.contains(id)).unwrap_or_default();
        self.used.insert(id.clone());
        id
    }
}
