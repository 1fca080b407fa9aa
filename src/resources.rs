//! What the process may use: threads, memory, a device and a folder for spills.

use std::path::PathBuf;
use std::sync::OnceLock;

use mimalloc as _;
use tokio::runtime::{Builder, Runtime};

use crate::device::Choice;

#[derive(Debug)]
pub struct Resources {
    pub threads: usize,
    /// Bytes.
    pub memory: usize,
    pub temp_dir: PathBuf,
    pub device: Choice,
}

static RESOURCES: OnceLock<Resources> = OnceLock::new();

/// DataFusion recurses over nested queries.
pub const STACK_BYTES: usize = 64 << 20;

impl Default for Resources {
    /// Every core, and half of the memory of the machine or container.
    fn default() -> Self {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        Self {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory: total as usize / 2,
            temp_dir: std::env::temp_dir(),
            device: Choice::Auto,
        }
    }
}

impl Resources {
    /// Makes these the process's limits. Only a call before any work has an effect.
    pub fn install(self) {
        let _ = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build_global();
        let _ = RESOURCES.set(self);
    }
}

/// By default, mimalloc gives buffers back to the system between two chunks, and clearing their pages
/// again takes a sixth of an ingest.
///
/// # Safety
/// No other thread may run yet.
pub unsafe fn keep_freed_pages() {
    unsafe extern "C" {
        fn mi_option_set(option: std::ffi::c_int, value: std::ffi::c_long);
    }
    /// `mi_option_purge_delay` in mimalloc.h.
    const PURGE_DELAY: std::ffi::c_int = 15;
    // SAFETY: the caller's.
    unsafe { mi_option_set(PURGE_DELAY, 10_000) };
}

pub fn get() -> &'static Resources {
    RESOURCES.get_or_init(Resources::default)
}

/// Blocks on DataFusion's or the object store's work. Never call it from a task of theirs.
pub fn wait<F: Future>(future: F) -> F::Output {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    let start = || {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(get().threads).thread_stack_size(STACK_BYTES).enable_all();
        builder.build().expect("the system starts threads")
    };
    RUNTIME.get_or_init(start).block_on(future)
}
