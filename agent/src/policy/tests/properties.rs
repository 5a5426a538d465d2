//! Any order of failures, faults, interventions, outages and crashes keeps the rules of safety,
//! which the model itself asserts.

use std::time::Duration;

use cluster::{Drain, Ending, JobState};
use proptest::prelude::*;

use super::Simulation;

#[derive(Clone, Debug)]
enum Happening {
    Ticks(u8),
    Minutes(u8),
    Failures { user: u32, array: Option<u64> },
    LongJob,
    Fault(bool),
    Finding { line: Option<u64> },
    FindingsClear,
    Undecided(bool),
    LaunchPath(u8),
    OthersFaulty(bool),
    OthersFull(bool),
    BudgetSpent(bool),
    Outage(bool),
    Drain,
    Resume,
    Down(bool),
    Maintenance(bool),
    Pause(u8),
    Recheck,
    Jobs(bool),
    Boot { mends: bool, wiped: bool },
    Crash { after_calls: u32, wiped: bool },
}

fn happening() -> impl Strategy<Value = Happening> {
    use Happening::*;
    let rarely = || prop::bool::weighted(0.35);
    let failures = (0..3u32, prop::option::of(1..6u64)).prop_map(|(user, array)| Failures {
        user,
        array: array.map(|it| it + u64::from(user) * 10),
    });
    prop_oneof![
        14 => (1..8u8).prop_map(Ticks),
        3 => (1..8u8).prop_map(Minutes),
        6 => failures,
        1 => Just(LongJob),
        1 => prop::option::of(0..3u64).prop_map(|line| Finding { line }),
        2 => Just(FindingsClear),
        1 => rarely().prop_map(Undecided),
        1 => (0..3u8).prop_map(LaunchPath),
        3 => prop::bool::weighted(0.7).prop_map(Fault),
        1 => rarely().prop_map(OthersFaulty),
        1 => rarely().prop_map(OthersFull),
        1 => rarely().prop_map(BudgetSpent),
        1 => rarely().prop_map(Outage),
        1 => Just(Drain),
        2 => Just(Resume),
        1 => rarely().prop_map(Down),
        1 => rarely().prop_map(Maintenance),
        1 => (0..3u8).prop_map(Pause),
        3 => Just(Recheck),
        1 => rarely().prop_map(Jobs),
        2 => (rarely(), any::<bool>()).prop_map(|(mends, wiped)| Boot { mends, wiped }),
        4 => (0..25u32, any::<bool>()).prop_map(|(after_calls, wiped)| Crash { after_calls, wiped }),
    ]
}

fn histories() -> impl Strategy<Value = Vec<Happening>> {
    prop::collection::vec(happening(), 0..70)
}

impl Simulation {
    pub(super) fn crash(&mut self, after_calls: u32, wiped: bool) {
        self.world().calls_left = Some(after_calls);
        for _ in 0..20 {
            if self.world().calls_left != Some(0) {
                self.tick(Duration::from_secs(1));
            }
        }
        self.restart(wiped);
    }

