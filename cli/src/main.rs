//! The `floodwall` binary: the server, and the commands that operators and scripts run against it.

mod commands;
mod exit;
mod output;
mod remote;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Service registry, snowflake IDs, switches and limits in one binary.
#[derive(Parser)]
#[command(name = "floodwall", version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server: gRPC, REST and the dashboard on one port.
    Serve(Box<serve::Options>),
    #[command(flatten)]
    Remote(commands::Command),
    /// Print a completion script for a shell.
    #[command(after_help = "Example:\n  source <(floodwall completions bash)")]
    Completions {
        /// The shell to complete in.
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let matches = commands::with_remote_options(Arguments::command()).get_matches();
    let arguments: Arguments = clap::FromArgMatches::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    exit::report(run(arguments.command, &matches))
}

fn run(command: Command, matches: &clap::ArgMatches) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(options) => {
            tokio::runtime::Runtime::new()?.block_on(serve::run(*options)).map(|()| ExitCode::SUCCESS)
        }
        Command::Remote(command) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(command.run(&remote::Remote::from_matches(matches)?))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut commands::with_remote_options(Arguments::command()),
                "floodwall",
                &mut script,
            );
            output::bytes(&script).map(|()| ExitCode::SUCCESS)
        }
    }
}
