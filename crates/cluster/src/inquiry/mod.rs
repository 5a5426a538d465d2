//! What a user with no privileges can learn about a job, from Slurm or PBS. Nothing is changed.

mod attempts;
#[cfg(test)]
mod fuzz;
pub mod limits;
pub mod pbs;
pub mod slurm;
mod slurm_rows;

use std::collections::BTreeMap;

pub use attempts::Attempts;
use jiff::Timestamp;
use model::NodeName;
use serde::Serialize;

/// Runs a command to its end, under the caller's deadline, and gives what it printed.
pub type Ask = Box<dyn Fn(std::process::Command) -> crate::Result<String> + Send + Sync>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Failed,
    OutOfMemory,
    TimedOut,
    NodeFailed,
    Preempted,
    Cancelled,
    Requeued,
    Running,
    Suspended,
    Pending,
    Completed,
    #[default]
    Unknown,
}

impl State {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::OutOfMemory | Self::TimedOut | Self::NodeFailed)
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Suspended | Self::Pending | Self::Unknown)
    }
}

/// One attempt at a job or a task, or a range of tasks that have not started.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    /// As the scheduler's commands take it.
    pub id: String,
    /// Of the whole array, or the whole heterogeneous job.
    #[serde(skip)]
    pub parent: u64,
    /// Each task has one of its own.
    #[serde(skip)]
    pub number: u64,
    /// Empty outside an array.
    #[serde(skip)]
    pub tasks: Vec<u32>,
    /// Of a heterogeneous job.
    #[serde(skip)]
    pub component: Option<u32>,
    #[serde(skip)]
    pub throttle: Option<u32>,
    pub state: State,
    /// The controller still lists it.
    #[serde(skip)]
    pub is_queued: bool,
    /// It has been told to end, and its nodes have not yet said that it has.
    pub is_completing: bool,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    /// Accounting may have taken 128 off it.
    #[serde(skip)]
    pub exit_may_be_higher: bool,
    pub signal: Option<i32>,
    #[serde(skip)]
    pub cancelled_by: Option<u32>,
    /// The one that ran the script is first.
    pub nodes: Vec<NodeName>,
    pub submitted: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub estimated_start: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub seconds: u64,
    pub time_limit_seconds: Option<u64>,
    /// Counts by Slurm's names, such as `cpu`, `node` and `gres/gpu`. `mem` is in MiB.
    pub resources: BTreeMap<String, u64>,
    pub usage: Usage,
    /// Those that did not succeed.
    #[serde(skip)]
    pub bad_steps: Vec<Step>,
    #[serde(skip)]
    pub restarts: u32,
    #[serde(skip)]
    pub admin_comment: Option<String>,
    #[serde(flatten)]
    pub submission: Submission,
}

impl Run {
    pub fn resource(&self, name: &str) -> Option<u64> {
        self.resources.get(name).copied().filter(|count| *count > 0)
    }

    /// How many jobs or tasks it stands for.
    pub fn size(&self) -> usize {
        self.tasks.len().max(1)
    }

    pub fn node_count(&self) -> u64 {
        self.resource("node").unwrap_or(self.nodes.len().max(1) as u64)
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        self.resource("mem")?.checked_mul(1 << 20)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Submission {
    pub name: Option<String>,
    pub user: Option<String>,
    #[serde(skip)]
    pub uid: Option<u32>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub partition: Option<String>,
    pub work_dir: Option<String>,
    pub dependency: Option<String>,
    /// As a pattern.
    #[serde(skip)]
    pub stdout: Option<String>,
    #[serde(skip)]
    pub stderr: Option<String>,
    /// The command's words, joined by spaces: their quotes are lost.
    #[serde(skip)]
    pub line: Option<String>,
    /// The script's path, which some releases follow with its arguments.
    #[serde(skip)]
    pub command: Option<String>,
    /// It came from srun, salloc or qsub -I, so its output went to a terminal.
    #[serde(skip)]
    pub is_interactive: bool,
}

/// What the site did not measure is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    pub cpu_seconds: Option<f64>,
    /// Of the largest step, over all its tasks.
    pub peak_memory_bytes: Option<u64>,
    /// Summed over the GPUs.
    pub gpu_percent: Option<u64>,
    pub gpu_memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub name: String,
    pub state: State,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

/// A node as it is now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeState {
    pub name: NodeName,
    pub state: String,
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
    pub version: Option<String>,
    #[serde(skip)]
    pub memory_bytes: Option<u64>,
}

impl NodeState {
    fn has(&self, flags: &[&str]) -> bool {
        self.state.split(['+', ',', '*']).any(|flag| flags.contains(&flag))
    }

    pub fn is_silent(&self) -> bool {
        self.state.contains('*') || self.has(&["not_responding", "down", "state-unknown", "stale"])
    }

    pub fn is_out_of_service(&self) -> bool {
        self.is_silent() || self.has(&["drain", "drained", "draining", "fail", "offline"])
    }
}

/// A time for which a node was drained or down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Outage {
    pub node: NodeName,
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    pub reason: String,
}
