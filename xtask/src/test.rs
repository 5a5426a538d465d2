//! Runs every test that can run here, and names the rest.

use std::fs::File;
use std::io::{Seek, stdout};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use crate::{cargo, machine, succeed};

/// Each release of Slurm, with the Debian suite that has it.
const RELEASES: [(&str, &str); 2] = [("22.05", "bookworm"), ("24.11", "trixie")];
/// Each program, with the test that needs it.
const TOOLS: [(&str, &str); 7] = [
    ("/usr/share/lmod/lmod/libexec/lmod", "lmod_names"),
    ("chromium", "in_a_browser"),
    ("curl", "over_tls"),
    ("curl", "in_namespaces"),
    ("unshare --net --mount true", "in_namespaces"),
    ("promtool", "prometheus_finds"),
    ("systemd-analyze", "systemd_finds"),
];
/// For each release.
const LABS_PER_CPU: usize = 3;
const TEST: &str = "test --locked --workspace --no-fail-fast";

/// Cargo cannot take the default targets and named ones at once.
const BUILDS: [&str; 2] = ["--no-run", "--no-run --test *slurm --test vm --test kube"];

struct Suite {
    name: String,
    command: Command,
}

#[derive(Default)]
struct Plan {
    /// These run side by side, since most tests mostly wait.
    lanes: [Vec<Suite>; 3],
    /// It comes after those: a guest that is short of CPU takes more of it, and misses deadlines.
    guest: Option<Suite>,
    left_out: Vec<String>,
}

impl Suite {
    fn new(name: impl Into<String>, target: &str, threads: usize, filter: Option<&str>) -> Self {
        let mut command = cargo(&format!("{TEST} --test {target} -- --test-threads={threads}"));
        command.args(filter);
        Self { name: name.into(), command }
    }

    /// Returns its name if it fails.
    fn run(mut self) -> Option<String> {
        eprintln!("\nRunning {}", self.name);
        let began = Instant::now();
        let outcome = succeed(&mut self.command);
        eprintln!("Ran {} in {} s", self.name, began.elapsed().as_secs());
        outcome.err().map(|_| self.name)
    }
}

impl Plan {
    /// Installs all that the tests need. That must be over before a lab starts, since a package may
    /// replace a file that the lab has mounted over.
    fn prepare(filter: Option<&str>) -> Self {
        let (mut plan, lab) = (Self::default(), machine::prepare_lab());
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);

        let mut command = cargo(TEST);
        command.args(["--", "--include-ignored"]).args(filter);
        for (tool, test) in TOOLS {
            if machine::answer(&format!("{tool} --version")).is_none() {
                command.args(["--skip", test]);
                plan.left_out.push(format!("the tests that need {tool}, which does not run here"));
            }
        }
        plan.lanes[0].push(Suite { name: "the tests that need no Slurm".into(), command });

        // Each test starts a control plane of its own.
        let name = "the tests on kube-apiserver, etcd and kubectl";
        let suite = Suite::new(name, "kube", (cpus / 2).clamp(1, 4), filter);
        let kube = plan.given(suite, lab::KUBE_VARIABLE, machine::kubernetes());
        plan.lanes[1].extend(kube);

        for (lane, (release, debian)) in RELEASES.into_iter().enumerate() {
            let tree = lab.as_ref().map_err(|why| anyhow!("{why:#}"));
            let tree = tree.and_then(|()| machine::slurm_tree(release, debian));
            for (lane, program, target) in [(lane, "agent", "slurm"), (2, "doctor", "doctor-slurm")]
            {
                let name = format!("the {program}'s tests on Slurm {release}");
                let suite = Suite::new(name, target, (cpus * LABS_PER_CPU).min(16), filter);
                let tree = tree.as_ref().map(|it| it.clone().unwrap_or_default());
                let suite =
                    plan.given(suite, lab::ROOTFS_VARIABLE, tree.map_err(|why| anyhow!("{why:#}")));
                plan.lanes[lane].extend(suite);
            }
        }
        let suite = Suite::new("the tests on a real kernel", "vm", (cpus * 3 / 2).min(8), filter);
        plan.guest = plan.given(suite, lab::GUEST_VARIABLE, machine::guest_image());
        if cpus == 1 {
            plan.lanes[0] = std::mem::take(&mut plan.lanes).into_iter().flatten().collect();
        }
        plan
    }

    fn given(&mut self, mut suite: Suite, variable: &str, path: Result<PathBuf>) -> Option<Suite> {
        let path =
            path.inspect_err(|why| self.left_out.push(format!("{}, since {why:#}", suite.name)));
        suite.command.env(variable, path.ok()?);
        Some(suite)
    }
}

pub fn run(filter: Option<&str>) -> Result<()> {
    let build = || BUILDS.iter().try_for_each(|it| succeed(&mut cargo(&format!("{TEST} {it}"))));
    let (built, Plan { lanes: [shown, second, third], guest, left_out }) =
        side_by_side(build, || Plan::prepare(filter));
    built?;

    let hidden = || side_by_side(|| run_quietly(second), || run_quietly(third));
    let (hidden, mut failed) = side_by_side(hidden, || failures(shown));
    for lane in <[_; 2]>::from(hidden) {
        let (more, mut output) = lane?;
        output.rewind()?;
        std::io::copy(&mut output, &mut stdout())?;
        failed.extend(more);
    }
    failed.extend(guest.and_then(Suite::run));

    left_out.iter().for_each(|what| eprintln!("Left out: {what}."));
    ensure!(failed.is_empty(), "failures in {}", failed.join(", and in "));
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    ensure!(left_out.is_empty() || !in_ci, "with CI=true, nothing may be left out");
    eprintln!(
        "{}",
        if left_out.is_empty() { "Every test passed." } else { "Every other test passed." }
    );
    Ok(())
}

fn failures(lane: Vec<Suite>) -> Vec<String> {
    lane.into_iter().filter_map(Suite::run).collect()
}

/// Returns the failures, and a file with all that was printed.
fn run_quietly(mut lane: Vec<Suite>) -> Result<(Vec<String>, File)> {
    let output = tempfile::tempfile()?;
    for Suite { command, .. } in &mut lane {
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
    }
    Ok((failures(lane), output))
}

fn side_by_side<A: Send, B>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}
