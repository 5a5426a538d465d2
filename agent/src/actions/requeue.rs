//! Requeues a failed job, once, if its owner would still want it.

use std::collections::BTreeMap;

use cluster::{Error, Job, JobState, Result};
use model::{JobRef, Uid};

use super::Executor;
use crate::policy::{Fate, Rescued};

impl Executor {
    pub(super) fn rescue(&self, user: Uid, jobs: &[JobRef], exclude: bool) -> Result<Rescued> {
        let mut arrays = BTreeMap::new();
        let mut rescued = Rescued::default();
        for &job in jobs {
            let array = match arrays.get(&job.id) {
                Some(&known) => known,
                None => self.array_of(job)?,
            };
            arrays.insert(job.id, array);
            rescued.fates.push((job, self.requeue(job, array, exclude)?));
        }
        let settled = rescued.fates.iter().filter(|(_, fate)| *fate != Fate::NotYet);
        let settled: Vec<_> = settled.map(|(job, _)| *job).collect();
        if !settled.is_empty() {
            rescued.stuck = self.scheduler.dependants(user, &settled)?;
        }
        Ok(rescued)
    }

    pub(super) fn rerun(&self, task: JobRef) -> Result<Fate> {
        self.requeue(task, self.array_of(task)?, true)
    }

    /// One job's refusal does not keep the others waiting.
    pub(super) fn readmit(&self, jobs: &[JobRef]) -> Result<()> {
        let mut outcome = Ok(());
        for &job in jobs {
            match self.scheduler.set_excluded(job, false) {
                refused @ Err(Error::Refused(_)) => outcome = refused,
                answer => answer?,
            }
        }
        outcome
    }

    fn array_of(&self, task: JobRef) -> Result<ArrayState> {
        let Some(id) = task.array() else { return Ok(ArrayState::Wanted) };
        Ok(array_state(&self.scheduler.jobs(JobRef { id, task: None })?))
    }

    fn requeue(&self, reference: JobRef, array: ArrayState, exclude: bool) -> Result<Fate> {
        let unsaved = |why: &str| Ok(Fate::Unsaved(why.into()));
        let jobs = self.scheduler.jobs(reference)?;
        let Some(job) = jobs.iter().find(|job| job.reference == reference) else {
            return unsaved("the scheduler has forgotten it");
        };
        let changed = match (job.state, job.restarts) {
            // An earlier try got this far.
            (JobState::Pending, 1) => Ok(()),
            (JobState::Running | JobState::Completed, 1) => return Ok(Fate::Requeued),
            (_, 1..) => return unsaved("it has been restarted before"),
            (JobState::Ending { .. }, _) => return Ok(Fate::NotYet),
            _ if array == ArrayState::Unclear => return Ok(Fate::NotYet),
            _ if array == ArrayState::Cancelled => return unsaved("its array was cancelled"),
            _ if !job.requeueable => return unsaved("it may not be requeued (--no-requeue)"),
            _ if job.pinned && exclude => return unsaved("it asked for this very node"),
            (JobState::Failed, _) => self.scheduler.requeue(reference),
            _ => return unsaved("it is no longer failed"),
        };
        if let Err(Error::Refused(why)) = changed {
            return unsaved(&why);
        }
        changed?;
        let exclude = exclude && !job.pinned;
        // The exclusion goes first, while the scheduler's own delay keeps the job from starting.
        let excluded = if exclude { self.scheduler.set_excluded(reference, true) } else { Ok(()) };
        match excluded.and_then(|()| self.scheduler.start_now(reference)) {
            Err(Error::Refused(why)) => {
                tracing::warn!("{reference} is requeued, but will start late: {why}")
            }
            result => result?,
        }
        Ok(Fate::Requeued)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ArrayState {
    Wanted,
    Cancelled,
    /// Its last tasks are ending, either because they are done or because it was cancelled.
    Unclear,
}

/// Cancelling an array leaves its failed tasks as they are, so the others have to tell.
fn array_state(tasks: &[Job]) -> ArrayState {
    let any = |state| tasks.iter().any(|task| task.state == state);
    let unstarted_part =
        |task: &Job| task.state == JobState::Cancelled && task.reference.task.is_none();
    if tasks.iter().any(unstarted_part) {
        ArrayState::Cancelled
    } else if any(JobState::Pending) || any(JobState::Running) {
        ArrayState::Wanted
    } else if any(JobState::Cancelled) {
        ArrayState::Cancelled
    } else if any(JobState::Ending { failed: false }) {
        ArrayState::Unclear
    } else {
        ArrayState::Wanted
    }
}
