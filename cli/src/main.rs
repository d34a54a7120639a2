//! The `floodwall` binary: the server, and the commands that operators and scripts run against it.

mod backup_file;
mod commands;
mod data_folder;
mod demo;
mod exit;
mod offline;
mod output;
mod remote;
mod serve;
mod store_options;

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
    /// Run a server and a small shop under load, to try the dashboard on. It leaves nothing behind.
    Demo(demo::Options),
    #[command(flatten)]
    Remote(commands::Command),
    #[command(flatten)]
    Offline(offline::Command),
    /// Print a completion script for a shell.
    #[command(after_help = "Example:\n  source <(floodwall completions bash)")]
    Completions {
        /// The shell to complete in.
        shell: clap_complete::Shell,
    },
}

fn interface() -> clap::Command {
    commands::with_remote_options(Arguments::command())
}

fn main() -> ExitCode {
    let matches = interface().get_matches();
    let arguments: Arguments = clap::FromArgMatches::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    floodwall_api::Tls::provider().install_default().expect("nothing has run yet");
    exit::report(run(arguments.command, &matches))
}

fn run(command: Command, matches: &clap::ArgMatches) -> anyhow::Result<ExitCode> {
    let one_thread = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Serve(options) => tokio::runtime::Runtime::new()?.block_on(serve::run(*options))?,
        Command::Demo(options) => tokio::runtime::Runtime::new()?.block_on(demo::run(options))?,
        Command::Remote(command) => {
            return one_thread()?.block_on(command.run(&remote::Remote::from_matches(matches)?));
        }
        Command::Offline(command) => one_thread()?.block_on(command.run())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut interface(), "floodwall", &mut script);
            output::bytes(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
