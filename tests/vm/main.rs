//! The agent under systemd on a real kernel. The guest is slow to boot, so each test goes through
//! several cases.
#![allow(clippy::unwrap_used)]

// Tests start in order of name, and the first two take the longest.
mod bad_mounts;
mod installing;
mod isolation;
mod jobs;
mod kernel_log;

use std::ops::Deref;

use lab::{Cgroups, Vm, until};
use serde_json::Value;

const SYSTEMD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../systemd");

/// A guest with the agent installed as from the tarball, and not yet started.
struct Node(Vm);

impl Deref for Node {
    type Target = Vm;

    fn deref(&self) -> &Vm {
        &self.0
    }
}

impl Node {
    fn boot(settings: &str) -> Self {
        Self::boot_with(Cgroups::V2, settings)
    }

    fn boot_with(cgroups: Cgroups, settings: &str) -> Self {
        let vm = Vm::boot(cgroups);
        // The benchmark names a release build.
        let agent = std::env::var("NODEMEDIC_LAB_AGENT");
        vm.copy(
            agent.as_deref().unwrap_or(env!("CARGO_BIN_EXE_nodemedic")),
            "/usr/local/bin/nodemedic",
        );
        for unit in ["nodemedic.service", "nodemedic-ready.service"] {
            vm.copy(format!("{SYSTEMD}/{unit}"), &format!("/etc/systemd/system/{unit}"));
        }
        vm.sh("mkdir /etc/nodemedic");
        vm.write("/etc/nodemedic/config.toml", settings);
        Self(vm)
    }

    /// The status code and the body.
    #[track_caller]
    fn get(&self, route: &str) -> (u16, String) {
        let request = format!(r"GET {route} HTTP/1.1\r\nHost: node\r\n\r\n");
        let response =
            self.sh(&format!("exec 3<>/dev/tcp/127.0.0.1/9732; printf '{request}' >&3; cat <&3"));
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    #[track_caller]
    fn json(&self, route: &str) -> Value {
        serde_json::from_str(&self.get(route).1).unwrap()
    }

    fn check(&self, name: &str) -> Value {
        named(&self.json("/v1/status")["checks"], name).clone()
    }

    /// Waits for readings that end after this call.
    #[track_caller]
    fn await_readings(&self, name: &str, count: usize) {
        let mut times = Vec::new();
        until(&format!("the {name} check has run {count} times"), || {
            times.extend(self.check(name)["checked_at"].as_str().map(String::from));
            times.dedup();
            times.len() > count
        });
    }

    /// Waits until the findings are these and no others, in the form that [`findings`] gives.
    #[track_caller]
    fn await_findings(&self, expected: &[&str]) {
        let (mut expected, mut last) = (expected.to_vec(), Vec::new());
        expected.sort_unstable();
        until(&format!("the findings are {expected:?}"), || {
            let found = self.findings();
            if found != last {
                eprintln!("findings: {found:?}");
            }
            last = found;
            last == expected
        });
    }

    fn findings(&self) -> Vec<String> {
        findings(&self.json("/v1/status"))
    }

    /// Both routes call the node unhealthy, and name each id with its subject.
    #[track_caller]
    fn assert_names(&self, faults: &[(&str, &str)]) {
        let ((code, verdict), (_, metrics)) = (self.get("/healthz"), self.get("/metrics"));
        assert_eq!(code, 503, "{verdict}");
        assert!(metrics.contains("\nnodemedic_healthy 0"), "{metrics}");
        for (id, subject) in faults {
            let subjects = verdict.split_once(&format!("{id} [")).map(|it| it.1.split(']').next());
            assert!(subjects.flatten().is_some_and(|it| it.contains(subject)), "{verdict}");
            let series = format!(r#"nodemedic_finding_subject{{id="{id}",subject="{subject}"}} 1"#);
            assert!(metrics.contains(&series), "no {series} in {metrics}");
        }
    }

    #[track_caller]
    fn assert_healthy(&self) {
        let (code, verdict) = self.get("/healthz");
        assert_eq!((code, self.findings()), (200, Vec::new()), "{verdict}");
    }
}

fn named<'a>(checks: &'a Value, name: &str) -> &'a Value {
    checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

/// Each finding of a report as "ID ACTION SUBJECTS", in order.
fn findings(report: &Value) -> Vec<String> {
    let outline = |finding: &Value| {
        let subjects = report["subjects"][finding["id"].as_str().unwrap()].as_array();
        let mut subjects: Vec<_> = subjects.into_iter().flatten().collect();
        subjects.sort_by_key(|subject| subject.as_str());
        let words = [&finding["id"], &finding["action"]].into_iter().chain(subjects);
        words.map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let mut all: Vec<_> = report["findings"].as_array().unwrap().iter().map(outline).collect();
    all.sort_unstable();
    all
}
