//! Brings the case into line with the faults that the checks find.

use std::time::Duration;

use cluster::Claim;

use super::{Case, Consequence, Custody, Phase, Verdict, Wait};
use crate::event::Kind;
use crate::policy::{Context, Impairment, Restraint, pace};

/// However fast fatal lines come, they make us read the node no more often than this.
const MIN_LOOK_GAP: Duration = Duration::from_secs(5);

impl Verdict {
    pub fn heed(&mut self, faults: &[&Impairment], restraint: Option<Restraint>, cx: &mut Context) {
        // The first look may find a drain of ours to take over.
        if !self.has_looked() {
            return;
        }
        if let (None, Some(first)) = (&self.case, faults.first()) {
            let drains = self.probation.map_or(0, |probation| probation.drains).saturating_add(1);
            let claim = Claim { cause: first.occurrence.id.clone(), drains, gpus: None };
            self.case.insert(Case::open(claim, Vec::new(), Custody::Nobody, cx)).is_of_checks =
                true;
            self.consequences.extend(restraint.is_none().then_some(Consequence::Convicted));
        }
        let Some(case) = &mut self.case else { return };
        let had_faults = case.has_faults();
        let new = case.set_faults(faults);
        if case.is_of_checks
            && !case.has_faults()
            && case.custody != Custody::Ours
            && !self.node.is_guarded()
        {
            return self.close_case(cx);
        }
        if had_faults && !case.has_faults() {
            self.due = cx.now;
        }
        let Some(cause) = new.first() else { return };
        if let Some(restraint) = restraint.filter(|_| !case.is_out_of_service()) {
            cx.tell(
                Kind::WouldDrain,
                format!("would drain the node: {}; but {restraint}", case.text()),
            )
            .about(cause);
        }
        let is_polled = faults.iter().all(|it| it.occurrence.line.is_none());
        if is_polled && self.phase == Phase::Resting && case.custody == Custody::Nobody {
            let turn = pace::first_try(&self.node, cx);
            (case.retest_at, self.due) = (turn, turn);
            case.wait.get_or_insert(Wait::Scattered);
        } else {
            self.drain_soon(cx);
        }
    }

    /// There is new evidence, and it matters whether someone resumed the node before or after it.
    pub fn look_for_resume(&mut self) {
        self.due = self.looked_at.map_or(self.due, |looked| self.due.min(looked + MIN_LOOK_GAP));
    }
}
