//! A hook exits 0, says nothing on standard output, and returns, whatever is wrong.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::{BINARY, Node};

const FAILURE: [(&str, &str); 3] =
    [("SLURM_JOB_ID", "7"), ("SLURM_JOB_UID", "5001"), ("SLURM_JOB_EXIT_CODE", "256")];

/// Returns what it said on standard error.
fn passes(command: &mut Command) -> String {
    let output = command.envs(FAILURE).output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(0), 0), "{command:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn an_outcome_reaches_the_history_even_past_a_broken_file() {
    let node = Node::running("");
    node.configure("this is not TOML");
    assert_eq!(
        passes(&mut node.command("hook prolog")) + &passes(&mut node.command("hook epilog")),
        ""
    );
    let job = &node.json("history")["jobs"][0];
    assert!(
        job["job"] == 7
            && job["uid"] == 5001
            && job["ending"] == "failed"
            && job["seconds"].is_u64(),
        "{job}"
    );
}

#[test]
fn a_hook_passes_if_the_service_is_down_or_hung() {
    assert!(passes(&mut Node::new("").command("hook epilog")).contains("no service listens"));
    let node = Node::running("");
    node.signal(Signal::SIGSTOP);
    assert_eq!(passes(&mut node.command("hook prolog")), "");
    assert!(passes(&mut node.command("hook epilog")).contains("did not answer"));
}

#[test]
fn a_hook_passes_if_it_is_called_wrongly() {
    for words in
        ["hook", "hook epilogue", "hook epilog --nonsense", "hook epilog --config /nowhere.toml"]
    {
        assert_ne!(passes(Command::new(BINARY).args(words.split(' '))), "", "{words}");
    }
    let (status, said) = Node::new("").run("hook epilog");
    assert!(status == 0 && said.contains("SLURM_JOB_ID is not set"), "{said}");
}

/// Root's socket is given whatever a hook or a command might send, and the users' socket the rest.
#[test]
fn no_damaged_request_brings_the_service_down() {
    let node = Node::running("");
    let requests = [
        r#"{"job_started":{"job":7,"user":5001,"gpus":[0,1]}}"#,
        r#"{"job_ended":{"job":7,"user":5001,"ending":"failed","ran":{"secs":1,"nanos":5},"wait_status":256}}"#,
        r#"{"job_ended":{"job":8,"user":0,"ending":"clean","ran":{"secs":100,"nanos":0}}}"#,
        r#"{"history":{"limit":5}}"#,
        r#"{"pause":{"seconds":60}}"#,
        r#"{"job":7}"#,
        r#"{"account":{"pid":1}}"#,
        r#"{"bind":{"until":"2026-01-01T00:00:00Z"}}"#,
        r#"{"lease":{"gpus":1,"memory":999999999,"seconds":60,"waits":false}}"#,
    ];
    lab::fuzz(&requests, 3000, |request| {
        node.request("agent.sock.user", request);
        let answer = node.request("agent.sock", request);
        assert!(answer.starts_with(r#"{"Ok":"#) || answer.starts_with(r#"{"Err":"#), "{answer}");
        answer.starts_with(r#"{"Ok":"#)
    });
    assert_eq!(node.run("status").0, 0);
}
