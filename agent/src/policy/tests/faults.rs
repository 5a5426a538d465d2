//! What the policy does about the checks' faults, and about changes to the launch path.

use std::time::Duration;

use cluster::{Drain, Ending, FenceKind};

use super::Simulation;
use crate::checks::BOOT;
use crate::ids;
use crate::policy::{Impairment, Occurrence};

const MINUTE: Duration = Duration::from_secs(60);

impl Simulation {
    /// With a `line`, it is an event in the kernel's log; without, a state that a check measures.
    pub(super) fn find(&mut self, subject: &str, line: Option<u64>) {
        let occurrence = Occurrence {
            id: ids::NEEDS_RESET,
            subject: subject.into(),
            boot_id: self.fitness.boot_id.clone(),
            line,
        };
        self.fitness.impairments.retain(|it| it.occurrence.subject != subject);
        let (text, seen) = Default::default();
        self.fitness.impairments.push(Impairment {
            occurrence,
            text,
            seen,
            is_exempt: false,
            is_of_return_test: false,
            is_doubted: false,
        });
        self.world().was_impaired = true;
    }

    pub(super) fn is_drained_after(&mut self, time: Duration) -> bool {
        self.run(time);
        !self.world().takes_jobs()
    }

    pub(super) fn resume(&mut self) {
        self.world().node.drain = Drain::No;
    }

    fn change_launch_path(&mut self, mark: &str) {
        self.fitness.launch.insert(BOOT.into(), mark.into());
    }
}

#[test]
fn a_fault_drains_with_no_canary_and_the_node_returns_through_one() {
    let mut simulation = Simulation::new();
    simulation.find("a", None);
    simulation.find("b", None);
    assert!(simulation.is_drained_after(MINUTE * 90) && simulation.world().canaries.is_empty());
    simulation.fitness.impairments.pop();
    assert!(simulation.is_drained_after(MINUTE * 10));
    (simulation.fitness.impairments, simulation.fitness.is_undecided) = (Vec::new(), true);
    assert!(simulation.is_drained_after(MINUTE * 10));
    simulation.fitness.is_undecided = false;
    assert!(!simulation.is_drained_after(MINUTE) && simulation.world().canaries.len() == 1);
}

#[test]
fn a_fault_in_doubt_keeps_a_drain_and_starts_none() {
    for mut simulation in [Simulation::new(), Simulation::without_canary()] {
        simulation.settings.enforce = false;
        simulation.find("a", None);
        simulation.run(MINUTE);
        simulation.settings.enforce = true;
        for (is_doubted, is_drained) in [(true, false), (false, true), (true, true)] {
            simulation.restart(false);
            simulation.fitness.impairments[0].is_doubted = is_doubted;
            assert_eq!(simulation.is_drained_after(MINUTE * 5), is_drained);
        }
    }
}

#[test]
fn a_resume_overrules_the_evidence_that_there_was_and_no_later() {
    for (line, later) in [(None, ("b", None)), (Some(1), ("a", Some(2)))] {
        let mut simulation = Simulation::new();
        simulation.find("a", line);
        assert!(simulation.is_drained_after(MINUTE));
        simulation.resume();
        simulation.restart(false);
        assert!(!simulation.is_drained_after(MINUTE * 90));
        simulation.find(later.0, later.1);
        assert!(simulation.is_drained_after(MINUTE));
    }
}

#[test]
fn a_line_that_comes_between_a_resume_and_our_next_look_is_new() {
    let mut simulation = Simulation::new();
    simulation.find("a", Some(1));
    simulation.run(MINUTE);
    simulation.resume();
    simulation.find("a", Some(2));
    assert!(simulation.is_drained_after(MINUTE / 3));
}

#[test]
fn the_end_of_someone_elses_drain_clears_lines_but_not_what_can_be_measured() {
    for (line, is_drained) in [(Some(1), false), (None, true)] {
        let mut simulation = Simulation::new();
        simulation.world().node.drain = Drain::Theirs;
        simulation.find("a", line);
        simulation.run(MINUTE);
        simulation.resume();
        assert_eq!(simulation.is_drained_after(MINUTE), is_drained);
    }
}

#[test]
fn a_node_over_budget_is_held_only_once_and_drained_if_its_check_is_exempt() {
    let mut simulation = Simulation::new();
    simulation.world().budget_spent = true;
    simulation.find("a", None);
    simulation.run(MINUTE * 60);
    assert!(simulation.world().takes_jobs());
    assert_eq!(simulation.world().fences.len(), 1);
    simulation.world().budget_spent = false;
    assert!(simulation.is_drained_after(MINUTE * 16));

    let mut simulation = Simulation::new();
    simulation.find("a", None);
    simulation.fitness.impairments[0].is_exempt = true;
    let mut world = simulation.world();
    (world.budget_spent, world.is_exempt) = (true, true);
    drop(world);
    assert!(simulation.is_drained_after(MINUTE));
}

#[test]
fn a_fault_that_passes_while_we_observe_leaves_nothing_to_act_on() {
    let mut simulation = Simulation::new();
    simulation.settings.enforce = false;
    simulation.find("a", None);
    simulation.fail_jobs(2, 1, Some(7));
    simulation.run(MINUTE);
    simulation.fitness.impairments.clear();
    simulation.run(MINUTE);
    simulation.settings.enforce = true;
    simulation.run(MINUTE * 10);
    assert_eq!(simulation.world().changes, 0);
}

#[test]
fn each_change_to_the_launch_path_brings_one_test() {
    let mut simulation = Simulation::new();
    for (mark, canaries) in [("1", 1), ("1", 1), ("2", 2)] {
        simulation.change_launch_path(mark);
        simulation.run(MINUTE * 30);
        assert_eq!(simulation.world().canaries.len(), canaries);
        simulation.saved = serde_json::to_string(&simulation.policy).unwrap();
        simulation.restart(false);
    }
    simulation.world().faulty = true;
    simulation.change_launch_path("3");
    assert!(simulation.is_drained_after(MINUTE));
}

#[test]
fn a_full_node_is_not_held_until_a_job_makes_room() {
    let mut simulation = Simulation::new();
    simulation.world().node.is_full = true;
    simulation.change_launch_path("1");
    simulation.run(MINUTE * 32);
    assert!(simulation.world().fences.is_empty());
    simulation.report(model::JobId(1), Ending::Clean, 600);
    simulation.run(MINUTE / 6);
    assert!(matches!(simulation.world().fences[..], [(FenceKind::Hold, _)]));
}

#[test]
fn a_test_that_nothing_prompted_drains_only_if_it_passes_elsewhere() {
    for (others_faulty, others_full) in [(true, false), (false, true)] {
        let mut simulation = Simulation::new();
        let mut world = simulation.world();
        (world.faulty, world.others_faulty, world.others_full) = (true, others_faulty, others_full);
        drop(world);
        simulation.change_launch_path("1");
        simulation.run(MINUTE * 90);
        assert!(simulation.world().drains.is_empty() && simulation.world().fences.len() <= 3);
    }
}
