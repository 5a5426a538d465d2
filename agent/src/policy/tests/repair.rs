//! When the node is rebooted, and when it is given up.

use std::time::Duration;

use cluster::Drain;

use super::Simulation;
use super::world::REBOOTING;
use crate::ids;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_hours(1);

impl Simulation {
    pub(super) fn repairing() -> Self {
        let mut simulation = Self::new();
        simulation.settings.repair.reboot = true;
        simulation
    }

    /// Returns whether the scheduler had a reboot to carry out.
    pub(super) fn boot_if_asked(&mut self, mends: bool, wiped: bool) -> bool {
        if self.world().node.hands_off.take_if(|state| state == REBOOTING).is_none() {
            return false;
        }
        self.fitness.boot_id += "+";
        self.fitness.impairments.clear();
        if !mends {
            self.find("a", None);
        }
        self.restart(wiped);
        true
    }

    /// A fault, and the time for a reboot that mends it. Returns whether there was one.
    fn relapse(&mut self, wiped: bool) -> bool {
        self.find("a", None);
        self.run(MINUTE * 5);
        let was_rebooted = self.boot_if_asked(true, wiped);
        self.run(MINUTE * 20);
        was_rebooted
    }

    fn is_marked(&self) -> bool {
        matches!(&self.world().node.drain, Drain::Ours(claim) if claim.cause == ids::NEEDS_SERVICE)
    }

    fn ask_for_recheck(&mut self) {
        self.with_policy(|policy, cx| policy.recheck(cx)).unwrap();
    }
}

#[test]
fn the_third_time_a_fault_comes_the_node_stays_out_until_a_person_asks() {
    for wiped in [false, true] {
        let mut simulation = Simulation::repairing();
        for canaries in [1, 2] {
            assert!(simulation.relapse(wiped));
            let world = simulation.world();
            assert!(world.takes_jobs() && world.canaries.len() == canaries);
        }
        assert!(!simulation.relapse(wiped) && simulation.is_marked());
        simulation.fitness.impairments.clear();
        simulation.restart(wiped);
        assert!(simulation.is_drained_after(HOUR * 3) && simulation.is_marked());
        simulation.ask_for_recheck();
        assert!(!simulation.is_drained_after(MINUTE));
        assert!(simulation.relapse(wiped), "a serviced node starts with a clean record");
    }
}

#[test]
fn a_crash_after_any_call_still_ends_in_two_reboots_and_the_mark() {
    for (after_calls, wiped) in (0..24).flat_map(|calls| [(calls, false), (calls, true)]) {
        let mut simulation = Simulation::repairing();
        simulation.settings.repair.reboot_after.0 = Duration::from_secs(1);
        simulation.find("a", None);
        for _ in 0..4 {
            simulation.crash(after_calls, false);
            simulation.run(MINUTE);
            simulation.boot_if_asked(false, wiped);
        }
        let reboots = simulation.world().reboots;
        assert!(reboots == 2 && simulation.is_marked(), "{after_calls} {wiped}: {reboots}");
    }
}

#[test]
fn nothing_is_rebooted_while_anything_speaks_against_it() {
    let hindrances: [fn(&mut Simulation); 9] = [
        |it| it.settings.repair.reboot = false,
        |it| it.settings.repair.reboot_for.retain(|id| id.0 != ids::NEEDS_RESET),
        |it| it.settings.enforce = false,
        |it| it.with_policy(|policy, cx| policy.pause(HOUR * 2, cx)),
        |it| it.world().node.has_jobs = true,
        |it| it.world().node.in_maintenance = true,
        |it| it.world().node.drain = Drain::Theirs,
        |it| it.fitness.impairments.clear(),
        Simulation::resume,
    ];
    let reboots_after = |hinder: fn(&mut Simulation)| {
        let mut simulation = Simulation::repairing();
        simulation.find("a", None);
        assert!(simulation.is_drained_after(MINUTE));
        hinder(&mut simulation);
        simulation.run(HOUR);
        simulation.world().reboots
    };
    assert_eq!((hindrances.map(reboots_after), reboots_after(|_| ())), ([0; 9], 1));
}

#[test]
fn a_node_over_budget_is_not_rebooted() {
    let mut simulation = Simulation::repairing();
    simulation.world().budget_spent = true;
    assert!(!simulation.relapse(false));
}

#[test]
fn a_reboot_that_a_person_cancels_is_not_asked_for_again() {
    let mut simulation = Simulation::repairing();
    simulation.find("a", None);
    simulation.run(MINUTE * 5);
    simulation.world().node.hands_off = None;
    simulation.restart(false);
    assert!(simulation.is_drained_after(HOUR * 3) && simulation.world().reboots == 1);
}

#[test]
fn a_refusal_is_a_finding_and_costs_no_reboot() {
    let mut simulation = Simulation::repairing();
    simulation.world().refuses_reboots = true;
    assert!(!simulation.relapse(false));
    let found = simulation.with_policy(|policy, cx| policy.conditions(cx));
    let found: Vec<_> = found.into_iter().map(|it| it.id).collect();
    assert_eq!(found, [ids::NEEDS_RESET, ids::REBOOT_REFUSED]);
    simulation.world().refuses_reboots = false;
    simulation.run(HOUR);
    assert_eq!(simulation.world().node.reboots, [(ids::NEEDS_RESET, 1)].into());
}

#[test]
fn a_long_time_in_service_or_a_persons_resume_clears_the_count() {
    let mut simulation = Simulation::repairing();
    simulation.settings.repair.forget_after.0 = HOUR * 2;
    assert!(simulation.relapse(false) && simulation.relapse(false));
    simulation.run(HOUR * 2);
    assert!(simulation.relapse(false) && simulation.relapse(false) && !simulation.relapse(false));
    simulation.resume();
    assert!(!simulation.is_drained_after(HOUR) && simulation.policy.reboots().is_empty());
}

#[test]
fn a_recheck_that_finds_the_fault_marks_the_node_again_with_no_reboot() {
    let mut simulation = Simulation::repairing();
    assert!(simulation.relapse(false) && simulation.relapse(false) && !simulation.relapse(false));
    simulation.ask_for_recheck();
    simulation.run(MINUTE * 5);
    simulation.fitness.impairments.clear();
    assert!(simulation.is_drained_after(HOUR * 3) && simulation.is_marked());
    assert_eq!(simulation.world().reboots, 2);
}

#[test]
fn setting_the_clock_neither_hastens_a_reboot_nor_clears_the_count() {
    let mut simulation = Simulation::repairing();
    let set_clock = |simulation: &mut Simulation| {
        let jump = jiff::SignedDuration::from_hours(24 * 400);
        simulation.world().now += jump;
        simulation.policy.clock_jumped(crate::clock::Jump(jump));
        simulation.run(MINUTE);
    };
    assert!(simulation.relapse(false));
    set_clock(&mut simulation);
    assert!(!simulation.policy.reboots().is_empty());
    simulation.settings.repair.reboot_after.0 = HOUR;
    simulation.find("a", None);
    simulation.run(MINUTE);
    set_clock(&mut simulation);
    assert!(!simulation.boot_if_asked(true, false));
    simulation.run(HOUR);
    assert!(simulation.boot_if_asked(true, false));
}
