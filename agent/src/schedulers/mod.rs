//! Finds the scheduler, and its name for this node.
//!
//! Each scheduler is a module with a `connect` and a `read_hook`, and a row of the table below.

mod hooks;
mod kubernetes;
mod pbs;
mod slurm;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use cluster::{Liaison, Registry};
pub use hooks::{Advice, Hooks, Item, Outcome};
use kubernetes::NODE_VARIABLE;
use model::NodeName;
use serde::{Deserialize, Serialize};

use crate::actions::{Budget, Executor};
use crate::config::Config;
use crate::protocol::Request;

/// Gives `Ok(None)` if that scheduler is not here.
type Connect = fn(&Config, Search) -> Result<Option<Connection>>;
/// Gives `Ok(None)` if the call is not that scheduler's.
type ReadHook = fn(HookCall) -> Result<Option<Request>>;

macro_rules! table {
    ($($kind:ident, $module:ident;)*) => {
        /// The names are public.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum SchedulerKind {
            Auto,
            $($kind,)*
            None,
        }

        const TABLE: &[(SchedulerKind, Connect, ReadHook)] =
            &[$((SchedulerKind::$kind, $module::connect, $module::read_hook)),*];
    };
}

// In the order in which `auto` tries them. Slurm may come with a pbsnodes of its own.
table! {
    Kubernetes, kubernetes;
    Slurm, slurm;
    Pbs, pbs;
}

/// `Ok(None)` if this machine has no scheduler.
pub type Link = Result<Option<Connection>, String>;

pub struct Connection {
    pub executor: Executor,
    pub registry: Arc<dyn Registry>,
    pub hooks: Arc<dyn Hooks>,
    pub liaison: Option<Arc<dyn Liaison>>,
}

impl Connection {
    fn new(client: Arc<impl Registry + Hooks + 'static>, node: NodeName, config: &Config) -> Self {
        let executor = Executor {
            scheduler: client.clone(),
            node,
            budget: Budget { percent: config.drain.budget_percent.0 },
            canary_dir: config.state_dir.0.join("canary"),
        };
        Self { executor, hooks: client.clone(), registry: client, liaison: None }
    }
}

/// Why a scheduler is being looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Search {
    Named,
    Guessed,
}

impl Search {
    /// A named scheduler's commands must be there. Those of another count only if they are in use.
    fn weigh<T>(
        self,
        program: &str,
        found: Option<T>,
        is_used: fn(&T) -> bool,
    ) -> Result<Option<T>> {
        if self == Self::Guessed {
            return Ok(found.filter(is_used));
        }
        found
            .map(Some)
            .ok_or_else(|| anyhow!("{program} is not found; set bin_dir under [scheduler]"))
    }
}

#[derive(Clone, Copy)]
pub enum Moment {
    Start,
    End,
}

/// A scheduler's call of `nodemedic hook` for a job.
#[derive(Clone, Copy)]
pub struct HookCall<'a> {
    pub moment: Moment,
    pub arguments: &'a [String],
}

impl HookCall<'_> {
    pub fn read(self) -> Result<Request> {
        let read = TABLE.iter().find_map(|(.., read)| read(self).transpose());
        read.context("no scheduler calls a hook in this way")?
    }
}

/// The name to go by until the scheduler gives one.
pub fn provisional_name(config: &Config) -> Result<NodeName> {
    if let Some(name) = &config.node_name {
        return Ok(name.clone());
    }
    if let Ok(name) = std::env::var(NODE_VARIABLE) {
        return name.parse().map_err(|why| anyhow!("{NODE_VARIABLE}: {why}"));
    }
    let hostname = nix::unistd::gethostname()?;
    let hostname = hostname.to_string_lossy();
    let short = hostname.split('.').next().unwrap_or_default();
    short.parse().map_err(|why| anyhow!("the host name {why}; set node_name"))
}

/// May block for as long as one scheduler command.
pub fn connect(config: &Config) -> Link {
    let named = config.scheduler.kind;
    let search = if named == SchedulerKind::Auto { Search::Guessed } else { Search::Named };
    let mut wanted = TABLE.iter().filter(|(kind, ..)| search == Search::Guessed || *kind == named);
    let found = wanted.find_map(|(_, connect, _)| connect(config, search).transpose());
    found.transpose().map_err(|why| format!("{why:#}"))
}
