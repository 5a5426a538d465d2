//! `config init`, `config check --live` and `withdraw`, among a site's own hooks and rules.

use lab::{BRISK, Lab, Setup, until};
use serde_json::Value;

use crate::*;

/// Each item that is not ok, as "name: detail".
fn faults(lab: &Lab) -> Vec<String> {
    let command = lab.agent("gpu030").command("config check --live --json");
    let output = lab.output(Some("gpu030"), "root", &command);
    let said = String::from_utf8_lossy(&output.stderr);
    let report: Value = serde_json::from_slice(&output.stdout).expect(&said);
    let items = report["live"].as_array().unwrap();
    assert_eq!(output.status.success(), items.iter().all(|it| it["outcome"] != "failed"));
    let text = |it: &Value| {
        format!("{}: {}", it["name"].as_str().unwrap(), it["detail"].as_str().unwrap())
    };
    items.iter().filter(|it| it["outcome"] != "ok").map(text).collect()
}

#[track_caller]
fn assert_faults(lab: &Lab, starts: &[&str]) {
    let found = faults(lab);
    let fits = found.iter().zip(starts).all(|(fault, start)| fault.starts_with(start));
    assert!(fits && found.len() == starts.len(), "{found:#?}");
}

/// Gives the lab an /etc/nodemedic of its own, with the shipped scripts.
fn install_scripts(lab: &Lab) {
    lab.sh("mkdir $RUN/etc/all; cp -a /etc/alternatives /etc/ld.so.cache /etc/passwd /etc/group /etc/hosts /etc/nsswitch.conf $RUN/etc/all
        mkdir $RUN/etc/all/slurm $RUN/etc/all/nodemedic");
    let scripts = [
        ("prolog", include_str!("../../systemd/slurm-prolog")),
        ("epilog", include_str!("../../systemd/slurm-epilog")),
    ];
    for (hook, text) in scripts {
        let call = format!("{} hook {hook}", lab.path("bin/nodemedic").display());
        let config = format!("{call} --config {}", lab.path("agent/gpu030.toml").display());
        let text = text.replace(&format!("/usr/local/bin/nodemedic hook {hook}"), &config);
        std::fs::write(lab.path(&format!("work/slurm-{hook}")), text).unwrap();
    }
    lab.run(
        Some("gpu030"),
        "root",
        "install slurm-prolog slurm-epilog $RUN/etc/all/nodemedic
        mount --bind /etc/slurm $RUN/etc/all/slurm; mount --rbind $RUN/etc/all /etc",
    );
}

#[test]
fn following_config_init_wires_the_hooks_beside_a_sites_own() {
    let lab = Lab::start(setup(&[BRISK]));
    let agent = lab.agent("gpu030");
    agent.configure("");
    install_scripts(&lab);
    // The Prolog stays one script, and the Epilog becomes a pattern.
    lab.hook("Epilog", "site", ": >$RUN/work/site-epilog-ran");
    lab.sh(r"sed -i 's|^Epilog=.*|&.d/*|' /etc/slurm/slurm.conf; scontrol reconfigure");
    until("Slurm has the pattern", || {
        lab.output(None, "root", "scontrol show config | grep -F 'Epilog.d/*'").status.success()
    });
    assert_faults(&lab, &["service: no service", "Prolog: no call", "Epilog: no call"]);

    let advice = agent.ask("config init")["setup"].take();
    let texts = |key: &str| {
        advice[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert!(texts("commands").iter().any(|it| it.ends_with("Epilog.d/zz-nodemedic")), "{advice}");
    for command in texts("commands") {
        lab.run(Some("gpu030"), "root", &command);
    }
    for line in texts("lines") {
        lab.sh(&format!("sed -i '1i {line}' /etc/slurm/slurm.conf; scontrol reconfigure"));
    }
    agent.start();
    until("all is well", || faults(&lab).is_empty());
    let again = agent.ask("config init")["setup"].take();
    assert!(
        again["lines"] == serde_json::json!([]) && again["commands"] == again["lines"],
        "{again}"
    );

    lab.hook("Prolog", "site", ": >$RUN/work/site-prolog-ran");
    lab.submit("alice", ONLY_GPU030, "true");
    until("the agent has heard", || agent.ask("history --jobs")["jobs"][0].is_object());
    until("the site's hooks have run", || {
        ["prolog", "epilog"].iter().all(|it| lab.path(&format!("work/site-{it}-ran")).exists())
    });
    assert_eq!(lab.ever_drained(), NONE);

    lab.sh("chmod -x $RUN/etc/all/nodemedic/slurm-epilog");
    assert!(faults(&lab)[0].ends_with("zz-nodemedic is not executable"));
}

#[test]
fn a_live_check_shows_a_refused_canary_and_submits_nothing() {
    // Otherwise Slurm takes a job that the partition forbids and leaves it pending.
    let lab = Lab::start(Setup { accounting: true, ..setup(&[BRISK, "EnforcePartLimits=ALL"]) });
    let agent = lab.agent("gpu030");
    agent.configure("");
    agent.start();
    lab.install_hooks();
    assert_faults(&lab, &[]);
    lab.sh("scontrol update NodeName=gpu[020,028-030] State=DRAIN Reason=work");
    let live = agent.command("config check --live");
    assert!(lab.output(Some("gpu030"), "root", &live).status.success());
    lab.sh("scontrol update NodeName=gpu[020,028-030] State=RESUME");

    for settings in [
        "canary.user = 'medic'",
        "canary.partition = 'absent'",
        "canary.extra_args = ['--constraint=ib']",
    ] {
        agent.configure(settings);
        assert_faults(&lab, &["canary: "]);
    }
    agent.configure("node_name = 'gpu999'");
    assert_faults(&lab, &["scheduler: "]);
    agent.configure("");
    lab.sh("scontrol update PartitionName=shared-gpu AllowAccounts=physics");
    assert_faults(&lab, &["canary: "]);
    assert_eq!(lab.sh("squeue -h -t all"), "");
}

#[test]
fn withdrawing_undoes_a_retest_and_leaves_a_persons_drain() {
    let lab = enforcing("drain.retest_after = '2s'");
    let agent = lab.agent("gpu030");
    let array = feed_black_hole(&lab, 4);
    agent.expect("drained");
    lab.sh(&format!("scancel {array}"));
    stall_canaries(&lab);
    await_stalled_canary(&lab);
    let refused = lab.output(Some("gpu030"), "root", &agent.command("withdraw"));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("stop it first"));

    agent.end("KILL");
    let withdrawn = agent.ask("withdraw");
    assert!(withdrawn["resumed"] == TRES && withdrawn["reservations"] == 1, "{withdrawn}");
    await_service(&lab);

    lab.sh("scontrol update NodeName=gpu030 State=DRAIN Reason=mine");
    assert_eq!(agent.ask("withdraw")["drained_by_another"], true);
    assert_eq!((lab.drained(), lab.reason("gpu030")), (vec!["gpu030".into()], "mine".into()));
}
