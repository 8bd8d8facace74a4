//! The `synopsis` command: DataFusion with this extension, as a REPL or for scripts.

mod advice;
#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
mod csv;
mod engine;
mod files;
#[cfg(any(feature = "flight", feature = "cluster"))]
mod listen;
mod output;
mod repl;
mod script;
#[cfg(feature = "flight")]
mod serve;

use std::error::Error;
use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use datafusion::prelude::SessionContext;
use datafusion_synopsis::STACK_BYTES;

use engine::Engine;
use output::{Format, Output};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

/// Replace a big table with a tiny model of it. With no SQL given or piped in, starts a REPL.
#[derive(Parser)]
#[command(name = "synopsis", version)]
struct Flags {
    /// Run this SQL, and exit
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    command: Vec<String>,
    /// Run the SQL in this file, and exit
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Print each statement's time on stderr, as the table format always does
    #[arg(long)]
    timing: bool,
    /// Keep cubes in this folder across runs
    #[arg(long, value_name = "DIR", global = true)]
    store: Option<PathBuf>,
    /// The most memory for queries and fits, such as 4g
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<usize>,
    /// Scan and aggregate files on the Ballista cluster that has this scheduler
    #[arg(long, global = true, value_name = "df://HOST:PORT")]
    cluster: Option<String>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Serve SQL to ADBC, JDBC and other Arrow Flight SQL clients
    #[cfg(feature = "flight")]
    Serve(serve::Flags),
    /// Run a cluster's scheduler
    Scheduler(cluster::SchedulerFlags),
    /// Run one of a cluster's executors
    Executor(cluster::ExecutorFlags),
}

fn parse_size(size: &str) -> Result<usize> {
    Ok(SessionContext::parse_capacity_limit("--memory-limit", &size.to_uppercase())?)
}

/// Statements are planned on this thread and on the runtime's, so all of them need a deep stack.
fn run_on_deep_stacks(flags: Flags) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let thread =
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || runtime.block_on(run(flags)))?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn main() -> ExitCode {
    match run_on_deep_stacks(Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(error.as_ref()) => ExitCode::SUCCESS,
        Err(error) => {
            output::report(error);
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: Flags) -> Result<()> {
    let ctx = engine::session(flags.memory_limit, flags.store.as_deref()).await?;
    let mut output = Output::new(flags.format, flags.timing);
    if flags.role.is_some() && !(flags.command.is_empty() && flags.file.is_empty()) {
        return Err(
            "-c and -f run SQL and exit, so they do not go with a subcommand. serve takes --init".into()
        );
    }
    if let Some(url) = &flags.cluster {
        cluster::connect(&ctx, url).await?;
    }
    let mut engine = match flags.role {
        #[cfg(feature = "flight")]
        Some(Role::Serve(flags)) => return serve::run(flags, ctx, &mut output).await,
        Some(Role::Scheduler(role)) => return cluster::scheduler(role).await,
        Some(Role::Executor(role)) => return cluster::executor(role, flags.memory_limit).await,
        None => Engine::new(ctx),
    };

    let mut scripts: Vec<(String, Box<dyn BufRead>)> = vec![];
    for sql in &flags.command {
        scripts.push(("the command".to_string(), Box::new(sql.as_bytes())));
    }
    for path in &flags.file {
        scripts.push((path.display().to_string(), Box::new(script::open(path)?)));
    }
    if scripts.is_empty() {
        if io::stdin().is_terminal() {
            return repl::run(&mut engine, &mut output).await;
        }
        scripts.push(("the input".to_string(), Box::new(io::stdin().lock())));
    }
    for (name, script) in scripts {
        script::run(&name, script, &mut engine, &mut output).await?;
    }
    Ok(())
}
