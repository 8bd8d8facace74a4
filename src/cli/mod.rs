//! The `synopsis` command: a [`Session`] as a REPL, for scripts, or as a server. It is in the library so that
//! another package can offer it too.

#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
mod error;
#[cfg(any(feature = "flight", feature = "cluster"))]
mod listen;
mod output;
mod repl;
mod script;
#[cfg(feature = "flight")]
mod serve;

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use crate::session::{Session, parse_size};
use crate::statement::STACK_BYTES;
use error::Result;
use output::{Format, Output};

/// How long an interrupted script's jobs get to reach the scheduler with their cancellation.
const TIME_TO_CANCEL: Duration = Duration::from_millis(500);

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
    /// Keep cubes across runs in this folder, or under this URL
    #[arg(long, value_name = "DIR", global = true)]
    store: Option<PathBuf>,
    /// The most memory for queries and fits, such as 4g
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<usize>,
    /// Scan and aggregate files on the Ballista cluster that has this scheduler
    #[arg(long, global = true, value_name = "df://HOST:PORT")]
    cluster: Option<String>,
    #[command(flatten)]
    cluster_tls: cluster::ClientFlags,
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

/// Statements are planned on this thread and on the runtime's, so all of them need a deep stack.
fn run_on_deep_stacks(flags: Flags) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let thread =
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || runtime.block_on(run(flags)))?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs the command, given its name and arguments. Gives its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match run_on_deep_stacks(Flags::parse_from(arguments)) {
        Ok(()) => 0,
        Err(error) if output::is_closed_pipe(error.as_ref()) => 0,
        Err(error) => {
            output::report(error);
            1
        }
    }
}

async fn run(flags: Flags) -> Result<()> {
    let session = Session::open(flags.store.as_deref(), flags.memory_limit).await?;
    let ctx = session.context().clone();
    let mut output = Output::new(flags.format, flags.timing);
    output.warn(&session);
    if flags.role.is_some() && !(flags.command.is_empty() && flags.file.is_empty()) {
        return Err(
            "-c and -f run SQL and exit, so they do not go with a subcommand. serve takes --init".into()
        );
    }
    if let Some(url) = &flags.cluster {
        cluster::connect(&ctx, url, &flags.cluster_tls).await?;
    }
    let mut session = match flags.role {
        #[cfg(feature = "flight")]
        Some(Role::Serve(flags)) => return serve::run(flags, ctx, &mut output).await,
        Some(Role::Scheduler(role)) => return cluster::scheduler(role).await,
        Some(Role::Executor(role)) => return cluster::executor(role, flags.memory_limit).await,
        None => Session::of(ctx),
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
            return repl::run(&mut session, &mut output).await;
        }
        scripts.push(("the input".to_string(), Box::new(io::stdin().lock())));
    }
    let run_all = async {
        for (name, script) in scripts {
            script::run(&name, script, &mut session, &mut output).await?;
        }
        Ok(())
    };
    // Only a cluster has work that would outlast this process.
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c(), if flags.cluster.is_some() => {}
        result = run_all => return result,
    }
    tokio::time::sleep(TIME_TO_CANCEL).await;
    Err("cancelled".into())
}
