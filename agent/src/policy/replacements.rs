//! Weighs a run of failures by what became of the jobs that the scheduler started in their place.
//!
//! With no canary, only this can convict: replacements lived on other nodes, for two users.
//! Nothing here is stored. It follows from the current run, and ends with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cluster::Job;
use jiff::Timestamp;
use model::text::list;
use model::{JobId, JobRef, Uid};

use super::reruns::{Survey, lived, moved};
use super::{Context, Inquiry, Policy, Reply, Victim};
use crate::clock::Jump;
use crate::condition;
use crate::event::Kind;
use crate::ids;

const MAX_WATCHES: usize = 16;

#[derive(Clone, Debug)]
struct Watch {
    user: Uid,
    /// Its tasks in the current run.
    failed: BTreeSet<JobRef>,
    due: Timestamp,
    testifies: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Replacements {
    watches: BTreeMap<JobId, Watch>,
}

impl Replacements {
    fn follow(&mut self, victims: &[Victim], now: Timestamp) {
        let arrays = victims.iter().filter_map(|victim| Some((victim.job.array()?, victim)));
        for (array, victim) in arrays {
            if self.watches.len() < MAX_WATCHES || self.watches.contains_key(&array) {
                let new = Watch {
                    user: victim.user,
                    failed: BTreeSet::new(),
                    due: now,
                    testifies: false,
                };
                self.watches.entry(array).or_insert(new).failed.insert(victim.job);
            }
        }
    }

    pub fn inquiry(&self, now: Timestamp) -> Option<Inquiry> {
        let due = self.watches.iter().filter(|(_, watch)| watch.due <= now);
        let (&id, _) = due.min_by_key(|(_, watch)| watch.due)?;
        Some(Inquiry::Read(JobRef { id, task: None }))
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.watches.values_mut().map(|watch| &mut watch.due));
    }

    pub fn witnesses(&self) -> impl Iterator<Item = JobId> {
        self.watches.iter().filter(|(_, watch)| watch.testifies).map(|(array, _)| *array)
    }

    fn convicts(&self) -> bool {
        let witnesses = self.watches.values().filter(|watch| watch.testifies);
        witnesses.map(|watch| watch.user).collect::<BTreeSet<_>>().len() >= 2
    }
}

impl Policy {
    pub(super) fn follow_replacements(&mut self, cx: &Context) {
        let is_wanted = cx.settings.has_replacements && self.verdict.case().is_none();
        match self.failures.suspicion(cx.settings.failures).filter(|_| is_wanted) {
            Some(suspicion) => self.replacements.follow(&suspicion.victims, cx.now),
            None => self.replacements.watches.clear(),
        }
    }

    /// `reply` is `None` if the scheduler refused.
    pub(super) fn weigh_replacements(
        &mut self,
        array: JobId,
        reply: Option<Reply>,
        cx: &mut Context,
    ) {
        // The run may have ended while the scheduler was being asked.
        self.follow_replacements(cx);
        let Some(watch) = self.replacements.watches.get_mut(&array) else { return };
        watch.due =
            cx.now + (cx.settings.quick / 2).clamp(Duration::from_secs(1), Duration::from_mins(1));
        let Some(Reply::Jobs(tasks)) = reply else { return };
        let survey = Survey::of(&tasks, cx);
        if survey.acquits {
            let event =
                cx.tell(Kind::RerunFailed, "jobs that failed here do no worse than elsewhere");
            event.detail(format!("array {array}"));
            self.failures.excuse(watch.user, Some(array), cx);
            self.replacements.watches.remove(&array);
            return;
        } else if survey.may_soon_acquit {
            return;
        }
        let replaces = |job: &&Job| job.restarts > 0 && watch.failed.contains(&job.reference);
        let witness = tasks.iter().filter(replaces).find(|job| moved(job, cx) && lived(job, cx));
        let had_testified = std::mem::replace(&mut watch.testifies, witness.is_some());
        if let Some(witness) = witness.filter(|_| !had_testified) {
            cx.tell(
                Kind::RerunLived,
                "the replacement of a job that failed here runs on another node",
            )
            .detail(witness.reference);
        }
        if self.replacements.convicts() {
            self.convict_by_replacements(cx);
        }
    }

    fn convict_by_replacements(&mut self, cx: &mut Context) {
        let arrays = list(self.replacements.witnesses(), " and ");
        let seen =
            format!("tasks of arrays {arrays} failed here, and their replacements lived elsewhere");
        let gpus = self.failures.recent().next_back().and_then(|victim| victim.gpus.clone());
        self.verdict.convict(ids::RERUNS_LIVE_ELSEWHERE, vec![condition::observed(seen)], gpus, cx);
        if let (Some(restraint), Some(case)) = (self.restraint(cx), self.verdict.case()) {
            let text = format!("would drain the node: {}; but {restraint}", case.text());
            cx.tell(Kind::WouldDrain, text).about(&ids::RERUNS_LIVE_ELSEWHERE);
        }
    }
}

#[cfg(test)]
#[test]
fn setting_the_clock_moves_no_look_at_a_replacement() {
    let (due, second) = (Timestamp::UNIX_EPOCH, Duration::from_secs(1));
    for jump in [-24, 24].map(jiff::SignedDuration::from_hours) {
        let watch = Watch { user: Uid(1), failed: BTreeSet::new(), due, testifies: false };
        let mut replacements = Replacements { watches: [(JobId(7), watch)].into() };
        replacements.clock_jumped(Jump(jump));
        let is_due = |now: Timestamp| replacements.inquiry(now + jump).is_some();
        assert_eq!([due - second, due].map(is_due), [false, true]);
    }
}
