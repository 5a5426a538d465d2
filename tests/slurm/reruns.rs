//! Faults that a canary passes.

use lab::{Lab, NODES, linger, until};

use crate::{NONE, await_drain, await_service, enforcing};

const SETTINGS: &str =
    "checks.black-hole.quick = '8s'\nchecks.interval = '1s'\ndrain.retest_after = '1s'";
const TASKS: usize = 14;

fn mount_data(lab: &Lab, node: &str) {
    lab.run(Some(node), "root", "mount -t tmpfs none $RUN/data; touch $RUN/data/input");
}

/// Fills the other nodes, so that the whole array lands on gpu030, and then frees them.
fn run_array_on_gpu030(lab: &Lab, user: &str, script: &str) -> String {
    let agent = lab.agent("gpu030");
    let reruns = agent.count("rerun");
    let filler = lab.submit("medic", "--array=1-3 --gpus=4 --exclude=gpu030", "sleep 600");
    until("the other nodes are full", || lab.count(&filler, "R") == 3);
    let array = lab.array(user, TASKS, "", script);
    until("a task is rerun", || agent.count("rerun") > reruns);
    until("the others have failed", || lab.count(&array, "F") == TASKS - 1);
    lab.sh(&format!("scancel {filler}"));
    array
}

#[test]
fn a_missing_mount_takes_two_users_to_convict_and_every_task_is_saved() {
    let lab = enforcing(SETTINGS);
    let agent = lab.agent("gpu030");
    NODES[..3].iter().for_each(|node| mount_data(&lab, node));
    let script = "cat $RUN/data/input && sleep 9";

    let first = run_array_on_gpu030(&lab, "alice", script);
    until("her tasks are saved", || lab.count(&first, "CD") == TASKS);
    assert_eq!(agent.finding("node/array-fails-only-here").unwrap()["action"], "warn");
    assert_eq!(lab.ever_drained(), NONE, "one user convicted the node");

    let second = run_array_on_gpu030(&lab, "bob", script);
    await_drain(&lab);
    assert!(lab.reason("gpu030").starts_with("nodemedic: node/reruns-live-elsewhere: "));
    until("his tasks are saved", || lab.count(&second, "CD") == TASKS);
    assert_eq!(agent.count("retesting"), 0, "a canary cannot clear this cause");

    mount_data(&lab, "gpu030");
    agent.expect("returned");
    await_service(&lab);
}

#[test]
fn two_users_bad_inputs_convict_nothing() {
    let lab = enforcing(SETTINGS);
    let agent = lab.agent("gpu030");
    for (user, reruns) in [("alice", 1), ("bob", 2)] {
        let array = run_array_on_gpu030(&lab, user, "cat no-such-input && sleep 9");
        until("the rerun fails", || agent.count("rerun_failed") == reruns);
        until("it is over", || lab.count(&array, "F") == TASKS);
    }
    linger(3);
    assert_eq!(lab.ever_drained(), NONE);
    assert_eq!(lab.failed_runs(), 2 * (TASKS + 1));
    assert_eq!(agent.ask("status")["status"], "healthy");
}

#[test]
fn an_arrays_waiting_tasks_are_kept_off_the_node_beside_the_users_own_exclusions() {
    let lab = enforcing(&SETTINGS.replace("8s", "15s"));
    NODES[..3].iter().for_each(|node| mount_data(&lab, node));
    // Failures that take a moment leave tasks waiting when the rerun has lived.
    let script = "sleep 2; cat $RUN/data/input && sleep 14";
    let array = lab.array("alice", 200, "--exclude=gpu020", script);
    lab.agent("gpu030").expect("requeued");
    assert!(lab.failed_runs() < 120, "the rerun waited behind its whole array");
    let exclusions = format!("squeue -h -j {array} -t PD -o %x | sort -u");
    until("all avoid both nodes, and none is lost", || {
        lab.sh(&exclusions) == "gpu[020,030]" && lab.count(&array, "F") == 0
    });
    assert_eq!(lab.ever_drained(), NONE);
}
