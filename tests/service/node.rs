//! One agent, in a directory of its own.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};

use lab::until;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_nodemedic");

/// A configuration in a directory of its own, and the service once it is started.
pub struct Node {
    pub dir: tempfile::TempDir,
    pub service: Option<Child>,
}

impl Node {
    pub fn new(settings: &str) -> Self {
        let node = Self { dir: tempfile::tempdir().unwrap(), service: None };
        node.configure(settings);
        node
    }

    pub fn running(settings: &str) -> Self {
        let mut node = Self::new(settings);
        node.start(&[]);
        node.await_readings();
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The limits are such that no machine is found wanting.
    pub fn configure(&self, settings: &str) {
        let dir = self.dir.path().display();
        let own = format!(
            "state_dir = '{dir}/state'\nsocket = '{dir}/agent.sock'\nhttp.listen = '127.0.0.1:0'\n\
             scheduler.kind = 'none'\nchecks.load.max_per_cpu = 100\n\
             checks.disk.min_free_percent = 0\nchecks.memory.min_available_percent = 0\n\
             checks.only = ['memory', 'disk', 'load']\n"
        );
        fs::write(self.path("config.toml"), own).unwrap();
        fs::create_dir_all(self.path("conf.d")).unwrap();
        fs::write(self.path("conf.d/test.toml"), settings).unwrap();
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(words.split(' ')).arg("--config").arg(self.path("config.toml"));
        command.env_clear().current_dir("/");
        command
    }

    pub fn start(&mut self, environment: &[(&str, &str)]) {
        self.spawn(self.command("run").envs(environment.iter().copied()));
    }

    pub fn spawn(&mut self, service: &mut Command) {
        let log = File::create(self.path("log")).unwrap();
        self.service = Some(service.stderr(log).spawn().unwrap());
        until("it serves", || self.log().contains("started in"));
    }

    /// On a slow machine, the service begins to answer before every check has reported.
    pub fn await_readings(&self) {
        let has_all = || !self.json("status")["checks"].to_string().contains("not read yet");
        // What HTTP serves is renewed after each answer on the socket.
        until("every check has reported", || has_all() && has_all());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.service.as_ref().unwrap().id().cast_signed()), signal).unwrap();
    }

    pub fn end(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.service.take().unwrap().wait().unwrap().code()
    }

    /// The exit status, and both output streams.
    pub fn run(&self, words: &str) -> (i32, String) {
        outcome(&mut self.command(words))
    }

    pub fn json(&self, words: &str) -> Value {
        let text = self.run(&format!("{words} --json")).1;
        let document: Value =
            serde_json::from_str(&text).unwrap_or_else(|_| panic!("not JSON: {text}"));
        assert_eq!(document["schema"], 1);
        document
    }

    /// The texts and details of the events of one kind.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let history = self.json("history -n 1000");
        let events = history["events"].as_array().unwrap().iter().filter(|it| it["kind"] == kind);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        events.map(|it| format!("{}: {}", text(&it["text"]), text(&it["detail"]))).collect()
    }

    #[track_caller]
    pub fn await_event(&self, kind: &str, words: &str) {
        until(&format!("{kind}: {words}"), || {
            self.events(kind).iter().any(|it| it.contains(words))
        });
    }

    /// Enforcing, with one check, which [`Node::set_faulty`] can fail. `settings` go with it.
    pub fn configure_drill(&self, settings: &str) {
        self.configure(&format!(
            "drain = {{ mode = 'enforce', retest_after = '1s' }}\nchecks.only = ['files', 'black-hole']\n\
             checks.files = {{ interval = '1s', fail_after = 1, required.'{}' = {{}} }}\n{settings}",
            self.path("needed").display()
        ));
        self.set_faulty(false);
    }

    pub fn set_faulty(&self, is_faulty: bool) {
        let file = self.path("needed");
        if is_faulty { fs::remove_file(file) } else { fs::write(file, "") }.unwrap();
    }

    pub fn address(&self) -> String {
        let log = self.log();
        log.split_once("serving http").unwrap().1.split('/').nth(2).unwrap().into()
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address()).unwrap()
    }

    /// The first line of the answer to one line.
    pub fn request(&self, socket: &str, line: &str) -> String {
        let mut stream = UnixStream::connect(self.path(socket)).unwrap();
        // It may refuse without reading.
        let _ = stream.write_all(format!("{line}\n").as_bytes());
        BufReader::new(stream).lines().next().and_then(Result::ok).unwrap_or_default()
    }

    /// A file that only its owner can read.
    pub fn write_secret(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o600)).unwrap();
    }

    pub fn reload(&self) {
        let reloads = || self.log().matches("the configuration, in").count();
        let before = reloads();
        self.signal(Signal::SIGHUP);
        until("it has reloaded", || reloads() > before);
    }

    /// The head and the body of the response.
    pub fn http(&self, request: &str, headers: &str) -> (String, String) {
        let (mut stream, mut response) = (self.connect(), String::new());
        write!(stream, "{request} HTTP/1.1\r\nHost: node\r\n{headers}\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.into(), body.into())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.service.is_some() {
            self.end(Signal::SIGKILL);
            if std::thread::panicking() {
                eprintln!("--- the agent\n{}", self.log());
            }
        }
    }
}

pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}
