//! Whole incidents, from the first failure to the return, with something broken all the way.

use lab::{BRISK, ENFORCE, Lab, until};

use crate::*;

const TASKS: usize = 12;

/// Only gpu030 has an agent. Each of its commands is `body`, where `$real` is the true one.
fn with_commands(body: &str, settings: &str) -> Lab {
    let lab = Lab::start(setup(&[BRISK]));
    let run = lab.path("");
    let script = format!("#!/bin/bash\nRUN={}\nreal=/usr/bin/${{0##*/}}\n{body}\n", run.display());
    std::fs::write(lab.path("wrapper"), script).unwrap();
    lab.sh("mkdir $RUN/wrapped; cd $RUN/wrapped; ln -s /usr/bin/srun .
        for it in scontrol squeue sinfo sbatch scancel; do install ../wrapper $it; done");
    let bin_dir = format!("scheduler.bin_dir = '{}'\n", lab.path("wrapped").display());
    lab.agent("gpu030")
        .configure(&format!("{ENFORCE}drain.retest_after = '1h'\n{bin_dir}{settings}"));
    lab.install_hooks();
    lab
}

#[track_caller]
fn await_rescue(lab: &Lab, array: &str, tasks: usize) {
    await_drain(lab);
    until("every task is saved", || lab.count(array, "PD") == tasks);
    let restarts = lab.sh(&format!("squeue -h -r -j {array} -O RestartCnt"));
    assert!(restarts.split_whitespace().all(|it| it == "0" || it == "1"), "{restarts}");
    let excluded = lab.sh(&format!("squeue -h -r -j {array} -o %x | sort -u"));
    assert_eq!(excluded, "gpu[020,028-029]", "a task is kept off the one node that can run it");
}

#[track_caller]
fn repair_and_await_return(lab: &Lab, array: &str) {
    lab.repair();
    let agent = lab.agent("gpu030");
    until("the node is back at work", || {
        // A kill may lose the request. One to a node in service would hold it.
        if agent.try_ask("status").is_some_and(|it| it["standing"] == "drained") {
            agent.try_ask("recheck");
        }
        lab.count(array, "R") == 4
    });
    await_service(lab);
    assert_eq!(lab.ever_drained(), ["gpu030"]);
}

/// Each kind of change costs the agent its life twice: just before it is made, and just after.
const KILLER: &str = r#"
case "${0##*/} $*" in
  *"create reservation"*:hold:*) step=hold ;;
  *"create reservation"*:lock*) step=lock ;;
  *"create reservation"*:retest:*) step=guard ;;
  *delete*:hold:*) step=unhold ;;
  *delete*:lock*) step=unlock ;;
  *delete*:retest:*) step=unguard ;;
  sbatch*--reservation=nodemedic:hold*) step=canary ;;
  sbatch*--reservation=nodemedic:retest*) step=retest ;;
  sbatch*--exclude*) step=control ;;
  *State=DRAIN*) step=drain ;;
  *State=UNDRAIN*) step=undrain ;;
  *Comment=nodemedic*) step=probation ;;
  "scontrol requeue"*) step=requeue ;;
  *StartTime=now*) step=start ;;
  *) exec $real "$@" ;;
esac
if mkdir $RUN/killed/before-$step 2>/dev/null; then kill -9 $PPID; exit; fi
# This script dies with the agent, which another step may kill meanwhile. A subshell lives on.
(
  trap '' PIPE
  $real "$@" || exit
  if mkdir $RUN/killed/after-$step 2>/dev/null; then kill -9 $PPID; fi
) &
wait $!"#;

#[test]
fn killed_at_every_step_it_loses_nothing_and_does_nothing_twice() {
    let lab = with_commands(KILLER, "");
    let agent = lab.agent("gpu030");
    let supervise = format!("while :; do {}; done", agent.command("run"));
    lab.run(
        Some("gpu030"),
        "root",
        &format!("mkdir $RUN/killed; setsid -f sh -c '{supervise}' >>$RUN/log/agent-gpu030.log 2>&1 </dev/null"),
    );
    until("it has found Slurm", || {
        agent.try_ask("status").is_some_and(|it| it["scheduler"] == "slurm")
    });
    // A task that starts while no agent is up to hold the node is lost until the sweep.
    let array = feed_black_hole(&lab, TASKS);
    until("it has asked for a control", || lab.path("killed/after-control").exists());
    await_rescue(&lab, &array, TASKS);
    assert_eq!(lab.read("log/slurmctld.log").matches("state set to DRAIN").count(), 1);
    repair_and_await_return(&lab, &array);
    let killed = lab.sh("ls $RUN/killed");
    let steps = "hold canary control lock drain unlock unhold requeue start guard undrain retest \
        probation unguard";
    for step in steps.split(' ') {
        assert!(killed.lines().any(|it| it == format!("after-{step}")), "{step}: {killed}");
    }
}

/// So many other nodes take their turns between the agent's count of the holds and its own.
const OVERTAKER: &str = r#"
if [[ "$*" = *"create reservation"*:hold:* ]] && count=$(cat $RUN/overtakers); then
  rm $RUN/overtakers
  for it in $(seq $count); do $real "${@/:hold:gpu030:/:hold:n$it:}"; done
fi
exec $real "$@""#;

