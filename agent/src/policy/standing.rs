//! What the policy says of the node and of itself.

use std::collections::BTreeSet;
use std::time::Duration;

use cluster::FenceKind;
use jiff::Timestamp;
use model::RuleId;
use model::text::count;
use serde::{Deserialize, Serialize};

use super::{Context, Occurrence, Policy, Restraint, Suspicion, verdict};
use crate::condition::Condition;
use crate::event::Kind;
use crate::ids;

/// A node that we may not hold reports unhealthy for this long after each failure.
const PRETENDED_HOLD: Duration = Duration::from_mins(2);

/// Where the node stands with us. The names are public.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Serving,
    /// Would be held, if the agent were allowed to.
    Suspect,
    Held,
    /// Convicted, and not drained by us.
    Faulty,
    Drained,
    Retesting,
}

impl Policy {
    /// The run of failures that we would hold the node for, and why we do not.
    fn unheld(&self, cx: &Context) -> Option<(Suspicion, Restraint)> {
        let open = self.is_open_to_hold(cx);
        let suspicion = self.failures.suspicion(cx.settings.failures).filter(|_| open)?;
        Some((suspicion, self.verdict.restraint(self.restraint(cx), cx)?))
    }

    pub(super) fn tell_would_hold(&mut self, cx: &mut Context) {
        let unheld = self.unheld(cx);
        let told = std::mem::replace(&mut self.told_would_hold, unheld.is_some());
        if let Some((suspicion, restraint)) = unheld.filter(|_| !told) {
            let text = format!(
                "after {}, would hold the node, test it {} and drain it if that fails; but {restraint}",
                count(suspicion.victims.len(), "quick failure"),
                verdict::with(&suspicion.gpus()),
            );
            cx.tell(Kind::WouldHold, text).about(&ids::QUICK_FAILURES).detail(suspicion.jobs());
        }
    }

    pub fn standing(&self, cx: &Context) -> Standing {
        let node = self.verdict.node();
        let still_failing = |(suspicion, _): (Suspicion, _)| {
            suspicion.victims.iter().any(|victim| cx.since(victim.ended) < PRETENDED_HOLD)
        };
        match (node.fence().map(|fence| fence.kind), self.verdict.case()) {
            (Some(FenceKind::Guard), _) => Standing::Retesting,
            (_, Some(case)) if case.custody == verdict::Custody::Ours => Standing::Drained,
            (Some(FenceKind::Hold), _) => Standing::Held,
            (None, Some(_)) => Standing::Faulty,
            (None, None) if self.unheld(cx).is_some_and(still_failing) => Standing::Suspect,
            (None, None) => Standing::Serving,
        }
    }

    pub fn conditions(&self, cx: &Context) -> Vec<Condition> {
        let mut conditions = self.verdict.conditions();
        conditions.extend(self.repair.condition());
        let suspicion = self.failures.suspicion(cx.settings.failures);
        conditions.extend(suspicion.map(|it| Condition::warning(ids::QUICK_FAILURES, it.jobs())));
        let arrays = self.reruns.warnings().chain(self.replacements.witnesses());
        let arrays: Vec<_> = arrays.map(|array| format!("array {array}")).collect();
        if !arrays.is_empty() {
            conditions.push(Condition::warning(ids::ARRAY_FAILS_ONLY_HERE, arrays.join(", ")));
        }
        let error = self.scheduler_error.iter();
        conditions
            .extend(error.map(|(_, why)| Condition::warning(ids::SCHEDULER_UNREACHABLE, why)));
        conditions
    }

    pub fn overruled(&self) -> &BTreeSet<Occurrence> {
        self.faults.overruled()
    }

    /// Whether jobs may be sent away from a node that we have drained.
    pub fn may_evict(&self, cx: &Context) -> bool {
        self.has_drained() && self.restraint(cx).is_none()
    }

    pub fn has_drained(&self) -> bool {
        self.verdict.case().is_some_and(|case| case.custody == verdict::Custody::Ours)
    }

    /// What our drain or guard names, if there is one. `None` until the scheduler has been read.
    pub fn drained_for(&self) -> Option<Option<&RuleId>> {
        self.verdict.has_looked().then(|| self.verdict.node().own_claim().map(|it| &it.cause))
    }

    pub fn is_fenced(&self) -> bool {
        self.verdict.is_fenced()
    }

    pub fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.paused_until.filter(|until| *until > now)
    }

    /// When the node is next tested, and what would keep that from happening.
    pub fn next_test(&self, cx: &Context) -> Option<(Timestamp, Option<&'static str>)> {
        let (case, node) = (self.verdict.case()?, self.verdict.node());
        let obstacle = if !node.is_left_to_us() {
            Some("someone else has the node in hand")
        } else if case.has_faults() {
            Some("a check still finds a fault")
        } else if cx.fitness.is_undecided && case.is_out_of_service() {
            Some("a check has yet to pass")
        } else {
            let must_wait = !node.has_room_to_retest(&case.claim()) && case.is_out_of_service();
            must_wait.then_some("jobs still use its GPUs")
        };
        Some((case.next_test(), self.repair.obstacle(&self.verdict).or(obstacle)))
    }

    /// Nothing is under way, and the node is as we would leave it.
    pub fn is_settled(&self) -> bool {
        self.verdict.is_resting() && self.lanes.values().all(|lane| lane.doing.is_none())
    }

    /// Whether something may come due within a second.
    pub fn is_busy(&self) -> bool {
        !self.verdict.is_resting() || !self.rescue.is_empty() || self.scheduler_error.is_some()
    }
}
