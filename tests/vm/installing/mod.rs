//! The packages, made from the programs that the tests have built.

mod contents;
mod lifecycle;

use std::path::Path;
use std::process::Command;

use lab::commands;
use tempfile::TempDir;

const INSTALLING: &str = include_str!("../../../docs/installing.md");
const ENFORCING: &str = include_str!("../../../docs/enforcing.md");

fn package(formats: &str, revision: u32) -> TempDir {
    let (out, doctor) = (tempfile::tempdir().unwrap(), lab::build("doctor"));
    let mut xtask = Command::new(lab::build("xtask"));
    xtask.args(["package", "--format", formats, "--revision", &revision.to_string()]);
    xtask.arg("--from").arg(doctor.parent().unwrap()).arg("--out").arg(out.path());
    assert!(xtask.status().unwrap().success());
    out
}

/// Runs a bash script on this machine, and returns all that it prints.
#[track_caller]
fn here(dir: &Path, script: &str) -> String {
    let script = format!("set -eo pipefail; exec 2>&1; {script}");
    let output = Command::new("bash").args(["-c", &script]).current_dir(dir).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    assert!(output.status.success(), "{script}: {text}");
    text
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}
