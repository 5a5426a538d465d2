//! Beside a real Slurm on cgroup v2, with its own fence off and on.

use lab::{Cgroups, Vm, linger, until};

use super::*;

const ENFORCE: &str = "isolation.mode = 'enforce'\n";
const KILLING: &str = "isolation.mode = 'enforce'\nisolation.leftovers.kill = true";
const ENFORCED: &[(&str, &str)] =
    &[("logins", "enforced"), ("jobs", "enforced"), ("memory", "enforced")];
const OVERRIDE: &str = "CUDA_VISIBLE_DEVICES=0,1 try-gpus";
/// With no parent left, as a daemon is.
const SETSID: &str = "setsid --fork bash -c 'sleep 0.5; try-gpus'";

#[test]
fn where_slurm_fences_nothing_jobs_logins_and_cron_get_only_their_own() {
    let rig = Rig::boot(Cgroups::V2, "");
    rig.start_slurm("CgroupPlugin=cgroup/v2\nConstrainRAMSpace=yes\n");
    rig.configure("", &[("logins", "observing"), ("jobs", "observing")]);
    let (alice, bob, cron) = (rig.login("alice"), rig.login("bob"), rig.cron("bob"));

    observing_closes_nothing_and_the_audit_says_so(&rig, &alice, &cron);
    rig.configure(ENFORCE, ENFORCED);
    assert_eq!([alice.gpus(), bob.gpus(), cron.gpus()], [NEITHER; 3]);
    assert_has(&bob.diagnosis("isolation/gpu-closed"), "in a login, which has no GPU");

    let (first, second) = (rig.job("first", "alice"), rig.job("second", "bob"));
    let all_is_fenced = || {
        assert_eq!([first.run(OVERRIDE), first.run(SETSID), alice.gpus()], [FIRST; 3]);
        assert_eq!(
            [second.run(OVERRIDE), second.run(SETSID), bob.gpus(), cron.gpus()],
            [SECOND; 4]
        );
        assert_eq!((rig.sh("try-gpus").as_str(), rig.gates()), (BOTH, 1));
    };
    all_is_fenced();
    assert_eq!(second.run("echo $SLURM_JOB_GPUS $CUDA_VISIBLE_DEVICES"), "1 0", "it is renumbered");
    rig.await_findings(&[]);
    let account = rig.sh(&format!("nodemedic isolation status {}", second.run("echo $PPID")));
    assert_has(&account, "/dev/nvidia0: closed, since it was not given to job");
    assert_has(&account, "/dev/nvidia1: open, since it was given to job");
    assert_has(
        &rig.get("/metrics").1,
        r#"nodemedic_isolation_state{feature="jobs",state="enforced"} 1"#,
    );
    assert!(rig.json("/v1/status")["isolation"]["refusals"]["nvidia0"].as_u64() >= Some(5));

    assert_eq!(alice.run(HOG), "137");
    assert_has(&alice.diagnosis("memory/login-limit"), "at the limit of 200 MiB for your logins");
    assert_eq!(second.run(HOG), "0", "a job has its own limit, and lives");

    rig.kill_agent();
    rig.sh("systemctl daemon-reexec");
    all_is_fenced();
    assert_eq!(
        second.run("srun bash -c 'echo $CUDA_VISIBLE_DEVICES; try-gpus'"),
        format!("0\n{SECOND}")
    );
    rig.sh("systemctl start nodemedic; systemctl restart nodemedic");
    rig.await_states(ENFORCED);
    all_is_fenced();

    rig.clear_queue();
    assert_eq!([alice.gpus(), bob.gpus(), cron.gpus()], [NEITHER; 3]);
    let entries =
        |map| format!("bpftool map dump pinned /sys/fs/bpf/nodemedic/nm_{map}_1 | tail -1");
    rig.await_output(&entries("grants"), "Found 0 elements");
    rig.await_output(&entries("fences"), "Found 3 elements");

    the_tasks_of_one_job_share_its_gpus(&rig);
    an_allocation_that_only_a_login_joins_is_fenced(&rig);
    a_job_runs_and_an_alert_is_raised_if_the_agent_hangs(&rig);
    release_lifts_everything_with_the_service_dead(&rig, &alice);
}

