//! Every decision, as pure state machines: job ends, answers and the time go in, actions come out.
//!
//! [`failures`] says when the node is suspect, [`verdict`] tests it and takes it out and back,
//! and [`reruns`] looks for what a canary misses. [`rescue`] saves the jobs, and [`exclusions`] lets
//! them back on. [`faults`] weighs what the checks find, and [`proof`] has the node tested after a
//! change. [`repair`] has it rebooted.
//! This module passes news between them and paces their actions, and [`standing`] reports on them.

mod context;
mod exclusions;
mod failures;
mod faults;
mod jobs;
mod messages;
mod pace;
mod proof;
mod repair;
mod replacements;
mod reruns;
mod rescue;
mod standing;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::{Drain, Ending, Error, GpuRequest, JobEnd, Per};
pub use context::{Context, Fitness, Impairment, Occurrence, Restraint, SetUp, Settings};
use exclusions::Exclusions;
use failures::{Failures, Suspicion};
use faults::Faults;
use jiff::Timestamp;
pub use messages::*;
pub use pace::{Urgency, is_cheap_to_list};
use proof::Proof;
use repair::Repair;
use replacements::Replacements;
use reruns::Reruns;
use rescue::Rescue;
use serde::{Deserialize, Serialize};
pub use standing::Standing;
use verdict::{Consequence, Situation, Verdict};

use crate::clock::Jump;
use crate::event::Kind;
use crate::ids;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
struct LaneState {
    doing: Option<Action>,
    retry_at: Timestamp,
    errors: u32,
}

/// Stored as JSON before each action. A field may be added, with a default; none may change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    failures: Failures,
    verdict: Verdict,
    reruns: Reruns,
    rescue: Rescue,
    exclusions: Exclusions,
    faults: Faults,
    proof: Proof,
    repair: Repair,
    sweep_wanted: bool,
    paused_until: Option<Timestamp>,
    #[serde(skip)]
    replacements: Replacements,
    /// Kept until the verdict can take it.
    #[serde(skip)]
    recheck_wanted: bool,
    #[serde(skip)]
    stopping: bool,
    #[serde(skip)]
    lanes: BTreeMap<Lane, LaneState>,
    #[serde(skip)]
    scheduler_error: Option<(Lane, String)>,
    #[serde(skip)]
    told_would_hold: bool,
}

impl Policy {
    pub fn job_started(&mut self, cx: &Context) {
        self.lanes.values_mut().for_each(|lane| lane.retry_at = cx.now);
        self.verdict.look_soon(cx.now);
    }

    /// Returns whether this failure may be the one that makes the node suspect.
    pub fn job_ended(&mut self, end: &JobEnd, cx: &Context) -> bool {
        self.job_started(cx);
        let lived = end.ran.is_some_and(|ran| ran >= cx.settings.quick);
        if end.ending != Ending::Canary {
            self.proof.job_ended(cx.now);
        }
        if end.ending == Ending::Canary || !cx.settings.watching {
            false
        } else if lived {
            if !self.verdict.is_fenced() {
                self.failures.dismiss();
                let began = cx.now.checked_sub(end.ran.unwrap_or_default());
                self.failures.mark_cleared(began.unwrap_or_default());
                if !self.failures.recent().any(|it| self.failures.is_since_cleared(it)) {
                    self.verdict.job_lived();
                }
            }
            false
        } else if end.ending == Ending::Failed {
            let was_deciding = self.is_deciding(cx);
            self.verdict.job_failed(cx.now);
            self.failures.report(end.job, cx.now);
            !was_deciding && self.is_deciding(cx)
        } else {
            false
        }
    }

    /// A job that began lately has outlived `quick`. Without GPUs, it cannot vouch for those.
    pub fn job_lived(&mut self, has_gpus: bool) {
        if has_gpus || self.failures.recent().next_back().is_none_or(|it| it.gpus.is_none()) {
            self.failures.dismiss();
            self.verdict.job_lived();
        }
    }

