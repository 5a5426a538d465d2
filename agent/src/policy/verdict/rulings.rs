//! What follows from each way that a trial or a drain can end.

use cluster::{Claim, Fence, GpuRequest, Probation};
use jiff::Timestamp;
use model::{Blame, Evidence, RuleId};

use super::trial::Ruling;
use super::{Alert, Case, Consequence, Custody, HOUR, Phase, Verdict, Wait};
use crate::condition;
use crate::event::Kind;
use crate::ids;
use crate::policy::{CanaryOutput, Context, pace};

impl Verdict {
    pub(super) fn rule(&mut self, ruling: Ruling, fence: &Fence, cx: &mut Context) -> Phase {
        self.alert = None;
        match ruling {
            Ruling::Passed => {
                cx.tell(Kind::CanaryPassed, "the canary passed");
                if self.case.is_some() {
                    cx.tell(Kind::Returned, "every cause has cleared");
                    self.close_case(cx);
                }
                self.consequences.push(Consequence::Acquitted);
                Phase::Releasing
            }
            Ruling::FailsHere { output: CanaryOutput { mut lines, cause }, compared } => {
                let cause = cause.filter(|(_, blame)| *blame == Blame::Node);
                let cause = cause.map_or(ids::CANARY_FAILED, |(id, _)| id);
                let text = format!("the canary failed here, and {compared}");
                cx.tell(Kind::CanaryFailed, &text).about(&cause).detail =
                    lines.first().map(|it| it.text.clone());
                lines.push(condition::observed(text));
                if let Some(case) = &mut self.case {
                    case.wait_longer(cx);
                }
                self.open_case(cause, lines, fence.claim.gpus.clone(), cx);
                self.case.iter_mut().for_each(|case| case.failed_behind = Some(fence.since));
                Phase::Draining
            }
            Ruling::FailsEverywhere(CanaryOutput { lines, .. }) => {
                let event = cx.tell(Kind::ClusterFault, "the canary fails on other nodes too");
                event.about(&ids::LAUNCH_FAILING).detail = lines.first().map(|it| it.text.clone());
                self.alert =
                    Some(Alert { id: ids::LAUNCH_FAILING, evidence: lines, until: cx.now + HOUR });
                self.case.take_if(|case| !case.is_out_of_service());
                self.case.iter_mut().for_each(|case| case.wait_longer(cx));
                self.consequences.push(Consequence::NotTheNode);
                Self::backing_out(fence.kind)
            }
            Ruling::Unproven { why, by_set_up } => {
                self.unproven(why, by_set_up, cx);
                Self::backing_out(fence.kind)
            }
        }
    }

    pub(super) fn unproven(&mut self, why: String, by_set_up: bool, cx: &mut Context) {
        let event = cx.tell(Kind::Unproven, "the node could not be tested").detail(&why);
        if by_set_up {
            event.about(&ids::CANARY_BLOCKED);
            // It stands until a canary runs.
            let (evidence, until) = (vec![condition::observed(why)], Timestamp::MAX);
            self.alert = Some(Alert { id: ids::CANARY_BLOCKED, evidence, until });
        }
        self.recheck = None;
        self.case.iter_mut().for_each(|case| case.wait_longer(cx));
        self.consequences.extend([Consequence::Dismissed, Consequence::Untested]);
    }

    pub(super) fn open_case(
        &mut self,
        cause: RuleId,
        evidence: Vec<Evidence>,
        gpus: Option<GpuRequest>,
        cx: &Context,
    ) {
        if let Some(case) = &mut self.case {
            return case.add(cause, evidence, cx);
        }
        let drains = self.probation.map_or(0, |probation| probation.drains).saturating_add(1);
        self.case = Some(Case::open(Claim { cause, drains, gpus }, evidence, Custody::Nobody, cx));
        self.consequences.push(Consequence::Convicted);
    }

    pub(super) fn close_case(&mut self, cx: &Context) {
        if let Some(case) = self.case.take().filter(Case::is_out_of_service) {
            self.probation = Some(Probation { drains: case.drains, since: cx.now });
        }
    }

    pub(super) fn stay_in_service(&mut self, why: String, cx: &mut Context) {
        cx.tell(Kind::OverBudget, format!("did not drain the node: {why}"))
            .about(&ids::BUDGET_SPENT);
        if let Some(case) = &mut self.case {
            case.custody = Custody::OverBudget(why);
            // No trial comes between these tries to space them out.
            if case.has_faults() {
                case.wait_longer(cx)
            } else {
                case.schedule(cx)
            }
            case.retest_at = case.retest_at.max(pace::after_spent_budget(&self.node, cx));
            case.wait = None;
        }
        self.phase = Phase::Releasing;
    }

    pub(super) fn wait_for_turn(&mut self, cx: &mut Context) {
        let turn = pace::after_crowd(&self.node, cx);
        if self.recheck.take().is_some() {
            cx.tell(Kind::Unproven, "did not test the node, since many others are being tested");
        }
        if let Some(case) = &mut self.case {
            case.retest_at = turn;
            if case.custody == Custody::Nobody && case.wait != Some(Wait::Costly) {
                case.wait = Some(Wait::Crowded);
            }
        }
        self.consequences.push(Consequence::Postponed(turn));
        (self.phase, self.due) = (Phase::Resting, pace::next_look(&self.node, cx));
    }
}
