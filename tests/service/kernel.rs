//! The kernel's log, fed through a file. `tests/vm` has the real device.

use std::fs;

use lab::until;
use nix::sys::signal::Signal;

use crate::Node;

const FATAL: &str =
    "NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 119, pid=1, name=python, Timeout waiting for RPC";

fn following() -> Node {
    let mut node = Node::new("");
    node.configure(&format!("checks.only = ['kernel']\n{}", node.fed_kernel_log()));
    node.start(&[]);
    node
}

fn restart(node: &mut Node) {
    node.end(Signal::SIGKILL);
    node.start(&[]);
    node.await_readings();
}

#[test]
fn a_fatal_line_outlasts_a_restart_and_does_not_come_back_after_a_repair() {
    let mut node = following();
    node.feed(FATAL);
    node.await_health("503", "nvidia/needs-reset [0000:3b:00]");
    restart(&mut node);
    assert_eq!(node.findings("status"), "nvidia/needs-reset drain");
    node.run("recheck");
    node.await_health("200", "healthy");
    restart(&mut node);
    assert_eq!(node.findings("status"), "");
    node.feed(FATAL);
    node.await_health("503", "needs-reset");
}

#[test]
fn a_line_that_was_written_while_the_agent_was_down_counts() {
    let mut node = following();
    node.end(Signal::SIGTERM);
    node.feed(FATAL);
    node.start(&[]);
    node.await_health("503", "needs-reset");
}

#[test]
fn a_storm_is_counted_exactly_and_leaves_one_event_and_no_finding() {
    let node = following();
    let before = node.resident_kibibytes();
    node.feed(
        &"NVRM: Xid (PCI:0000:3b:00): 13, pid=1, name=python, Graphics Exception\n".repeat(100_000),
    );
    until("all are counted", || {
        node.metric(r#"nodemedic_xids_total{uuid="0000:3b:00",xid="13"}"#) == Some(100_000.0)
    });
    assert_eq!(node.findings("status"), "");
    assert!(node.run("history").1.matches("Xid 13").count() <= 3);
    // The lines themselves are 8 MB.
    assert!(node.resident_kibibytes() < before + 3000);
}

#[test]
fn a_log_that_is_replaced_or_reloaded_is_still_followed() {
    let node = following();
    node.feed(&"nfs: server store1 not responding, still trying\n".repeat(3));
    node.await_health("200", "storage/file-system-hangs [store1]");
    node.signal(Signal::SIGHUP);
    until("it has reloaded", || node.log().contains("reloaded"));
    fs::remove_file(node.path("kmsg")).unwrap();
    node.feed("nfs: server store1 OK");
    node.await_health("200", "healthy");
}
