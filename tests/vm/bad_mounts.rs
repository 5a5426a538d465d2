//! Mounts that go wrong, and what gets stuck on them.

use std::time::{Duration, Instant};

use lab::{FakeNvml, Vm, until};
use serde_json::Value;

use crate::{Node, findings, named};

const SETTINGS: &str = "
scheduler.kind = 'none'
[checks]
only = ['mounts', 'processes', 'memory', 'disk', 'nvidia']
interval = '1s'
processes.stuck_for = '2s'
nvidia = { library = '/opt/libnvidia-ml.so.1', deadline = '2s' }
mounts.deadline = '2s'
mounts.required.'/scratch' = { type = 'ext4', writable = true }
mounts.required.'/remote' = { type = 'fuse*' }
mounts.required.'/data' = { type = 'tmpfs', writable = true }
";
const MOUNT_DATA: &str = "mount -t tmpfs data /data";
const HUNG: &str = "host/mount-hung";
const BOTH_HUNG: &str = "host/mount-hung drain remote scratch";
const NVML_HUNG: &str = "nvidia/driver-hung drain";

#[test]
fn bad_mounts_are_named_and_hold_nothing_up() {
    let node = Node::boot(SETTINGS);
    let dir = tempfile::tempdir().unwrap();
    let mut nvml = FakeNvml::install(dir.path(), 1);
    node.copy(nvml.library(), "/opt/libnvidia-ml.so.1");
    let mut hang_nvml = |hang: bool| {
        nvml.change(|state| state["hang"] = hang.into());
        node.copy(dir.path().join("state.json"), "/opt/draft");
        node.sh("mv /opt/draft /opt/state.json");
    };
    hang_nvml(false);
    let disk = Vm::SPARE_DISK;
    node.sh(&format!(
        "mkdir /scratch /remote /data; mkfs.ext4 -q /dev/{disk}; mount /dev/{disk} /scratch
         {MOUNT_DATA}; bindfs /srv /remote; systemctl start nodemedic"
    ));
    until("every check passes", || node.json("/v1/status")["status"] == "healthy");
    node.assert_healthy();

    let remount = |how| format!("mount -o remount,{how} /data");
    break_and_mend(&node, &remount("ro"), "host/mount-read-only", &remount("rw"));
    break_and_mend(&node, "umount /data", "host/mount-missing", MOUNT_DATA);

    node.sh("fsfreeze --freeze /scratch; stat --file-system /scratch");
    node.await_findings(&["host/mount-hung drain scratch"]);
    let daemon = node.sh("pidof bindfs");
    node.sh(&format!("kill -STOP {daemon}"));
    node.await_findings(&[BOTH_HUNG]);
    the_agent_goes_on_and_does_not_grow(&node);

    hang_nvml(true);
    node.await_findings(&[BOTH_HUNG, NVML_HUNG]);
    every_hang_is_named(&node);
    a_single_pass_ends(&node);
    a_restart_ends_and_is_no_repair(&node);

    hang_nvml(false);
    node.sh(&format!("kill -CONT {daemon}"));
    let writer = node.sh("touch /scratch/file & echo $!");
    node.await_findings(&["host/mount-hung drain scratch", "host/stuck-processes warn"]);
    let status = node.sh("nodemedic status --json");
    assert!(status.contains(&format!("1 in state D for over 2s: {writer} (touch)")), "{status}");

    node.sh("fsfreeze --unfreeze /scratch");
    node.await_findings(&[]);
    node.assert_healthy();
    assert_eq!(node.sh("ls -A /scratch"), "file\nlost+found", "the probes leave nothing");
}

fn break_and_mend(node: &Node, damage: &str, id: &str, repair: &str) {
    // The mount is busy for the instant of a probe.
    until(damage, || node.succeeds(damage));
    node.await_findings(&[&format!("{id} drain data")]);
    node.assert_names(&[(id, "data")]);
    node.sh(repair);
    node.await_findings(&[]);
    node.assert_healthy();
}

fn the_agent_goes_on_and_does_not_grow(node: &Node) {
    let size = || {
        let count = |file| {
            let path = format!("/sys/fs/cgroup/system.slice/nodemedic.service/cgroup.{file}");
            node.sh(&format!("cat {path}")).lines().count()
        };
        (count("procs"), count("threads"))
    };
    let (processes, threads) = size();
    node.await_readings("mounts", 4);
    let later = size();
    // The child keeps a thread for each question that was ever open at once, and two other checks
    // may yet coincide. A leak would add two threads with each reading.
    assert!(later.0 == processes && later.1 <= threads + 2, "{processes}, {threads}: {later:?}");

    node.assert_names(&[(HUNG, "scratch"), (HUNG, "remote")]);
    for name in ["memory", "disk", "processes", "nvidia"] {
        node.await_readings(name, 1);
        until(&format!("{name} passes"), || node.check(name)["status"] == "healthy");
    }
}

fn every_hang_is_named(node: &Node) {
    node.assert_names(&[(HUNG, "scratch"), (HUNG, "remote")]);
    let ((_, verdict), (_, metrics)) = (node.get("/healthz"), node.get("/metrics"));
    assert!(verdict.contains("nvidia/driver-hung"), "{verdict}");
    let series = r#"nodemedic_finding{id="nvidia/driver-hung",action="drain"} 1"#;
    assert!(metrics.contains(series), "{metrics}");
}

/// Through a pipe, which a stuck child must not keep open.
fn a_single_pass_ends(node: &Node) {
    let outcome = node.output("set -o pipefail; nodemedic check --json 2>&1 | cat");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    // One timeout proves nothing.
    assert_eq!((outcome.code, findings(&report)), (3, Vec::new()), "{report}");
    let statuses = ["mounts", "nvidia", "memory"].map(|it| &named(&report["checks"], it)["status"]);
    assert_eq!(statuses, ["unknown", "unknown", "healthy"]);
}

/// Nothing can kill the probe of the frozen mount, so systemd waits out `TimeoutStopSec` for it.
fn a_restart_ends_and_is_no_repair(node: &Node) {
    let began = Instant::now();
    node.sh("systemctl stop nodemedic");
    assert!(began.elapsed() < Duration::from_secs(15), "the stop took {:?}", began.elapsed());
    node.sh("systemctl start nodemedic");
    every_hang_is_named(node);
    node.await_readings("mounts", 1);
    assert_eq!(node.findings(), [BOTH_HUNG, NVML_HUNG]);
}
