//! Slurm.

mod hooks;
mod trace;

use std::sync::Arc;

use anyhow::Result;
use cluster::slurm::{CanaryOptions, Commands, Slurm, hook};

use super::{Connection, HookCall, Moment, Search, provisional_name};
use crate::config::Config;
use crate::protocol::Request;

pub(super) fn connect(config: &Config, search: Search) -> Result<Option<Connection>> {
    let found = Commands::find(config.scheduler.whereabouts());
    let Some(commands) = search.weigh("scontrol", found, Commands::is_configured)? else {
        return Ok(None);
    };
    let mut node = provisional_name(config)?;
    if config.node_name.is_none() {
        node = commands.node_name(node.as_str())?.unwrap_or(node);
    }
    let canary = config.canary.clone();
    let options = CanaryOptions {
        user: canary.user,
        account: canary.account,
        partition: canary.partition,
        qos: canary.qos,
        extra_args: canary.extra_args.into_iter().map(|option| option.0).collect(),
    };
    let slurm = Arc::new(Slurm::new(commands, node.clone(), options, config.drain.adopt_nhc));
    Ok(Some(Connection::new(slurm, node, config)))
}

/// Slurm gives no arguments, and says all in the environment.
pub fn read_hook(call: HookCall) -> Result<Option<Request>> {
    let variable = |name: &str| std::env::var(name).ok();
    Ok(match call.moment {
        _ if !call.arguments.is_empty() => None,
        Moment::Start => Some(Request::JobStarted(hook::job_start(&variable)?)),
        Moment::End => Some(Request::JobEnded(hook::job_end(&variable)?)),
    })
}