#[test]
fn a_hold_that_lands_after_the_last_turn_is_taken_back() {
    let lab = with_commands(OVERTAKER, "");
    let agent = lab.agent("gpu030");
    agent.start();
    let recheck_behind = |others: usize| {
        lab.sh(&format!(
            "for it in {}; do scontrol delete ReservationName=$it; done; echo {others} >$RUN/overtakers",
            lab.reservations().join(" ")
        ));
        agent.ask("recheck");
    };
    recheck_behind(16);
    assert!(agent.expect("unproven").contains("many others are being tested"));
    assert_eq!((agent.count("held"), lab.reservations().len()), (0, 16));
    recheck_behind(15);
    agent.expect("held");
}

const SABOTEUR: &str = r#"
mode=$(cat $RUN/mode 2>/dev/null) || exec $real "$@"
: >$RUN/struck-$mode
case $mode in
  hang) exec /bin/sleep 600 ;;
  crash) kill -SEGV $$ ;;
  refuse) echo "${0##*/}: error: Access/permission denied" >&2; exit 1 ;;
  rubbish) $real "$@" >/dev/null; printf '<html>\xff\xfe|Bad|Gateway\nState\n' ;;
esac"#;

#[test]
fn commands_that_hang_crash_refuse_or_print_rubbish_strand_nothing() {
    let lab = with_commands(SABOTEUR, "scheduler.timeout = '8s'\n");
    let agent = lab.agent("gpu030");
    let sabotage = || {
        for mode in ["crash", "hang", "rubbish", "refuse"] {
            lab.sh(&format!(
                "rm -f $RUN/struck-*; echo {mode} >$RUN/draft; mv $RUN/draft $RUN/mode"
            ));
            until(mode, || {
                // As a job's start does, this ends the agent's wait before its next try.
                lab.run(
                    Some("gpu030"),
                    "root",
                    &format!("SLURM_JOB_ID=9999 {}", agent.command("hook prolog")),
                );
                lab.path(&format!("struck-{mode}")).exists()
            });
            assert!(agent.get("/livez").starts_with("HTTP/1.0 200"));
        }
        lab.sh("rm $RUN/mode");
        let_canaries_go(&lab);
    };
    agent.start();
    stall_canaries(&lab);
    let array = feed_black_hole(&lab, 2 * TASKS);
    await_stalled_canary(&lab);
    sabotage();
    await_rescue(&lab, &array, 2 * TASKS);

    let failed_runs = lab.failed_runs();
    stall_canaries(&lab);
    agent.ask("recheck");
    await_stalled_canary(&lab);
    sabotage();
    await_drain(&lab);
    assert_eq!(lab.failed_runs(), failed_runs, "the guard let a job through");
    repair_and_await_return(&lab, &array);
}

#[test]
fn a_full_a_read_only_and_a_corrupt_store_strand_nothing() {
    let lab = with_commands(r#"exec $real "$@""#, "");
    let agent = lab.agent("gpu030");
    let on_node =
        |script: &str| lab.run(Some("gpu030"), "root", &format!("dir=$RUN/agent/gpu030; {script}"));
    let await_complaint = || until("it says so", || agent.finding("agent/state-unsaved").is_some());
    on_node("mkdir $dir; mount -t tmpfs -o size=1m,mode=755 state $dir");
    agent.start();

    on_node("cat /dev/zero >$dir/filler || :");
    let array = feed_black_hole(&lab, TASKS);
    await_drain(&lab);
    await_complaint();
    let restarts = lab.sh(&format!("squeue -h -r -t all -j {array} -O RestartCnt"));
    assert!(!restarts.contains('1'), "it requeued a job, and could not write that down");
    on_node("rm $dir/filler");
    until("it has caught up", || agent.finding("agent/state-unsaved").is_none());
    assert_eq!(agent.count("drained"), 1);
    await_rescue(&lab, &array, TASKS);

    for damage in ["yes | head -c 99999 >$dir/state.db", "mount -o remount,ro $dir"] {
        agent.end("TERM");
        on_node(damage);
        agent.start();
        until("it knows the drain for its own", || agent.standing() == "drained");
    }
    await_complaint();
    on_node("test -s $dir/state.db.damaged");
    repair_and_await_return(&lab, &array);
}

/// Asks for a job's record so many times, and prints each answer.
const ASKER: &str = r#"use IO::Socket::UNIX; $| = 1; $SIG{PIPE} = "IGNORE";
for (1 .. shift) {
  my $agent = IO::Socket::UNIX->new("$ENV{RUN}/agent/gpu030.sock.user") or next;
  print $agent qq({"job":7}\n); print scalar <$agent>; select undef, undef, undef, 0.005;
}"#;

#[test]
fn one_users_flood_leaves_another_user_answered() {
    let lab = Lab::start(setup(&[]));
    lab.agent("gpu030").configure("");
    lab.agent("gpu030").start();
    let flood = format!("setsid -f perl -e '{ASKER}' 1000000 >flood 2>&1 </dev/null");
    lab.run(Some("gpu030"), "alice", &flood);
    let refusals = || lab.read("work/flood").matches("too many requests").count();
    for _ in 0..5 {
        let before = refusals();
        until("the flood is being refused", || refusals() > before);
        let answer = lab.run(Some("gpu030"), "bob", &format!("perl -e '{ASKER}' 1"));
        assert!(answer.contains("no record of a job 7"), "{answer}");
    }
}
