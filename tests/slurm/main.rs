//! The agent on a real Slurm. Each test has a cluster of its own; `cargo xtask test` runs them
//! on each release.
#![allow(clippy::unwrap_used)]

mod administrators;
mod campaign;
mod crashes;
mod evidence;
mod fleet;
mod health;
mod incident;
mod launch;
mod monitoring;
mod repair;
mod requeue;
mod reruns;
mod returning;
mod scale;
mod setting_up;
mod sites;

use std::path::Path;

use lab::{BRISK, ENFORCE, Lab, Setup, until};

const ONLY_GPU030: &str = "--exclude=gpu[020,028,029]";
const TRES: &str = "slurm/step-invalid-tres";
const NONE: [&str; 0] = [];

fn setup<'a>(conf: &'a [&'a str]) -> Setup<'a> {
    Setup { agent: Some(Path::new(env!("CARGO_BIN_EXE_nodemedic"))), conf, ..Setup::default() }
}

/// A cluster whose agents enforce and requeue, with these further settings.
fn enforcing(settings: &str) -> Lab {
    let lab = Lab::start(setup(&[BRISK]));
    lab.start_agents(&format!("{ENFORCE}{settings}"));
    lab
}

/// Breaks gpu030, and submits an array that can run nowhere else.
fn feed_black_hole(lab: &Lab, tasks: usize) -> String {
    lab.break_steps("gpu030");
    lab.array("alice", tasks, ONLY_GPU030, "srun sleep 600")
}

fn is_unfenced(lab: &Lab) -> bool {
    lab.reservations().is_empty()
}

#[track_caller]
fn await_drain(lab: &Lab) {
    until("gpu030 is drained", || is_unfenced(lab) && lab.drained() == ["gpu030"]);
}

#[track_caller]
fn await_service(lab: &Lab) {
    // A retest that begins between two readings swaps the drain for a guard.
    until("every node serves", || is_unfenced(lab) && lab.drained().is_empty() && is_unfenced(lab));
}

/// Keeps canaries running, and so the fence up, until [`let_canaries_go`].
fn stall_canaries(lab: &Lab) {
    lab.sh("touch $RUN/stall; rm -f $RUN/work/stalled");
    let wait = "while [ -e $RUN/stall ]; do : >$RUN/work/stalled; /bin/sleep 0.2; done";
    lab.hook(
        "TaskProlog",
        "0-stall",
        &format!("[ $SLURM_JOB_NAME != nodemedic-canary ] || {wait}"),
    );
}

fn await_stalled_canary(lab: &Lab) {
    until("a canary runs", || lab.path("work/stalled").exists());
}

fn let_canaries_go(lab: &Lab) {
    lab.sh("rm $RUN/stall");
}
