//! The way out of service and back where the scheduler has no canary.
//!
//! ```text
//!             a case is open                   every cause has cleared
//! Draining ◄───────────────── Resting ─────────────────────────────────► Resuming
//! ```
//!
//! Quick failures alone move nothing, since nothing can test what they suggest.

use cluster::Drain;

use super::{Case, Consequence, Custody, Phase, Situation, Verdict};
use crate::event::Kind;
use crate::policy::{Context, Step};

impl Verdict {
    pub(super) fn step_untested(
        &mut self,
        situation: &Situation,
        cx: &mut Context,
    ) -> Option<Step> {
        // No canary will come to end a case that has run its time without a drain of ours.
        if self.case.as_ref().is_some_and(|it| it.custody != Custody::Ours && it.is_testable()) {
            self.close_case(cx);
        }
        let may_act = situation.restraint.is_none();
        let is_free = may_act && self.node.is_left_to_us();
        let is_due = |it: &&Case| is_free && it.next_test() <= cx.now && !it.awaits_reading(cx);
        self.phase = match self.case.as_ref().filter(is_due) {
            Some(case) if case.custody != Custody::Ours => Phase::Draining,
            Some(_) if self.may_resume(situation, cx) => Phase::Resuming,
            _ => return self.rest(may_act, cx),
        };
        self.case.iter_mut().for_each(|case| case.owes_test = false);
        self.due = cx.now;
        self.step(situation, cx)
    }

    pub(super) fn may_resume(&self, situation: &Situation, cx: &Context) -> bool {
        let has_cleared = self.case.as_ref().is_some_and(|case| case.is_testable());
        has_cleared && situation.restraint.is_none() && !cx.fitness.is_undecided
    }

    /// Else the lifted drain would be taken for a person's doing.
    pub(super) fn notice_own_resume(&mut self, cx: &mut Context) {
        if self.phase == Phase::Resuming && self.node.drain == Drain::No && self.case.is_some() {
            cx.tell(Kind::Returned, "every cause has cleared");
            cx.tell(Kind::Released, "the node takes jobs again");
            self.close_case(cx);
            self.consequences.push(Consequence::Dismissed);
        }
    }
}
