//! Decides whether the node serves. Pure: answers and the time go in, steps come out.
//!
//! ```text
//!              quick failures, or
//!              a retest is due                 fence is up
//! Looking ──► Resting ──────────────► Fencing ─────────────► Testing
//!    ▲          ▲                        │                    │   │ fails only here, or
//!    │          │                        │ reruns of two      │   │ a retest proves nothing
//!  start,       │                        │ users convicted    │   ▼
//!  or a lost    │                        └────────────────────┼─► Draining
//!  answer       │                  passes, proves nothing, or │   │ drained, or
//!               │                  fails everywhere           ▼   ▼ over budget
//!               └─────────────────────────────────────────── Releasing
//! ```
//!
//! A check's fault needs no trial: it too goes from Fencing straight to Draining.
//!
//! A scheduler with no canary has no fences either; [`untested`] has its shorter way.
//!
//! A [`Case`] is open from a conviction until every cause has cleared or a person resumes the
//! node. With no case the fence is a hold; while we have the node drained it is a guard, and the
//! drain is lifted behind it.
//!
//! The phase is not stored. The scheduler's view of the node decides it, in [`Verdict::reconcile`],
//! after a restart just as after any step. That is why a crash at any instant is recoverable.

mod case;
mod faults;
mod reconcile;
mod rulings;
mod trial;
mod untested;

use std::time::Duration;

use case::Wait;
pub use case::{Case, Custody};
use cluster::{Claim, Drain, Error, FenceKind, GpuRequest, Node, Probation};
use jiff::Timestamp;
use model::{Action, Evidence, RuleId};
use serde::{Deserialize, Serialize};
use trial::Trial;

use super::{Answer, Context, Jump, Proviso, Restraint, Step, Suspicion, Urgency, pace};
use crate::condition::Condition;
use crate::event::Kind;
use crate::ids;

const PROBATION: Duration = Duration::from_hours(24);
/// Jobs are changed only on a view of the node that is no older.
const FRESH_VIEW: Duration = Duration::from_secs(10);
const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Looking,
    Resting,
    Fencing(FenceKind, Claim),
    Testing(Box<Trial>),
    Draining,
    Releasing,
    Resuming,
}

/// What the verdict means for the failures that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consequence {
    /// The node passed: back off from these arrays and users.
    Acquitted,
    /// Every node fails: back off too, though the node has proved nothing.
    NotTheNode,
    /// These failures are not to be used again.
    Dismissed,
    /// A person resumed the node after this time: nothing from before counts.
    Overruled(Timestamp),
    Convicted,
    /// A trial came to nothing.
    Untested,
    /// No trial was begun, and none is wanted before this.
    Postponed(Timestamp),
}

/// What the verdict is told of the rest of the policy.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    pub suspicion: Option<Suspicion>,
    pub restraint: Option<Restraint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Alert {
    id: RuleId,
    evidence: Vec<Evidence>,
    until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    case: Option<Case>,
    probation: Option<Probation>,
    holds: Vec<Timestamp>,
    /// Why the last trial gave no verdict on the node.
    alert: Option<Alert>,
    #[serde(skip)]
    phase: Phase,
    /// As last read.
    #[serde(skip)]
    node: Node,
    /// No step is due before this.
    #[serde(skip)]
    due: Timestamp,
    #[serde(skip)]
    recheck: Option<Option<GpuRequest>>,
    /// The recheck is our own idea, and gives way to users' jobs.
    #[serde(skip)]
    recheck_needs_room: bool,
    #[serde(skip)]
    looked_at: Option<Timestamp>,
    #[serde(skip)]
    consequences: Vec<Consequence>,
}

