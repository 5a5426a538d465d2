//! When the policy holds and retests, over spans too long for a real cluster.

use std::time::Duration;

use cluster::{Ending, FenceKind};

use super::Simulation;
use crate::policy::{Action, Step};

const MINUTE: Duration = Duration::from_secs(60);

impl Simulation {
    fn holds(&self) -> usize {
        self.world().fences.iter().filter(|(kind, _)| *kind == FenceKind::Hold).count()
    }

    fn fail_and_wait(&mut self, user: u32, array: u64) {
        self.fail_jobs(3, user, Some(array));
        self.run(MINUTE / 2);
    }

    /// Whole minutes from the latest drain to its first retest, and then between retests.
    fn retest_gaps(&self) -> Vec<i64> {
        let world = self.world();
        let drained = *world.drains.last().unwrap();
        let retests = world.fences.iter().map(|(_, time)| *time).filter(|time| *time > drained);
        let times: Vec<_> = [drained].into_iter().chain(retests).collect();
        times.windows(2).map(|pair| pair[1].duration_since(pair[0]).as_mins()).collect()
    }
}

#[test]
fn retests_come_at_doubling_intervals_up_to_the_limit() {
    let mut simulation = Simulation::new();
    simulation.world().faulty = true;
    simulation.fail_and_wait(1, 1);
    simulation.run(MINUTE * 190);
    assert_eq!(simulation.retest_gaps(), [1, 2, 4, 8, 16, 32, 60, 60]);
}

#[test]
fn each_relapse_doubles_the_wait_until_a_day_has_passed() {
    let mut simulation = Simulation::new();
    for (array, wait, then) in [(1, 1, 10), (2, 2, 10), (3, 4, 25 * 60), (4, 1, 10)] {
        simulation.world().faulty = true;
        simulation.fail_and_wait(1, array);
        simulation.world().faulty = false;
        simulation.run(MINUTE * then);
        assert_eq!(simulation.retest_gaps(), [wait]);
        assert_eq!(simulation.world().node.probation.is_some(), then == 10);
    }
}

#[test]
fn the_back_off_covers_the_array_then_the_user_and_runs_out() {
    let mut simulation = Simulation::new();
    for (user, array, holds) in [(1, 1, 1), (1, 1, 1), (1, 2, 2), (1, 3, 2), (2, 4, 3)] {
        simulation.fail_and_wait(user, array);
        assert_eq!(simulation.holds(), holds, "user {user}, array {array}");
    }
    simulation.run(MINUTE * 30);
    simulation.fail_and_wait(1, 3);
    assert_eq!(simulation.holds(), 4);
}

#[test]
fn holds_are_limited_by_the_hour() {
    let mut simulation = Simulation::new();
    (1..10).for_each(|user| simulation.fail_and_wait(user, user.into()));
    assert_eq!(simulation.holds(), 6);
}

#[test]
fn a_job_that_lives_ends_the_run_and_a_short_success_does_not() {
    for (seconds, holds) in [(600, 0), (1, 1)] {
        let mut simulation = Simulation::new();
        simulation.fail_jobs(2, 1, None);
        simulation.report(model::JobId(1), Ending::Clean, seconds);
        simulation.fail_jobs(1, 1, None);
        simulation.run(MINUTE);
        assert_eq!(simulation.holds(), holds);
    }
}

#[test]
fn a_node_over_budget_is_drained_once_there_is_room() {
    let mut simulation = Simulation::new();
    simulation.world().faulty = true;
    simulation.world().budget_spent = true;
    simulation.fail_and_wait(1, 1);
    assert!(simulation.world().takes_jobs());
    simulation.world().budget_spent = false;
    simulation.run(MINUTE * 2);
    assert_eq!(simulation.world().drains.len(), 1);
}

#[test]
fn setting_the_clock_changes_the_length_of_no_wait() {
    for days in [-30, 30] {
        let mut simulation = Simulation::new();
        simulation.run(MINUTE);
        let set_clock = |simulation: &mut Simulation| {
            let jump = jiff::SignedDuration::from_hours(24 * days);
            simulation.world().now += jump;
            simulation.policy.clock_jumped(crate::clock::Jump(jump));
        };
        simulation.with_policy(|policy, cx| policy.pause(MINUTE * 2, cx));
        set_clock(&mut simulation);
        simulation.world().faulty = true;
        simulation.fail_and_wait(1, 1);
        assert_eq!(simulation.holds(), 0, "{days}");
        simulation.run(MINUTE * 2);
        assert_eq!(simulation.world().drains.len(), 1, "{days}");
        simulation.world().faulty = false;
        set_clock(&mut simulation);
        simulation.run(MINUTE / 6);
        assert!(!simulation.world().takes_jobs(), "{days}");
        simulation.run(MINUTE);
        assert!(simulation.world().takes_jobs(), "{days}");
    }
}

