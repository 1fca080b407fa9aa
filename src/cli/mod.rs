//! The command line. Each command parses, calls and prints.

mod check;
mod ingest;
mod models;
mod output;
mod reference;
mod run;
mod score;
mod simulate;
mod sql;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use serde_json::json;

use crate::device::Choice;
use crate::error::{Error, Exit, Result};
use crate::lake::Lake;
use crate::progress;
use crate::resources::{self, Resources};

/// Finds intrusions in stored network and IoT traffic.
#[derive(Parser)]
#[command(version, after_help = "To see it work: flowsieve run demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Common {
    /// Where tables and models are kept: a folder, or an s3:// URL.
    #[arg(long, global = true, env = "FLOWSIEVE_LAKE", default_value = "./lake", value_name = "DIR|URL")]
    lake: String,
    /// Where networks train and score: auto, cpu, cuda or cuda:N.
    #[arg(long, global = true, default_value = "auto")]
    device: Choice,
    /// The threads to work on. By default, one for each core.
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// The memory to work within, such as 2GiB. By default, half of the machine's.
    #[arg(long, global = true, value_name = "SIZE", value_parser = memory)]
    memory: Option<usize>,
    /// Where work that does not fit in memory goes.
    #[arg(long, global = true, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
    /// Print the result, or the error, as JSON.
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a pipeline: a YAML file, or a built-in one by name.
    Run(run::Run),
    /// Report every mistake in a pipeline, and say what would run and why.
    Check(check::Check),
    /// Read files, folders, globs or URLs into a table. A second call adds what is new.
    Ingest(ingest::Ingest),
    /// Query the lake, or files.
    Sql(sql::Sql),
    /// Score raw files with a model.
    Score(score::Score),
    /// List, show and export the lake's models.
    #[command(subcommand)]
    Models(models::Models),
    /// Write simulated, labelled IoT flows.
    Simulate(simulate::Simulate),
    /// Print the JSON Schema of pipelines, or a reference page.
    Reference(reference::Reference),
}

fn memory(text: &str) -> Result<usize, String> {
    match parse_size::parse_size(text) {
        Ok(bytes) if bytes >= 64 << 20 => Ok(bytes as usize),
        _ => Err("write a size of at least 64MiB, such as 2GiB".to_owned()),
    }
}

impl Common {
    fn lake(&self) -> Result<Lake> {
        Lake::open(&self.lake)
    }

    fn apply(&self) -> Result<()> {
        let default = Resources::default();
        if let Some(folder) = self.temp_dir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::Usage(format!("--temp-dir {}: there is no such folder", folder.display())));
        }
        let threads = self.threads.map_or(default.threads, |threads| threads.get().into());
        Resources {
            threads,
            memory: self.memory.unwrap_or(default.memory),
            temp_dir: self.temp_dir.clone().unwrap_or(default.temp_dir),
            device: self.device,
        }
        .install();
        // A missing GPU is better known now than after an hour of ingest.
        if let Choice::Cuda(_) = self.device {
            self.device.resolve()?;
        }
        Ok(())
    }
}

impl Cli {
    fn run(&self) -> Result<Exit> {
        let common = &self.common;
        common.apply()?;
        match &self.command {
            Command::Run(command) => command.run(common),
            Command::Check(command) => command.run(common),
            Command::Ingest(command) => command.run(common),
            Command::Sql(command) => command.run(common),
            Command::Score(command) => command.run(common),
            Command::Models(command) => command.run(common),
            Command::Simulate(command) => command.run(common),
            Command::Reference(command) => command.run(),
        }
    }
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            let cause = error.to_string().trim_start_matches("error: ").trim_end().to_owned();
            return ExitCode::from(fail(&Error::Usage(cause), true) as u8);
        }
        Err(error) => error.exit(),
    };
    progress::start();
    let worker = std::thread::Builder::new().stack_size(resources::STACK_BYTES);
    let exit = worker.spawn(move || cli.run().unwrap_or_else(|error| fail(&error, cli.common.json)));
    ExitCode::from(exit.ok().and_then(|worker| worker.join().ok()).unwrap_or(Exit::Failure) as u8)
}

fn fail(error: &Error, json: bool) -> Exit {
    // The reader has what it wanted, as with `| head`.
    if matches!(error, Error::Io { source, .. } if source.kind() == std::io::ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    let mistakes = if let Error::Mistakes(mistakes) = error { mistakes.as_slice() } else { &[] };
    match mistakes.len() {
        0 | 1 => eprintln!("error: {error}"),
        count => eprintln!("{error}\nerror: {count} mistakes"),
    }
    if json {
        let _ = output::print(
            json!({"status": "failed", "exit_code": error.exit() as u8, "error": error.to_string(), "mistakes": mistakes}),
        );
    }
    error.exit()
}