    fn undergo(&mut self, happening: Happening) {
        let minutes = |number: u8| Duration::from_mins(number.into());
        match happening {
            Happening::Ticks(number) => (0..number).for_each(|_| self.tick(Duration::from_secs(1))),
            Happening::Minutes(number) => self.run(minutes(number)),
            Happening::Failures { user, array } => self.fail_jobs(3, user, array),
            Happening::LongJob => self.report(model::JobId(1), Ending::Clean, 600),
            Happening::Fault(on) => self.world().faulty = on,
            Happening::Finding { line } => self.find("a", line),
            Happening::FindingsClear => self.fitness.impairments.clear(),
            Happening::Undecided(on) => self.fitness.is_undecided = on,
            Happening::LaunchPath(mark) => {
                _ = self.fitness.launch.insert("a".into(), mark.to_string())
            }
            Happening::OthersFaulty(on) => self.world().others_faulty = on,
            Happening::OthersFull(on) => self.world().others_full = on,
            Happening::BudgetSpent(on) => self.world().budget_spent = on,
            Happening::Outage(on) => self.world().down = on,
            Happening::Drain => self.world().node.drain = Drain::Theirs,
            Happening::Resume => {
                let mut world = self.world();
                // With a fence up the node is still ours, and a resume is not yet a return.
                if world.node.drain != Drain::No && world.node.fences.is_empty() {
                    (world.node.drain, world.proven_faulty) = (Drain::No, false);
                }
            }
            Happening::Down(on) => self.world().node.hands_off = on.then(|| "DOWN".into()),
            Happening::Maintenance(on) => self.world().node.in_maintenance = on,
            Happening::Pause(number) => {
                self.with_policy(|policy, cx| policy.pause(minutes(number), cx))
            }
            Happening::Recheck => _ = self.with_policy(|policy, cx| policy.recheck(cx)),
            Happening::Jobs(on) => self.world().node.has_jobs = on,
            Happening::Boot { mends, wiped } => _ = self.boot_if_asked(mends, wiped),
            Happening::Crash { after_calls, wiped } => self.crash(after_calls, wiped),
        }
    }

