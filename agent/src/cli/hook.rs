//! What the scheduler calls. A hook that fails drains its node and a slow one idles it, so this
//! one exits 0 within two seconds, whatever happens.

use std::ffi::OsString;
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use cluster::Ending;

use crate::config::{self, Source};
use crate::protocol::{self, Request};
use crate::schedulers::{HookCall, Moment};

pub(super) const DEADLINE: Duration = Duration::from_millis(1850);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Hook {
    Prolog,
    /// For TaskProlog: waits while the job is fenced, where Slurm does not fence it
    TaskProlog,
    Epilog,
    /// For HealthCheckProgram: has the service run its checks now
    Health,
}

pub fn run(hook: Hook, arguments: &[OsString], source: Source) {
    let arguments: Vec<String> = arguments.iter().map(|it| it.to_string_lossy().into()).collect();
    // On a thread, since even opening the configuration can hang.
    let (done, result) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || done.send(report(hook, &arguments, &source)));
    let result = result
        .recv_timeout(DEADLINE)
        .unwrap_or_else(|_| Err(anyhow!("the service did not answer in time")));
    if let Err(why) = result {
        match hook {
            Hook::TaskProlog => super::task_prolog::raise_alert(&why),
            _ => _ = writeln!(std::io::stderr(), "nodemedic: {why:#}"),
        }
    }
}

fn report(hook: Hook, arguments: &[String], source: &Source) -> Result<()> {
    let request = match hook {
        Hook::Prolog => HookCall { moment: Moment::Start, arguments }.read()?,
        Hook::Epilog => HookCall { moment: Moment::End, arguments }.read()?,
        Hook::TaskProlog => return super::task_prolog::run(source),
        Hook::Health => Request::Check,
    };
    let socket = config::find_socket(source)?;
    match &request {
        // The node takes no job while an Epilog runs, so waiting here is what stops the loss.
        Request::JobEnded(end) if end.ending == Ending::Failed => {
            protocol::ask(&socket, &request, DEADLINE)
        }
        _ => protocol::send(&socket, &request).map(drop),
    }
}
