//! Pods that got a node. Their statuses and events are written here, in the kubelet's words.

use super::*;

#[test]
fn pods_on_a_node() {
    let kube = Kube::start();
    kube.add_node("n1", json!({}), json!({}), json!({"cpu": "8", "memory": "32Gi"}));
    a_pod_that_was_killed_gets_the_cause_with_its_numbers(&kube);
    a_crash_is_explained_by_the_previous_log_and_a_pull_by_its_event(&kube);
    each_command_in_the_manual_finds_the_cause(&kube);
    a_wrong_name_a_refusal_and_a_silent_server_are_named(&kube);
}

fn each_command_in_the_manual_finds_the_cause(kube: &Kube) {
    run(kube, "train", json!({"phase": "Failed"}), ended("OOMKilled", 137), Value::Null);
    std::fs::write(kube.path("saved.txt"), kube.kubectl("describe pod train")).unwrap();
    std::fs::write(kube.path("previous.log"), "epoch 1\n").unwrap();
    let [block] = lab::commands(include_str!("../../../docs/doctor-pod.md"), "");
    for line in block.lines() {
        let script = format!(r#"doctor() {{ "$0" "$@"; }}; {line}"#);
        let mut shell = kube.command("alice", "sh");
        let output = shell.args(["-c", &script, env!("CARGO_BIN_EXE_doctor")]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains("kubernetes/oom-killed"), "{line}: {output:?}");
    }
}

fn ended(reason: &str, code: i32) -> Value {
    json!({"terminated": {"reason": reason, "exitCode": code,
        "startedAt": "2025-03-01T10:00:00Z", "finishedAt": "2025-03-01T10:05:00Z"}})
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

/// Returns the pod as it was created.
fn run(kube: &Kube, name: &str, mut status: Value, state: Value, last: Value) -> Value {
    let memory = json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "4Gi"}});
    let policy = if status["phase"] == "Failed" { "Never" } else { "Always" };
    let spec = json!({"nodeName": "n1", "activeDeadlineSeconds": 21_600, "restartPolicy": policy});
    let created = kube.create(&pod(name, memory, spec));
    status["containerStatuses"] = json!([{
        "name": "main", "image": "lab/train:v1", "imageID": "", "ready": state["running"].is_object(),
        "restartCount": if last.is_null() { 0 } else { 3 }, "state": state, "lastState": last,
    }]);
    kube.set_status(name, status);
    created
}

fn warn(kube: &Kube, pod: &Value, reason: &str, message: &str) {
    let Value::Object(about) = &pod["metadata"] else { panic!() };
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    kube.create(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "event-"},
        "involvedObject": {"kind": "Pod", "name": about["name"], "namespace": about["namespace"], "uid": about["uid"]},
        "type": "Warning", "reason": reason, "message": message, "source": {"component": "kubelet"},
        "firstTimestamp": now, "lastTimestamp": now, "count": 1,
    }));
}

fn a_pod_that_was_killed_gets_the_cause_with_its_numbers(kube: &Kube) {
    run(kube, "oom", json!({"phase": "Failed"}), ended("OOMKilled", 137), Value::Null);
    let found = diagnosis(kube, "oom", "kubernetes/oom-killed");
    says(&found["findings"][0], "a memory request of 2Gi and a limit of 4Gi");
    says(&found["findings"][0]["fix"], "8Gi");

    let message = "Pod was active on the node longer than the specified deadline";
    let status = json!({"phase": "Failed", "reason": "DeadlineExceeded", "message": message});
    run(kube, "late", status, ended("Error", 137), Value::Null);
    let found = diagnosis(kube, "late", "kubernetes/deadline-exceeded");
    assert_eq!(ids(&found).len(), 1);
    says(&found["findings"][0], "deadline of 6 h");

    for (name, message, id) in [
        (
            "fat",
            "The node was low on resource: memory. Threshold quantity: 100Mi, available: 80Mi. \
            Container main was using 3900Mi, request is 2Gi, has larger consumption of memory. ",
            "kubernetes/evicted-memory",
        ),
        (
            "messy",
            "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
            "kubernetes/evicted-storage",
        ),
    ] {
        let status = json!({"phase": "Failed", "reason": "Evicted", "message": message});
        run(kube, name, status, ended("ContainerStatusUnknown", 137), Value::Null);
        says(&diagnosis(kube, name, id)["findings"][0], message.trim());
    }

    // A real eviction, as a drain makes.
    run(kube, "drained", json!({"phase": "Running"}), json!({"running": {}}), Value::Null);
    assert!(ids(&answer(kube, "alice", "drained")).is_empty());
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}});
    std::fs::write(kube.path("eviction"), eviction.to_string()).unwrap();
    kube.kubectl("create --raw /api/v1/namespaces/class/pods/drained/eviction -f eviction");
    assert_eq!(ids(&answer(kube, "alice", "drained")), ["kubernetes/node-lost"]);

    let all = answer(kube, "alice", "");
    assert_eq!((all["pods"].as_array().unwrap().len(), ids(&all).len()), (5, 5));
}

