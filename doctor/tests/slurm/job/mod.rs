//! `doctor job`, `doctor report` and bare `doctor`. Each test takes one cluster through many cases.

mod arrays;
mod endings;
mod manual;
mod reports;
mod waiting;

use std::path::Path;

use lab::{BRISK, Lab, Setup, until};
use serde_json::Value;

const DOCTOR: &str = env!("CARGO_BIN_EXE_doctor");
const LARGE_ARRAYS: &str = "MaxArraySize=10001\nMaxJobCount=30000";
const PRIVATE: &str = "PrivateData=accounts,events,jobs,usage,users";

struct Site {
    lab: Lab,
    is_private: bool,
}

impl Site {
    fn start(setup: Setup) -> Self {
        // Jobs are forgotten when a test says so, however slow the machine.
        let conf = [setup.conf, &["MinJobAge=3600"]].concat();
        let (is_private, lab) =
            (conf.contains(&PRIVATE), Lab::start(Setup { conf: &conf, ..setup }));
        std::fs::copy(DOCTOR, lab.path("bin/doctor")).unwrap();
        if is_private {
            lab.sh(&format!("echo {PRIVATE} >>/etc/slurm/slurmdbd.conf; sacctmgr reconfigure"));
            until("slurmdbd has read it", || {
                lab.sh("sacctmgr show config")
                    .lines()
                    .any(|it| it.starts_with("PrivateData") && it.contains("events"))
            });
        }
        Self { lab, is_private }
    }

    /// The exit status, and both streams.
    fn say(&self, user: &str, command: &str) -> (i32, String) {
        let output = self.lab.output(None, user, &format!("export NODEMEDIC_SITE=none; {command}"));
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    }

    #[track_caller]
    fn ask(&self, user: &str, command: &str) -> Value {
        let (_, text) = self.say(user, &format!("{command} --json"));
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("{command}: {text}"))
    }

    /// Alice's question, whose first finding must be `id`, or none for "".
    #[track_caller]
    fn expect(&self, job: &str, id: &str) -> Value {
        let command = format!("doctor job {job} --timeout 100");
        let (status, text) = self.say("alice", &command);
        println!("$ {command}\n{text}");
        let answer = self.ask("alice", &command);
        assert_eq!(answer["findings"][0]["id"].as_str().unwrap_or_default(), id, "{answer:#}");
        let is_problem = answer["findings"][0]["blame"].as_str().is_some_and(|it| it != "none");
        assert_eq!(status, i32::from(is_problem));
        answer
    }

    fn script(&self, name: &str, body: &str) {
        std::fs::write(self.lab.path("work").join(name), format!("#!/bin/bash\n{body}\n")).unwrap();
    }

    #[track_caller]
    fn sbatch(&self, arguments: &str) -> String {
        self.lab.run(None, "alice", &format!("sbatch --parsable {arguments}"))
    }

    /// Runs the printed command from another folder, and returns the new job's id.
    #[track_caller]
    fn resubmit(&self, job: &str) -> String {
        let answer = self.ask("alice", &format!("cd /; doctor job {job} --timeout 100"));
        let command = answer["resubmit"].as_str().unwrap_or_else(|| panic!("{answer:#}"));
        assert!(
            self.say("alice", &format!("cd /; doctor job {job} --timeout 100"))
                .1
                .contains(&format!(" {command}\n"))
        );
        self.lab.run(None, "alice", &format!("cd /; {command}")).rsplit(' ').next().unwrap().into()
    }

    #[track_caller]
    fn await_end(&self, job: &str) {
        until("the job has ended", || self.lab.count(job, "PD,R,CG,CF") == 0);
        until("accounting knows", || {
            let states =
                self.lab.output(None, "root", &format!("sacct -nP -j {job} -o State,JobName"));
            let states = String::from_utf8_lossy(&states.stdout).into_owned();
            !["RUNNING", "PENDING", "|allocation"].iter().any(|it| states.contains(it))
        });
    }

    fn cancel_all(&self) {
        self.lab.sh("scancel --user=alice; scancel --user=bob");
        until("the queue is empty", || self.lab.sh("squeue -h").is_empty());
    }

    /// Submit nothing afterwards: a controller that has been reconfigured can give out an id again.
    fn forget(&self, job: &str) {
        self.lab.sh(
            "sed -i 's/^MinJobAge=.*/MinJobAge=2/' /etc/slurm/slurm.conf; scontrol reconfigure",
        );
        until("the controller has forgotten the job", || {
            let listing = self.lab.output(None, "root", "squeue -h -t all -o %F");
            listing.status.success()
                && !String::from_utf8_lossy(&listing.stdout).lines().any(|it| it == job)
        });
    }
}