    /// Ends every hindrance, and leaves the agent to itself.
    fn calm_down(&mut self, faulty: bool) {
        let mut world = self.world();
        (world.faulty, world.others_faulty, world.others_full) = (faulty, false, false);
        (world.down, world.budget_spent) = (false, false);
        (world.node.hands_off, world.node.in_maintenance) = (None, false);
        drop(world);
        (self.fitness.impairments, self.fitness.is_undecided) = (Vec::new(), false);
        self.run(Duration::from_mins(10));
        if self.world().node.drain == Drain::Theirs {
            self.undergo(Happening::Resume);
        }
        self.run(Duration::from_mins(65));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_repaired_node_always_returns_with_nothing_left_behind(history in histories()) {
        let mut simulation = Simulation::new();
        history.into_iter().for_each(|happening| simulation.undergo(happening));
        simulation.calm_down(false);
        let world = simulation.world();
        prop_assert!(world.takes_jobs() && !world.node.locked, "{:?}", world.node);
        prop_assert!(simulation.policy.verdict.case().is_none());
        prop_assert!(world.was_wiped || world.excluded.is_empty(), "{:?}", world.excluded);
    }

    #[test]
    fn a_faulty_node_is_always_drained_in_the_end(history in histories()) {
        let mut simulation = Simulation::new();
        history.into_iter().for_each(|happening| simulation.undergo(happening));
        simulation.calm_down(true);
        simulation.fail_jobs(3, 9, Some(99));
        simulation.run(Duration::from_mins(2));
        prop_assert!(!simulation.world().takes_jobs());
    }

    #[test]
    fn a_node_with_a_new_fault_is_always_drained_and_stays_so(history in histories()) {
        let mut simulation = Simulation::new();
        history.into_iter().for_each(|happening| simulation.undergo(happening));
        simulation.calm_down(false);
        simulation.find("b", None);
        simulation.run(Duration::from_mins(1));
        let changes = simulation.world().changes;
        simulation.run(Duration::from_mins(65));
        let world = simulation.world();
        prop_assert!(matches!(world.node.drain, Drain::Ours(_)) && world.changes == changes);
    }

    #[test]
    fn with_reboots_a_mended_node_returns_after_a_recheck_at_the_latest(history in histories()) {
        let mut simulation = Simulation::repairing();
        simulation.settings.repair.reboot_after.0 = Duration::from_secs(1);
        simulation.find("a", None);
        history.into_iter().for_each(|happening| simulation.undergo(happening));
        simulation.calm_down(false);
        // One may have been decided on just as the fault cleared.
        simulation.boot_if_asked(true, false);
        simulation.undergo(Happening::Recheck);
        simulation.run(Duration::from_mins(2));
        let world = simulation.world();
        prop_assert!(world.takes_jobs() && !world.node.locked, "{:?}", world.node);
    }

    #[test]
    fn with_no_canary_a_node_is_out_only_while_a_check_faults_it(history in histories()) {
        let mut simulation = Simulation::without_canary();
        history.into_iter().for_each(|happening| simulation.undergo(happening));
        simulation.calm_down(true);
        simulation.fail_jobs(6, 9, Some(99));
        simulation.run(Duration::from_mins(2));
        let node = simulation.world().node.clone();
        prop_assert!(node.drain == Drain::No && !node.locked, "{:?}", node);
        simulation.find("b", None);
        simulation.run(Duration::from_mins(65));
        prop_assert!(matches!(simulation.world().node.drain, Drain::Ours(_)));
    }

    #[test]
    fn observing_changes_nothing(history in histories()) {
        let mut simulation = Simulation::repairing();
        simulation.settings.enforce = false;
        history.into_iter().for_each(|happening| simulation.undergo(happening));
        prop_assert_eq!(simulation.world().changes, 0);
    }
}

#[test]
fn a_crash_after_any_call_still_ends_in_one_drain_and_every_task_saved() {
    for (after_calls, wiped) in (0..50).flat_map(|calls| [(calls, false), (calls, true)]) {
        let mut simulation = Simulation::new();
        simulation.world().faulty = true;
        simulation.fail_jobs(3, 1, Some(7));
        simulation.crash(after_calls, wiped);
        simulation.run(Duration::from_secs(5));
        // If it forgot the failures before it could hold the node, more will come.
        simulation.fail_jobs(3, 1, Some(7));
        simulation.run(Duration::from_secs(30));
        let world = simulation.world();
        let saved = world.jobs.iter().all(|job| job.state == JobState::Pending);
        assert!(
            world.drains.len() == 1
                && world.node.fences.is_empty()
                && saved
                && world.exclusions == 0,
            "{after_calls} {wiped} {world:#?}"
        );
    }
}

#[test]
fn a_verdict_is_carried_out_however_late_in_its_hold_the_agent_comes_back() {
    let mut simulation = Simulation::new();
    simulation.world().faulty = true;
    simulation.fail_jobs(3, 1, Some(7));
    while simulation.policy.verdict.case().is_none() {
        simulation.tick(Duration::from_secs(1));
    }
    simulation.world().advance(Duration::from_mins(3));
    simulation.restart(false);
    simulation.run(Duration::from_secs(10));
    let world = simulation.world();
    assert_eq!((world.drains.len(), world.fences.len()), (1, 1));
}

#[test]
fn a_recheck_at_any_moment_of_a_retest_or_a_restart_is_answered_by_a_later_test() {
    for (ticks, wiped) in (0..12).flat_map(|ticks| [(ticks, false), (ticks, true)]) {
        let mut simulation = Simulation::new();
        simulation.settings.retest_after = Duration::from_hours(1);
        simulation.world().faulty = true;
        simulation.fail_jobs(3, 1, Some(7));
        simulation.run(Duration::from_mins(1));
        simulation.undergo(Happening::Recheck);
        simulation.undergo(Happening::Ticks(ticks));
        if wiped {
            simulation.restart(true);
        }
        simulation.world().faulty = false;
        simulation.undergo(Happening::Recheck);
        assert!(!simulation.is_drained_after(Duration::from_mins(1)), "{ticks} {wiped}");
    }
}

#[test]
fn a_recheck_at_any_moment_of_the_first_test_is_answered_by_a_later_one() {
    for ticks in 0..25 {
        let mut simulation = Simulation::new();
        simulation.settings.retest_after = Duration::from_hours(1);
        simulation.world().faulty = true;
        simulation.fail_jobs(3, 1, Some(7));
        simulation.undergo(Happening::Ticks(ticks));
        simulation.world().faulty = false;
        simulation.undergo(Happening::Recheck);
        assert!(!simulation.is_drained_after(Duration::from_mins(1)), "{ticks}");
    }
}
