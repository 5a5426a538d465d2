//! PBS Pro, OpenPBS and Torque.

use std::sync::Arc;

use anyhow::Result;
use cluster::pbs::{Commands, Pbs, hook};
use model::text::shell_word;

use super::hooks::call_first;
use super::{Advice, Connection, HookCall, Hooks, Moment, Search, provisional_name};
use crate::config::{Config, read_text};
use crate::protocol::Request;

pub(super) fn connect(config: &Config, search: Search) -> Result<Option<Connection>> {
    let found = Commands::find(config.scheduler.whereabouts());
    let Some(commands) = search.weigh("pbsnodes", found, Commands::is_configured)? else {
        return Ok(None);
    };
    let node = provisional_name(config)?;
    Ok(Some(Connection::new(Arc::new(Pbs::new(commands, node.clone())?), node, config)))
}

pub fn read_hook(HookCall { moment, arguments }: HookCall) -> Result<Option<Request>> {
    Ok(match moment {
        _ if arguments.is_empty() => None,
        Moment::Start => Some(Request::JobStarted(hook::job_start(arguments)?)),
        Moment::End => Some(Request::JobEnded(hook::job_end(arguments)?)),
    })
}

impl Hooks for Pbs {
    fn advise(&self) -> cluster::Result<Option<Advice>> {
        let (dir, mut advice) = (self.hook_dir(), Advice::default());
        for name in ["prologue", "epilogue"] {
            let (file, script) = (dir.join(name), format!("/etc/nodemedic/pbs-{name}"));
            let calls_us =
                |line: &str| !line.trim_start().starts_with('#') && line.contains("nodemedic");
            let shown = shell_word(&file.to_string_lossy());
            if read_text(&file).is_ok_and(|text| text.lines().any(calls_us)) {
                advice.notes.push(format!("The {name} calls nodemedic already."));
            } else if file.symlink_metadata().is_err() {
                advice.commands.push(format!("ln -s {script} {shown}"));
            } else if let Some(command) = call_first(&file, &format!(r#"{script} "$@""#)) {
                advice.commands.push(command);
            } else {
                advice.notes.push(format!("Have {shown} run {script} with its own arguments."));
            }
        }
        Ok(Some(advice))
    }
}