impl Verdict {
    pub fn case(&self) -> Option<&Case> {
        self.case.as_ref()
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// When time alone could next bring a step, from rest.
    #[cfg(test)]
    pub fn alarms(&self) -> impl Iterator<Item = Timestamp> {
        let look = (self.case.is_some() || self.node.in_maintenance).then_some(self.due);
        look.into_iter().chain(self.case.as_ref().map(Case::next_test))
    }

    pub fn is_resting(&self) -> bool {
        self.phase == Phase::Resting && self.recheck.is_none()
    }

    /// Whether a fence is up, or on its way.
    pub fn is_fenced(&self) -> bool {
        matches!(self.phase, Phase::Fencing(..)) || self.node.fence().is_some()
    }

    pub fn is_waiting_for_turn(&self) -> bool {
        self.case.as_ref().is_some_and(|it| it.wait.is_some() && it.custody == Custody::Nobody)
    }

    pub fn is_putting_up_hold(&self) -> bool {
        matches!(self.phase, Phase::Fencing(FenceKind::Hold, _))
    }

    pub fn take_consequences(&mut self) -> Vec<Consequence> {
        std::mem::take(&mut self.consequences)
    }

    /// Until then, [`Verdict::node`] says nothing.
    pub fn has_looked(&self) -> bool {
        self.looked_at.is_some()
    }

    /// The node's GPUs and its drain say what to test, and a first test must end before another.
    pub fn can_take_recheck(&self) -> bool {
        self.phase == Phase::Resting || self.case.is_some()
    }

    /// Whether [`Verdict::node`] was read just now. If not, it soon will be.
    pub fn freshen(&mut self, cx: &Context) -> bool {
        let is_fresh = self.looked_at.is_some_and(|it| cx.since(it) <= FRESH_VIEW);
        if !is_fresh && self.phase == Phase::Resting {
            (self.phase, self.due) = (Phase::Looking, cx.now);
        }
        // No look can come before a release succeeds, and that may take minutes.
        is_fresh || self.phase == Phase::Releasing && self.node.drain != Drain::No
    }

    /// A job has started or ended, so the scheduler may have news.
    pub fn look_soon(&mut self, now: Timestamp) {
        let is_known_to_serve = self.node.drain == Drain::No && self.node.is_left_to_us();
        if !(self.phase == Phase::Resting && self.case.is_some() && is_known_to_serve) {
            self.due = now;
        }
    }

    /// A faulty node that is costing jobs goes ahead of routine work. It tries that once, since a
    /// fault that has struck every node would otherwise cost a try for each job.
    pub fn job_failed(&mut self, now: Timestamp) {
        if let Some(case) =
            self.case.as_mut().filter(|it| it.wait.is_some_and(|wait| wait != Wait::Costly))
        {
            (case.retest_at, case.wait) = (now, Some(Wait::Costly));
        }
    }

    /// The node may have been mended while its drain was waiting, so a canary must decide anew.
    pub fn job_lived(&mut self) {
        let is_waiting =
            |case: &&mut Case| self.phase == Phase::Resting && !case.is_out_of_service();
        self.case.iter_mut().filter(is_waiting).for_each(Case::drop_unseen);
    }

    /// Tests the node as soon as may be. `gpus` is for a node that has no case.
    pub fn recheck(&mut self, gpus: Option<GpuRequest>, needs_room: bool, now: Timestamp) {
        self.recheck_needs_room = needs_room;
        match &mut self.case {
            Some(case) => case.retest_now(now),
            None => self.recheck = Some(gpus),
        }
        self.due = now;
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.holds.iter_mut().chain(&mut self.looked_at).chain([&mut self.due]));
        self.case.iter_mut().for_each(|case| case.clock_jumped(jump));
        if let Phase::Testing(trial) = &mut self.phase {
            trial.clock_jumped(jump);
        }
    }

    /// For a cause that a canary cannot see, and so needs no trial.
    pub fn convict(
        &mut self,
        cause: RuleId,
        evidence: Vec<Evidence>,
        gpus: Option<GpuRequest>,
        cx: &Context,
    ) {
        self.open_case(cause, evidence, gpus, cx);
        self.drain_soon(cx);
    }

    fn drain_soon(&mut self, cx: &Context) {
        if let Some(case) = self.case.as_mut().filter(|case| !case.is_out_of_service()) {
            case.retest_at = cx.now;
        }
        if let Phase::Testing(_) = self.phase {
            self.phase = Phase::Draining;
        }
        self.due = cx.now;
    }

    /// Why a suspect node is not being held.
    pub fn restraint(&self, outer: Option<Restraint>, cx: &Context) -> Option<Restraint> {
        let holds = self.holds.iter().filter(|held| cx.since(**held) < HOUR).count();
        outer
            .or(self.node.in_maintenance.then_some(Restraint::Maintenance))
            .or((holds >= cx.settings.holds_per_hour).then_some(Restraint::HeldTooOften))
    }