    fn is_open_to_hold(&self, cx: &Context) -> bool {
        cx.settings.has_canary && self.verdict.case().is_none() && !self.verdict.is_fenced()
    }

    /// Whether a hold may be moments away, so that the hook that caused it should wait.
    pub fn is_deciding(&self, cx: &Context) -> bool {
        let open = self.is_open_to_hold(cx);
        let may_hold = open && self.verdict.restraint(self.restraint(cx), cx).is_none();
        let threshold = cx.settings.failures;
        let suspect =
            self.failures.may_trip(threshold) || self.failures.suspicion(threshold).is_some();
        self.verdict.is_putting_up_hold() || may_hold && suspect
    }

    pub fn pause(&mut self, duration: Duration, cx: &mut Context) {
        self.paused_until = (!duration.is_zero()).then(|| cx.now + duration);
        let text = self.paused_until.map(|until| format!("only observing until {until:.0}"));
        cx.tell(Kind::Paused, text.unwrap_or("the pause is over".into()));
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.lanes.values_mut().map(|lane| &mut lane.retry_at));
        jump.carry_all(&mut self.paused_until);
        self.failures.clock_jumped(jump);
        self.proof.clock_jumped(jump);
        self.repair.clock_jumped(jump);
        self.replacements.clock_jumped(jump);
        self.reruns.clock_jumped(jump);
        self.verdict.clock_jumped(jump);
    }

    /// From now on, only undo what is half done.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub fn recheck(&mut self, cx: &Context) -> Result<(), String> {
        if let Some(restraint) = self.restraint(cx) {
            return Err(restraint.to_string());
        }
        self.repair.recheck(cx.now);
        self.recheck_wanted = true;
        self.begin_recheck(cx);
        self.job_started(cx);
        if cx.settings.has_canary { Ok(()) } else { Err("the scheduler has no canary".into()) }
    }

    fn begin_recheck(&mut self, cx: &Context) {
        if self.verdict.can_take_recheck() && std::mem::take(&mut self.recheck_wanted) {
            let latest = self.failures.recent().next_back();
            let gpus = latest.map_or(self.one_gpu(), |victim| victim.gpus.clone());
            self.verdict.recheck(gpus, false, cx.now);
        }
    }

    /// Asked for by its model, where there is only one: some faults strike no other request.
    fn one_gpu(&self) -> Option<GpuRequest> {
        let pools = &self.verdict.node().gpus;
        let model =
            pools.first().filter(|_| pools.len() == 1).and_then(|pool| pool.model.as_deref());
        GpuRequest::new(Per::Job, model, u32::from(!pools.is_empty()))
    }

    fn restraint(&self, cx: &Context) -> Option<Restraint> {
        if self.stopping {
            Some(Restraint::Stopping)
        } else if !cx.settings.enforce {
            Some(Restraint::Observe)
        } else {
            self.paused_until(cx.now).map(|_| Restraint::Paused)
        }
    }

    fn situation(&self, cx: &Context) -> Situation {
        Situation {
            suspicion: self.failures.suspicion(cx.settings.failures),
            restraint: self.restraint(cx),
        }
    }

    /// The actions to start now. Each must be answered through [`Policy::finished`].
    pub fn actions(&mut self, cx: &mut Context) -> Vec<Action> {
        self.failures.forget_old(cx);
        if !cx.settings.watching {
            self.failures.dismiss();
        }
        self.heed_checks(cx);
        self.begin_recheck(cx);
        self.reruns.forget_old(cx);
        self.exclusions.add(self.reruns.take_abandoned(cx.now));
        self.follow_replacements(cx);
        if !cx.settings.requeue_tasks {
            self.rescue.abandon(cx);
        }
        self.tell_would_hold(cx);
        // The node's lane comes again, for a look that another lane has asked for.
        let lanes = [Lane::Node, Lane::Identify, Lane::Inquiry, Lane::Rescue, Lane::Node];
        lanes.into_iter().filter_map(|lane| self.start(lane, cx)).collect()
    }

    fn heed_checks(&mut self, cx: &mut Context) {
        let (faults, has_news) = self.faults.standing(cx);
        if has_news {
            self.verdict.look_for_resume();
        }
        self.repair.review(&self.verdict, &faults, self.restraint(cx), cx);
        let mark = self.repair.impairment();
        let faults: Vec<_> = faults.into_iter().chain(&mark).collect();
        self.verdict.heed(&faults, self.restraint(cx), cx);
        self.draw_consequences(cx);
        if !cx.settings.has_canary {
            return;
        }
        self.proof.notice_changes(cx);
        let is_free = self.verdict.is_resting() && self.verdict.case().is_none();
        if is_free
            && self.verdict.restraint(self.restraint(cx), cx).is_none()
            && let Some(has_room) = self.proof.take_turn(cx)
        {
            self.verdict.recheck(self.one_gpu(), !has_room, cx.now);
        }
    }

    fn start(&mut self, lane: Lane, cx: &mut Context) -> Option<Action> {
        let is_looking = self.doing(Lane::Node) == Some(&Action::Node(Step::Look));
        let state = self.lanes.entry(lane).or_default();
        if state.doing.is_some() || state.retry_at > cx.now {
            return None;
        }
        let action = match lane {
            Lane::Node => {
                let step = self.verdict.step(&self.situation(cx), cx);
                step.or_else(|| self.repair_step(cx)).map(Action::Node)
            }
            _ if self.stopping => None,
            // The look may find that a person has resumed the node, and then these failures count.
            Lane::Identify if self.verdict.case().is_some() && is_looking => None,
            Lane::Identify => {
                let urgent = self.verdict.is_fenced() || self.verdict.case().is_some();
                let (jobs, sweep) = (self.failures.to_identify(urgent, cx), self.sweep_wanted);
                (sweep || !jobs.is_empty()).then_some(Action::Identify { jobs, sweep })
            }
            Lane::Inquiry if cx.settings.has_replacements => {
                self.replacements.inquiry(cx.now).map(Action::Inquire)
            }
            Lane::Inquiry => {
                let (may_requeue, may_undo) = (self.may_requeue(cx), self.may_change_jobs(cx));
                self.reruns.inquiry(may_requeue, may_undo, cx.now).map(Action::Inquire)
            }
            Lane::Rescue => self.rescue_or_readmit(cx),
        };
        // What failed has been given up, so no answer will come to end the warning.
        let is_given_up = matches!(lane, Lane::Inquiry | Lane::Rescue) && action.is_none();
        self.scheduler_error.take_if(|it| it.0 == lane && is_given_up);
        let action = action.filter(|it| !it.changes_jobs() || self.verdict.freshen(cx))?;
        self.note_exclusions(&action);
        self.lanes.entry(lane).or_default().doing = Some(action.clone());
        Some(action)
    }

    fn doing(&self, lane: Lane) -> Option<&Action> {
        self.lanes.get(&lane)?.doing.as_ref()
    }

    pub fn finished(&mut self, outcome: Outcome, cx: &mut Context) {
        let Some(action) = self.pace(&outcome, cx) else { return };
        match (action, outcome) {
            (action, Outcome::Node(answer)) => {
                if let Action::Node(Step::Reboot { .. }) = action {
                    self.repair.answered(&answer, cx);
                }
                let has_read_node = matches!(answer, Ok(Answer::Node(_)));
                self.verdict.answered(answer, &self.situation(cx), cx);
                let node = self.verdict.node();
                if has_read_node && node.drain != Drain::No && node.hands_off.is_none() {
                    self.faults.seen_drained(node.drain != Drain::Theirs);
                }
            }
            (Action::Identify { jobs, sweep }, Outcome::Identified(Ok(found))) => {
                self.sweep_wanted &= !sweep;
                let victims = self.failures.identify(&jobs, &found, cx);
                self.take_victims(&victims, cx);
            }
            (_, Outcome::Inquired(Err(Error::Unreachable(_)))) => {}
            (Action::Inquire(Inquiry::Read(array)), Outcome::Inquired(reply))
                if cx.settings.has_replacements =>
            {
                self.weigh_replacements(array.id, reply.ok(), cx)
            }
            (Action::Inquire(inquiry), Outcome::Inquired(reply)) => {
                let lesson = self.reruns.replied(inquiry, reply.ok(), self.may_requeue(cx), cx);
                self.learn(lesson, cx);
            }
            (Action::Readmit(jobs), Outcome::Readmitted(answer)) => {
                self.exclusions.answered(&jobs, answer, cx)
            }
            (_, Outcome::Rescued(Ok(rescued))) => {
                // An exclusion that such a job has is its owner's.
                let is_unsaved = |job: &_| {
                    rescued.fates.iter().any(|it| it.0 == *job && matches!(it.1, Fate::Unsaved(_)))
                };
                self.exclusions.forget(is_unsaved);
                let pause = Duration::from_secs(if self.rescue.done(rescued, cx) { 0 } else { 1 });
                self.lanes.entry(Lane::Rescue).or_default().retry_at = cx.now + pause;
            }
            _ => {}
        }
        self.draw_consequences(cx);
    }

    fn draw_consequences(&mut self, cx: &mut Context) {
        for consequence in self.verdict.take_consequences() {
            self.draw(consequence, cx);
        }
    }

    /// Frees the outcome's lane, later after each error in a row, and returns what it was doing.
    fn pace(&mut self, outcome: &Outcome, cx: &mut Context) -> Option<Action> {
        let state = self.lanes.entry(outcome.lane()).or_default();
        let action = state.doing.take()?;
        // A refused fence or canary is the verdict's to report, and a refused reboot the repair's.
        let testing = matches!(
            action,
            Action::Node(
                Step::Hold(..)
                    | Step::Guard(_)
                    | Step::Reboot { .. }
                    | Step::Submit { .. }
                    | Step::SubmitControl { .. }
            )
        );
        match outcome.error() {
            Some(error) if !testing || matches!(error, Error::Unreachable(_)) => {
                state.retry_at = cx.now
                    + context::doubled(Duration::from_secs(1), state.errors, MAX_RETRY_DELAY);
                state.errors = state.errors.saturating_add(1);
                if self.scheduler_error.replace((outcome.lane(), error.to_string())).is_none() {
                    let event = cx.tell(Kind::SchedulerError, "a scheduler command failed");
                    event.about(&ids::SCHEDULER_UNREACHABLE).detail(error);
                }
            }
            _ => {
                state.errors = 0;
                self.scheduler_error.take_if(|(lane, _)| *lane == outcome.lane());
            }
        }
        Some(action)
    }

    fn draw(&mut self, consequence: Consequence, cx: &mut Context) {
        if matches!(
            consequence,
            Consequence::Acquitted | Consequence::NotTheNode | Consequence::Convicted
        ) {
            self.proof.tested();
        }
        match consequence {
            Consequence::Postponed(until) => {
                self.failures.dismiss();
                self.proof.postpone(until);
            }
            Consequence::Untested => self.proof.untested(),
            Consequence::Acquitted => {
                self.failures.excuse_all(cx);
                self.failures.mark_cleared(cx.now);
            }
            Consequence::NotTheNode => self.failures.excuse_all(cx),
            Consequence::Dismissed => self.failures.dismiss(),
            Consequence::Overruled(last_seen_out) => {
                self.failures.dismiss_until(last_seen_out);
                self.failures.mark_cleared(last_seen_out);
                self.reruns.dismiss();
                self.faults.overrule();
            }
            Consequence::Convicted => {
                let victims =
                    self.failures.recent().filter(|it| self.failures.is_since_cleared(it));
                self.rescue.add(victims.filter(|it| !self.reruns.shields(it.job)), cx);
                self.failures.dismiss();
                // Hooks fail open, so some failures may never have been reported.
                self.sweep_wanted = cx.settings.requeue_tasks;
            }
        }
    }
}