fn a_crash_is_explained_by_the_previous_log_and_a_pull_by_its_event(kube: &Kube) {
    let back_off = waiting("CrashLoopBackOff", "back-off 40s restarting failed container=main");
    run(kube, "crash", json!({"phase": "Running"}), back_off, ended("Error", 1));
    let query = "previous=true&tailLines=2000";
    kube.set_log("crash", "main", query, "unable to retrieve container logs for containerd://1f");
    let found = diagnosis(kube, "crash", "kubernetes/crash-loop");
    assert_eq!(found["unchecked"][0]["what"], "the previous log of main");
    let log = "epoch 1\ntorch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n";
    kube.set_log("crash", "main", query, log);
    let found = answer(kube, "alice", "crash");
    let cause = &found["findings"][0];
    says(&cause["title"], "GPU");
    assert_eq!(
        (&cause["evidence"][0]["source"], &cause["evidence"][0]["line"]),
        (&json!("the previous log of main"), &json!(2))
    );

    let back_off = waiting("ImagePullBackOff", "Back-off pulling image \"lab/train:v1\"");
    let first = run(kube, "pull", json!({"phase": "Pending"}), back_off.clone(), Value::Null);
    diagnosis(kube, "pull", "kubernetes/image-pull-failed");
    warn(
        kube,
        &first,
        "Failed",
        "Failed to pull image \"lab/train:v1\": rpc error: code = NotFound desc = \
        failed to pull and unpack image \"lab/train:v1\": failed to resolve reference \"lab/train:v1\": lab/train:v1: not found",
    );
    diagnosis(kube, "pull", "kubernetes/image-not-found");

    // The events of an earlier pod of the same name do not count.
    kube.kubectl("delete pod pull --force");
    run(kube, "pull", json!({"phase": "Pending"}), back_off, Value::Null);
    assert_eq!(ids(&answer(kube, "alice", "pull")), ["kubernetes/image-pull-failed"]);

    let slow = run(
        kube,
        "slow",
        json!({"phase": "Pending"}),
        waiting("ContainerCreating", ""),
        Value::Null,
    );
    warn(
        kube,
        &slow,
        "FailedMount",
        "MountVolume.SetUp failed for volume \"data\" : mount failed: exit status 32",
    );
    diagnosis(kube, "slow", "kubernetes/mount-failed");
    let running = json!([{"name": "main", "image": "lab/train:v1", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}}]);
    kube.set_status("slow", json!({"phase": "Running", "containerStatuses": running}));
    assert!(ids(&answer(kube, "alice", "slow")).is_empty());
}

fn a_wrong_name_a_refusal_and_a_silent_server_are_named(kube: &Kube) {
    kube.create(&pod("train-1", json!({}), json!({})));
    let fails_with = |words, said| {
        let (status, text) = doctor(kube, "alice", words);
        assert!(status == 2 && text.contains(said), "{status} {text}");
    };
    fails_with("trian-1", "it has train-1");
    fails_with("train-1 -n kube-system", "kubernetes/forbidden");
    kube.signal_api_server("STOP");
    fails_with("train-1 --timeout=1", "no answer in 1 s");
}
