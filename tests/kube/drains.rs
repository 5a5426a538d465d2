//! Taints and cordons, and whose they are.

use lab::{linger, until};
use nix::sys::signal::Signal;

use crate::{Cluster, MANUAL};

const OURS: &str = "nodemedic/drained";

#[test]
fn a_faulty_node_is_tainted_within_the_budget_and_returns_even_after_a_wipe() {
    let cluster = Cluster::start();
    cluster.kubectl("taint node gpu030 theirs=1:PreferNoSchedule");
    let (other, mut agent) = (cluster.agent("gpu020", ""), cluster.agent("gpu030", ""));
    agent.set_faulty(true);
    cluster.await_bars("gpu030", &["theirs", OURS]);
    until("the condition follows", || cluster.condition("gpu030") == "True HostFileWrong");
    let [look] = lab::commands(MANUAL, "What you see");
    until("the events follow", || cluster.follow(&look).contains("Drained"));
    let seen = cluster.follow(&look);
    println!("{seen}");
    assert!(seen.contains("nodemedic: host/file-wrong") && !seen.contains("gpu020"), "{seen}");

    other.set_faulty(true);
    other.await_event("over_budget", "1 of 2 nodes drained");
    assert!(cluster.bars("gpu020").is_empty());

    agent.end(Signal::SIGKILL);
    std::fs::remove_dir_all(agent.path("state")).unwrap();
    cluster.launch(&mut agent, "gpu030");
    agent.await_event("adopted", "");
    linger(3);
    assert_eq!(cluster.bars("gpu030"), ["theirs", OURS]);
    agent.set_faulty(false);
    cluster.await_bars("gpu030", &["theirs"]);
    cluster.await_bars("gpu020", &[OURS]);
    assert_eq!(other.events("scheduler_error"), [""; 0]);
    assert_eq!(agent.events("scheduler_error"), [""; 0]);

    drop((agent, other));
    let restart = MANUAL.split('`').find(|it| it.contains("rollout restart")).unwrap();
    assert!(cluster.follow(restart).contains("restarted"));
    let [remove] = lab::commands(MANUAL, "Removing");
    // With no namespace controller, the namespace would never go.
    cluster.follow(&remove.replace("kubectl delete", "kubectl delete --wait=false"));
    assert!(cluster.bars("gpu020").is_empty() && cluster.condition("gpu020").is_empty());
    assert!(!cluster.get("nodes").to_string().contains("nodemedic/"));
}

#[test]
fn a_persons_cordon_or_resume_stands() {
    let cluster = Cluster::start();
    let agent = cluster.agent("gpu030", "drain_by = 'cordon'");
    agent.set_faulty(true);
    cluster.await_bars("gpu030", &["cordon"]);
    agent.set_faulty(false);
    cluster.await_bars("gpu030", &[]);

    agent.set_faulty(true);
    cluster.await_bars("gpu030", &["cordon"]);
    until("it has read its cordon back", || agent.events("drained").len() == 2);
    cluster.kubectl("uncordon gpu030");
    agent.run("recheck");
    until("our marks are cleared", || {
        cluster.get("node gpu030")["metadata"]["labels"][OURS].is_null()
    });
    linger(5);
    assert!(cluster.bars("gpu030").is_empty());

    // A person makes our cordon theirs while the agent is not looking.
    agent.set_faulty(false);
    until("it has cleared", || cluster.condition("gpu030") == "False Healthy");
    agent.set_faulty(true);
    cluster.await_bars("gpu030", &["cordon"]);
    agent.signal(Signal::SIGSTOP);
    cluster.kubectl("uncordon gpu030");
    cluster.kubectl("cordon gpu030");
    agent.signal(Signal::SIGCONT);
    agent.set_faulty(false);
    until("it has cleared", || cluster.condition("gpu030") == "False Healthy");
    agent.run("recheck");
    linger(8);
    assert_eq!(cluster.bars("gpu030"), ["cordon"]);
}
