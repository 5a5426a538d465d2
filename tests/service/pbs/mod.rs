//! PBS Pro and Torque. No server can be installed, so `server.sh` stands for their commands.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use lab::{linger, until};
use nix::sys::signal::Signal;

use crate::{BINARY, Node, outcome};

const FAMILIES: [&str; 2] = ["pro", "torque"];
const HOSTS: [&str; 3] = ["n1", "n2", "n3"];

struct Server(tempfile::TempDir);

impl Server {
    fn new(family: &str) -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        for program in ["pbsnodes", "qmgr", "qstat"] {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/service/pbs/server.sh");
            symlink(script, server.path(program)).unwrap();
        }
        server.write(family, "");
        server.write("pbs.conf", &format!("PBS_HOME={}\n", server.0.path().display()));
        fs::create_dir(server.path("nodes")).unwrap();
        HOSTS.iter().for_each(|host| server.set(host, "free", ""));
        server
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    fn set(&self, host: &str, state: &str, comment: &str) {
        self.write(&format!("nodes/{host}"), &format!("{state}\n{comment}\n"));
    }

    /// Its state and comment.
    fn host(&self, host: &str) -> String {
        assert_eq!(fs::read_to_string(self.path("misuse")).ok(), None);
        fs::read_to_string(self.path(&format!("nodes/{host}"))).unwrap().trim().replace('\n', " ")
    }

    #[track_caller]
    fn await_host(&self, host: &str, start: &str) {
        until(&format!("{host} is {start}"), || self.host(host).starts_with(start));
    }

    fn agent(&self, host: &str, settings: &str) -> Node {
        let mut agent = self.configure(host, settings);
        agent.start(&[]);
        agent
    }

    fn configure(&self, host: &str, settings: &str) -> Node {
        let (agent, dir) = (Node::new(""), self.0.path().display());
        agent.configure_drill(&format!(
            "node_name = '{host}'\nscheduler = {{ kind = 'pbs', bin_dir = '{dir}', conf = '{dir}/pbs.conf' }}"
        ));
        fs::write(agent.path("conf.d/z.toml"), settings).unwrap();
        agent
    }
}

/// Runs the shipped script, with the arguments that pbs_mom gives.
fn hook(agent: &Node, name: &str, job: &str, status: &str) {
    let file = format!("{}/../systemd/pbs-{name}", env!("CARGO_MANIFEST_DIR"));
    let program = format!("{BINARY} --config {}", agent.path("config.toml").display());
    let script = fs::read_to_string(file).unwrap().replace("/usr/local/bin/nodemedic", &program);
    let all =
        [job, "root", "root", "train", "77", "ncpus=1", "walltime=00:00:01", "workq", "", status];
    let arguments = &all[..if name == "prologue" { 3 } else { all.len() }];
    let ran = outcome(Command::new("sh").args(["-c", &script, name]).args(arguments));
    assert_eq!(ran, (0, String::new()));
}

#[test]
fn a_faulty_host_goes_offline_and_returns_in_each_familys_own_flags() {
    for family in FAMILIES {
        let server = Server::new(family);
        let mut agent = server.agent("n1", "");
        agent.set_faulty(true);
        server.await_host("n1", "offline nodemedic: host/file-wrong: ");
        agent.end(Signal::SIGKILL);
        fs::remove_dir_all(agent.path("state")).unwrap();
        agent.start(&[]);
        agent.await_event("adopted", "");
        agent.set_faulty(false);
        server.await_host("n1", "free");

        agent.set_faulty(true);
        server.await_host("n1", "offline nodemedic: ");
        agent.await_event("drained", "");
        server.set("n1", "offline", "waiting for a new DIMM");
        agent.set_faulty(false);
        agent.run("recheck --wait");
        linger(3);
        assert_eq!(server.host("n1"), "offline waiting for a new DIMM");
    }
}

#[test]
fn hosts_that_fail_together_keep_to_the_budget() {
    for family in FAMILIES {
        let server = Server::new(family);
        let agents = HOSTS.map(|host| server.agent(host, ""));
        agents.iter().for_each(|agent| agent.set_faulty(true));
        until("two are over the budget", || {
            agents.iter().filter(|agent| !agent.events("over_budget").is_empty()).count() == 2
        });
        let offline = HOSTS.iter().filter(|host| server.host(host).starts_with("offline"));
        assert_eq!(offline.count(), 1);
    }
}