    /// The step to take now. Call it only while no other is under way.
    pub fn step(&mut self, situation: &Situation, cx: &mut Context) -> Option<Step> {
        if let Some(case) = &mut self.case {
            case.notice_repairs(cx);
        }
        self.alert.take_if(|alert| alert.until <= cx.now);
        match (&self.phase, situation.restraint) {
            (Phase::Resting, _) if !cx.settings.has_canary => {
                return self.step_untested(situation, cx);
            }
            (Phase::Resting, _) => return self.step_from_rest(situation, cx),
            (Phase::Resuming, _) if !self.may_resume(situation, cx) => self.phase = Phase::Looking,
            (Phase::Fencing(..), Some(_)) => self.phase = Phase::Looking,
            (Phase::Testing(trial), Some(restraint)) => {
                let kind = trial.fence.kind;
                cx.tell(Kind::Unproven, format!("gave up the test, since {restraint}"));
                (self.phase, self.due) = (Self::backing_out(kind), cx.now);
            }
            // Only a guard must be exchanged for its drain whatever else happens.
            (Phase::Draining, Some(_)) if !self.node.is_guarded() => self.phase = Phase::Releasing,
            _ => {}
        }
        (self.due <= cx.now).then_some(())?;
        Some(match &self.phase {
            Phase::Looking | Phase::Resting => Step::Look,
            Phase::Fencing(FenceKind::Hold, claim) => {
                Step::Hold(claim.clone(), self.proviso(situation, cx), self.urgency(situation, cx))
            }
            Phase::Fencing(FenceKind::Guard, claim) => Step::Guard(claim.clone()),
            Phase::Testing(trial) => trial.step(cx),
            Phase::Draining => self.case.as_ref().map_or(Step::Look, |case| Step::Drain {
                text: case.text(),
                claim: case.claim(),
                is_exempt: case.is_exempt(cx),
            }),
            Phase::Resuming => self.case.as_ref().map_or(Step::Look, |case| {
                Step::Resume(Probation { drains: case.drains, since: cx.now })
            }),
            Phase::Releasing => {
                let returned = self.case.is_none() && self.node.is_guarded();
                Step::Release { probation: self.probation.filter(|_| returned) }
            }
        })
    }

    fn proviso(&self, situation: &Situation, cx: &Context) -> Proviso {
        // In a crowd one cause has struck many nodes, and a turn may only lead to a spent budget.
        let may_be_spent = |case: &Case| {
            matches!(case.custody, Custody::OverBudget(_))
                || case.wait.is_some_and(|it| it != Wait::Scattered)
                    && pace::is_cheap_to_list(&self.node)
        };
        match &self.case {
            Some(case) if may_be_spent(case) && !case.is_exempt(cx) => Proviso::WithinBudget,
            None if self.recheck_needs_room && situation.suspicion.is_none() => {
                Proviso::RoomForCanary
            }
            _ => Proviso::None,
        }
    }

    fn urgency(&self, situation: &Situation, cx: &Context) -> Urgency {
        let is_logged = cx.fitness.impairments.iter().any(|it| it.occurrence.line.is_some());
        let is_costly = self.case.as_ref().is_some_and(|case| case.wait == Some(Wait::Costly));
        match is_logged || is_costly || situation.suspicion.is_some() {
            true => Urgency::Pressing,
            false => Urgency::Routine,
        }
    }

    fn backing_out(kind: FenceKind) -> Phase {
        if kind == FenceKind::Guard { Phase::Draining } else { Phase::Releasing }
    }

    fn step_from_rest(&mut self, situation: &Situation, cx: &mut Context) -> Option<Step> {
        let may_act = situation.restraint.is_none();
        let may_hold = self.restraint(situation.restraint, cx).is_none();
        let fence = match &self.case {
            Some(_) if !may_act || !self.node.is_left_to_us() => None,
            Some(case) if case.next_test() > cx.now || case.awaits_reading(cx) => None,
            // The limit is on tests. A hold that only leads to a drain must not wait for it.
            Some(case) if case.custody != Custody::Ours => {
                (may_hold || !case.is_testable()).then(|| (FenceKind::Hold, case.claim()))
            }
            Some(case) if case.has_faults() || cx.fitness.is_undecided => None,
            Some(case) => Some((FenceKind::Guard, case.claim()))
                .filter(|(_, claim)| self.node.has_room_to_retest(claim)),
            None => {
                let suspected =
                    situation.suspicion.as_ref().filter(|_| may_hold).map(Suspicion::gpus);
                let gpus = suspected.or(self.recheck.clone().filter(|_| may_act));
                let drains = self.probation.map_or(0, |probation| probation.drains);
                gpus.map(|gpus| {
                    (FenceKind::Hold, Claim { cause: ids::QUICK_FAILURES, drains, gpus })
                })
            }
        };
        if let Some((kind, claim)) = fence {
            self.case.iter_mut().for_each(|case| case.owes_test = false);
            (self.phase, self.due) = (Phase::Fencing(kind, claim), cx.now);
            return self.step(situation, cx);
        }
        self.rest(may_act, cx)
    }

