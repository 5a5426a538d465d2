//! Faults that the checks find: the drain, the way back, and the records of jobs.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use lab::{BRISK, FakeNvml, Lab, Setup, linger, until};

use crate::{NONE, ONLY_GPU030, await_drain, await_service, setup};

const FATAL: &str =
    "NVRM: Xid (PCI:0000:10:00): 79, pid=1, name=python, GPU has fallen off the bus.";
const QUICK: &str = "drain.mode = 'enforce'\ndrain.retest_after = '1s'\ndrain.retest_max = '2s'\nchecks.interval = '1s'\n";

/// Each agent has these checks and a kernel log of its own, and gpu030 has four GPUs.
fn checking(setup: Setup, checks: &str, settings: &str) -> (Lab, FakeNvml) {
    let lab = Lab::start(setup);
    let nvml = FakeNvml::install(&lab.path("nvml"), 4);
    lab.install_hooks();
    for node in lab::NODES {
        let log = lab.path(&format!("{node}.kmsg"));
        File::create(&log).unwrap();
        let gpus = if node == "gpu030" {
            format!("{}checks.nvidia.count = 4", nvml.setting())
        } else {
            String::new()
        };
        let own = format!(
            "checks.only = [{checks}]\nchecks.kernel.source = '{}'\n{gpus}\n",
            log.display()
        );
        lab.agent(node).configure(&format!(
            "{own}{}",
            settings.replace("$RUN", &lab.path("").to_string_lossy())
        ));
        lab.agent(node).start();
    }
    (lab, nvml)
}

fn enforcing(checks: &str, settings: &str) -> (Lab, FakeNvml) {
    checking(setup(&[BRISK]), checks, &format!("{QUICK}{settings}"))
}

fn feed(lab: &Lab, node: &str, lines: &str) {
    let mut log = File::options().append(true).open(lab.path(&format!("{node}.kmsg"))).unwrap();
    let records = (log.metadata().unwrap().len()..).zip(lines.lines());
    let text: String =
        records.map(|(sequence, line)| format!("3,{sequence},0,-;{line}\n")).collect();
    log.write_all(text.as_bytes()).unwrap();
}

/// With `--nocapture`, this prints the figures of `docs/measurements.md`.
#[test]
fn a_storm_of_application_xids_drains_nothing_and_one_fatal_line_does() {
    // No check is due for an hour, so only the line itself can start the drain.
    let settings = "drain.mode = 'enforce'\nchecks.interval = '1h'\n";
    let (lab, _nvml) = checking(setup(&[BRISK]), "'kernel'", settings);
    let agent = lab.agent("gpu030");
    let mut pids = 1..;
    let mut peak_after = |lines: usize, in_all: usize| {
        let line = |(xid, pid)| {
            format!("NVRM: Xid (PCI:0000:10:00): {xid}, pid={pid}, name=python{pid}, x\n")
        };
        let xids = [13, 31, 43, 45].into_iter().cycle().take(lines);
        feed(&lab, "gpu030", &xids.zip(&mut pids).map(line).collect::<String>());
        let counted = format!("}} {}\n", in_all / 4);
        until("all are counted", || agent.get("/metrics").matches(&counted).count() >= 4);
        agent.peak_kibibytes()
    };
    let (before, after) = (peak_after(1000, 1000), peak_after(100_000, 101_000));
    println!("Peak memory: {before} KiB before the storm, and {after} KiB after it");
    assert!(after < before + 1024, "it keeps over 10 bytes of each line");
    assert!(lab.ever_drained().is_empty() && agent.ask("status")["status"] == "healthy");

    feed(&lab, "gpu030", FATAL);
    await_drain(&lab);
    assert!(
        lab.reason("gpu030").starts_with("nodemedic: nvidia/fell-off-bus: A GPU has fallen"),
        "{}",
        lab.reason("gpu030")
    );
    assert_eq!(agent.ask("status")["test_waits_because"], "a check still finds a fault");

    assert_eq!(agent.ask("recheck --wait")["status"], "healthy");
    assert_eq!((lab.drained(), agent.count("canary_passed")), (vec![], 1));
}

