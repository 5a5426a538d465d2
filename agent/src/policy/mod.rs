//! Every decision, as pure state machines: job ends, answers and the time go in, actions come out.
//!
//! [`failures`] says when the node is suspect, [`verdict`] tests it and takes it out and back,
//! [`reruns`] looks for what a canary misses, and [`rescue`] saves the jobs. [`faults`] weighs what
//! the checks find, and [`proof`] has the node tested after a change. [`repair`] has it rebooted.
//! This module passes news between them and paces their actions, and [`standing`] reports on them.

mod context;
mod failures;
mod faults;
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
use failures::{Failures, Suspicion};
use faults::Faults;
use jiff::Timestamp;
pub use messages::*;
use model::text::list;
pub use pace::{Urgency, is_cheap_to_list};
use proof::Proof;
use repair::Repair;
use replacements::Replacements;
use reruns::{Lesson, Reruns};
use rescue::Rescue;
use serde::{Deserialize, Serialize};
pub use standing::Standing;
use verdict::{Consequence, Situation, Verdict};

use crate::clock::Jump;
use crate::condition;
use crate::event::Kind;
use crate::ids;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// From a job's end. By default, Slurm forgets it after five minutes.
const MAX_RESCUE_WAIT: Duration = Duration::from_mins(3);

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
    faults: Faults,
    proof: Proof,
    repair: Repair,
    sweep_wanted: bool,
    paused_until: Option<Timestamp>,
    #[serde(skip)]
    replacements: Replacements,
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
        let gpus =
            self.failures.recent().next_back().map_or(self.one_gpu(), |victim| victim.gpus.clone());
        self.repair.recheck(cx.now);
        self.verdict.recheck(gpus, false, cx.now);
        self.job_started(cx);
        if cx.settings.has_canary { Ok(()) } else { Err("the scheduler has no canary".into()) }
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
            self.paused_until(cx).map(|_| Restraint::Paused)
        }
    }

    fn may_requeue(&self, cx: &Context) -> bool {
        cx.settings.requeue_tasks
            && self.restraint(cx).is_none()
            && !self.verdict.node().in_maintenance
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
        self.reruns.forget_old(cx);
        self.follow_replacements(cx);
        if !cx.settings.requeue_tasks {
            self.rescue.abandon(cx);
        }
        self.tell_would_hold(cx);
        let lanes = [Lane::Node, Lane::Identify, Lane::Inquiry, Lane::Rescue];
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

    /// Drains go first on a busy scheduler, and settle whether saved jobs could land here again.
    fn rescue_waits_for_drain(&self, cx: &Context) -> bool {
        let next = || self.failures.recent().rfind(|it| Some(it.job) == self.rescue.next());
        let has_time = || next().is_some_and(|it| cx.since(it.ended) < MAX_RESCUE_WAIT);
        self.verdict.node().drain == Drain::No
            && (self.verdict.is_fenced() || self.verdict.is_waiting_for_turn() && has_time())
    }

    fn start(&mut self, lane: Lane, cx: &mut Context) -> Option<Action> {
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
            Lane::Identify => {
                let urgent = self.verdict.is_fenced() || self.verdict.case().is_some();
                let (jobs, sweep) = (self.failures.to_identify(urgent, cx), self.sweep_wanted);
                (sweep || !jobs.is_empty()).then_some(Action::Identify { jobs, sweep })
            }
            Lane::Inquiry if cx.settings.has_replacements => {
                self.replacements.inquiry(cx.now).map(Action::Inquire)
            }
            Lane::Inquiry => self.reruns.inquiry(self.may_requeue(cx), cx.now).map(Action::Inquire),
            Lane::Rescue if self.rescue_waits_for_drain(cx) => None,
            Lane::Rescue if !self.may_requeue(cx) => None,
            Lane::Rescue => self.rescue.action(self.verdict.node().drain == Drain::No),
        };
        self.lanes.entry(lane).or_default().doing.clone_from(&action);
        action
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
            (_, Outcome::Rescued(Ok(rescued))) => {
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

    fn take_victims(&mut self, victims: &[Victim], cx: &mut Context) {
        let restrained = self.verdict.restraint(self.restraint(cx), cx).is_some();
        let mut to_save = Vec::new();
        for victim in victims {
            let is_acted_on =
                |case: &verdict::Case| !case.is_of_checks || self.restraint(cx).is_none();
            let convicted = self.verdict.case().is_some_and(is_acted_on)
                && self.failures.is_since_cleared(victim);
            let array = victim.job.array();
            if convicted || array.is_some_and(|array| self.reruns.is_shielded(array)) {
                to_save.push(victim);
            } else if let Some(array) = array
                && cx.settings.has_canary
                && self.verdict.case().is_none()
                && (restrained || self.failures.is_excused(victim))
                && self.failures.recent().filter(|it| it.job.id == array).count()
                    > cx.settings.failures
            {
                self.reruns.failed_again(victim.user, array, cx.now);
            }
        }
        self.rescue.add(to_save, cx);
        if self.verdict.case().is_some() {
            self.failures.dismiss();
        }
    }

    fn learn(&mut self, lesson: Option<Lesson>, cx: &mut Context) {
        match lesson {
            Some(Lesson::FailsElsewhereToo { user, array }) if !cx.settings.enforce => {
                self.failures.excuse(user, Some(array), cx);
            }
            Some(Lesson::Shielded { rerun }) => {
                let siblings =
                    self.failures.recent().filter(|it| it.job.id == rerun.id && it.job != rerun);
                self.rescue.add(siblings, cx);
            }
            Some(Lesson::Testifies) => {
                let Some(arrays) = self.reruns.take_conviction() else { return };
                let seen = format!(
                    "tasks of arrays {} failed here and lived elsewhere",
                    list(arrays, " and ")
                );
                let gpus =
                    self.failures.recent().next_back().and_then(|victim| victim.gpus.clone());
                self.verdict.convict(
                    ids::RERUNS_LIVE_ELSEWHERE,
                    vec![condition::observed(seen)],
                    gpus,
                    cx,
                );
            }
            _ => {}
        }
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
            Consequence::Overruled => {
                self.failures.dismiss();
                self.failures.mark_cleared(cx.now);
                self.reruns.dismiss();
                self.faults.overrule();
            }
            Consequence::Convicted => {
                let shielded = |victim: &Victim| {
                    victim.job.array().is_some_and(|it| self.reruns.is_shielded(it))
                };
                let victims =
                    self.failures.recent().filter(|it| self.failures.is_since_cleared(it));
                self.rescue.add(victims.filter(|it| !shielded(it)), cx);
                self.failures.dismiss();
                // Hooks fail open, so some failures may never have been reported.
                self.sweep_wanted = cx.settings.requeue_tasks;
            }
        }
    }
}
