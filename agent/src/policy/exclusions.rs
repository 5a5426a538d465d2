//! The jobs that we have kept off the node for a while, and must let back on.
//!
//! The node may be the only one that can run a job, so an exclusion that stayed would strand it.

use model::JobRef;
use serde::{Deserialize, Serialize};

use super::{Action, Context};
use crate::event::Kind;

/// Past this the oldest are forgotten, which are the likeliest to have run elsewhere.
const MAX_JOBS: usize = 5000;
const BATCH: usize = 20;
const MAX_REFUSALS: u8 = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exclusions {
    jobs: Vec<JobRef>,
    #[serde(skip)]
    refusals: u8,
}

impl Exclusions {
    pub fn add(&mut self, jobs: impl IntoIterator<Item = JobRef>) {
        for job in jobs {
            if !self.jobs.contains(&job) {
                self.jobs.push(job);
            }
        }
        self.jobs.drain(..self.jobs.len().saturating_sub(MAX_JOBS));
    }

    pub fn forget(&mut self, is_meant: impl Fn(&JobRef) -> bool) {
        self.jobs.retain(|job| !is_meant(job));
    }

    pub fn action(&self) -> Option<Action> {
        let jobs: Vec<_> = self.jobs.iter().copied().take(BATCH).collect();
        (!jobs.is_empty()).then_some(Action::Readmit(jobs))
    }

    pub fn answered(&mut self, jobs: &[JobRef], answer: cluster::Result<()>, cx: &mut Context) {
        match answer {
            Ok(()) => {}
            Err(cluster::Error::Unreachable(_)) => return,
            Err(_) if self.refusals < MAX_REFUSALS => return self.refusals += 1,
            Err(why) => {
                cx.tell(Kind::SchedulerError, "gave up letting a job back onto the node")
                    .detail(why);
            }
        }
        self.refusals = 0;
        self.forget(|job| jobs.contains(job));
    }
}
