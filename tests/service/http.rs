//! The HTTP routes.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::{Node, outcome};

const WARNING: &str = "checks.disk.min_free_percent = 100\n";

#[test]
fn each_route_answers_and_none_takes_a_change() {
    let node = Node::running(WARNING);
    for (request, code, body) in [
        ("GET /healthz", 200, "degraded: host/disk-full"),
        ("GET /livez", 200, "ok"),
        ("GET /", 200, "/metrics"),
        ("GET /v1/status?x=1", 200, r#"{"schema":1,"#),
        ("GET /v1/events", 200, r#""kind":"started""#),
        ("GET /v1/jobs/1", 404, "No such route"),
        ("POST /healthz", 405, "read-only"),
    ] {
        let response = node.http(request, "");
        assert!(
            response.0.starts_with(&format!("HTTP/1.1 {code}")) && response.1.contains(body),
            "{response:?}"
        );
    }
    assert_eq!(node.http("GET /healthz", "").1.lines().count(), 1);
    assert!(!node.http("GET /", "Accept: */*\r\n").1.contains('<'));
}

#[test]
fn evidence_and_paths_are_served_only_if_the_site_asks() {
    for details in [false, true] {
        let node = Node::running(&format!("{WARNING}http.details = {details}"));
        let status = node.http("GET /v1/status", "").1;
        assert_eq!([r#""evidence":[{"#, r#""mount":"#].map(|it| status.contains(it)), [details; 2]);
        assert_eq!(node.http("GET /", "Accept: text/html\r\n").1.contains("<blockquote>"), details);
    }
}

/// With something to say in every metric.
fn eventful() -> Node {
    let mut node = Node::new("");
    let nvml = lab::FakeNvml::install(&node.path("nvml"), 2);
    let checks = "checks.only = ['memory', 'disk', 'load', 'nvidia', 'kernel']\n";
    node.configure(&format!("{WARNING}{checks}{}{}", nvml.setting(), node.fed_kernel_log()));
    node.start(&[]);
    node.feed("NVRM: Xid (PCI:0000:10:00): 13, x\nnvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20001, Non-fatal, x");
    lab::until("it has it all", || {
        ["sxids_total{", "gpu_info{"].iter().all(|it| node.http("GET /metrics", "").1.contains(it))
    });
    node
}

#[test]
fn the_manual_lists_every_metric() {
    let node = eventful();
    let (head, text) = node.http("GET /metrics", "Accept: application/openmetrics-text\r\n");
    assert!(head.contains("application/openmetrics-text") && text.ends_with("# EOF\n"));
    for (weight, given) in [("0.3", "text/plain"), ("0.5", "application/openmetrics-text")] {
        let accept = format!(
            "Accept: application/openmetrics-text;version=1.0.0;q={weight}, text/plain;q=0.4\r\n"
        );
        assert!(node.http("GET /metrics", &accept).0.contains(given), "{accept}");
    }
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let name = line.split(['{', ' ']).next().unwrap();
        assert!(include_str!("../../docs/metrics.md").contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_finds_no_fault_with_the_metrics() {
    let text = eventful().http("GET /metrics", "").1;
    assert!(text.contains(r#"nodemedic_finding{id="host/disk-full",action="warn"} 1"#), "{text}");
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_finds_that_the_alerts_pass_their_unit_tests() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus");
    for words in ["check config prometheus.yml", "test rules alerts.test.yml"] {
        let (status, said) =
            outcome(Command::new("promtool").args(words.split(' ')).current_dir(dir));
        assert_eq!(status, 0, "{said}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn in_a_browser_the_page_takes_the_token_and_shows_the_node() {
    const TOKEN: &str = "0123456789abcdef";
    let node = eventful();
    node.write_secret("token", TOKEN);
    let setting = format!("http.token_file = '{}'", node.path("token").display());
    std::fs::write(node.path("conf.d/token.toml"), setting).unwrap();
    node.reload();
    lab::until("the GPUs are read again", || node.run("status").1.contains("NVIDIA H200"));
    let page =
        lab::browse(node.dir.path(), &format!("http://any:{TOKEN}@{}/", node.address()), &[]);
    for text in
        ["is degraded</title>", "host/disk-full", "NVIDIA H200", ">nvidia<", "Xid 13 on GPU"]
    {
        assert!(page.contains(text), "{text} is not in {page}");
    }
    assert!(!page.contains("://") && !page.contains("<script"), "{page}");
}
