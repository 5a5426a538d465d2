//! Carries out the policy's actions. Each reads the scheduler just before it changes it.

mod annotate;
mod budget;
mod canary;
mod node;
mod repair;
mod requeue;

use std::path::PathBuf;
use std::sync::Arc;

pub use annotate::annotate;
pub use budget::Budget;
use cluster::{Job, Result, Scheduler};
use model::{JobId, JobRef, NodeName};

use crate::policy::{Action, Inquiry, Outcome, Reply};

#[derive(Clone)]
pub struct Executor {
    pub scheduler: Arc<dyn Scheduler>,
    pub node: NodeName,
    pub budget: Budget,
    /// Where the canary writes.
    pub canary_dir: PathBuf,
}

impl Executor {
    /// Blocks until it is done.
    pub fn perform(&self, action: Action) -> Outcome {
        match action {
            Action::Node(step) => Outcome::Node(self.take_step(step)),
            Action::Identify { jobs, sweep } => Outcome::Identified(self.identify(&jobs, sweep)),
            Action::Inquire(inquiry) => Outcome::Inquired(self.inquire(inquiry)),
            Action::Rescue { user, jobs, exclude } => {
                Outcome::Rescued(self.rescue(user, &jobs, exclude))
            }
            Action::Readmit(jobs) => Outcome::Readmitted(self.readmit(&jobs)),
        }
    }

    fn identify(&self, ids: &[JobId], sweep: bool) -> Result<Vec<Job>> {
        let mut found = if sweep { self.scheduler.failed_here()? } else { Vec::new() };
        // One at a time: asked for several, Slurm sends every job that it has.
        for &id in ids {
            let jobs = self.scheduler.jobs(JobRef { id, task: None })?;
            found.extend(jobs.into_iter().filter(|job| job.id == id));
        }
        Ok(found)
    }

    fn inquire(&self, inquiry: Inquiry) -> Result<Reply> {
        match inquiry {
            Inquiry::Read(job) => self.scheduler.jobs(job).map(Reply::Jobs),
            Inquiry::Rerun(task) => self.rerun(task).map(Reply::Rerun),
            Inquiry::SetFirst(task, first) => {
                self.scheduler.set_first(task, first).map(|()| Reply::Done)
            }
            Inquiry::Exclude(array) => {
                self.scheduler.set_excluded(array, true).map(|()| Reply::Done)
            }
        }
    }
}
