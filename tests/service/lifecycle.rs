//! Starting, reloading and stopping.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use lab::until;
use nix::sys::signal::Signal;

use crate::{BINARY, Node, outcome};

#[test]
fn it_tells_systemd_that_it_is_ready_alive_and_stopping() {
    let mut node = Node::new("");
    let path = node.path("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let expect = |message: &str| {
        let mut buffer = [0; 64];
        while !buffer.starts_with(message.as_bytes()) {
            systemd.recv(&mut buffer).unwrap();
        }
    };
    node.start(&[("NOTIFY_SOCKET", path.to_str().unwrap()), ("WATCHDOG_USEC", "60000000")]);
    expect("READY=1");
    expect("WATCHDOG=1");
    assert_eq!(node.end(Signal::SIGTERM), Some(0));
    expect("STOPPING=1");
    assert!(!node.path("agent.sock").exists());
}

#[test]
fn a_bad_reload_keeps_the_old_configuration_until_a_good_one() {
    let node = Node::running("drain.mode = 'enforce'");
    node.configure("drain.mod = 'observe'");
    node.signal(Signal::SIGHUP);
    until("it objects", || node.json("status")["findings"][0]["id"] == "agent/config-rejected");
    assert_eq!(node.json("status")["mode"], "enforce");
    assert!(node.log().contains("did you mean `mode`?"));

    node.configure("http.listen = '127.0.0.1:1'");
    node.signal(Signal::SIGHUP);
    until("it takes the new one", || node.json("status")["mode"] == "observe");
    node.await_readings();
    assert_eq!(node.json("status")["status"], "healthy");
    assert!(node.run("history").1.contains("a change of http.listen needs a restart"));
}

#[test]
fn a_restart_after_a_crash_keeps_the_pause_and_the_history() {
    let mut node = Node::running("");
    let until = node.json("pause --for 2h")["paused_until"].clone();
    node.end(Signal::SIGKILL);
    node.start(&[]);
    assert!(until.is_string() && node.json("status")["paused_until"] == until);
    assert_eq!(node.json("history")["events"].as_array().unwrap().len(), 3);
}

#[test]
fn a_second_service_is_refused_and_harms_nothing() {
    let node = Node::running("");
    assert!(node.run("run").1.contains("another nodemedic is using it"));
    node.configure(&format!("state_dir = '{}'", node.path("other").display()));
    assert!(node.run("run").1.contains("another nodemedic listens there"));
    assert_eq!(node.run("status").0, 0);
}

#[test]
fn a_file_in_the_sockets_place_is_left_alone() {
    let node = Node::new("");
    fs::write(node.path("agent.sock"), "mine").unwrap();
    assert!(node.run("run").1.contains("not a socket"));
    assert_eq!(fs::read_to_string(node.path("agent.sock")).unwrap(), "mine");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_with_the_unit() {
    let node = Node::new("");
    let unit =
        include_str!("../../systemd/nodemedic.service").replace("/usr/local/bin/nodemedic", BINARY);
    fs::write(node.path("nodemedic.service"), unit).unwrap();
    let (status, said) = outcome(
        Command::new("systemd-analyze")
            .args(["verify", "--man=no"])
            .arg(node.path("nodemedic.service")),
    );
    assert!(status == 0 && !said.contains("nodemedic"), "{said}");
}

#[test]
fn a_recheck_right_after_a_reload_runs_the_new_checks() {
    let node = Node::running("");
    // Many files, so that reading them takes a while.
    for number in 0..300 {
        fs::write(node.path(&format!("conf.d/{number}.toml")), "drain.requeue = false").unwrap();
    }
    node.configure("checks.only = ['disk']\nchecks.disk.min_free_percent = 100");
    node.signal(Signal::SIGHUP);
    let (status, text) = node.run("recheck --wait");
    assert!(status == 1 && text.contains("host/disk-full"), "{text}");
}
