//! The command line.

mod announcement;
mod check;
mod config_check;
mod exec;
mod hook;
mod init;
mod isolation;
mod recheck;
mod render;
mod task_prolog;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};
use model::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checks::Health;
use crate::config::{self, Source};
use crate::protocol::{self, History, Request, UserRequest};
use crate::world::{nvml, probe};
use crate::{nhc, replay, service, setup, store};

const PATIENCE: Duration = Duration::from_secs(10);
/// What `check` exits with when it has no verdict, as monitoring plugins do.
const UNKNOWN: u8 = 3;

/// Takes a bad GPU node out of service, and brings it back
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Read this file and the conf.d beside it [default: /etc/nodemedic/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Report in JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Run,
    /// Check this machine once, changing nothing (exit 0 healthy, 1 degraded, 2 unhealthy, 3 unknown)
    Check {
        /// Judge a saved copy of /proc and /sys instead
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
    },
    /// Wait until the checks under required_at_boot pass; nodemedic-ready.service runs this
    AwaitReady {
        /// Give up after this long, and exit as `check` does
        #[arg(long, value_name = "TIME", value_parser = pause_time)]
        timeout: Option<Duration>,
    },
    /// Show this node's record of a job of yours
    Job {
        /// For a task of an array, its own number: JobIDRaw in sacct
        #[arg(value_parser = job_number)]
        id: u64,
    },
    /// Say what would have been done about a saved log or history (exits as `check` does)
    #[command(group = clap::ArgGroup::new("input").required(true).multiple(true))]
    Replay {
        /// The output of dmesg or `journalctl -k`, or a syslog file; - reads standard input
        #[arg(long, value_name = "FILE", group = "input")]
        kmsg: Option<PathBuf>,
        /// The output of `sacct -aXP -o JobID,User,State,Elapsed,NodeList`
        #[arg(long, value_name = "FILE", group = "input")]
        sacct: Option<PathBuf>,
    },
    /// Show what the running service makes of this node
    Status,
    /// Show what the service has done
    History {
        /// List the jobs that ended here instead
        #[arg(long)]
        jobs: bool,
        /// Show this many of the latest
        #[arg(short = 'n', long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=store::MAX_ROWS.into()))]
        limit: u32,
    },
    /// After a repair: forget the kernel's old lines, run the checks and a canary, and return the node if all pass
    Recheck {
        /// Wait for the result, and exit as `check` does
        #[arg(long)]
        wait: bool,
    },
    /// Only observe for a while
    Pause {
        /// Such as 30m or 2h; 0 ends a pause
        #[arg(long = "for", value_name = "TIME", value_parser = pause_time)]
        time: Duration,
    },
    /// Send a test message to the webhook and the command under [announce]
    TestAnnouncement,
    /// See or lift the fences around GPUs and the limits on memory
    #[command(subcommand)]
    Isolation(isolation::Command),
    /// Run a command with GPUs and memory of its own, on a machine with no scheduler
    Exec(exec::Options),
    /// For Slurm's Prolog, TaskProlog, Epilog and HealthCheckProgram, and PBS's prologue and epilogue. Always exits 0
    Hook {
        hook: hook::Hook,
        /// What PBS gave to the prologue or epilogue
        #[arg(last = true)]
        arguments: Vec<std::ffi::OsString>,
    },
    /// Print an nhc.conf as a configuration, with a list of what became of each line
    ImportNhc(nhc::Options),
    /// Work with the configuration
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Before removing the agent: lift its drain and delete its reservations; stop the service first
    Withdraw,
    #[command(name = probe::COMMAND, hide = true)]
    Probe { root: PathBuf },
    #[command(name = nvml::COMMAND, hide = true)]
    ProbeNvml,
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Print what this node has as settings, and the lines to add to the scheduler
    ///
    /// The node and its like must then match the settings. They go to standard output, and to a file
    /// that --config names if it does not exist. The scheduler's lines go to standard error.
    Init {
        /// The nodes that it is for, such as 'gpu[001-064]' or 'gpu*' [default: this one]
        #[arg(long, value_name = "PATTERN", value_parser = |text: &str| config::HostPattern::try_from(text.to_owned()))]
        hosts: Option<config::HostPattern>,
    },
    /// Say whether the configuration is valid; with --json, show every setting in effect
    Check(config_check::Options),
}

