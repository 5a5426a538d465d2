//! A site's own commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use lab::until;

use crate::Node;

fn with_plugin(script: &str, settings: &str) -> Node {
    Node::new(&format!(
        "checks.only = ['plugins']\n[plugins.site]\ncommand = ['/bin/sh', '-c', '''{script}''']\n{settings}"
    ))
}

#[test]
fn the_exit_status_and_the_output_decide() {
    for (script, settings, status, findings) in [
        ("echo OK", "", 0, ""),
        ("exit 1", "", 1, "host/plugin-failed warn"),
        ("exit 2", "", 2, "host/plugin-failed drain"),
        ("exit 2", "action = 'warn'", 1, "host/plugin-failed warn"),
        ("exit 3", "", 3, ""),
        ("exit 127", "action = 'drain'", 1, "agent/plugin-broken warn"),
        ("kill -9 $$", "exit = 0", 1, "agent/plugin-broken warn"),
        ("exit 1", "exit = 0", 2, "host/plugin-failed drain"),
        ("echo $A$HOME", "environment.A = '4'\nexpect = ['/^4$/', '!*error*']", 0, ""),
        ("echo 3", "expect = ['4']", 2, "host/plugin-failed drain"),
        ("sleep 600", "deadline = '1s'", 3, ""),
        ("head -c 9000000 /dev/zero; sleep 600 &", "", 0, ""),
    ] {
        let node = with_plugin(script, settings);
        assert_eq!(
            (node.run("check").0, node.findings("check").as_str()),
            (status, findings),
            "{script}"
        );
    }
}

#[test]
fn its_first_line_is_evidence_for_the_administrator_alone() {
    let mut node =
        with_plugin(r"printf '\033[2JFAN 3 at /secret | rpm=0\nmore\n'; exit 2", "interval = '1s'");
    node.start(&[]);
    node.await_health("503", "host/plugin-failed [site]");
    assert!(node.run("status").1.contains("> site: [2JFAN 3 at /secret\n"));
    assert!(
        ["/v1/status", "/v1/events", "/metrics", "/"]
            .iter()
            .all(|it| !node.http(&format!("GET {it}"), "").1.contains("secret"))
    );
}

#[test]
fn one_for_an_idle_node_says_that_it_needs_a_scheduler() {
    let mut node = with_plugin("exit 2", "when = 'idle'");
    node.start(&[]);
    let says_so = || node.http("GET /", "").1.contains("waits for a scheduler");
    until("it says so", says_so);
    assert_eq!(node.findings("status"), "");
}

#[test]
fn root_runs_no_program_that_others_can_change() {
    let node = Node::new("");
    let program = node.path("plugin");
    fs::copy("/bin/true", &program).unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o777)).unwrap();
    node.configure(&format!(
        "checks.only = ['plugins']\nplugins.site.command = ['{}']",
        program.display()
    ));
    assert_eq!(
        node.run("check").1.contains("other users can write"),
        nix::unistd::Uid::effective().is_root()
    );
    let by_name = |name: &str| {
        node.configure(&format!(
            "checks.only = ['plugins']\nplugins.site = {{ command = ['{name}'], environment.PATH = '.:{}' }}",
            node.path("").display()
        ));
        node.run("check").1
    };
    assert_eq!(
        by_name("plugin").contains("other users can write"),
        nix::unistd::Uid::effective().is_root()
    );
    assert!(by_name("true").contains("there is no true in"));
    for word in ["bin/plugin", "plugin -v"] {
        assert!(by_name(word).contains("a program's name or full path"));
    }
}

#[test]
fn the_health_hook_has_the_checks_run_now() {
    let mut node = Node::new("");
    let flag = node.path("flag");
    node.configure(&format!(
        "checks.only = ['files']\nchecks.interval = '1h'\nchecks.files.required.'{}' = {{}}",
        flag.display()
    ));
    node.start(&[]);
    node.await_readings();
    assert_eq!(node.findings("status"), "host/file-wrong warn");
    fs::write(flag, "").unwrap();
    node.hook("health", "");
    until("it has cleared", || node.findings("status").is_empty());
}

#[test]
fn await_ready_waits_for_the_required_checks_alone() {
    let node = Node::new("");
    let flag = node.path("flag");
    let settings = "checks.only = ['files', 'services']\nchecks.required_at_boot = ['files']\nchecks.services.required.absent = {}";
    node.configure(&format!("{settings}\nchecks.files.required.'{}' = {{}}", flag.display()));
    let (status, said) = node.run("await-ready --timeout 100ms");
    assert!(status == 2 && said.contains("host/file-wrong"), "{said}");
    fs::write(flag, "").unwrap();
    assert_eq!(
        (node.run("await-ready").0, node.findings("check").as_str()),
        (0, "host/service-down drain")
    );
}