#[test]
fn an_outage_and_a_refusal_are_named_and_the_drain_follows() {
    for (family, (trouble, said)) in FAMILIES.into_iter().flat_map(|family| {
        [("down", "cannot connect to server"), ("unauthorized", "an operator of the PBS server")]
            .map(|it| (family, it))
    }) {
        let server = Server::new(family);
        server.write(trouble, "");
        let agent = server.agent("n1", "");
        agent.set_faulty(true);
        until(said, || agent.run("status").1.contains(said));
        assert_eq!(server.host("n1"), "free");
        fs::remove_file(server.path(trouble)).unwrap();
        server.await_host("n1", "offline nodemedic: ");
    }
}

#[test]
fn failed_jobs_are_recorded_and_drain_nothing() {
    let server = Server::new("pro");
    let agent = server.agent("n1", "");
    for task in 0..5 {
        hook(&agent, "prologue", &format!("12[{task}].head"), "");
        hook(&agent, "epilogue", &format!("12[{task}].head"), "1");
    }
    until("it warns", || agent.run("status").1.contains("node/quick-failures"));
    println!("{}\n{}", agent.run("status").1, agent.run("history --jobs").1);
    assert_eq!(agent.json("history --jobs")["jobs"].as_array().unwrap().len(), 5);
    linger(3);
    assert_eq!(server.host("n1"), "free");
}

#[test]
fn a_job_past_its_walltime_and_a_dead_mom_are_found() {
    let server = Server::new("torque");
    server.write(
        "job-7",
        "Job Id: 7.head\n    job_state = R\n    exec_host = n1/0\n    \
         Resource_List.walltime = 01:00:00\n    start_time = Mon Jun  1 10:00:00 2020\n",
    );
    let agent = server.agent(
        "n1",
        "[checks]\nonly = ['launch', 'services']\ninterval = '1s'\nlaunch.overdue_after = '1s'",
    );
    hook(&agent, "prologue", "7.head", "");
    for said in ["1 job long past the time limit: 7", "pbs_mom is not running"] {
        until(said, || agent.run("status").1.contains(said));
    }
    assert_eq!(server.host("n1"), "free");
}

/// The other tests must not see its pbs_mom.
#[test]
#[ignore = "needs root"]
fn in_namespaces_a_mom_that_runs_unheard_drains_the_host_if_it_is_required() {
    let server = Server::new("pro");
    server.set("n1", "state-unknown,down", "node down: communication closed");
    let required = "[checks]\nonly = ['services']\ninterval = '1s'\nservices.required.pbs_mom = {}";
    let mut agent = server.configure("n1", required);
    symlink("/bin/sleep", server.path("pbs_mom")).unwrap();
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]);
    unshare.arg(r#""$0" 600 & exec "$1" run --config "$2""#).arg(server.path("pbs_mom"));
    agent.spawn(unshare.arg(BINARY).arg(agent.path("config.toml")));
    agent.await_event("found", "pbs_mom runs, but the scheduler does not hear from it");
    server.await_host("n1", "offline nodemedic: host/service-down: ");
}

#[test]
fn the_hooks_to_add_go_beside_a_sites_own() {
    let server = Server::new("pro");
    fs::create_dir(server.path("mom_priv")).unwrap();
    server.write("mom_priv/epilogue", "#!/bin/sh\necho theirs\n");
    let agent = server.agent("n1", "");
    let commands = || {
        let printed = agent.command("config init --json").output().unwrap().stdout;
        let printed: serde_json::Value = serde_json::from_slice(&printed).unwrap();
        serde_json::from_value::<Vec<String>>(printed["setup"]["commands"].clone()).unwrap()
    };
    assert!(agent.run("config check --live").1.contains("ln -s /etc/nodemedic/pbs-prologue"));
    assert_eq!(outcome(Command::new("sh").args(["-ec", &commands().join("\n")])).0, 0);
    assert_eq!(
        fs::read_link(server.path("mom_priv/prologue")).unwrap().to_str(),
        Some("/etc/nodemedic/pbs-prologue")
    );
    assert_eq!(
        fs::read_to_string(server.path("mom_priv/epilogue")).unwrap(),
        "#!/bin/sh\n/etc/nodemedic/pbs-epilogue \"$@\" || :\necho theirs\n"
    );
    assert!(commands().iter().all(|it| !it.contains("epilogue")));
}