#[test]
#[ignore = "a benchmark"]
fn time_from_a_fatal_line_to_the_drain() {
    let agent = std::env::var("NODEMEDIC_LAB_AGENT").expect("run this with benches/scale.sh");
    let setup = Setup { agent: Some(agent.as_ref()), ..setup(&[BRISK]) };
    let (lab, _nvml) = checking(setup, "'kernel'", "drain.mode = 'enforce'");
    let drains = || lab.read("log/slurmctld.log").matches("state set to DRAIN").count();
    let round = |_| {
        let (before, written) = (drains(), Instant::now());
        feed(&lab, "gpu030", FATAL);
        while drains() == before {
            assert!(written.elapsed() < Duration::from_secs(60), "the line drained nothing");
            std::thread::sleep(Duration::from_millis(2));
        }
        let took = written.elapsed();
        await_drain(&lab);
        assert_eq!(lab.agent("gpu030").ask("recheck --wait")["status"], "healthy");
        await_service(&lab);
        took
    };
    let mut times: Vec<_> = (0..15).map(round).collect();
    times.sort();
    println!("From a fatal line to the drain: median {:.0?}, worst {:.0?}", times[7], times[14]);
}

#[test]
fn after_a_resume_the_old_line_drains_nothing_even_from_an_empty_disk() {
    let (lab, _nvml) = enforcing("'kernel'", "");
    let agent = lab.agent("gpu030");
    feed(&lab, "gpu030", FATAL);
    await_drain(&lab);
    agent.end("TERM");
    feed(&lab, "gpu030", FATAL);
    lab.sh("scontrol update NodeName=gpu030 State=RESUME");
    agent.start();
    until("it has let the line go", || agent.ask("status")["status"] == "healthy");
    feed(&lab, "gpu030", FATAL);
    await_drain(&lab);

    lab.sh("scontrol update NodeName=gpu030 State=RESUME");
    let start_afresh = |uptime: u32| {
        agent.end("KILL");
        agent.wipe_state();
        let fake =
            format!("echo {uptime}.00 0.00 >$RUN/uptime; mount --bind $RUN/uptime /proc/uptime");
        lab.run(Some("gpu030"), "root", &fake);
        agent.start();
    };
    start_afresh(86_400);
    linger(3);
    assert_eq!(agent.finding("nvidia/fell-off-bus").unwrap()["action"], "warn");
    assert_eq!(lab.drained(), NONE);

    // Just after a boot, no repair can lie between a line and now.
    start_afresh(60);
    await_drain(&lab);

    // Nor can one while our drain for that line still stands.
    start_afresh(86_400);
    until("it believes the line", || {
        agent.ask("status")["test_waits_because"] == "a check still finds a fault"
    });
    assert_eq!(agent.count("returned"), 0);
}

#[test]
fn a_lost_gpu_keeps_the_node_out_across_an_empty_disk_until_it_is_back() {
    let (lab, mut nvml) = enforcing("'nvidia'", "");
    let agent = lab.agent("gpu030");
    nvml.change(|state| state["gpus"][3]["code"] = 15.into());
    await_drain(&lab);
    agent.end("KILL");
    agent.wipe_state();
    agent.start();
    agent.expect("adopted");
    linger(4);
    assert_eq!((agent.count("retesting"), lab.drained()), (0, vec!["gpu030".to_owned()]));
    nvml.change(|state| state["gpus"][3]["code"] = serde_json::Value::Null);
    agent.expect("returned");
    await_service(&lab);
}

#[test]
fn one_cause_on_every_node_drains_only_the_budget_and_observing_drains_none() {
    let (lab, _nvml) = enforcing("'kernel'", "");
    lab.agent("gpu020").reload(&format!(
        "checks.only = ['kernel']\nchecks.kernel.source = '{}'",
        lab.path("gpu020.kmsg").display()
    ));
    lab::NODES.iter().for_each(|node| feed(&lab, node, FATAL));
    assert!(lab.agent("gpu020").expect("would_drain").contains("the mode is observe"));
    let rechecked = lab.agent("gpu020").ask("recheck --wait");
    assert_eq!(rechecked["no_canary_because"], "the mode is observe");
    assert_eq!(rechecked["status"], "healthy");
    feed(&lab, "gpu020", FATAL);
    let refused =
        || lab::NODES.iter().filter(|node| lab.agent(node).count("over_budget") > 0).count();
    until("two are over budget", || refused() == 2 && lab.reservations().is_empty());
    assert!(lab.ever_drained().len() == 1 && lab.drained() != ["gpu020"]);
    assert!(
        lab::NODES.iter().all(|node| lab.agent(node).get("/healthz").starts_with("HTTP/1.0 503"))
    );
}

