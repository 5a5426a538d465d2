//! Which of a faulty node's victims run again.

use lab::{Lab, linger, until};

use crate::*;

/// Waits until `$RUN/work/go` exists, and then fails on gpu030.
const LATE: &str = "until [ -e go ]; do sleep 0.2; done; srun sleep 600";

fn restarts(lab: &Lab, job: &str) -> String {
    lab.sh(&format!("squeue -h -r -t all -j {job} -O RestartCnt: | sort | xargs"))
}

#[test]
fn a_task_that_fails_after_the_drain_is_saved_and_its_siblings_are_not_touched() {
    // The task runs for as long as the whole incident takes.
    let lab = enforcing("checks.black-hole.quick = '10m'");
    lab.break_steps("gpu030");
    // The last task carries the array's own id.
    let array = lab.array("bob", 2, "--hold", LATE);
    lab.sh(&format!("scontrol update JobId={array}_1 ExcNodeList=gpu030; scontrol update JobId={array}_2 ExcNodeList=gpu[020,028-029]"));
    lab.sh(&format!("scontrol release {array}"));
    until("both run", || lab.count(&array, "R") == 2);
    feed_black_hole(&lab, 3);
    await_drain(&lab);
    lab.sh("touch go");
    until("it is requeued", || lab.count(&array, "PD") == 1);
    assert_eq!((restarts(&lab, &array), lab.count(&array, "R")), ("0 1".into(), 1));
}

#[test]
fn what_cannot_be_saved_is_recorded() {
    let lab = enforcing("checks.black-hole.failures = 4");
    stall_canaries(&lab);
    lab.break_steps("gpu030");
    let unwilling = lab.array("alice", 1, &format!("{ONLY_GPU030} --no-requeue"), LATE);
    let plain = lab.submit("alice", &format!("{ONLY_GPU030} --gpus=ampere:1"), LATE);
    let saved = lab.array("alice", 1, ONLY_GPU030, LATE);
    let dependant = lab.submit("alice", &format!("--dependency=afterok:{saved}"), "true");
    let cancelled = lab.array("alice", 5, ONLY_GPU030, LATE);
    until("four run", || lab.sh("squeue -h -t R").lines().count() == 4);
    lab.sh(&format!("scontrol hold {cancelled}_[2-5]; touch go"));
    await_stalled_canary(&lab);
    lab.run(None, "alice", &format!("scancel {cancelled}"));
    let_canaries_go(&lab);

    let agent = lab.agent("gpu030");
    assert!(agent.expect("dependants_stuck").contains(&format!("\"{dependant}\"")));
    until("all four are settled", || {
        agent.events("not_requeued").concat().matches(": ").count() == 3
            && lab.count(&saved, "PD") == 1
    });
    let recorded = agent.events("not_requeued").concat();
    for expected in [
        format!("{unwilling}_1: it may not be requeued"),
        format!("{plain}: requeue_plain_jobs is off"),
        format!("{cancelled}_1: its array was cancelled"),
    ] {
        assert!(recorded.contains(&expected), "{expected} is not in {recorded}");
    }
    assert_eq!([&unwilling, &plain, &cancelled].map(|job| lab.count(job, "F")), [1; 3]);
}

#[test]
fn plain_jobs_are_a_further_opt_in_and_nothing_is_requeued_twice() {
    let lab = enforcing("drain.requeue_plain_jobs = true");
    let agent = lab.agent("gpu030");
    lab.break_steps("gpu030");
    let jobs = [(); 3]
        .map(|()| lab.submit("alice", &format!("{ONLY_GPU030} --gpus=1"), "srun true"))
        .join(",");
    await_drain(&lab);
    until("all are requeued", || lab.count(&jobs, "PD") == 3);

    lab.sh("scontrol update nodename=gpu030 state=resume");
    assert!(agent.expect("not_requeued").contains("restarted before"));
    await_drain(&lab);
    assert_eq!((restarts(&lab, &jobs), lab.count(&jobs, "F")), ("1 1 1".into(), 3));
}

#[test]
fn tasks_that_only_this_node_can_run_wait_while_it_is_over_budget_and_run_once_it_is_mended() {
    let lab = enforcing("drain.retest_after = '1h'");
    lab.agent("gpu020").end("KILL");
    lab.sh("scontrol update NodeName=gpu020 State=DRAIN Reason='nodemedic: node/canary-failed: x [drains=1 gpus=0]'");
    let array = feed_black_hole(&lab, 4);
    lab.agent("gpu030").expect("over_budget");
    let reasons = format!("squeue -h -r -j {array} -o %r | xargs");
    until("Slurm finds no node for them", || lab.sh(&reasons) == ["BadConstraints"; 4].join(" "));

    lab.repair();
    lab.sh("scontrol update NodeName=gpu020 State=RESUME");
    lab.agent("gpu030").ask("recheck");
    until("they run", || lab.count(&array, "R") == 4);
}

#[test]
fn without_the_opt_in_nothing_is_requeued() {
    let lab = Lab::start(setup(&[lab::BRISK]));
    lab.start_agents("drain.mode = 'enforce'");
    let array = feed_black_hole(&lab, 4);
    await_drain(&lab);
    linger(3);
    assert_eq!(lab.count(&array, "F"), 4);
}
