//! The agent, its node or the controller dies at the worst moment.

use lab::{Lab, linger, until};

use crate::*;

/// How long the one reservation lasts.
fn fence_seconds(lab: &Lab) -> u64 {
    let listing = lab.sh("SLURM_TIME_FORMAT=%s scontrol -o show reservation");
    let time = |key| {
        listing.split(' ').find_map(|word| word.strip_prefix(key)).unwrap().parse::<u64>().unwrap()
    };
    time("EndTime=") - time("StartTime=")
}

fn holding(script: &str) -> (Lab, String) {
    let lab = enforcing("drain.retest_after = '1h'");
    stall_canaries(&lab);
    let array = lab.array("alice", 12, ONLY_GPU030, script);
    await_stalled_canary(&lab);
    (lab, array)
}

fn retesting() -> (Lab, String) {
    let lab = enforcing("drain.retest_after = '1h'");
    let array = feed_black_hole(&lab, 12);
    await_drain(&lab);
    until("every task waits", || lab.count(&array, "PD") == 12);
    stall_canaries(&lab);
    lab.agent("gpu030").ask("recheck");
    await_stalled_canary(&lab);
    (lab, array)
}

#[test]
fn killed_in_a_hold_it_finishes_the_drain_from_an_empty_disk() {
    let lab = enforcing("");
    let agent = lab.agent("gpu030");
    stall_canaries(&lab);
    let array = feed_black_hole(&lab, 12);
    await_stalled_canary(&lab);
    until("no task runs", || lab.count(&array, "R,CG") == 0);
    let failed_runs = lab.failed_runs();
    agent.end("KILL");
    agent.wipe_state();
    let_canaries_go(&lab);
    linger(3);
    agent.start();
    await_drain(&lab);
    until("every task is saved", || lab.count(&array, "PD") == 12);
    assert_eq!(lab.failed_runs(), failed_runs, "the hold let a job through");
    assert!(lab.failed_runs() <= 6);
}

#[test]
fn killed_in_a_hold_it_releases_a_healthy_node() {
    let (lab, array) = holding("exit 1");
    let agent = lab.agent("gpu030");
    agent.end("KILL");
    agent.start();
    until("it has replaced its canary", || lab.sh("squeue -h -u root -t CA").lines().count() == 1);
    let_canaries_go(&lab);
    until("the other tasks have had their turn", || lab.count(&array, "F") >= 11);
    await_service(&lab);
    assert_eq!(lab.ever_drained(), NONE);
}

#[test]
fn a_hold_lapses_if_the_agent_never_comes_back() {
    let (lab, array) = holding("exit 1");
    lab.agent("gpu030").end("KILL");
    let_canaries_go(&lab);
    assert_eq!(fence_seconds(&lab), 300);
    // Brings the end forward, to spare the wait.
    lab.sh(&format!("scontrol update ReservationName={} EndTime=now+3", lab.reservations()[0]));
    until("the other tasks have had their turn", || lab.count(&array, "F") == 12);
    assert_eq!(lab.ever_drained(), NONE);
}

#[test]
fn killed_in_a_retest_it_exposes_nothing_and_strands_nothing() {
    let (lab, array) = retesting();
    let (agent, failed_runs) = (lab.agent("gpu030"), lab.failed_runs());
    agent.end("KILL");
    agent.wipe_state();
    let_canaries_go(&lab);
    assert!(fence_seconds(&lab) >= 300 * 86_400);
    linger(8);
    agent.start();
    await_drain(&lab);
    assert_eq!((lab.failed_runs(), lab.count(&array, "PD")), (failed_runs, 12));

    lab.repair();
    agent.ask("recheck");
    until("the waiting tasks run", || lab.count(&array, "R") == 4);
}

fn reboot_with_an_empty_disk(lab: &Lab) {
    let agent = lab.agent("gpu030");
    agent.end("KILL");
    agent.wipe_state();
    let boot_time = || lab.sh("scontrol show node gpu030 | grep -o 'BootTime=[^ ]*'");
    let before = boot_time();
    lab.boot("gpu030");
    until("Slurm has seen the boot", || boot_time() != before);
    let_canaries_go(lab);
    agent.start();
}

