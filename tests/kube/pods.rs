//! Pods as jobs, and their eviction.

use lab::{Kube, linger, until};
use serde_json::json;

use crate::{Cluster, MANUAL, now};

#[test]
fn only_the_replacements_of_two_owners_convict() {
    let cluster = Cluster::start();
    let agent = cluster.agent("gpu030", "");
    let lose = |namespace, job, number, fail: &dyn Fn(&str)| {
        cluster.kubectl("cordon gpu020");
        cluster.job(namespace, job, number);
        let pods = cluster.await_pods(job, "gpu030", number as usize);
        cluster.kubectl("uncordon gpu020");
        pods.iter().for_each(|pod| fail(pod));
        let replacements = cluster.await_pods(job, "gpu020", number as usize);
        replacements.iter().for_each(|pod| cluster.set_running(pod));
    };
    let crash = |pod: &str| {
        let end =
            json!({"exitCode": 1, "reason": "Error", "startedAt": now(), "finishedAt": now()});
        cluster.set_state(pod, "Failed", json!({"terminated": end}));
    };
    lose(Kube::NAMESPACE, "first", 2, &crash);
    lose(Kube::NAMESPACE, "second", 1, &crash);
    until("both have lived elsewhere", || agent.events("rerun_lived").len() == 2);
    linger(3);
    assert!(cluster.bars("gpu030").is_empty());

    cluster.kubectl("create namespace other");
    lose("other", "third", 1, &|pod| {
        cluster.set_status(pod, json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"}));
    });
    cluster.await_bars("gpu030", &["nodemedic/drained"]);
    let node = cluster.get("node gpu030");
    let reason = node["metadata"]["annotations"]["nodemedic/reason"].as_str().unwrap();
    assert!(reason.contains("node/reruns-live-elsewhere"), "{reason}");
    linger(5);
    assert_eq!(cluster.bars("gpu030"), ["nodemedic/drained"]);
    agent.run("recheck");
    cluster.await_bars("gpu030", &[]);
}

#[test]
fn eviction_needs_its_own_right_and_respects_budgets() {
    let cluster = Cluster::start();
    let agent = cluster.agent("gpu030", "evict = true");
    cluster.kubectl("cordon gpu020");
    for job in ["free", "guarded"] {
        cluster.job(Kube::NAMESPACE, job, 1);
        cluster.set_running(&cluster.await_pods(job, "gpu030", 1)[0]);
    }
    cluster.kubectl("run bare --image=lab/train:v1");
    cluster.kubectl("create pdb guard --selector=job-name=guarded --min-available=1");
    until("the budget is known", || cluster.get("pdb guard")["status"]["currentHealthy"] == 1);
    let leaving = || {
        let pods = cluster.get("pods -A");
        let pods = pods["items"].as_array().unwrap().iter().map(|it| &it["metadata"]);
        let leaving = pods.filter(|it| !it["deletionTimestamp"].is_null());
        leaving.map(|it| it["generateName"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };

    agent.set_faulty(true);
    agent.await_event("not_evicted", "cannot create resource \"pods/eviction\"");
    let [allow] = lab::commands(MANUAL, "Eviction");
    cluster.follow(&allow);
    agent.await_event("not_evicted", "disruption budget");
    agent.await_event("not_evicted", "class/bare: no controller");
    until("a pod leaves", || !leaving().is_empty());
    assert_eq!(leaving(), ["free-"]);
    cluster.kubectl("delete pdb guard");
    until("the other goes too", || leaving() == ["free-", "guarded-"]);
}
