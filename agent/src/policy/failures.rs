//! Counts quick failures, and knows which of them still speak against the node.

use std::collections::VecDeque;
use std::time::Duration;

use cluster::{GpuRequest, Job};
use jiff::Timestamp;
use model::text::list;
use model::{JobId, Uid};
use serde::{Deserialize, Serialize};

use super::{Context, Jump, Victim};

const WINDOW: Duration = Duration::from_hours(1);
/// A failure that cannot yet trip anything is looked up this late, together with any others.
const LOOKUP_DELAY: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 1000;
const MAX_LOOKUPS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry<T> {
    failure: T,
    /// Part of the current run of failures.
    counts: bool,
}

/// A back-off for one array, or for all of a user's jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Excuse {
    user: Uid,
    array: Option<JobId>,
    until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failures {
    /// As hooks reported them. Only the scheduler knows their array and whether they count.
    reported: VecDeque<Entry<(JobId, Timestamp)>>,
    victims: VecDeque<Entry<Victim>>,
    excuses: Vec<Excuse>,
    /// Failures from before the node last proved itself are not its doing.
    cleared_at: Option<Timestamp>,
}

/// A run of failures that has reached the threshold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspicion {
    pub victims: Vec<Victim>,
}

impl Suspicion {
    /// The commonest request, and among equals the latest.
    pub fn gpus(&self) -> Option<GpuRequest> {
        let alike =
            |victim: &&Victim| self.victims.iter().filter(|it| it.gpus == victim.gpus).count();
        self.victims.iter().max_by_key(alike).and_then(|victim| victim.gpus.clone())
    }

    pub fn jobs(&self) -> String {
        format!("jobs {}", list(self.victims.iter().map(|victim| victim.job), ", "))
    }
}

impl Failures {
    pub fn report(&mut self, job: JobId, now: Timestamp) {
        if self.reported.len() >= MAX_REMEMBERED {
            self.reported.pop_front();
        }
        self.reported.push_back(Entry { failure: (job, now), counts: true });
    }

    /// Whether the lookups that are still to come could make the node suspect.
    pub fn may_trip(&self, threshold: usize) -> bool {
        let unknown = self.reported.iter().filter(|entry| entry.counts).count();
        unknown > 0 && unknown + self.counted().count() >= threshold
    }

    /// The jobs to look up now.
    pub fn to_identify(&self, urgent: bool, cx: &Context) -> Vec<JobId> {
        let overdue =
            self.reported.front().is_some_and(|it| cx.since(it.failure.1) >= LOOKUP_DELAY);
        let due =
            urgent || overdue || !self.excuses.is_empty() || self.may_trip(cx.settings.failures);
        let jobs = self.reported.iter().map(|entry| entry.failure.0);
        jobs.take(if due { MAX_LOOKUPS } else { 0 }).collect()
    }

    /// Takes the scheduler's word on the jobs that were `asked` about, and returns the new victims.
    pub fn identify(&mut self, asked: &[JobId], found: &[Job], cx: &Context) -> Vec<Victim> {
        let mut new = Vec::new();
        for job in found {
            let report = self.reported.iter().find(|entry| entry.failure.0 == job.id);
            let quick = job.failed() && job.simple_batch && job.ran < cx.settings.quick;
            let known =
                self.recent().any(|it| (it.job, it.restarts) == (job.reference, job.restarts));
            // A sweep also turns up canaries, which cannot be requeued.
            if !quick || known || report.is_none() && !job.requeueable {
                continue;
            }
            let swept_end = job.started.map_or(cx.now, |started| started + job.ran);
            let victim = Victim {
                job: job.reference,
                restarts: job.restarts,
                user: job.user,
                gpus: job.gpus.clone(),
                ran: job.ran,
                ended: report.map_or(swept_end, |entry| entry.failure.1),
            };
            let counts = report.is_some_and(|entry| entry.counts) && !self.is_excused(&victim);
            self.victims.push_back(Entry { failure: victim.clone(), counts });
            new.push(victim);
        }
        self.reported.retain(|entry| !asked.contains(&entry.failure.0));
        self.victims.drain(..self.victims.len().saturating_sub(MAX_REMEMBERED));
        new
    }

    fn counted(&self) -> impl DoubleEndedIterator<Item = &Victim> {
        self.victims.iter().filter(|entry| entry.counts).map(|entry| &entry.failure)
    }

    pub fn suspicion(&self, threshold: usize) -> Option<Suspicion> {
        let mut victims: Vec<_> = self.counted().rev().take(threshold.max(16)).cloned().collect();
        victims.reverse();
        (victims.len() >= threshold).then_some(Suspicion { victims })
    }

    /// Ends the run: the same failures will not be used against the node again.
    pub fn dismiss(&mut self) {
        self.dismiss_until(Timestamp::MAX);
    }

    pub fn dismiss_until(&mut self, time: Timestamp) {
        self.reported.iter_mut().for_each(|entry| entry.counts &= entry.failure.1 > time);
        self.victims.iter_mut().for_each(|entry| entry.counts &= entry.failure.ended > time);
    }

    /// Ends the run and backs off from those in it.
    pub fn excuse_all(&mut self, cx: &Context) {
        let mut owners: Vec<_> = self.counted().map(|it| (it.user, it.job.array())).collect();
        owners.sort();
        owners.dedup();
        for (user, array) in owners {
            self.excuse(user, array, cx);
        }
        self.dismiss();
    }

    /// A user's second broken array excuses all of their jobs.
    pub fn excuse(&mut self, user: Uid, array: Option<JobId>, cx: &Context) {
        let again = self.excuses.iter().any(|it| it.user == user && it.array != array);
        let (array, until) = (array.filter(|_| !again), cx.now + cx.settings.backoff);
        self.excuses.retain(|it| (it.user, it.array) != (user, array));
        self.excuses.push(Excuse { user, array, until });
        for index in 0..self.victims.len() {
            self.victims[index].counts &= !self.is_excused(&self.victims[index].failure);
        }
    }

    pub fn is_excused(&self, victim: &Victim) -> bool {
        let covers = |it: &Excuse| it.array.is_none() || it.array == victim.job.array();
        self.excuses.iter().any(|it| it.user == victim.user && covers(it))
    }

    pub fn mark_cleared(&mut self, now: Timestamp) {
        self.cleared_at = self.cleared_at.max(Some(now));
    }

    pub fn is_since_cleared(&self, victim: &Victim) -> bool {
        self.cleared_at.is_none_or(|cleared| victim.ended > cleared)
    }

    pub fn recent(&self) -> impl DoubleEndedIterator<Item = &Victim> {
        self.victims.iter().map(|entry| &entry.failure)
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.reported.iter_mut().map(|entry| &mut entry.failure.1));
        jump.carry_all(self.victims.iter_mut().map(|entry| &mut entry.failure.ended));
        jump.carry_all(self.excuses.iter_mut().map(|excuse| &mut excuse.until));
        jump.carry_all(&mut self.cleared_at);
    }

    pub fn forget_old(&mut self, cx: &Context) {
        self.reported.retain(|entry| cx.since(entry.failure.1) < WINDOW);
        self.victims.retain(|entry| cx.since(entry.failure.ended) < WINDOW);
        self.excuses.retain(|excuse| excuse.until > cx.now);
    }
}
