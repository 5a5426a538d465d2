use lab::until;
use serde_json::json;

use super::{Site, assert_says};

const TRACEBACK: &str = r#"printf 'Traceback (most recent call last):\n  File "fit.py", line 3, in <module>\nZeroDivisionError: division by zero\n' >&2; exit 1"#;

pub fn start_a_slow_job(site: &Site) -> String {
    site.sbatch("--wrap 'sleep 600; echo \"it is done\"' -t 1 --output=slow.out")
}

pub fn a_time_out_gets_a_longer_limit(site: &Site, job: &str) {
    site.await_end(job);
    let answer = site.expect(job, "slurm/time-limit");
    assert_says(&answer["findings"][0]["cause"], "its limit was 1 min. Its partition allows 12 h.");
    let again = site.resubmit(job);
    assert_eq!(site.lab.sh(&format!("squeue -h -j {again} -o %l")), "2:00");
    let script = site.lab.sh(&format!("scontrol write batch_script {again} -"));
    assert!(script.ends_with("\nsleep 600; echo \"it is done\""), "{script}");
    site.cancel_all();
}

pub fn start_a_slow_job_under_a_qos(site: &Site) -> String {
    site.lab.sh(
        "sacctmgr -i add qos brief set MaxWall=1; sacctmgr -i modify user alice set qos+=brief",
    );
    until("the controller has the QOS", || {
        site.say("alice", "sbatch --test-only --qos=brief --wrap true").0 == 0
    });
    site.sbatch("--qos=brief -t 1 --nodelist=gpu020 --wrap 'sleep 600'")
}