/// 22.05 takes a node down that boots unasked, and 24.11 does not while it is reserved.
fn resume_if_down(lab: &Lab) {
    if lab.reason("gpu030").contains("unexpectedly rebooted") {
        lab.sh("scontrol update NodeName=gpu030 State=RESUME");
    }
}

#[test]
fn rebooted_in_a_hold_it_leaves_nothing_of_its_own() {
    let (lab, array) = holding("exit 1");
    reboot_with_an_empty_disk(&lab);
    until("the hold is gone", || lab.reservations().is_empty());
    resume_if_down(&lab);
    // One may be waiting for a rerun elsewhere.
    until("the other tasks have had their turn", || lab.count(&array, "F") >= 11);
    assert_eq!(lab.ever_drained(), NONE);
}

#[test]
fn rebooted_in_a_retest_it_exposes_nothing_and_strands_nothing() {
    let (lab, array) = retesting();
    let failed_runs = lab.failed_runs();
    reboot_with_an_empty_disk(&lab);
    lab.agent("gpu030").expect("adopted");
    resume_if_down(&lab);
    lab.agent("gpu030").ask("recheck");
    await_drain(&lab);
    assert_eq!((lab.failed_runs(), lab.count(&array, "PD")), (failed_runs, 12));

    lab.repair();
    lab.agent("gpu030").ask("recheck");
    until("the waiting tasks run", || lab.count(&array, "R") == 4);
}

#[test]
fn a_clean_stop_takes_down_a_hold() {
    let (lab, _) = holding("exit 1");
    lab.agent("gpu030").end("TERM");
    assert_eq!((lab.reservations().len(), lab.drained().len()), (0, 0));
}

#[test]
fn a_clean_stop_in_a_retest_puts_the_drain_back() {
    let (lab, _) = retesting();
    let failed_runs = lab.failed_runs();
    lab.agent("gpu030").end("TERM");
    assert_eq!((lab.reservations().len(), lab.drained()), (0, vec!["gpu030".into()]));
    assert_eq!(lab.failed_runs(), failed_runs);
}

#[test]
fn with_the_controller_down_hooks_return_and_the_node_is_drained_later() {
    let lab = enforcing("");
    let agent = lab.agent("gpu030");
    // Only the controller starts an Epilog, so it has to go down while they are under way.
    lab.sh("touch $RUN/gate");
    lab.hook(
        "Epilog",
        "1-gate",
        "echo >>$RUN/arrived; while [ -e $RUN/gate ]; do /bin/sleep 0.1; done",
    );
    // Slurm's own commands block for nine seconds.
    let hook = format!(
        "/usr/bin/timeout 5 $RUN/bin/{}; echo $? >>$RUN/exits",
        agent.command("hook epilog")
    );
    lab.hook("Epilog", "nodemedic", &format!("[ $SLURMD_NODENAME = gpu030 ] || exit 0; {hook}"));
    feed_black_hole(&lab, 4);
    until("four Epilogs wait", || lab.read("arrived").len() == 4);
    lab.stop_controller();
    lab.sh("rm $RUN/gate");
    until("the hooks have returned", || lab.read("exits").lines().count() == 4);
    assert_eq!(lab.read("exits"), "0\n0\n0\n0\n");
    until("the agent says so", || agent.finding("agent/scheduler-unreachable").is_some());
    assert!(agent.get("/livez").starts_with("HTTP/1.0 200"));

    lab.start_controller();
    await_drain(&lab);
    until("the alert is over", || agent.finding("agent/scheduler-unreachable").is_none());
}

#[test]
fn a_drain_that_meets_a_dead_controller_is_retried() {
    let lab = enforcing("");
    let agent = lab.agent("gpu030");
    // Another node's lock keeps the drain waiting until the controller is down.
    lab.sh("scontrol create reservation ReservationName=nodemedic:lock Nodes=gpu020 Users=root StartTime=now Duration=60 Flags=MAINT");
    let array = feed_black_hole(&lab, 8);
    agent.expect("canary_failed");
    lab.stop_controller();
    agent.expect("scheduler_error");
    lab.start_controller();
    assert_eq!(lab.ever_drained(), NONE);
    lab.sh("scontrol delete ReservationName=nodemedic:lock");
    await_drain(&lab);
    // Just after a restart, 24.11 shows a requeued task as completing for a minute.
    until("every task is saved", || lab.count(&array, "PD,CG") == 8);
    assert_eq!(agent.count("canary_failed"), 1);
}
