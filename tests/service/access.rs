//! TLS, the token and the server's limits.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use lab::until;
use nix::sys::signal::Signal;

use crate::{Node, outcome};

const OLD: &str = "0123456789abcdef";
const NEW: &str = "fedcba9876543210";

fn with_token(file: impl AsRef<[u8]>) -> Node {
    let node = Node::new("");
    node.write_secret("token", file);
    let token = node.path("token");
    node.configure(&format!(
        "checks.disk.min_free_percent = 100\njobs.publish = true\nhttp.token_file = '{}'",
        token.display()
    ));
    node
}

fn code(node: &Node, route: &str, authorization: &str) -> u16 {
    let head = node.http(&format!("GET {route}"), &format!("Authorization: {authorization}\r\n")).0;
    head.split(' ').nth(1).unwrap().parse().unwrap()
}

/// What the server sends before it closes the connection.
fn last_words(mut stream: TcpStream) -> String {
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut said = Vec::new();
    if let Err(why) = stream.read_to_end(&mut said) {
        assert_eq!(why.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8(said).unwrap()
}

#[test]
fn without_the_token_only_the_probes_answer_and_say_little() {
    let mut node = with_token(OLD);
    node.start(&[]);
    node.await_readings();
    let wrong = ["", "Bearer", "Bearer ", OLD, &format!("Bearer {OLD}0"), "Bearer 0123", "Basic !"];
    for route in ["/", "/metrics", "/v1/status", "/v1/events", "/v1/jobs/1", "/other"] {
        assert_eq!(wrong.map(|shown| code(&node, route, shown)), [401; 7], "{route}");
        assert_ne!(code(&node, route, &format!("bearer {OLD}")), 401, "{route}");
    }
    assert_eq!(node.http("GET /livez", "").1, "ok\n");
    assert_eq!(node.http("GET /healthz", "").1, "degraded\n");
    let told = node.http("GET /healthz", &format!("Authorization: Bearer {OLD}\r\n")).1;
    assert!(told.contains("host/disk-full") && !node.log().contains(OLD), "{told}");
}

#[test]
fn a_reload_changes_the_tokens_and_a_bad_file_opens_nothing() {
    let mut node = with_token(OLD);
    node.start(&[]);
    let codes = || [OLD, NEW].map(|token| code(&node, "/metrics", &format!("Bearer {token}")));
    assert_eq!(codes(), [200, 401]);
    let from_windows = format!("\u{feff}# until May\r\n{OLD} \r\n\r\n{NEW}\r\n");
    let utf16: Vec<_> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, expected) in [(&utf16[..], [200, 200]), (NEW.as_bytes(), [401, 200])] {
        node.write_secret("token", file);
        node.reload();
        assert_eq!(codes(), expected);
    }
    node.write_secret("token", "");
    node.signal(Signal::SIGHUP);
    until("it objects", || node.findings("status").contains("agent/config-rejected"));
    assert_eq!(codes(), [401, 200]);
}

#[test]
fn a_token_that_protects_nothing_is_refused_and_not_repeated() {
    for (file, mode, complaint) in [
        (" \n", 0o600, "is empty"),
        ("# later\n", 0o600, "no token"),
        ("\n# ours\nhunter2", 0o600, "token:3: a token is 16 to"),
        ("Bearer 0123456789abcdef", 0o600, "with no space"),
        (OLD, 0o644, "every user can read it"),
    ] {
        let node = with_token(file);
        fs::set_permissions(node.path("token"), Permissions::from_mode(mode)).unwrap();
        let (status, said) = node.run("run");
        assert!(status == 1 && said.contains(complaint), "{said}");
        assert!(!said.contains(OLD) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn over_tls_it_serves_takes_a_new_certificate_and_names_a_bad_one() {
    let mut node = Node::new("");
    let dir = node.dir.path().to_owned();
    let pair = |cert: &str, key: &str| {
        format!("http.tls_cert = '{0}/{cert}'\nhttp.tls_key = '{0}/{key}'", dir.display())
    };
    lab::certify(&dir);
    for (settings, complaint) in [
        (pair("tls.crt", "ca.key"), "is not the key of the first certificate"),
        (pair("tls.key", "tls.crt"), "is not PEM text from BEGIN CERTIFICATE"),
        (pair("tls.crt", "tls.crt"), "has no private key"),
        (pair("absent", "tls.key"), "cannot read"),
        ("http.tls_key = '/a'".into(), "need each other"),
    ] {
        node.configure(&settings);
        let (status, said) = node.run("run");
        assert!(status == 1 && said.contains(complaint), "{said}");
    }

    node.configure(&pair("tls.crt", "tls.key"));
    node.start(&[]);
    let curl = |option: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "--cacert", "ca.crt"]).args(option.split(' '));
        outcome(curl.arg(format!("https://{}/livez", node.address())).current_dir(&dir))
    };
    assert_eq!(["--tls-max 1.2", "--tlsv1.3"].map(curl), [0, 0].map(|it| (it, "ok\n".into())));
    assert_eq!(node.http("GET /livez", "").1, "This port speaks TLS. Use https://.\n");
    assert_eq!(last_words(node.connect()), "");

    lab::certify(&dir);
    const UNTRUSTED: [i32; 2] = [35, 60];
    assert!(UNTRUSTED.contains(&curl("--tlsv1.3").0));
    node.reload();
    assert_eq!(curl("--tlsv1.3"), (0, "ok\n".into()));
}

#[test]
fn a_request_that_is_too_large_or_too_slow_is_cut_off() {
    let node = Node::running("http.timeout = '1h'");
    let answer = |request: &str| {
        let mut stream = node.connect();
        stream.write_all(request.as_bytes()).unwrap();
        last_words(stream)
    };
    let padded = |kibibytes: usize| {
        format!("GET /livez HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(kibibytes << 10))
    };
    assert!(answer(&padded(15)).starts_with("HTTP/1.1 200"));
    assert!(answer(&padded(17)).starts_with("HTTP/1.1 431"));
    assert!(
        answer("POST / HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n").starts_with("HTTP/1.1 405")
    );
    assert!(answer("\0\u{1} nonsense\r\n\r\n").starts_with("HTTP/1.1 400"));
    assert!(!answer("GET /livez HTTP/1.1\r\nX: never ends").contains("200 OK"));
}

#[test]
fn the_agent_holds_no_more_connections_than_its_cap() {
    let node = Node::running("http.max_connections = 4");
    let files = format!("/proc/{}/fd", node.service.as_ref().unwrap().id());
    let is_socket = |file: &fs::DirEntry| {
        fs::read_link(file.path()).is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
    };
    let sockets = || fs::read_dir(&files).unwrap().flatten().filter(is_socket).count();
    let before = sockets();
    let _idle: Vec<_> = (0..20).map(|_| node.connect()).collect();
    // It is accepted after all of those.
    assert_eq!(node.http("GET /livez", "").1, "ok\n");
    assert!(sockets() <= before + 4, "{} sockets, after {before}", sockets());
}
