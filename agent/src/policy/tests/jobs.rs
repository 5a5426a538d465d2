//! Users' jobs are left no worse off than we found them.

use std::time::Duration;

use cluster::{Drain, JobState};

use super::Simulation;

const MINUTE: Duration = Duration::from_secs(60);

impl Simulation {
    fn pending_jobs(&self) -> usize {
        self.world().jobs.iter().filter(|job| job.state == JobState::Pending).count()
    }

    /// Three tasks have failed on a faulty node, which has had its test.
    fn convicted(prepare: impl FnOnce(&mut Self)) -> Self {
        let mut simulation = Self::new();
        simulation.world().faulty = true;
        prepare(&mut simulation);
        simulation.fail_jobs(3, 1, Some(7));
        simulation.run(MINUTE / 2);
        simulation
    }

    /// The node has passed its canary, and the array has yet to fail again.
    fn acquitted() -> Self {
        Self::convicted(|simulation| simulation.world().faulty = false)
    }

    /// A task is waiting to be rerun elsewhere, ahead of its siblings.
    fn rerunning() -> Self {
        let mut simulation = Self::acquitted();
        simulation.fail_jobs(2, 1, Some(7));
        simulation.run(MINUTE / 2);
        let mut world = simulation.world();
        world.fail_job(1, Some(7));
        let sibling = world.jobs.last_mut().unwrap();
        (sibling.state, sibling.node) = (JobState::Running, "there".parse().ok());
        drop(world);
        simulation.run(MINUTE / 2);
        assert_eq!(simulation.marks(), [1, 1]);
        simulation
    }

    fn marks(&self) -> [usize; 2] {
        let world = self.world();
        [world.excluded.len(), world.leading.len()]
    }
}

#[test]
fn jobs_are_kept_off_a_faulty_node_in_service_until_it_is_mended() {
    let mut simulation = Simulation::convicted(|it| it.world().budget_spent = true);
    simulation.run(MINUTE * 90);
    assert_eq!((simulation.pending_jobs(), simulation.marks()), (3, [3, 0]));
    simulation.restart(false);
    simulation.world().faulty = false;
    simulation.world().budget_spent = false;
    simulation.run(MINUTE * 20);
    assert_eq!(simulation.marks(), [0, 0]);
}

#[test]
fn a_refused_readmission_is_tried_for_a_while_and_leaves_no_warning() {
    for (refused_for, left) in [(MINUTE / 2, 0), (MINUTE * 10, 3)] {
        let mut simulation = Simulation::convicted(|it| it.world().budget_spent = true);
        simulation.world().faulty = false;
        simulation.world().budget_spent = false;
        simulation.world().refuses_readmission = true;
        simulation.with_policy(|policy, cx| policy.recheck(cx)).unwrap();
        simulation.run(refused_for);
        simulation.world().refuses_readmission = false;
        simulation.run(MINUTE);
        assert_eq!(simulation.marks(), [left, 0]);
        assert!(simulation.with_policy(|policy, cx| policy.conditions(cx)).is_empty());
    }
}

#[test]
fn a_store_that_fails_for_a_while_only_delays_the_requeues() {
    let mut simulation = Simulation::convicted(|it| it.settings.can_save = false);
    assert_eq!(simulation.pending_jobs(), 0);
    simulation.settings.can_save = true;
    simulation.run(MINUTE / 4);
    assert_eq!(simulation.pending_jobs(), 3);
}

#[test]
fn jobs_that_are_saved_after_the_repair_may_use_the_node() {
    let mut simulation = Simulation::convicted(|it| it.settings.can_save = false);
    simulation.world().faulty = false;
    assert!(!simulation.is_drained_after(MINUTE * 2));
    simulation.settings.can_save = true;
    simulation.run(MINUTE / 4);
    assert_eq!(simulation.pending_jobs(), 3);
    assert_eq!(simulation.world().exclusions, 0);
}

#[test]
fn a_window_that_opens_unseen_stops_a_rerun() {
    let mut simulation = Simulation::acquitted();
    simulation.world().node.in_maintenance = true;
    simulation.fail_jobs(2, 1, Some(7));
    simulation.run(MINUTE);
    assert_eq!(simulation.pending_jobs(), 0);
    simulation.world().node.in_maintenance = false;
    simulation.run(MINUTE);
    assert_eq!(simulation.pending_jobs(), 1);
}

#[test]
fn a_rerun_that_is_given_up_is_left_as_it_was_found() {
    let resume = |simulation: &mut Simulation| {
        simulation.find("a", None);
        simulation.run(MINUTE / 6);
        simulation.resume();
    };
    let long_pause = |simulation: &mut Simulation| {
        simulation.with_policy(|policy, cx| policy.pause(MINUTE * 180, cx));
        simulation.run(MINUTE * 180);
    };
    let opt_out = |simulation: &mut Simulation| {
        simulation.settings.requeue_tasks = false;
        simulation.run(MINUTE * 65);
    };
    for give_up in [resume, long_pause, opt_out] {
        let mut simulation = Simulation::rerunning();
        give_up(&mut simulation);
        simulation.run(MINUTE);
        assert_eq!(simulation.marks(), [0, 0]);
    }
}

#[test]
fn failures_that_come_before_the_news_of_a_resume_count() {
    let mut simulation = Simulation::convicted(|_| ());
    simulation.resume();
    simulation.fail_jobs(3, 2, Some(8));
    simulation.run(MINUTE / 2);
    assert!(matches!(simulation.world().node.drain, Drain::Ours(_)));
    assert_eq!(simulation.pending_jobs(), 6);
}