#[test]
fn one_stray_failure_of_a_canary_drains_nothing() {
    for was_over_budget in [false, true] {
        let mut simulation = Simulation::new();
        simulation.world().faulty = true;
        simulation.fail_jobs(3, 1, Some(1));
        if was_over_budget {
            simulation.world().budget_spent = true;
            simulation.run(MINUTE / 2);
            simulation.world().budget_spent = false;
            simulation.world().proven_faulty = false;
        }
        while !simulation.world().proven_faulty {
            simulation.tick(Duration::from_secs(1));
        }
        simulation.world().faulty = false;
        simulation.run(MINUTE);
        assert!(simulation.world().drains.is_empty() && simulation.world().takes_jobs());
    }
}

impl Simulation {
    fn convict_by_reruns(&mut self) {
        self.world().proven_faulty = true;
        self.with_policy(|policy, cx| {
            policy.verdict.convict(crate::ids::RERUNS_LIVE_ELSEWHERE, Vec::new(), None, cx)
        });
        self.run(MINUTE / 2);
    }
}

#[test]
fn the_limit_on_holds_delays_no_drain() {
    let mut simulation = Simulation::new();
    (1..10).for_each(|user| simulation.fail_and_wait(user, user.into()));
    simulation.convict_by_reruns();
    assert_eq!(simulation.world().drains.len(), 1);
}

#[test]
fn a_conviction_that_had_to_wait_is_void_once_a_job_has_lived() {
    // The longer job began before the failure, and proves nothing.
    for (minutes, has_lived) in [(10, false), (1, true)] {
        let mut simulation = Simulation::new();
        simulation.fail_jobs(1, 1, None);
        simulation.run(MINUTE * 2);
        simulation.world().budget_spent = true;
        simulation.convict_by_reruns();
        simulation.report(model::JobId(1), Ending::Clean, 60 * minutes);
        simulation.world().budget_spent = false;
        simulation.run(MINUTE * 5);
        assert_eq!(simulation.world().takes_jobs(), has_lived);
        assert_eq!(simulation.world().drains.len(), usize::from(!has_lived));
    }
}

#[test]
fn a_faulty_node_that_costs_jobs_goes_ahead_of_routine_work_but_asks_only_once() {
    for (others_fenced, drains) in [(20, 1), (60, 0)] {
        let mut simulation = Simulation::new();
        (simulation.world().node.others_fenced, simulation.world().node.fleet_size) =
            (others_fenced, 1_000_000);
        simulation.run(MINUTE);
        simulation.find("a", None);
        assert!(!simulation.is_drained_after(MINUTE));
        simulation.fail_jobs(1, 1, None);
        simulation.run(MINUTE);
        assert_eq!(simulation.world().drains.len(), drains);
        simulation.fail_jobs(1, 1, None);
        simulation.tick(Duration::ZERO);
        assert!(!simulation.pending.iter().any(|it| matches!(it, Action::Node(Step::Hold(..)))));
    }
}

#[test]
fn a_crash_after_the_verdict_costs_no_second_trial() {
    let mut simulation = Simulation::new();
    simulation.world().faulty = true;
    simulation.fail_jobs(3, 1, Some(1));
    while !simulation.pending.iter().any(|it| matches!(it, Action::Node(Step::Drain { .. }))) {
        simulation.tick(Duration::from_secs(1));
    }
    let canaries = simulation.world().canaries.len();
    simulation.restart(false);
    simulation.run(MINUTE / 2);
    let world = simulation.world();
    assert_eq!((world.drains.len(), world.canaries.len()), (1, canaries));
}

#[test]
fn in_a_small_fleet_a_node_needs_no_turn_to_learn_that_the_budget_is_spent() {
    for (fleet_size, failures, is_told) in [(150, 0, true), (150, 1, true), (1000, 0, false)] {
        let mut simulation = Simulation::new();
        (simulation.world().node.others_fenced, simulation.world().node.fleet_size) =
            (60, fleet_size);
        simulation.world().budget_spent = true;
        simulation.run(MINUTE);
        simulation.find("a", None);
        simulation.run(MINUTE / 60);
        simulation.fail_jobs(failures, 1, None);
        simulation.run(MINUTE * 3);
        let conditions = simulation.policy.verdict.conditions();
        assert_eq!(conditions.iter().any(|it| it.id == crate::ids::BUDGET_SPENT), is_told);
        assert_eq!(simulation.holds(), 0);
    }
}

#[test]
fn a_requeue_waits_for_the_nodes_turn_but_not_until_the_job_is_forgotten() {
    for gets_a_turn in [true, false] {
        let mut simulation = Simulation::new();
        (simulation.world().node.others_fenced, simulation.world().node.fleet_size) = (60, 150);
        simulation.run(MINUTE);
        simulation.find("a", None);
        simulation.fail_jobs(1, 1, Some(1));
        let is_requeued = |it: &Simulation| it.world().jobs.iter().any(|job| job.restarts > 0);
        simulation.run(MINUTE);
        assert!(!is_requeued(&simulation));
        simulation.world().node.others_fenced = if gets_a_turn { 0 } else { 60 };
        assert_eq!(simulation.is_drained_after(MINUTE), gets_a_turn);
        assert_eq!(is_requeued(&simulation), gets_a_turn);
        simulation.run(MINUTE * 2);
        assert!(is_requeued(&simulation));
    }
}