#[track_caller]
fn assert_says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "{words:?} is not in {value:#}");
}

fn the_common_cases(conf: &[&str], tasks: usize) {
    let site = Site::start(Setup { conf, accounting: true, ..Setup::default() });
    let slow = endings::start_a_slow_job(&site);
    let incident = arrays::the_incident_is_laid_at_the_node(&site, tasks);
    let broken = arrays::a_broken_script_fails_everywhere(&site);
    waiting::limits_and_dependencies_are_explained(&site);
    endings::a_time_out_gets_a_longer_limit(&site, &slow);
    let lone = endings::a_lone_failure_says_whose_jobs_were_seen(&site);
    reports::a_report_has_the_case_and_no_secret(&site, &incident);

    site.forget(&lone);
    assert_says(&site.expect(&lone, "python/traceback")["logs"], &format!("lone-{lone}.err"));
    site.expect(&broken, "shell/command-not-found");
    arrays::the_purged_incident_is_still_known(&site, &incident);
    let (status, text) = site.say("alice", "doctor 99999");
    assert!(status == 2 && text.contains("found no job 99999"), "{text}");
    assert_eq!(text.contains("PrivateData"), site.is_private);
}

#[test]
fn where_everyone_sees_every_job() {
    the_common_cases(&[BRISK], 200);
}

#[test]
fn with_private_data() {
    the_common_cases(&[BRISK, PRIVATE], 32);
}

#[test]
fn arrays_that_mislead_and_jobs_that_end_well() {
    let conf =
        [BRISK, LARGE_ARRAYS, "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1"];
    let site = Site::start(Setup { conf: &conf, accounting: true, ..Setup::default() });
    arrays::bad_input_on_the_free_node_is_not_the_node(&site);
    endings::every_output_pattern_is_followed(&site);
    endings::a_finished_job_shows_its_use(&site);
    endings::a_requeued_failure_and_a_drain_are_told(&site);
    arrays::a_huge_array_takes_few_calls(&site);
}

#[test]
fn at_the_limits_of_a_qos_and_of_accounting() {
    let site = Site::start(Setup { conf: &[BRISK], accounting: true, ..Setup::default() });
    let slow = endings::start_a_slow_job_under_a_qos(&site);
    let crashed = endings::start_jobs_that_exit_above_128(&site);
    endings::more_memory_stays_within_a_qos_and_an_account(&site);
    endings::a_time_out_at_the_limit_of_a_qos_gets_no_command(&site, &slow);
    site.forget(&slow);
    endings::accounting_hides_no_high_exit_code(&site, &crashed);
}

/// The agent is built beside the doctor, as `cargo xtask test` builds the whole workspace.
#[test]
fn with_no_accounting() {
    let agent = Path::new(DOCTOR).with_file_name("nodemedic");
    let site = Site::start(Setup { conf: &[BRISK], agent: Some(&agent), ..Setup::default() });
    endings::the_agents_record_is_used(&site);
    endings::the_faulty_node_of_several_is_found(&site);
    site.script("broken.sh", "simulaet");
    let job = site.sbatch("broken.sh");
    site.await_end(&job);
    assert_says(&site.expect(&job, "shell/command-not-found")["unchecked"], "keeps none");
    endings::a_job_on_a_dead_node_is_cleared_by_the_printed_command(&site);
    site.forget(&job);
    assert_says(&site.expect(&job, "shell/command-not-found")["summary"], "only its output");

    site.lab.sh("kill -STOP $(cat $RUN/pid/slurmctld)");
    let answer = site.ask("alice", &format!("doctor job {job} --timeout 2"));
    site.lab.sh("kill -CONT $(cat $RUN/pid/slurmctld)");
    assert_eq!(answer["findings"][0]["id"], "shell/command-not-found");
    assert_says(&answer["unchecked"], "squeue: no answer in 2 s");
}
