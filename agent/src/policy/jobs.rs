//! What the policy does to users' jobs: which it saves, when, and whether it keeps them off the node.

use std::time::Duration;

use cluster::Drain;
use model::text::list;

use super::reruns::Lesson;
use super::{Action, Context, Inquiry, Lane, Policy, Victim, verdict};
use crate::{condition, ids};

/// From a job's end. By default, Slurm forgets it after five minutes.
const MAX_RESCUE_WAIT: Duration = Duration::from_mins(3);

impl Policy {
    pub(super) fn may_change_jobs(&self, cx: &Context) -> bool {
        self.restraint(cx).is_none() && !self.verdict.node().in_maintenance
    }

    pub(super) fn may_requeue(&self, cx: &Context) -> bool {
        cx.settings.requeue_tasks && cx.settings.can_save && self.may_change_jobs(cx)
    }

    /// Drains go first on a busy scheduler, and settle whether saved jobs could land here again.
    fn rescue_waits_for_drain(&self, cx: &Context) -> bool {
        let next = || self.failures.recent().rfind(|it| Some(it.job) == self.rescue.next());
        let has_time = || next().is_some_and(|it| cx.since(it.ended) < MAX_RESCUE_WAIT);
        self.verdict.node().drain == Drain::No
            && (self.verdict.is_fenced() || self.verdict.is_waiting_for_turn() && has_time())
    }

    pub(super) fn rescue_or_readmit(&self, cx: &Context) -> Option<Action> {
        let is_convicted = self.verdict.case().is_some();
        let is_open = self.verdict.node().drain == Drain::No;
        let must_avoid_node = |job| is_open && (is_convicted || self.reruns.shields(job));
        if self.may_requeue(cx)
            && !self.rescue_waits_for_drain(cx)
            && let Some(rescue) = self.rescue.action(must_avoid_node)
        {
            return Some(rescue);
        }
        // A rerun that is given up on its way out gets its exclusion first.
        let is_rerunning =
            matches!(self.doing(Lane::Inquiry), Some(Action::Inquire(Inquiry::Rerun(_))));
        if is_convicted || is_rerunning || self.verdict.is_fenced() || !self.may_change_jobs(cx) {
            return None;
        }
        self.exclusions.action()
    }

    /// A shielded array has shown that it can run elsewhere, so its exclusion stays.
    pub(super) fn note_exclusions(&mut self, action: &Action) {
        if let Action::Rescue { jobs, exclude: true, .. } = action {
            self.exclusions.add(jobs.iter().copied().filter(|job| !self.reruns.shields(*job)));
        }
    }

    pub(super) fn take_victims(&mut self, victims: &[Victim], cx: &mut Context) {
        let restrained = self.verdict.restraint(self.restraint(cx), cx).is_some();
        let mut to_save = Vec::new();
        for victim in victims {
            let is_acted_on =
                |case: &verdict::Case| !case.is_of_checks || self.restraint(cx).is_none();
            let convicted = self.verdict.case().is_some_and(is_acted_on)
                && self.failures.is_since_cleared(victim);
            if convicted || self.reruns.shields(victim.job) {
                to_save.push(victim);
            } else if let Some(array) = victim.job.array()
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

    pub(super) fn learn(&mut self, lesson: Option<Lesson>, cx: &mut Context) {
        match lesson {
            Some(Lesson::FailsElsewhereToo { user, array }) if !cx.settings.enforce => {
                self.failures.excuse(user, Some(array), cx);
            }
            Some(Lesson::Shielded { rerun }) => {
                self.exclusions.forget(|job| job.array() == Some(rerun.id));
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
}
