//! The jobs that we mean to requeue.

use model::text::{count, list};
use model::{JobRef, Uid};
use serde::{Deserialize, Serialize};

use super::{Action, Context, Fate, Rescued, Victim};
use crate::event::Kind;

const MAX_WAITING: usize = 5000;
/// Small, since an array is checked for cancellation once a batch.
const BATCH: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rescue {
    waiting: Vec<(Uid, JobRef)>,
}

impl Rescue {
    /// Takes on those victims that the site has opted in to saving.
    pub fn add<'a>(&mut self, victims: impl IntoIterator<Item = &'a Victim>, cx: &mut Context) {
        let mut left_out = Vec::new();
        for victim in victims.into_iter().filter(|_| cx.settings.requeue_tasks) {
            let entry = (victim.user, victim.job);
            if victim.job.task.is_none() && !cx.settings.requeue_plain_jobs {
                left_out.push(format!("{}: requeue_plain_jobs is off", victim.job));
            } else if self.waiting.len() >= MAX_WAITING {
                left_out.push(format!("{}: {MAX_WAITING} others are waiting", victim.job));
            } else if !self.waiting.contains(&entry) {
                self.waiting.push(entry);
            }
        }
        tell_unsaved(&left_out, cx);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn next(&self) -> Option<JobRef> {
        self.waiting.first().map(|it| it.1)
    }

    /// Gives up on what is waiting, after the site has turned requeueing off.
    pub fn abandon(&mut self, cx: &mut Context) {
        let jobs = self.waiting.drain(..).map(|(_, job)| format!("{job}: requeueing is off"));
        tell_unsaved(&jobs.collect::<Vec<_>>(), cx);
    }

    pub fn action(&self, must_avoid_node: impl Fn(JobRef) -> bool) -> Option<Action> {
        let &(user, first) = self.waiting.first()?;
        let exclude = must_avoid_node(first);
        let alike =
            self.waiting.iter().filter(|it| it.0 == user && must_avoid_node(it.1) == exclude);
        let jobs = alike.map(|it| it.1).take(BATCH).collect();
        Some(Action::Rescue { user, jobs, exclude })
    }

    /// Returns whether any job was settled.
    pub fn done(&mut self, rescued: Rescued, cx: &mut Context) -> bool {
        let (mut requeued, mut unsaved) = (Vec::new(), Vec::new());
        for (job, fate) in rescued.fates {
            let entry =
                self.waiting.iter().position(|it| it.1 == job).map(|at| self.waiting.remove(at));
            match fate {
                Fate::Requeued => requeued.push(job),
                Fate::Unsaved(why) => unsaved.push(format!("{job}: {why}")),
                // To the back, so that one stuck job holds up no other.
                Fate::NotYet => self.waiting.extend(entry),
            }
        }
        if !requeued.is_empty() {
            let text = format!("requeued {}", count(requeued.len(), "job"));
            cx.tell(Kind::Requeued, text).detail(list(&requeued, ", ")).jobs_saved =
                requeued.len() as u64;
        }
        tell_unsaved(&unsaved, cx);
        if !rescued.stuck.is_empty() {
            let jobs = count(rescued.stuck.len(), "job");
            let text = format!("{jobs} that needed them to succeed may stay pending");
            cx.tell(Kind::DependantsStuck, text).detail(list(&rescued.stuck, ", "));
        }
        requeued.len() + unsaved.len() > 0
    }
}

fn tell_unsaved(reasons: &[String], cx: &mut Context) {
    for reasons in reasons.chunks(BATCH) {
        let text = format!("did not requeue {}", count(reasons.len(), "job"));
        cx.tell(Kind::NotRequeued, text).detail(reasons.join("; "));
    }
}