#[test]
fn a_heavy_plugin_makes_way_for_jobs_and_another_guards_the_way_back() {
    let plugins = "plugins.burn = { command = ['/bin/sh', '-c', 'echo $$ >$RUN/burn-$(hostname); exec sleep 600'], when = 'idle' }\n\
        plugins.diag = { command = ['/bin/test', '-e', '$RUN/mended'], when = 'returning', exit = 0, interval = '2s' }";
    let (lab, _nvml) = enforcing("'kernel', 'plugins'", plugins);
    let agent = lab.agent("gpu030");
    until("it burns", || !lab.read("burn-gpu030").is_empty());
    let burn = lab.read("burn-gpu030");
    let job = lab.submit("bob", ONLY_GPU030, "sleep 600");
    until("it has made way", || !lab.is_alive(&burn));
    lab.sh(&format!("scancel {job}"));
    until("it burns again", || lab.read("burn-gpu030") != burn);

    feed(&lab, "gpu030", FATAL);
    await_drain(&lab);
    feed(&lab, "gpu030", "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15");
    until("the test fails", || agent.finding("host/plugin-failed").is_some());
    assert_eq!(agent.count("retesting"), 0);
    lab.sh("touch $RUN/mended");
    agent.expect("returned");
}

#[test]
fn gpu_memory_is_held_only_while_no_job_runs() {
    let (lab, mut nvml) = enforcing("'nvidia'", "");
    let agent = lab.agent("gpu030");
    let job = lab.submit("bob", &format!("--gpus=1 {ONLY_GPU030}"), "sleep 600");
    until("it runs", || lab.count(&job, "R") == 1);
    nvml.change(|state| state["gpus"][0]["memory_used"] = (20u64 << 30).into());
    linger(5);
    assert!(agent.finding("nvidia/memory-held").is_none());
    lab.sh(&format!("scancel {job}"));
    until("it warns", || agent.finding("nvidia/memory-held").is_some());
    assert_eq!(lab.ever_drained(), NONE);
}

#[test]
fn nhcs_drains_are_adopted_only_if_the_site_says_so() {
    let (lab, _nvml) = enforcing("'kernel'", "");
    lab.sh("scontrol update NodeName=gpu[029-030] State=DRAIN Reason='NHC: check_fs_mount: /scratch not mounted'");
    for (node, adopt) in [("gpu029", false), ("gpu030", true)] {
        lab.agent(node).end("TERM");
        lab.agent(node).configure(&format!("{QUICK}drain.adopt_nhc = {adopt}"));
        lab.agent(node).start();
    }
    lab.agent("gpu030").expect("returned");
    until("only the other stays out", || {
        lab.drained() == ["gpu029"] && lab.reservations().is_empty()
    });
}

#[test]
fn a_jobs_owner_can_read_its_record_and_slurm_gets_a_note() {
    let settings = format!("{QUICK}jobs.admin_comment = true");
    let (lab, _nvml) = checking(
        Setup { accounting: true, ..setup(&[BRISK]) },
        "'kernel', 'nvidia', 'black-hole'",
        &settings,
    );
    let comment = |job: &str| lab.sh(&format!("sacct -XnP -j {job} -o AdminComment"));
    let [struck, spared] = ["alice", "bob"].map(|user| {
        let job = lab.submit(user, &format!("--gpus=1 {ONLY_GPU030}"), "sleep 600");
        until("it runs", || lab.agent("gpu030").try_ask(&format!("job {job}")).is_some());
        job
    });
    lab.sh(&format!("scontrol update JobId={struck} AdminComment='project 7'"));
    feed(&lab, "gpu030", FATAL);
    lab.agent("gpu030").expect("annotated");
    lab.sh(&format!("scancel {struck} {spared}"));
    until("the note is in the accounts", || {
        comment(&struck) == "project 7; nodemedic: nvidia/fell-off-bus on gpu030"
    });
    assert_eq!(comment(&spared), "");
    let read = |user| {
        lab.output(Some("gpu030"), user, &lab.agent("gpu030").command(&format!("job {struck}")))
    };
    assert!(String::from_utf8_lossy(&read("alice").stdout).contains("The node was at fault"));
    assert!(String::from_utf8_lossy(&read("bob").stderr).contains("no record of a job"));

    // These have ended before the node is found out.
    lab.agent("gpu030").ask("recheck --wait");
    let array = crate::feed_black_hole(&lab, 3);
    until("they have their notes", || {
        comment(&array).matches(&format!("nodemedic: {} on gpu030", crate::TRES)).count() == 3
    });
}
