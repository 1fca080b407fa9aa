//! Work on several threads whose results keep their order.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use crate::error::{Error, Result};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Output<U, S> {
    sink: S,
    next: usize,
    early: BTreeMap<usize, Result<U>>,
    error: Option<Error>,
    stopped: bool,
}

/// Maps `items` on `threads` threads, and hands the results to `sink` in order. At most twice that
/// many are held at once. The first error, in order, stops the work.
pub fn ordered<T, U: Send>(
    threads: usize,
    items: impl Iterator<Item = Result<T>> + Send,
    map: impl Fn(T) -> Result<U> + Sync,
    sink: impl FnMut(U) -> Result<()> + Send,
) -> Result<()> {
    // A source that has failed is not asked again.
    let (mut items, mut failed) = (items.fuse(), false);
    let items = Mutex::new(
        std::iter::from_fn(move || if failed { None } else { items.next().inspect(|item| failed = item.is_err()) })
            .enumerate(),
    );
    let output = Mutex::new(Output { sink, next: 0, early: BTreeMap::new(), error: None, stopped: false });
    let advanced = Condvar::new();
    let work = || {
        // A thread that panics never delivers its item, so the others must not wait for it.
        let _release = OnPanic(|| {
            lock(&output).stopped = true;
            advanced.notify_all();
        });
        loop {
            let Some((position, item)) = lock(&items).next() else { return };
            let result = item.and_then(&map);
            let mut guard = lock(&output);
            let out = &mut *guard;
            out.early.insert(position, result);
            while !out.stopped
                && let Some(result) = out.early.remove(&out.next)
            {
                out.error = result.and_then(&mut out.sink).err();
                out.stopped = out.error.is_some();
                out.next += 1;
            }
            advanced.notify_all();
            let guard = advanced.wait_while(guard, |out| !out.stopped && out.early.len() >= threads);
            if guard.unwrap_or_else(PoisonError::into_inner).stopped {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(work);
        }
        work();
    });
    lock(&output).error.take().map_or(Ok(()), Err)
}

/// Maps `items` on every thread. Unlike rayon's, these may block.
pub fn map<T: Send, U: Send>(items: Vec<T>, map: impl Fn(T) -> U + Sync) -> Result<Vec<U>> {
    let mut mapped = Vec::new();
    let keep = |result| {
        mapped.push(result);
        Ok(())
    };
    ordered(crate::resources::get().threads, items.into_iter().map(Ok), |item| Ok(map(item)), keep)?;
    Ok(mapped)
}

/// Maps `items` on every thread, a few at a time as they are asked for. Ends after an error.
pub fn lazily<T: Send, U: Send>(
    items: impl Iterator<Item = Result<T>>,
    map: impl Fn(T) -> Result<U> + Sync,
) -> impl Iterator<Item = Result<U>> {
    let (mut items, mut failed) = (items.fuse(), false);
    let next_few = move || {
        let few: Vec<Result<T>> =
            items.by_ref().take(if failed { 0 } else { 2 * crate::resources::get().threads }).collect();
        let mapped: Vec<Result<U>> = few.into_par_iter().map(|item| item.and_then(&map)).collect();
        failed = mapped.iter().any(Result::is_err);
        (!mapped.is_empty()).then_some(mapped)
    };
    std::iter::from_fn(next_few).flatten()
}

struct OnPanic<F: Fn()>(F);

impl<F: Fn()> Drop for OnPanic<F> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn results_arrive_in_order_up_to_the_first_error(threads in 1..6_usize, count in 0..200_usize, bad in 0..300_usize) {
            let mut seen = Vec::new();
            let map = |i| if i >= bad { Err(Error::Data(format!("{i}"))) } else { Ok(i) };
            let result = ordered(threads, (0..count).map(Ok), map, |i| { seen.push(i); Ok(()) });
            prop_assert_eq!(seen, (0..count.min(bad)).collect::<Vec<_>>());
            prop_assert_eq!(result.err().map(|error| error.to_string()), (bad < count).then(|| bad.to_string()));
        }
    }
}
