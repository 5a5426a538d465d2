//! The launch path: canaries that no failure prompted, device files, and jobs that will not end.

use lab::{BRISK, Lab, until};

use crate::{NONE, ONLY_GPU030, TRES, await_drain, setup};

/// Only gpu030 has an agent.
fn watching(settings: &str) -> Lab {
    let lab = Lab::start(setup(&[BRISK]));
    lab.install_hooks();
    let own = "checks.only = ['launch']\nchecks.interval = '1s'\ndrain.mode = 'enforce'\n";
    lab.agent("gpu030").configure(&format!("{own}{settings}"));
    lab.agent("gpu030").start();
    lab
}

#[test]
fn a_node_that_a_restart_of_slurmd_has_broken_is_found_before_any_job_meets_it() {
    let lab = watching("checks.launch.spread = '2s'");
    let agent = lab.agent("gpu030");
    agent.expect("canary_passed");
    agent.expect("released");
    lab.break_steps("gpu030");
    // The nodes share their processes here, so the agent sees a restart only once all have had one.
    lab::NODES.iter().for_each(|node| lab.restart_slurmd(node));
    await_drain(&lab);
    assert!(agent.events("test_planned")[1].contains("after a start of slurmd"));
    assert!(lab.reason("gpu030").contains(TRES) && lab.failed_runs() == 0);
}

#[test]
fn a_device_file_that_gres_conf_names_must_be_there() {
    let lab = watching("checks.launch.canary = false");
    let summary = || lab.agent("gpu030").ask("status")["checks"][0].clone();
    until("it has read gres.conf", || {
        summary()["summary"].as_str().unwrap().ends_with("4 device files")
    });
    assert_eq!(summary()["status"], "healthy");
    lab.sh("rm $RUN/dev/nvidia2");
    await_drain(&lab);
    assert!(lab.reason("gpu030").contains("node/device-file-missing"));
}

#[test]
fn a_job_that_will_not_end_only_warns() {
    let lab = watching("checks.launch = { canary = false, overdue_after = '2s' }");
    let agent = lab.agent("gpu030");
    lab.hook("Epilog", "1-stuck", "while [ ! -e $RUN/go ]; do /bin/sleep 0.2; done");
    let job = lab.submit("alice", ONLY_GPU030, "true");
    until("it warns", || {
        agent
            .finding("node/job-overdue")
            .is_some_and(|it| it["evidence"].to_string().contains(&job))
    });
    lab.sh("touch $RUN/go");
    until("it has cleared", || agent.finding("node/job-overdue").is_none());
    assert_eq!(lab.ever_drained(), NONE);
}

#[test]
fn a_daemon_that_is_older_than_its_binary_only_warns() {
    let lab = watching("checks.launch.canary = false");
    let agent = lab.agent("gpu030");
    // A copy stands in for slurmd, since the real binary is the machine's own.
    lab.sh("cp /bin/sleep $RUN/slurmd; setsid -f $RUN/slurmd 600 </dev/null >/dev/null 2>&1");
    lab.sh("kill -9 $(cat $RUN/pid/slurmd-gpu0*)");
    lab::linger(2);
    assert!(agent.finding("node/stale-daemon").is_none());
    lab.sh("cp /bin/sleep $RUN/new; mv $RUN/new $RUN/slurmd");
    until("it warns", || {
        agent.finding("node/stale-daemon").is_some_and(|it| it["action"] == "warn")
    });
}

#[test]
fn the_checks_of_a_healthy_node_ask_slurm_nothing() {
    let lab = Lab::start(setup(&[BRISK]));
    lab.sh(r#"mkdir $RUN/counting; for command in scontrol squeue sinfo; do
        printf '#!/bin/sh\necho "$0 $*" >>%s\nexec /usr/bin/%s "$@"\n' $RUN/calls $command >$RUN/counting/$command
        done; chmod +x $RUN/counting/*"#);
    let agent = lab.agent("gpu030");
    // How much memory is in use depends on what else runs on this machine.
    agent.configure(&format!(
        "checks.only = ['launch', 'hardware', 'services', 'memory', 'nvidia', 'amd', 'black-hole']\n\
         checks.interval = '1s'\nchecks.launch.canary = false\nchecks.memory.max_idle_percent = 100\n\
         scheduler.bin_dir = '{}'",
        lab.path("counting").display()
    ));
    agent.start();
    let launch = || {
        let checks = agent.ask("status")["checks"].as_array().unwrap().clone();
        checks.into_iter().find(|it| it["name"] == "launch").unwrap()
    };
    let await_readings = |readings| {
        for _ in 0..readings {
            let last = launch()["checked_at"].clone();
            until("it has run again", || launch()["checked_at"] != last);
        }
    };
    until("Slurm has described the node", || launch()["status"] == "healthy");
    await_readings(3);
    let at_start = lab.read("calls");
    await_readings(10);
    assert!(at_start.contains("scontrol show config"), "{at_start}");
    assert_eq!(lab.read("calls"), at_start);
}