fn observing_closes_nothing_and_the_audit_says_so(rig: &Rig, alice: &Puppet, cron: &Puppet) {
    let job = rig.job("first", "bob");
    assert_eq!([job.run(OVERRIDE), job.run(SETSID), alice.gpus(), cron.gpus()], [BOTH; 4]);
    assert_eq!(alice.run(HOG), "0");
    assert_has(
        &rig.evidence("isolation/job-unfenced"),
        "can open 2; cgroup.conf needs `ConstrainDevices=yes`",
    );
    let holder = alice.spawn("exec sleep 600 <>/dev/nvidia1");
    assert_has(
        &rig.evidence("isolation/stray-use"),
        &format!("sleep (pid {holder}) of uid 1000, in a login"),
    );
    assert_has(&rig.output("nodemedic check").stdout, "ConstrainDevices=yes");

    let plan = rig.sh("nodemedic isolation plan");
    for part in [
        "/system.slice/cron.service",
        "user-1000.slice: from no limit to 200 MiB",
        "has /dev/nvidia1 open",
    ] {
        assert_has(&plan, part);
    }
    assert_eq!(rig.traces(), "");
    rig.sh(&format!("kill {holder}"));
    rig.clear_queue();
}

fn the_tasks_of_one_job_share_its_gpus(rig: &Rig) {
    let run = |options: &str| rig.sh(&by("alice", &format!("srun {options} try-gpus")));
    assert_eq!(run("-n2 --gpus-per-task=1"), [BOTH; 2].join("\n"));
    assert_eq!(run("-n2 --gres=gpu:1"), [FIRST; 2].join("\n"));
    assert_eq!(run("-n1"), NEITHER);
    rig.await_findings(&[]);
}

