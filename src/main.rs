#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

unsafe extern "C" {
    fn mi_option_set(option: std::ffi::c_int, value: std::ffi::c_long);
}

/// `mi_option_purge_delay` in mimalloc.h.
const PURGE_DELAY: std::ffi::c_int = 15;

fn main() -> std::process::ExitCode {
    // By default, buffers go back to the system between two chunks, and clearing their pages
    // again takes a sixth of an ingest.
    // SAFETY: no other thread runs yet.
    unsafe { mi_option_set(PURGE_DELAY, 10_000) };
    flowsieve::cli::main()
}
