//! The manual's commands for an administrator, exactly as they are written. Those that need systemd
//! are in `tests/vm`, and those for Kubernetes in `tests/kube`.

use std::fs;
use std::path::Path;
use std::process::Command;

use lab::{blocks, commands};

use crate::{BINARY, outcome};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// A machine called gpu030, with a loopback network and its own /etc, /run and /var.
const MACHINE: &str = r#"
ip link set lo up; cp -a /etc etc; mount --bind etc /etc; echo 127.0.0.1 gpu030 >/etc/hosts
for dir in /run /var/lib /var/tmp; do mount -t tmpfs -o mode=755 none $dir; done
rm -rf /etc/nodemedic; mkdir /etc/nodemedic; : >/var/tmp/test-kmsg
printf '%s\n' "scheduler.kind = 'none'" "checks.only = ['kernel']" >/etc/nodemedic/config.toml
await() { for _ in $(seq 1500); do eval "$1" >/dev/null 2>&1 && return; sleep 0.1; done; false; }
start() { nodemedic run & await 'nodemedic status'; }
"#;

fn page(name: &str) -> String {
    fs::read_to_string(format!("{ROOT}/docs/{name}.md")).unwrap()
}

/// Returns all that the script prints.
#[track_caller]
fn follow(dir: &Path, script: &str) -> String {
    let path = format!("{}:/usr/sbin:/usr/bin", Path::new(BINARY).parent().unwrap().display());
    let mut shell = Command::new("unshare");
    shell.args("--net --mount --pid --fork --kill-child --mount-proc bash -ec".split(' '));
    shell.arg(MACHINE.to_owned() + script).current_dir(dir).env_clear().env("PATH", path);
    let (status, said) = outcome(&mut shell);
    assert_eq!(status, 0, "{script}\n{said}");
    said
}

/// Saves the page's first settings as a drop-in.
fn settings(page: &str) -> String {
    let toml = &blocks(page, "toml")[0];
    format!("mkdir -p /etc/nodemedic/conf.d; cat >/etc/nodemedic/conf.d/page.toml <<END\n{toml}END")
}

#[test]
#[ignore = "needs root and curl"]
fn in_namespaces_the_token_and_the_certificate_let_curl_in() {
    let (dir, http) = (tempfile::tempdir().unwrap(), page("http"));
    lab::certify(dir.path());
    let ([token, scrape], settings) = (commands(&http, "TLS and the token"), settings(&http));
    let script = format!("cp tls.* /etc/nodemedic\n{token}{settings}\nstart\n{scrape}");
    assert!(follow(dir.path(), &script).contains("\nnodemedic_healthy 1"));
}

#[test]
#[ignore = "needs root and curl"]
fn in_namespaces_a_rehearsed_xid_shows_in_a_terminal() {
    let (dir, log) = (tempfile::tempdir().unwrap(), page("kernel-log"));
    let ([rehearse], [look]) =
        (commands(&log, "Settings"), commands(&page("monitoring"), "The status page"));
    let script = format!(
        "{}\nstart >/dev/null 2>&1\n{rehearse}await 'nodemedic status | grep off-bus'\n{look}",
        settings(&log)
    );
    let said = follow(dir.path(), &script);
    assert!(said.contains("nvidia/fell-off-bus") && !said.contains("<html"), "{said}");
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_an_import_from_nhc_is_in_effect() {
    let (dir, [import]) = (tempfile::tempdir().unwrap(), commands(&page("nhc"), "Steps"));
    let script = format!(
        "mkdir -p /etc/nhc; echo '* || check_fs_mount_rw -f /scratch' >/etc/nhc/nhc.conf\n\
         {import}nodemedic config check --json"
    );
    assert!(follow(dir.path(), &script).contains("\"/scratch\""));
}

#[test]
fn every_example_of_settings_is_valid() {
    let (dir, mut count) = (tempfile::tempdir().unwrap(), 0);
    for file in fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|it| it.unwrap().path()) {
        // Their TOML is the doctor's.
        if file.ends_with("rules.md") || file.ends_with("site-packs.md") {
            continue;
        }
        for example in blocks(&fs::read_to_string(&file).unwrap(), "toml") {
            fs::write(dir.path().join("draft.toml"), example).unwrap();
            let mut check = Command::new(BINARY);
            let (status, said) =
                outcome(check.args(["config", "check", "draft.toml"]).current_dir(&dir));
            assert_eq!(status, 0, "{}: {said}", file.display());
            count += 1;
        }
    }
    assert!(count > 10);
}