    fn rest(&mut self, may_act: bool, cx: &Context) -> Option<Step> {
        let due = self.due <= cx.now;
        self.recheck = None;
        if self.case.is_some() || self.node.in_maintenance {
            return due.then_some(Step::Look);
        }
        self.probation.take_if(|probation| cx.since(probation.since) >= PROBATION);
        let stale_note = self.probation.is_none() && self.node.probation.is_some();
        (stale_note && may_act && due).then_some(Step::EndProbation)
    }

    pub fn answered(
        &mut self,
        answer: cluster::Result<Answer>,
        situation: &Situation,
        cx: &mut Context,
    ) {
        self.due = cx.now;
        let ruling = match (answer, &mut self.phase) {
            (Ok(Answer::Node(node)), _) => return self.reconcile(node, situation, cx),
            (Ok(Answer::Sighting(sighting)), Phase::Testing(trial)) => {
                let node = &sighting.node;
                if !node.is_left_to_us()
                    || node.drain != Drain::No
                    || node.fence() != Some(&trial.fence)
                {
                    return self.reconcile(sighting.node, situation, cx);
                }
                self.due = pace::next_watch(node, cx);
                trial.sighted(*sighting, cx)
            }
            (Ok(Answer::Submitted(id)), Phase::Testing(trial)) => {
                self.due = pace::next_watch(&self.node, cx);
                return trial.submitted(id, cx.now);
            }
            (Ok(Answer::OverBudget(why)), _) => return self.stay_in_service(why, cx),
            (Ok(Answer::Locked), _) => return self.due = pace::next_watch(&self.node, cx),
            (Ok(Answer::Crowded), _) => return self.wait_for_turn(cx),
            (Err(Error::Refused(why)), Phase::Testing(trial)) => trial.refused(why),
            (Err(Error::Refused(why)), Phase::Fencing(..)) => {
                self.count_hold(cx);
                self.unproven(why, true, cx);
                return self.phase = Phase::Looking;
            }
            // A canary may have been submitted; starting over cancels it.
            (Err(Error::Unreachable(_)), Phase::Testing(_)) => return self.phase = Phase::Looking,
            _ => None,
        };
        if let (Some(ruling), Phase::Testing(trial)) = (ruling, &self.phase) {
            let fence = trial.fence.clone();
            self.due = cx.now;
            self.phase = self.rule(ruling, &fence, cx);
        }
    }

    fn count_hold(&mut self, cx: &Context) {
        self.holds.retain(|held| cx.since(*held) < HOUR);
        self.holds.push(cx.now);
    }

    pub fn conditions(&self) -> Vec<Condition> {
        let condition = |id: &RuleId, action, evidence: &[Evidence]| Condition {
            id: id.clone(),
            action,
            evidence: evidence.to_vec(),
        };
        let causes = self.case.iter().flat_map(Case::causes);
        let mut conditions: Vec<_> =
            causes.map(|(id, seen)| condition(id, Action::Drain, seen)).collect();
        if let Some(Custody::OverBudget(why)) = self.case.as_ref().map(|case| &case.custody) {
            conditions.push(Condition::warning(ids::BUDGET_SPENT, why));
        }
        conditions
            .extend(self.alert.iter().map(|it| condition(&it.id, Action::Warn, &it.evidence)));
        conditions
    }
}

/// "with --gpus=ampere:1".
pub fn with(gpus: &Option<GpuRequest>) -> String {
    gpus.as_ref().map_or("without GPUs".into(), |gpus| format!("with --{gpus}"))
}
