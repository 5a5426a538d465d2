//! What the engine knows, as the servers show it.

use std::time::Instant;

use host::worker::lock;

use super::engine::Engine;
use crate::checks::{Check, CheckResult, Health};
use crate::condition::Condition;
use crate::ids;
use crate::policy::Standing;
use crate::report::{Report, Status};
use crate::serve::Snapshot;

impl Engine {
    pub fn snapshot(&mut self) -> Snapshot {
        let (standing, mut conditions, paused_until, next_test) = self.with_policy(|policy, cx| {
            (
                policy.standing(cx),
                policy.conditions(cx),
                policy.paused_until(cx.now),
                policy.next_test(cx),
            )
        });
        let watching = self.settings().watching;
        conditions.extend(
            self.link.as_ref().err().map(|why| Condition::warning(ids::SCHEDULER_UNREACHABLE, why)),
        );
        if conditions.iter().all(|it| it.id != ids::SCHEDULER_UNREACHABLE) {
            let error = self.relay.error.as_ref();
            conditions.extend(error.map(|why| Condition::warning(ids::SCHEDULER_UNREACHABLE, why)));
        }
        // What a check has found is that check's to report.
        let faults = &self.health.fitness.impairments;
        let own: Vec<_> = conditions
            .iter()
            .filter(|it| faults.iter().all(|fault| fault.occurrence.id != it.id))
            .filter(|it| ![ids::NEEDS_SERVICE, ids::REBOOT_REFUSED].contains(&it.id))
            .collect();
        let is_of_checks =
            !faults.is_empty() && own.iter().all(|it| it.action != model::Action::Drain);
        let black_hole = (watching || standing != Standing::Serving).then(|| {
            black_hole_result(if is_of_checks { Standing::Serving } else { standing }, &own)
        });
        for (id, why) in
            [(ids::CONFIG_REJECTED, &self.config_error), (ids::STATE_UNSAVED, &self.journal.error)]
        {
            conditions.extend(
                why.as_ref().map(|why| Condition::warning(id, model::text::one_line(why, 500))),
            );
        }
        conditions.extend(self.announcer.condition());
        let status = Status {
            report: Report::new(
                &self.node,
                &self.summary,
                &self.health.board,
                black_hole,
                conditions,
            ),
            standing,
            mode: self.config.drain.mode,
            scheduler: self.executor().map(|executor| executor.scheduler.name().into()),
            paused_until,
            next_test: next_test.map(|(time, _)| time),
            test_waits_because: next_test.and_then(|(_, obstacle)| obstacle).map(String::from),
            reboots: self.policy.reboots().clone(),
            busy: self.executor().is_some() && !self.policy.is_settled()
                || self.health.board.is_rechecking(jiff::Timestamp::now()),
            isolation: self.warden.published().map(|it| it.summary.clone()),
            age_seconds: 0.0,
        };
        let (events, counters) = (self.journal.recent.clone(), self.journal.counters.clone());
        Snapshot {
            status,
            events,
            counters,
            announcements: self.announcer.counts(&self.config.announce),
            kernel: lock(&self.health.shared.log).ledger.counts.clone(),
            publishes_jobs: self.config.jobs.publish,
            details: self.config.http.details,
            taken: Instant::now(),
        }
    }
}

fn black_hole_result(standing: Standing, conditions: &[&Condition]) -> CheckResult {
    let (health, summary) = match standing {
        Standing::Serving => match conditions.iter().map(|it| Health::from(it.action)).max() {
            Some(health) => (health, "see the findings"),
            None => (Health::Healthy, "no run of quick failures"),
        },
        Standing::Suspect => (Health::Unhealthy, "would be held and tested"),
        Standing::Held => (Health::Unhealthy, "held while it is tested"),
        Standing::Faulty => (Health::Unhealthy, "found faulty, and not drained by nodemedic"),
        Standing::Drained => (Health::Unhealthy, "drained"),
        Standing::Retesting => (Health::Unhealthy, "being retested"),
    };
    CheckResult::new(Check::BlackHole, health, summary)
}
