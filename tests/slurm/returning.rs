//! Retests, the return to service, and probation.

use lab::until;

use crate::{ONLY_GPU030, TRES, await_drain, await_service, enforcing, feed_black_hole};

const SOON: &str = "drain.retest_after = '2s'\ndrain.retest_max = '8s'";

#[test]
fn a_node_stays_out_while_faulty_and_returns_by_itself() {
    let lab = enforcing(SOON);
    let (array, agent) = (feed_black_hole(&lab, 20), lab.agent("gpu030"));
    await_drain(&lab);
    let failed_runs = lab.failed_runs();
    assert!(agent.expect("retesting").contains("--gpus=ampere:4"));
    until("two retests have failed", || agent.count("canary_failed") >= 3);
    assert_eq!(lab.failed_runs(), failed_runs, "a retest let waiting tasks in");

    lab.repair();
    until("the waiting tasks run", || lab.count(&array, "R") == 4);
    await_service(&lab);
    until("it reports health", || agent.get("/healthz").starts_with("HTTP/1.0 200"));
    assert_eq!((lab.failed_runs(), lab.count(&array, "F")), (failed_runs, 0));
}

#[test]
fn an_empty_disk_forgets_neither_the_drain_nor_the_relapses() {
    let lab = enforcing(SOON);
    let agent = lab.agent("gpu030");
    let reboot = || {
        agent.end("KILL");
        agent.wipe_state();
        agent.start();
    };
    let array = feed_black_hole(&lab, 4);
    await_drain(&lab);
    reboot();
    until("it knows why", || agent.finding(TRES).is_some());
    lab.sh(&format!("scancel {array}"));
    lab.repair();
    agent.expect("returned");
    await_service(&lab);

    reboot();
    feed_black_hole(&lab, 4);
    until("it is drained for the second time", || lab.reason("gpu030").contains("[drains=2 "));
}

#[test]
fn recheck_tests_every_gpu_now() {
    let lab = enforcing("drain.retest_after = '1h'");
    let agent = lab.agent("gpu030");
    let array = feed_black_hole(&lab, 4);
    await_drain(&lab);
    lab.sh(&format!("scancel {array}"));

    // A canary with one GPU would get the first, and pass.
    lab.break_steps_when("case $SLURMD_NODENAME:$SLURM_JOB_GPUS in gpu030:*3) ;; *) false ;; esac");
    assert_eq!(agent.ask("recheck --wait")["standing"], "drained");
    assert_eq!(agent.count("canary_failed"), 2);
    lab.repair();
    assert_eq!(agent.ask("recheck --wait")["status"], "healthy");
    assert!(lab.drained().is_empty() && lab.reservations().is_empty());
}

#[test]
fn a_drain_spares_running_jobs_and_the_retest_waits_for_them() {
    let lab = enforcing(SOON);
    let agent = lab.agent("gpu030");
    let long = lab.submit("bob", &format!("--gpus=1 {ONLY_GPU030}"), "sleep 600");
    until("it runs", || lab.count(&long, "R") == 1);
    feed_black_hole(&lab, 3);
    await_drain(&lab);
    lab.repair();
    until("the retest waits", || {
        agent.ask("status")["test_waits_because"] == "jobs still use its GPUs"
    });
    lab::linger(4);
    assert_eq!((lab.count(&long, "R"), agent.count("retesting")), (1, 0));
    lab.sh(&format!("scancel {long}"));
    agent.expect("returned");
}
