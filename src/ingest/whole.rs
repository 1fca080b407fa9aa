//! Small tables that a stage needs whole, and that the lake does not keep.

use datafusion::arrow::array::RecordBatch;
use indicatif::ProgressBar;

use super::file::{is_stray, judge};
use super::reader::{Parsed, Reader};
use super::shape::Origin;
use super::{Options, find};
use crate::error::{Error, Result};
use crate::resources;

/// The rows of the files under `paths`. With `among_others`, those of another kind in a folder are left out.
pub fn read_whole(paths: &[String], options: &Options, among_others: bool) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut stray) = (Vec::new(), None);
    for (number, input) in (0..).zip(find::find(paths, &[], None)?) {
        let mut reader = match Reader::open(&input, options) {
            Err(Error::Input { file, line, cause }) if among_others && is_stray(&input, &cause, false) => {
                stray.get_or_insert(Error::Input { file, line, cause });
                continue;
            }
            reader => reader?,
        };
        let origin = Origin { number, file: input.name.clone(), sensor: input.sensor.clone() };
        let mut read = || {
            let mut all = Parsed::default();
            let gather = |mut parsed: Parsed| {
                all.batches.append(&mut parsed.batches);
                all.rejects.append(&mut parsed.rejects);
                all.counts.add(&parsed.counts);
                Ok(())
            };
            let content = reader.read(&origin, resources::get().threads, &ProgressBar::hidden(), Ok, gather)?;
            Ok(content.map(|_| all))
        };
        // A first reading may only find that a column needs another type.
        let parsed: Result<Option<Parsed>> = read().transpose().or_else(|| read().transpose()).transpose();
        let mut parsed = parsed?.ok_or_else(|| input.error("it changed while it was read"))?;
        let first = parsed.rejects.into_iter().next().map(|reject| (reject.position, reject.reason));
        judge(&input, &parsed.counts, first, reader.is_strict())?
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        batches.append(&mut parsed.batches);
    }
    stray.filter(|_| batches.is_empty()).map_or(Ok(batches), Err)
}