/// The lab has no cgroups, so the job prints the step daemon's words itself.
pub fn more_memory_stays_within_a_qos_and_an_account(site: &Site) {
    site.lab.sh("sacctmgr -i add qos lean set MaxTRESPerJob=mem=1500M
        sacctmgr -i modify user alice set qos+=lean
        sacctmgr -i add account small; sacctmgr -i add user alice account=small MaxTRESPerJob=mem=1200M");
    let killed = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=$SLURM_JOB_ID.batch.";
    site.script(
        "fat.sh",
        &format!("[ $SLURM_MEM_PER_NODE != 1000 ] || {{ echo \"{killed}\"; exit 1; }}"),
    );
    for (option, allowed) in [("--qos=lean", "1500M"), ("--account=small", "1200M")] {
        until("the controller has the limit", || {
            site.say("alice", &format!("sbatch --test-only --mem=1000 {option} fat.sh")).0 == 0
        });
        let job = site.sbatch(&format!("--mem=1000 {option} fat.sh"));
        site.await_end(&job);
        assert_says(&site.expect(&job, "memory/host-oom")["resubmit"], &format!("--mem={allowed}"));
        let again = site.resubmit(&job);
        until("it has run", || site.lab.count(&again, "CD") == 1);
    }
}

pub fn a_time_out_at_the_limit_of_a_qos_gets_no_command(site: &Site, job: &str) {
    site.await_end(job);
    let answer = site.expect(job, "slurm/time-limit");
    assert_says(&answer["findings"][0]["fix"][0], "all that the QOS brief allows");
    assert!(answer["resubmit"].is_null(), "{answer:#}");
}

pub fn start_jobs_that_exit_above_128(site: &Site) -> [String; 3] {
    let scripts = ["exit 139", "srun sh -c \"exit 139\"", "exit 255"];
    let jobs = scripts.map(|script| site.sbatch(&format!("--wrap '{script}'")));
    jobs.iter().for_each(|job| site.await_end(job));
    jobs
}

/// Once the controller has forgotten them.
pub fn accounting_hides_no_high_exit_code(site: &Site, [plain, of_step, highest]: &[String; 3]) {
    assert_says(&site.expect(plain, "shell/segfault")["summary"], "exit code 11 or 139");
    assert_eq!(
        site.ask("alice", &format!("doctor job {of_step} --timeout 100"))["job"]["exit_code"],
        139
    );
    site.expect(highest, "job/failed");
}

pub fn a_lone_failure_says_whose_jobs_were_seen(site: &Site) -> String {
    let bobs = site.lab.submit("bob", "--nodelist=gpu029", "exit 1");
    site.await_end(&bobs);
    site.script("lone.sh", &format!("#SBATCH -e %x-%j.err\n{TRACEBACK}"));
    let job = site.sbatch("-J lone --nodelist=gpu029 lone.sh");
    site.await_end(&job);
    let answer = site.expect(&job, "python/traceback");
    assert_eq!(answer["neighbours"]["visible"], if site.is_private { "own" } else { "everyone" });
    assert_eq!(
        answer["unchecked"].to_string().contains("PrivateData hides them, so they may have failed"),
        site.is_private
    );

    site.lab.sh(&format!("chmod 600 {bobs}.out"));
    let (status, text) = site.say("alice", &format!("doctor job {bobs} --timeout 100"));
    let (expected, said) =
        if site.is_private { (2, "PrivateData") } else { (1, "Permission denied") };
    assert!(status == expected && text.contains(said), "{text}");
    job
}

pub fn every_output_pattern_is_followed(site: &Site) {
    site.script("patterns.sh", TRACEBACK);
    site.lab.run(None, "alice", "mkdir 'a folder'");
    let every = "'%x %u %A %4a %b %j %J %N %n %s %t 100%%.txt'";
    let options = [
        format!("-o {every}"),
        format!("--array=12 -o {every}"),
        "--array=3".into(),
        r"-o 'plain\%j'".into(),
        "--chdir='a folder' -o out".into(),
    ];
    for job in options.map(|options| site.sbatch(&format!("-J 'a b' {options} patterns.sh"))) {
        site.await_end(&job);
        assert_eq!(site.expect(&job, "python/traceback")["unchecked"], json!([]));
    }
    let job = site.sbatch("-o /proc/none/%j.out patterns.sh");
    site.await_end(&job);
    site.expect(&job, "slurm/output-unwritable");
}

pub fn a_finished_job_shows_its_use(site: &Site) {
    let work = "dd if=/dev/zero bs=100M count=1 | sleep 5; timeout 2 sha1sum /dev/zero; true";
    let job = site.sbatch(&format!("--cpus-per-task=4 --mem=1000M --gpus=1 --wrap '{work}'"));
    let masked = site.sbatch("--wrap 'srun false; echo done'");
    site.await_end(&job);
    let used = &site.expect(&job, "")["efficiency"];
    assert!((10..20).contains(&used["memory_percent"].as_u64().unwrap()), "{used}");
    assert!(used["cpu_percent"].as_u64().unwrap() <= 25 && used["gpu_percent"].is_null(), "{used}");
    site.await_end(&masked);
    assert_says(
        &site.expect(&masked, "job/failed")["summary"],
        "only that its last command succeeded",
    );
}

pub fn a_requeued_failure_and_a_drain_are_told(site: &Site) {
    let job = site.sbatch("--nodelist=gpu028 --wrap 'sleep 600'");
    until("it runs", || site.lab.count(&job, "R") == 1);
    lab::linger(2);
    site.lab.sh("scontrol update NodeName=gpu028 State=DOWN Reason='power supply'");
    until("accounting has it", || {
        site.lab.sh(&format!("sacct -DXnP -j {job} -o State")).contains("NODE_FAIL")
    });
    let answer = site.ask("alice", &format!("doctor job {job} --timeout 100"));
    assert_says(&answer["summary"], "An earlier attempt lost a node");
    site.cancel_all();

    let job = site.sbatch("--no-requeue --nodelist=gpu029 --wrap 'sleep 600'");
    until("it runs", || site.lab.count(&job, "R") == 1);
    site.lab.sh("scontrol update NodeName=gpu029 State=DOWN Reason='fan failure'");
    site.await_end(&job);
    assert_says(&site.expect(&job, "slurm/node-failure")["summary"], "gpu029 is now down");
    site.lab.sh("scontrol update NodeName=gpu[028,029] State=RESUME");
    until("the drain is history", || {
        let summary =
            site.ask("alice", &format!("doctor job {job} --timeout 100"))["summary"].to_string();
        summary.contains("gpu029 was out of service from") && summary.contains("fan failure")
    });
}

pub fn the_agents_record_is_used(site: &Site) {
    site.lab.start_agents("drain.mode = 'enforce'\njobs.publish = true");
    site.lab.break_steps("gpu030");
    let job = site.lab.array("alice", 3, "--exclude=gpu[020,028,029]", "srun true");
    site.lab.agent("gpu030").expect("drained");
    for way in ["NODEMEDIC_RECORDS_PORT=9743", "NODEMEDIC_SOCKET=$RUN/agent/gpu030.sock.user"] {
        let ask = || site.ask("alice", &format!("{way} doctor job {job}_1 --timeout 100"));
        until("the record blames the node", || ask()["agent"]["node_at_fault"] == true);
        assert_says(&ask()["findings"][0]["evidence"], "nodemedic on gpu030");
    }
    site.lab.repair();
    lab::NODES.into_iter().for_each(|node| site.lab.agent(node).end("TERM"));
}

/// As at a real site, the agents have one port and an address each.
pub fn the_faulty_node_of_several_is_found(site: &Site) {
    let lab = &site.lab;
    let mut hosts = String::new();
    for (node, address) in [("gpu028", "127.0.0.28"), ("gpu029", "127.0.0.29")] {
        hosts += &format!("{address} {node}\n");
        let log = lab.path(&format!("{node}.kmsg"));
        lab.agent(node).configure(&format!(
            "jobs.publish = true\nchecks.only = ['kernel']\nchecks.kernel.source = '{}'",
            log.display()
        ));
        lab.sh(&format!(
            "touch {}; sed -i 's/127.0.0.1:[0-9]*/{address}:9732/' $RUN/agent/{node}.toml",
            log.display()
        ));
        lab.agent(node).start();
    }
    std::fs::write(lab.path("etc/hosts"), hosts + &lab.read("etc/hosts")).unwrap();
    let step = "touch began-\\$SLURMD_NODENAME; until [ -e struck ]; do sleep 0.2; done; exit 1";
    let job = site.sbatch(&format!("--nodelist=gpu[028-029] --wrap 'srun sh -c \"{step}\"'"));
    until("it runs on the second node", || lab.path("work/began-gpu029").exists());
    lab.sh("echo '3,1,0,-;NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus.' >>$RUN/gpu029.kmsg");
    lab.agent("gpu029").expect("kernel_line");
    lab.sh("touch struck");
    site.await_end(&job);
    let answer =
        site.ask("alice", &format!("NODEMEDIC_RECORDS_PORT=9732 doctor job {job} --timeout 100"));
    assert_eq!(answer["findings"][0]["id"], "nvidia/fell-off-bus");
    assert_says(&answer["findings"][0]["evidence"], "nodemedic on gpu029");
    ["gpu028", "gpu029"].into_iter().for_each(|node| lab.agent(node).end("TERM"));
}

pub fn a_job_on_a_dead_node_is_cleared_by_the_printed_command(site: &Site) {
    let job = site.sbatch("--nodelist=gpu020 -o stranded.out --wrap 'sleep 600'");
    until("it runs", || site.lab.path("work/stranded.out").exists());
    site.expect(&job, "");
    // Slurm overlooks a failed message from the same second as the node's last answer.
    site.lab.sh(&format!("kill -KILL $(cat $RUN/pid/slurmd-gpu020); sleep 2; scancel {job}"));
    until("the node is silent", || site.lab.state("gpu020").contains("not_responding"));
    let answer = site.expect(&job, "job/frozen");
    site.lab.sh(answer["findings"][0]["fix"][1].as_str().unwrap().split('`').nth(1).unwrap());
    until("the job is gone", || site.lab.sh("squeue -h -t CG").is_empty());
}
