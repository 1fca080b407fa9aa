//! What a command says while it works: bars on a terminal, and log lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use crate::parallel::lock;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Starts logging to standard error. On a terminal the bars stand in for all but warnings.
pub fn start() {
    let terminal = io::stderr().is_terminal();
    let level = if terminal { "flowsieve=warn" } else { "flowsieve=info" };
    let filter = EnvFilter::try_from_env("FLOWSIEVE_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    let lines = fmt::layer().with_writer(|| AboveBars).with_ansi(terminal).with_target(false);
    let lines = if terminal { lines.without_time().boxed() } else { lines.boxed() };
    let warnings = KeepWarnings.with_filter(Targets::new().with_target("flowsieve", LevelFilter::WARN));
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(warnings).init();
}

/// The warnings since the last call, for a summary to repeat.
pub fn take_warnings() -> Vec<String> {
    std::mem::take(&mut lock(&WARNINGS))
}

pub fn spinner(title: String) -> ProgressBar {
    show(ProgressBar::new_spinner(), title, "{spinner} {prefix} {elapsed}")
}

pub fn bytes(title: &str, total: u64) -> ProgressBar {
    show(ProgressBar::new(total), title.to_owned(), "  {prefix} {bar:30} {bytes}/{total_bytes} {bytes_per_sec}")
}

pub fn steps(title: &str, total: u64) -> ProgressBar {
    show(ProgressBar::new(total), title.to_owned(), "  {prefix} {bar:30} {human_pos}/{human_len} {msg}")
}

fn show(bar: ProgressBar, title: String, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = BARS.add(bar).with_style(style).with_prefix(title).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

struct KeepWarnings;

impl<S: Subscriber> Layer<S> for KeepWarnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == Level::WARN {
            event.record(&mut |_: &Field, message: &dyn std::fmt::Debug| lock(&WARNINGS).push(format!("{message:?}")));
        }
    }
}