fn job_number(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "give a number; for a task of an array, its JobIDRaw in sacct")
}

fn pause_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| *time <= config::MAX_TIME);
    time.ok_or("give a time of up to a year with its unit, such as 30m or 2h")
}

pub fn main() -> ExitCode {
    host::heap::share_between_threads();
    manual::write_if_asked::<Arguments>();
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            let words: Vec<_> = std::env::args_os().skip(1).collect();
            let has = |word: &str| words.iter().any(|it| it == word);
            return match usage.use_stderr() {
                true if words.iter().take_while(|it| *it != "--").any(|it| it == "exec") => {
                    exec::FAILED
                }
                true if has("hook") => 0,
                true if has("replay") || has("check") && !has("config") => UNKNOWN,
                true => 2,
                false => 0,
            }
            .into();
        }
    };
    let failure = if matches!(
        arguments.command,
        Command::Check { .. }
            | Command::AwaitReady { .. }
            | Command::Replay { .. }
            | Command::Recheck { wait: true }
    ) {
        UNKNOWN
    } else if matches!(arguments.command, Command::Exec(_)) {
        exec::FAILED
    } else {
        1
    };
    let session = Session { source: Source(arguments.config), json: arguments.json };
    ExitCode::from(session.execute(arguments.command).unwrap_or_else(|why| {
        let _ = writeln!(std::io::stderr(), "nodemedic: {why:#}");
        failure
    }))
}

struct Session {
    source: Source,
    json: bool,
}

impl Session {
    fn execute(self, command: Command) -> Result<u8> {
        match command {
            Command::Run => service::run(self.source)?,
            Command::Hook { hook, arguments } => hook::run(hook, &arguments, self.source),
            Command::Isolation(command) => self.isolation(command)?,
            Command::Exec(options) => return exec::run(&options, &self.source),
            Command::TestAnnouncement => return self.test_announcement(),
            Command::Check { root } => return self.check(root),
            Command::AwaitReady { timeout } => return self.await_ready(timeout),
            Command::Job { id } => {
                let socket = config::user_socket(&config::find_socket(&self.source)?);
                self.print(
                    &protocol::ask(&socket, &UserRequest::Job(model::JobId(id)), PATIENCE)?,
                    render::job,
                )?;
            }
            Command::Replay { kmsg, sacct } => {
                let replayed =
                    replay::run(&self.source.load()?, kmsg.as_deref(), sacct.as_deref())?;
                self.print(&replayed, render::replay)?;
                return Ok(exit_code(replayed.status));
            }
            Command::Config(ConfigCommand::Init { hosts }) => self.init(hosts)?,
            Command::ImportNhc(options) => {
                self.print(&nhc::import(&options)?, |it| it.config.trim_end().into())?;
            }
            Command::Recheck { wait } => return self.recheck(wait),
            Command::Status => self.print(&self.ask(&Request::Status)?, render::status)?,
            Command::History { jobs, limit } => {
                let history: History = self.ask(&Request::History { limit })?;
                self.print(&history, if jobs { render::jobs } else { render::events })?;
            }
            Command::Pause { time } => {
                let seconds = time.as_secs() + u64::from(time.subsec_nanos() > 0);
                self.print(&self.ask(&Request::Pause { seconds })?, render::status)?;
            }
            Command::Config(ConfigCommand::Check(options)) => return self.check_config(options),
            Command::Withdraw => {
                self.print(&setup::withdraw(&self.source.load()?)?, |it| it.text())?
            }
            Command::Probe { root } => probe::serve(host::Root::new(root)),
            Command::ProbeNvml => nvml::serve(),
        }
        Ok(0)
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        protocol::ask(&config::find_socket(&self.source)?, request, PATIENCE)
    }

    fn print<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json {
            serde_json::to_string_pretty(&Document::new(value))?
        } else {
            as_text(value)
        };
        match writeln!(std::io::stdout(), "{text}") {
            Err(why) if why.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

fn exit_code(health: Health) -> u8 {
    match health {
        Health::Healthy | Health::NotApplicable => 0,
        Health::Degraded => 1,
        Health::Unhealthy => 2,
        Health::Unknown => UNKNOWN,
    }
}
