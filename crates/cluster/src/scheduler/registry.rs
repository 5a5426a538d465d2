//! What a scheduler has on record about the node and its jobs.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use model::{JobId, Uid};

use super::{Scheduler, refuse};
use crate::Result;

/// The node as the scheduler describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub cpus: usize,
    pub memory_bytes: u64,
    /// Each MIG instance counts as one.
    pub gpus: usize,
    /// Of the daemon on the node.
    pub version: Option<String>,
    pub controller_version: Option<String>,
    /// It is set up so that no job gets a cgroup that could limit it.
    pub confines_nothing: bool,
    /// It has lost touch with the daemon on the node.
    pub is_unheard: bool,
}

/// What a running job has on the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub user: Uid,
    /// The scheduler's numbers for its GPUs, if it says which they are.
    pub gpus: Option<Vec<u32>>,
}

/// Where a job that was started here stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenancy {
    Over,
    /// Running, or being ended. With no time if it has no limit, or its clock is stopped.
    Here {
        due_to_end: Option<Timestamp>,
    },
}

/// For the checks, for isolation and for notes on jobs. Every call blocks, and has a deadline.
pub trait Registry: Scheduler {
    /// The process that starts jobs on the node.
    fn daemon(&self) -> &'static str;
    fn describe(&self) -> Result<Description>;
    fn is_idle(&self) -> Result<bool>;
    fn tenancy(&self, job: JobId) -> Result<Tenancy>;
    /// The device files that the daemon's configuration gives to jobs. `read` fetches a file.
    fn device_files(&self, _read: &dyn Fn(&Path) -> Option<String>) -> Vec<PathBuf> {
        Vec::new()
    }
    /// The files of each GPU, in the order in which the scheduler numbers them. Empty where the
    /// daemon finds the GPUs for itself.
    fn gpu_files(&self, _read: &dyn Fn(&Path) -> Option<String>) -> Vec<Vec<PathBuf>> {
        Vec::new()
    }
    /// `None` if the job does not run.
    fn allocation(&self, _job: JobId) -> Result<Option<Allocation>> {
        refuse(self.name(), "tell a job's GPUs")
    }
    /// Ends the job, as its owner could.
    fn cancel(&self, _job: JobId) -> Result<()> {
        refuse(self.name(), "end a job")
    }
    /// Adds to the note that only administrators can write on a job.
    fn annotate(&self, _job: JobId, _note: &str) -> Result<()> {
        refuse(self.name(), "leave a note on a job")
    }
}