fn an_allocation_that_only_a_login_joins_is_fenced(rig: &Rig) {
    rig.sh(&by("bob", "salloc --no-shell --gres=gpu:1"));
    rig.await_output("nodemedic isolation status | grep -c 'fenced by nodemedic'", "1");
    rig.sh("cp -r /etc/pam.d /root; sed -i /pam_systemd/d /etc/pam.d/common-session
        echo 'account required pam_slurm_adopt.so' >>/etc/pam.d/sshd");
    let seen = rig.sh(&format!("{} 'grep -o step_extern /proc/self/cgroup; try-gpus'", ssh("bob")));
    assert_eq!(seen, format!("step_extern\n{FIRST}"));
    rig.sh("cp /root/pam.d/* /etc/pam.d");
    rig.clear_queue();
}

fn a_job_runs_and_an_alert_is_raised_if_the_agent_hangs(rig: &Rig) {
    let signal =
        |name| rig.sh(&format!("kill -{name} $(systemctl show --value -p MainPID nodemedic)"));
    signal("STOP");
    let job = rig.job("first", "alice");
    signal("CONT");
    assert_has(&rig.sh("journalctl -t nodemedic -p warning"), "starts with no fence");
    assert_has(&rig.evidence("isolation/job-unfenced"), "can open");
    assert_eq!(job.gpus(), BOTH, "a fence that comes late would cut it off from its own GPU");
    rig.await_output("nodemedic history | grep -c 'no fence'", "1");
    rig.clear_queue();
}

fn release_lifts_everything_with_the_service_dead(rig: &Rig, alice: &Puppet) {
    rig.kill_agent();
    // This slice starts with the drop-in's limit, and the agent never sees it.
    rig.sh("useradd -m carol");
    assert_eq!(rig.login("carol").run(&format!("try-gpus; {HOG}")), format!("{NEITHER}\n137"));
    assert_has(&rig.output("nodemedic isolation status").stderr, "still in force");
    assert_has(&alice.run("nodemedic isolation release"), "only root");

    rig.write("/etc/nodemedic/conf.d/broken.toml", "[isolation");
    assert_has(&rig.sh("nodemedic isolation release"), "Lifted the gate, the limits on logins.");
    assert_eq!([alice.gpus(), alice.run(HOG)], [BOTH, "0"]);
    rig.await_no_traces();

    rig.sh("rm /etc/nodemedic/conf.d/broken.toml; systemctl start nodemedic");
    rig.await_states(&[("logins", "released")]);
    assert_eq!(rig.traces(), "");
    rig.configure(ENFORCE, ENFORCED);
    assert_eq!(alice.gpus(), NEITHER);

    // As the manual says to remove it, here with the service running.
    rig.sh("nodemedic isolation release; sleep 3; systemctl disable --now nodemedic; systemctl daemon-reload");
    rig.await_no_traces();
}

#[test]
fn slurms_own_fence_holds_beside_ours_and_leftovers_are_removed() {
    let rig = Rig::boot(Cgroups::V2, "drain.mode = 'enforce'");
    rig.start_slurm("CgroupPlugin=cgroup/v2\nConstrainDevices=yes\n");
    rig.configure("", &[("leftovers", "observing")]);
    let alice = rig.login("alice");
    the_audit_finds_the_pam_hole(&rig);
    without_killing_a_leftover_is_only_reported(&rig, &alice);
    rig.configure(ENFORCE, ENFORCED);
    a_leftover_is_left_beside_an_unseen_job(&rig, &alice);

    let (first, second) = (rig.job("first", "alice"), rig.job("second", "bob"));
    assert_eq!([first.run(OVERRIDE), second.run(OVERRIDE), alice.gpus()], [FIRST, SECOND, FIRST]);
    assert_eq!(second.run("echo $CUDA_VISIBLE_DEVICES"), "0");
    let status = rig.sh("nodemedic isolation status");
    assert!(status.contains("of bob: /dev/nvidia1") && !status.contains("fenced by"), "{status}");
    rig.await_findings(&["isolation/no-memory-limit warn"]);
    assert_has(&rig.evidence("isolation/no-memory-limit"), "`ConstrainRAMSpace=yes`");

    // Slurm reads this only when it starts, so its numbers now seem to mean the other GPUs.
    rig.write("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia0\n");
    rig.configure(KILLING, ENFORCED);
    assert_eq!(alice.gpus(), FIRST, "Slurm's fence is believed before its numbers");
    rig.write("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-1]\n");

    let stubborn = alice.spawn("trap '' TERM; exec sleep 600 <>/dev/nvidia0");
    let (bystander, neighbour) =
        (alice.spawn("exec sleep 600"), second.spawn("exec sleep 600 <>/dev/nvidia1"));
    let daemon = rig.sh("sleep 600 <>/dev/nvidia0 >/dev/null 2>&1 & echo $!");
    first.send("exit");
    until("the leftover is gone", || !rig.succeeds(&format!("kill -0 {stubborn}")));
    assert_has(
        &alice.diagnosis("isolation/leftover"),
        &format!("sleep (pid {stubborn}) was killed"),
    );
    rig.sh(&format!("for pid in {bystander} {neighbour} {daemon}; do kill $pid; done"));

    the_audit_finds_a_program_that_hides_slurms(&rig, &second);
    rig.clear_queue();
    an_unkillable_leftover_drains_the_node_until_it_is_gone(&rig, &alice);
    gpu_memory_is_polled_and_must_come_back(&rig);
}

fn the_audit_finds_the_pam_hole(rig: &Rig) {
    rig.await_findings(&[]);
    rig.sh("echo 'account required pam_slurm_adopt.so' >>/etc/pam.d/sshd");
    assert_has(
        &rig.evidence("isolation/pam-systemd"),
        "`session optional pam_systemd.so` from /etc/pam.d/common-session",
    );
    rig.sh("sed -i /pam_slurm_adopt/d /etc/pam.d/sshd");
}

/// Returns its pid, once both graces would be over.
fn outlast_a_job(rig: &Rig, alice: &Puppet) -> String {
    let job = rig.job("first", "alice");
    let holder = alice.spawn("exec sleep 600 <>/dev/nvidia0");
    job.send("exit");
    assert_has(
        &rig.evidence("isolation/leftover"),
        &format!("sleep (pid {holder}) still holds /dev/nvidia0"),
    );
    linger(12);
    assert_eq!(rig.sh("sinfo -h -o %T"), "idle");
    holder
}

fn without_killing_a_leftover_is_only_reported(rig: &Rig, alice: &Puppet) {
    let holder = outlast_a_job(rig, alice);
    rig.sh(&format!("kill {holder}"));
    rig.await_findings(&[]);
}

fn a_leftover_is_left_beside_an_unseen_job(rig: &Rig, alice: &Puppet) {
    let holder = outlast_a_job(rig, alice);
    // Her next job begins unseen, and the login may be working for that.
    rig.kill_agent();
    let _job = rig.job("first", "alice");
    rig.configure(KILLING, ENFORCED);
    rig.await_findings(&["isolation/no-memory-limit warn"]);
    rig.sh(&format!("grep -q sleep /proc/{holder}/cmdline; kill {holder}"));
    rig.clear_queue();
    rig.await_findings(&[]);
}

fn the_audit_finds_a_program_that_hides_slurms(rig: &Rig, job: &Puppet) {
    let leaf = job.run("cut -d: -f3 /proc/self/cgroup");
    // Any program will do, and ours lets this job through.
    let gate = "$(bpftool prog show name nodemedic_gate | sed -n '1s/:.*//p')";
    rig.sh(&format!("bpftool cgroup attach /sys/fs/cgroup{leaf} device id {gate} multi"));
    assert_eq!(job.gpus(), BOTH);
    assert_has(
        &rig.evidence("isolation/fence-hidden"),
        "hides the one that denies it /dev/nvidia0",
    );
}

fn an_unkillable_leftover_drains_the_node_until_it_is_gone(rig: &Rig, alice: &Puppet) {
    let disk = Vm::SPARE_DISK;
    rig.sh(&format!(
        "mkdir /q; mkfs.ext4 -q /dev/{disk}; mount /dev/{disk} /q; chmod 777 /q; fsfreeze -f /q"
    ));
    let job = rig.job("first", "alice");
    alice.spawn("exec touch /q/file <>/dev/nvidia0");
    job.send("exit");
    rig.await_output("sinfo -h -o %T", "drained");
    assert_has(
        &rig.sh("sinfo -h -o %E"),
        "nodemedic: isolation/unkillable: A leftover process holds a GPU",
    );
    rig.sh("fsfreeze -u /q");
    until("it clears", || {
        rig.findings()
            .iter()
            .all(|it| !it.contains("unkillable") || rig.succeeds("nodemedic recheck"))
    });
    rig.await_output("sinfo -h -o %T", "idle");
}

fn gpu_memory_is_polled_and_must_come_back(rig: &Rig) {
    let mut report = rig.fake_nvml();
    let settings =
        |kill| format!("{ENFORCE}isolation.gpu_memory = {{ limit = '1GiB', kill = {kill} }}");
    rig.configure(&settings(false), &[("gpu_memory", "enforced")]);
    let job = rig.job("first", "alice");
    let pid: u32 = job.spawn("exec sleep 600").parse().unwrap();
    report(&|state| {
        state["gpus"][0]["memory_used"] = (3u64 << 30).into();
        state["gpus"][0]["processes"] = serde_json::json!([{ "pid": pid, "bytes": 3u64 << 30 }]);
    });
    assert_has(
        &rig.evidence("isolation/gpu-memory-limit"),
        "used 3 GiB of /dev/nvidia0, over its limit of 1 GiB",
    );
    assert_has(&job.run("doctor env"), "no hard cap");
    linger(3);
    assert_eq!(rig.sh("squeue -h -o %T"), "RUNNING");

    rig.configure(&settings(true), &[]);
    rig.await_output("squeue -h", "");
    // The driver goes on crediting the memory to a process that is dead.
    assert_has(&rig.evidence("isolation/gpu-memory-stuck"), "3 GiB of /dev/nvidia0 is still used");
    rig.await_output("sinfo -h -o %T", "drained");
}
