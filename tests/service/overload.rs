//! More clients than the service should have, and more work than a node does in a month.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Node;

impl Node {
    fn proc_file(&self, name: &str) -> std::path::PathBuf {
        format!("/proc/{}/{name}", self.service.as_ref().unwrap().id()).into()
    }

    fn descriptors(&self) -> usize {
        self.proc_file("fd").read_dir().unwrap().count()
    }

    fn heap_kibibytes(&self) -> usize {
        let status = fs::read_to_string(self.proc_file("status")).unwrap();
        status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    fn state_kibibytes(&self) -> usize {
        let files = self.path("state").read_dir().unwrap();
        files.map(|it| it.unwrap().metadata().unwrap().len() as usize >> 10).sum()
    }

    #[track_caller]
    fn assert_hears_a_hook(&self, job: u32) {
        let mut epilog = self.command("hook epilog");
        epilog.env("SLURM_JOB_ID", job.to_string()).env("SLURM_JOB_EXIT_CODE", "256");
        assert!(epilog.status().unwrap().success());
        lab::until("the hook is heard", || self.json("history -n 1")["jobs"][0]["job"] == job);
    }
}

#[test]
fn a_thousand_slow_clients_shut_out_neither_a_probe_nor_a_hook() {
    let most = getrlimit(Resource::RLIMIT_NOFILE).unwrap().1;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let node = Node::running("");
    let dawdle = |_| {
        let mut stream = node.connect();
        let _ = stream.write_all(b"GET /metrics HTTP/1.1\r\nHo");
        stream
    };
    let _clients: Vec<_> = (0..1000).map(dawdle).collect();
    assert!(node.descriptors() < 200);
    node.assert_hears_a_hook(7);
    assert_eq!(node.http("GET /livez", "").1, "ok\n");
}

#[test]
fn a_flood_on_the_users_socket_is_refused_and_shuts_out_no_hook() {
    let node = Node::running("");
    let (is_over, was_refused) = (AtomicBool::new(false), AtomicBool::new(false));
    let flood = || {
        let mut silent = std::collections::VecDeque::new();
        while !is_over.load(Ordering::Relaxed) {
            let answer = node.request("agent.sock.user", r#"{"job":7}"#);
            was_refused.fetch_or(answer.contains("too many requests"), Ordering::Relaxed);
            silent.push_front(UnixStream::connect(node.path("agent.sock.user")).unwrap());
            silent.truncate(300);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(flood);
        let checked = scope.spawn(|| {
            lab::until("the flood is refused", || was_refused.load(Ordering::Relaxed));
            (1..=5).for_each(|job| node.assert_hears_a_hook(job));
            assert!(node.descriptors() < 200);
        });
        let checked = checked.join();
        is_over.store(true, Ordering::Relaxed);
        checked.unwrap();
    });
}

/// The first round fills the history. With `--nocapture`, this prints the figures of
/// `docs/measurements.md`.
#[test]
fn memory_descriptors_and_disk_stay_flat_in_a_soak() {
    const JOBS: u32 = 10_000;
    let rounds = std::env::var("SOAK_ROUNDS").map_or(2, |it| it.parse().unwrap());
    let node = Node::running("checks.only = ['memory', 'disk', 'load', 'processes']");
    let round = |round: u32| {
        for job in (1..=JOBS).map(|it| 1_000_000 + round * JOBS + it) {
            let ending = if job % 5 == 0 { "failed" } else { "clean" };
            let end = format!(
                r#"{{"job_ended":{{"job":{job},"user":5001,"ending":"{ending}","ran":null}}}}"#
            );
            assert_eq!(node.request("agent.sock", &end), r#"{"Ok":null}"#);
            if job % 200 == 0 {
                node.request("agent.sock", r#""check""#);
                node.http("GET /metrics", "");
            }
        }
        node.reload();
        let used = [node.heap_kibibytes(), node.descriptors(), node.state_kibibytes()];
        println!(
            "KiB of heap, descriptors and KiB on disk after {} jobs: {used:?}",
            (round + 1) * JOBS
        );
        used
    };
    let used: Vec<_> = (0..rounds).map(round).collect();
    let (first, last) = (used[0], used[used.len() - 1]);
    assert!((0..3).all(|it| last[it] <= first[it] + [700, 8, 400][it]), "{used:?}");
}
