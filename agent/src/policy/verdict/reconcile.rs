//! Brings the verdict into line with how the node stands in the scheduler.

use std::time::Duration;

use cluster::{Drain, Fence, FenceKind, GpuRequest, Node};
use jiff::Timestamp;
use model::text::count;

use super::trial::Trial;
use super::{Case, Consequence, Custody, PROBATION, Phase, Situation, Verdict, with};
use crate::event::Kind;
use crate::ids;
use crate::policy::{Context, pace};

/// An older hold would lapse in the middle of a trial.
const MAX_HOLD_AGE: Duration = Duration::from_mins(2);

impl Verdict {
    /// Works out the phase from how the node stands.
    pub(super) fn reconcile(&mut self, node: Node, situation: &Situation, cx: &mut Context) {
        let before = std::mem::replace(&mut self.node, node.clone());
        let looked_before = self.looked_at.replace(cx.now).unwrap_or(cx.now);
        if self.case.is_none() && self.probation.is_none() {
            self.probation =
                node.probation.filter(|probation| cx.since(probation.since) < PROBATION);
        }
        self.notice_own_resume(cx);
        self.settle_custody(&node, looked_before, cx);
        if self.case.is_none() && (node.drain == Drain::Theirs || node.hands_off.is_some()) {
            if self.is_putting_up_hold() || matches!(self.phase, Phase::Testing(_)) {
                cx.tell(Kind::LeftAlone, "someone else has the node in hand, so it is left alone");
            }
            self.consequences.push(Consequence::Dismissed);
        }
        if self.recheck.is_some() && self.is_putting_up_hold() && node.in_maintenance {
            cx.tell(Kind::LeftAlone, "did not test the node, since a maintenance window is open");
        }
        if self.phase == Phase::Draining
            && self.case.as_ref().is_some_and(|case| !case.is_out_of_service())
        {
            cx.tell(
                Kind::LeftAlone,
                "did not drain the node: the hold is gone, or someone else has the node in hand",
            );
        }
        let rechecking = self.recheck.take();
        self.phase = match node.fence() {
            None if node.locked => Phase::Releasing,
            None => {
                if before.fence().is_some() && node.drain == Drain::No {
                    cx.tell(Kind::Released, "the node takes jobs again");
                }
                // A recheck that came while we looked is still to be done.
                self.recheck = rechecking.filter(|_| !self.is_putting_up_hold());
                self.due = pace::next_look(&node, cx);
                Phase::Resting
            }
            Some(_) if node.drain != Drain::No => Phase::Releasing,
            // A drain would overwrite their reason, and without the guard the node would be exposed.
            Some(fence) if fence.kind == FenceKind::Guard && node.hands_off.is_some() => {
                self.due = pace::next_look(&node, cx);
                Phase::Looking
            }
            Some(fence) => {
                let is_decided = self.case.as_ref().is_some_and(|it| it.has_failed_behind(fence));
                let is_old = fence.kind == FenceKind::Hold && cx.since(fence.since) > MAX_HOLD_AGE;
                let stale = is_old && !is_decided;
                if stale || situation.restraint.is_some() || !node.is_left_to_us() {
                    Self::backing_out(fence.kind)
                } else {
                    self.begin_trial(fence, rechecking.is_some(), situation, cx)
                }
            }
        };
    }

    /// Brings the case into line with who has the node drained.
    fn settle_custody(&mut self, node: &Node, looked_before: Timestamp, cx: &mut Context) {
        match (&mut self.case, node.own_claim()) {
            (None, Some(claim)) => {
                cx.tell(Kind::Adopted, "took over a drain that an agent left").about(&claim.cause);
                self.case = Some(Case::adopt(claim, cx));
                self.consequences.push(Consequence::Convicted);
            }
            (Some(case), Some(claim)) if case.custody != Custody::Ours => {
                cx.tell(Kind::Drained, format!("drained the node: {}", case.text()))
                    .about(&claim.cause);
                case.custody = Custody::Ours;
                case.schedule(cx);
            }
            (Some(case), None)
                if node.drain == Drain::Theirs && case.custody != Custody::Theirs =>
            {
                cx.tell(
                    Kind::LeftAlone,
                    "someone else has drained the node, so it is left to them",
                );
                case.custody = Custody::Theirs;
            }
            (Some(case), None) if node.drain == Drain::No && case.is_out_of_service() => {
                // Setting a node down can clear its drain.
                if node.hands_off.is_some() {
                    return case.custody = Custody::Theirs;
                }
                cx.tell(
                    Kind::LeftAlone,
                    "someone resumed the node, so the old evidence is dropped",
                );
                self.close_case(cx);
                self.consequences.push(Consequence::Overruled(looked_before));
            }
            _ => {}
        }
    }

    fn begin_trial(
        &mut self,
        fence: &Fence,
        rechecking: bool,
        situation: &Situation,
        cx: &mut Context,
    ) -> Phase {
        let mut gpus = fence.claim.gpus.clone();
        if self.is_putting_up_hold() {
            self.count_hold(cx);
        }
        if let Some(case) = &mut self.case {
            case.wait = None;
        }
        match (&self.case, &situation.suspicion) {
            (Some(case), _) if !case.is_testable() => return Phase::Draining,
            // A crash came between the verdict and the drain. More trials could outlast the hold.
            (Some(case), _) if case.has_failed_behind(fence) => return Phase::Draining,
            (Some(_), _) if fence.kind == FenceKind::Guard && cx.fitness.is_undecided => {
                return Phase::Draining;
            }
            (Some(_), _) if fence.kind == FenceKind::Guard => {
                if !(self.node.gpus_busy && fence.claim.spares_gpus()) {
                    gpus = GpuRequest::for_all(gpus.as_ref(), &self.node.gpus);
                }
                cx.tell(Kind::Retesting, format!("retesting the node {}", with(&gpus)));
            }
            (None, Some(suspicion)) => {
                let failures = count(suspicion.victims.len(), "quick failure");
                let text = format!("held the node after {failures}, to test it {}", with(&gpus));
                cx.tell(Kind::Held, text).about(&ids::QUICK_FAILURES).detail(suspicion.jobs());
            }
            _ => _ = cx.tell(Kind::Held, format!("held the node to test it {}", with(&gpus))),
        }
        let suspicion = situation.suspicion.as_ref();
        let unprompted = rechecking && suspicion.is_none() && self.case.is_none();
        Phase::Testing(Box::new(Trial::new(fence.clone(), gpus, suspicion, unprompted, cx.now)))
    }
}
