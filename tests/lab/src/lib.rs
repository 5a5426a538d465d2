//! A real four-node Slurm in namespaces of its own, for tests and the demo. Needs root.
//!
//! Anything that goes wrong panics, and the logs are then printed.
#![allow(clippy::unwrap_used)]

mod agent;
mod fuzz;
mod kube;
mod manual;
mod nvml;
mod programs;
mod slurm;
mod vm;
mod web;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use agent::{Agent, ENFORCE};
pub use fuzz::fuzz;
pub use kube::{KUBE_VARIABLE, Kube};
pub use manual::{blocks, commands};
pub use nvml::{FakeNvml, REAL_SAMPLE};
pub use programs::{build, cargo};
use tempfile::TempDir;
pub use vm::{Cgroups, GUEST_VARIABLE, Outcome, Vm};
pub use web::{browse, certify};

pub const NODES: [&str; 4] = ["gpu020", "gpu028", "gpu029", "gpu030"];
/// Names the tree that holds another release of Slurm than this system's.
pub const ROOTFS_VARIABLE: &str = "NODEMEDIC_LAB_ROOTFS";
/// Slurm otherwise starts batch jobs in passes three seconds apart.
pub const BRISK: &str = "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1";
const PATIENCE: Duration = Duration::from_secs(150);

#[derive(Clone, Debug, Default)]
pub struct Setup<'a> {
    pub agent: Option<&'a Path>,
    /// More lines for slurm.conf.
    pub conf: &'a [&'a str],
    /// Beside [`NODES`].
    pub more_nodes: usize,
    pub accounting: bool,
    pub configless: bool,
}

pub struct Lab {
    pub nodes: Vec<&'static str>,
    dir: TempDir,
    outer: Child,
    /// The pid, as we see it, of the namespaces' first process.
    init: String,
}

impl Lab {
    pub fn start(setup: Setup) -> Self {
        let dir = tempfile::Builder::new().prefix("lab").tempdir_in("/tmp").unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let log = File::create(dir.path().join("start.log")).unwrap();
        let flag = |on: bool| u8::from(on).to_string();
        let more = (0..setup.more_nodes).map(|number| &*format!("n{number:03}").leak());
        let nodes: Vec<_> = NODES.into_iter().chain(more).collect();
        let outer = Command::new("unshare")
            .args("--net --pid --mount --uts --ipc --fork --kill-child --mount-proc".split(' '))
            .args(["bash", "-c", include_str!("../scripts/cluster.sh")])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin")
            .env("RUN", dir.path())
            .env("NODES", nodes.join(" "))
            .env("AGENT", setup.agent.unwrap_or(Path::new("")))
            .env("ROOTFS", std::env::var_os(ROOTFS_VARIABLE).unwrap_or_default())
            .env("EXTRA", setup.conf.join("\n"))
            .env("ACCOUNTING", flag(setup.accounting))
            .env("CONFIGLESS", flag(setup.configless))
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut lab = Self { nodes, dir, outer, init: String::new() };
        let ready = lab.path("ready");
        until("the lab starts", || {
            assert!(lab.outer.try_wait().unwrap().is_none(), "the lab did not start");
            ready.exists()
        });
        let children =
            Command::new("pgrep").args(["-P", &lab.outer.id().to_string()]).output().unwrap();
        lab.init = String::from_utf8(children.stdout).unwrap().trim().into();
        lab.record_job_ends();
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Runs a script on `node`, or else beside the controller. `$RUN` is the lab's directory.
    pub fn output(&self, node: Option<&str>, user: &str, script: &str) -> Output {
        let mut command = Command::new("nsenter");
        command.env_clear().env("RUN", self.dir.path());
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin", self.path("bin").display()));
        command.args(["-t", &self.init, "--net", "--pid", "--mount", "--uts", "--ipc"]);
        if let Some(node) = node {
            command.args([
                "nsenter",
                "--mount",
                "--uts",
                "-t",
                self.read(&format!("pid/node-{node}")).trim(),
            ]);
        }
        command.args(["setpriv", "--init-groups", "--reuid", user, "--regid", user]);
        command.args(["sh", "-ec", &format!("cd $RUN/work; {script}")]).output().unwrap()
    }

    /// One of this machine's programs, on the lab's network. It ends with the lab.
    pub fn beside(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["-t", &self.init, "--net", "--pid", program]).current_dir(self.dir.path());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// As [`Lab::output`], for a script that must succeed.
    #[track_caller]
    pub fn run(&self, node: Option<&str>, user: &str, script: &str) -> String {
        let output = self.output(node, user, script);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    /// Runs a script as the administrator.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(None, "root", script)
    }

    /// Adds a script to Prolog, Epilog, TaskProlog or RebootProgram. They run in order of name.
    pub fn hook(&self, kind: &str, name: &str, body: &str) {
        // Written aside and renamed, since a job may run it at any moment.
        let draft = self.path(&format!("hooks/{kind}.d/.draft"));
        let script = format!("#!/bin/sh\nRUN={}\n{body}\n", self.dir.path().display());
        // By a child: were the file open here, another test's fork could keep it busy.
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$1" >"$0"; chmod 755 "$0""#]).arg(&draft).arg(script);
        assert!(write.status().unwrap().success());
        fs::rename(&draft, draft.with_file_name(name)).unwrap();
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            if !self.init.is_empty() {
                let state = self.output(
                    None,
                    "root",
                    "sinfo -N -o '%N %T %E'; squeue -t all | head -40; sinfo -T",
                );
                eprintln!("{}", String::from_utf8_lossy(&state.stdout));
            }
            let agents = NODES.map(|node| format!("log/agent-{node}.log"));
            for name in ["start.log", "log/slurmctld.log"]
                .into_iter()
                .chain(agents.iter().map(String::as_str))
            {
                let text = self.read(name);
                let lines: Vec<&str> = text.lines().collect();
                eprintln!("--- {name}\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
            }
        }
        drop(self.outer.stdin.take());
        if self.init.is_empty() {
            let _ = self.outer.kill();
        }
        let _ = self.outer.wait();
    }
}

/// Waits far longer than any step needs, so that a slow machine fails no test.
#[track_caller]
pub fn until(what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Each look starts processes, which take the CPU from what is being waited for.
        std::thread::sleep(
            (began.elapsed() / 5).clamp(Duration::from_millis(300), Duration::from_secs(1)),
        );
    }
}

/// Gives something that must not happen the time in which it would.
pub fn linger(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}
