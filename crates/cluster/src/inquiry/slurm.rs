//! Asks Slurm about jobs. Each method is one command, whatever the size of an array.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::OnceLock;

use jiff::Timestamp;
use model::NodeName;
use model::text::list;

use super::limits::Limits;
use super::slurm_rows::{self, ACCOUNTING_FIELDS, QUEUE_FIELDS, SEPARATOR, rows};
use super::{Ask, NodeState, Outage, Run};
use crate::units::{bytes, timestamp};
use crate::{Error, Result};

/// Variables that set a command's filters or format.
const FORMAT_VARIABLES: [&str; 5] = ["SQUEUE_", "SACCT_", "SINFO_", "SCONTROL_", "SACCTMGR_"];
const UNKNOWN_JOB: &str = "Invalid job id specified";
const NO_ACCOUNTING: [&str; 2] = ["accounting storage is disabled", "not running a supported"];

/// The `Key=Value` or `Key = Value` pairs of a listing.
pub type Settings = BTreeMap<String, String>;

pub struct Slurm {
    ask: Ask,
    /// A service that has once given no answer is not waited for again.
    controller_down: OnceLock<Error>,
    database_down: OnceLock<Error>,
}

fn pairs(text: &str) -> Settings {
    let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
    // The first of each stands, since users' text comes later.
    pairs.rev().map(|(key, value)| (key.into(), value.into())).collect()
}

fn settings(text: &str) -> Settings {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
}

/// In the form of `squeue -O` and `sinfo -O`, with no limit on widths.
fn unpadded(fields: &str) -> String {
    format!("--Format={}:", fields.replace(',', &format!(":{SEPARATOR},")))
}

/// In the local zone, in which Slurm's commands read times.
fn local(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

pub fn means_no_accounting(error: &Error) -> bool {
    NO_ACCOUNTING.iter().any(|text| error.to_string().contains(text))
}

impl Slurm {
    pub fn new(ask: Ask) -> Self {
        Self { ask, controller_down: OnceLock::new(), database_down: OnceLock::new() }
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let down =
            if program.starts_with("sacct") { &self.database_down } else { &self.controller_down };
        if let Some(why) = down.get() {
            return Err(why.clone());
        }
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            if FORMAT_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.args(arguments).env("SLURM_TIME_FORMAT", "%s").env("SLURM_BITSTR_LEN", "0");
        (self.ask)(command).inspect_err(|why| {
            if matches!(why, Error::Unreachable(_)) {
                let _ = down.set(why.clone());
            }
        })
    }

    fn queue(&self, filters: &[&str]) -> Result<Vec<Run>> {
        let format = unpadded(QUEUE_FIELDS);
        match self.run("squeue", &[&["--noheader", "--all", &format], filters].concat()) {
            Err(Error::Refused(why)) if why.contains(UNKNOWN_JOB) => Ok(Vec::new()),
            text => {
                Ok(rows(&text?, QUEUE_FIELDS).filter_map(|row| slurm_rows::queued(&row)).collect())
            }
        }
    }

    /// Empty if the controller has forgotten the job, or hides it.
    pub fn queued(&self, job: u64) -> Result<Vec<Run>> {
        self.queue(&["--states=all", &format!("--jobs={job}")])
    }

    pub fn queued_by(&self, user: &str) -> Result<Vec<Run>> {
        self.queue(&["--states=all", &format!("--user={user}")])
    }

    fn accounting(&self, fields: &str, filters: &[&str]) -> Result<Vec<Run>> {
        let (delimiter, format) =
            (format!("--delimiter={SEPARATOR}"), format!("--format={fields}"));
        let options =
            ["--duplicates", "--noheader", "--parsable2", "--noconvert", &delimiter, &format];
        let text = self.run("sacct", &[&options, filters].concat())?;
        let mut runs = slurm_rows::accounted(rows(&text, fields));
        if runs.iter().any(|run| run.exit_may_be_higher) && self.prints_whole_exit_codes() {
            runs.iter_mut().for_each(|run| run.exit_may_be_higher = false);
        }
        Ok(runs)
    }

    fn prints_whole_exit_codes(&self) -> bool {
        let version = self.run("sacct", &["--version"]).unwrap_or_default();
        version.split(' ').nth(1).is_some_and(|release| release >= "25.11")
    }

    /// Every attempt, with its steps.
    pub fn accounted(&self, job: u64) -> Result<Vec<Run>> {
        let filter = format!("--jobs={job}");
        match self.accounting(&format!("StdOut,StdErr,{ACCOUNTING_FIELDS}"), &[&filter]) {
            // Those two came with 24.05.
            Err(Error::Refused(why)) if why.contains("Invalid field") => {
                self.accounting(ACCOUNTING_FIELDS, &[&filter])
            }
            runs => runs,
        }
    }

    fn summaries(&self, since: Timestamp, filters: &[&str]) -> Result<Vec<Run>> {
        let fields =
            "JobID,State,ExitCode,NodeList,Submit,Start,End,ElapsedRaw,JobName,User,JobIDRaw";
        let start = format!("--starttime={}", local(since));
        self.accounting(fields, &[&["--allocations", &start], filters].concat())
    }

    pub fn accounted_by(&self, user: &str, since: Timestamp) -> Result<Vec<Run>> {
        self.summaries(since, &[&format!("--user={user}")])
    }

    /// Everyone's, as far as PrivateData allows.
    pub fn accounted_on(
        &self,
        nodes: &[NodeName],
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<Run>> {
        let (nodes, end) =
            (format!("--nodelist={}", list(nodes, ",")), format!("--endtime={}", local(to)));
        self.summaries(from, &["--allusers", &nodes, &end])
    }

    /// Has what squeue does not show, such as ArrayTaskThrottle and ExcNodeList.
    pub fn details(&self, id: &str) -> Result<Settings> {
        Ok(pairs(&self.run("scontrol", &["--oneliner", "show", "job", id])?))
    }

    pub fn script_from_controller(&self, job: u64) -> Result<Option<String>> {
        let script = self.run("scontrol", &["write", "batch_script", &job.to_string(), "-"])?;
        Ok(script.starts_with("#!").then_some(script))
    }

    /// Kept only with AccountingStoreFlags=job_script.
    pub fn script_from_accounting(&self, id: &str) -> Result<Option<String>> {
        let text = self.run("sacct", &["--batch-script", &format!("--jobs={id}")])?;
        let script = text.splitn(3, '\n').nth(2).filter(|script| script.starts_with("#!"));
        Ok(script.and_then(|script| script.split("\nBatch Script for ").next()).map(String::from))
    }

    pub fn config(&self) -> Result<Settings> {
        Ok(settings(&self.run("scontrol", &["show", "config"])?))
    }

    /// slurmdbd has a PrivateData of its own, which is listed last and so stands.
    pub fn database_config(&self) -> Result<Settings> {
        Ok(settings(&self.run("sacctmgr", &["show", "config"])?))
    }

    /// Those of a comma-separated list.
    pub fn partitions(&self, names: &str) -> Result<Vec<Settings>> {
        let text = self.run("scontrol", &["--oneliner", "--all", "show", "partition"])?;
        let is_named = |it: &Settings| {
            names.split(',').any(|name| it.get("PartitionName").is_some_and(|it| it == name))
        };
        Ok(text.lines().map(pairs).filter(is_named).collect())
    }

    pub fn limits(&self, user: &str, qos: &[&str]) -> Result<Limits> {
        let (users, qos) = (format!("users={user}"), format!("qos={}", qos.join(",")));
        Ok(Limits::read(
            &self.run("scontrol", &["show", "assoc_mgr", "flags=assoc,qos", &users, &qos])?,
        ))
    }

    pub fn nodes(&self, nodes: &[NodeName]) -> Result<Vec<NodeState>> {
        // Asked about a single node, 24.11 can call it mixed when it went down under a job.
        self.node_states(&format!("--nodes={}", list(nodes.iter().chain(nodes.first()), ",")))
    }

    pub fn nodes_of(&self, partitions: &str) -> Result<Vec<NodeState>> {
        self.node_states(&format!("--partition={partitions}"))
    }

    fn node_states(&self, filter: &str) -> Result<Vec<NodeState>> {
        let fields = "NodeList,StateComplete,Reason,TimeStamp,Memory,Version";
        let text =
            self.run("sinfo", &["--noheader", "--all", "--Node", filter, &unpadded(fields)])?;
        let node = |row: slurm_rows::Row| {
            let name: NodeName = row.get("NodeList").parse().ok()?;
            let (state, since) = (row.get("StateComplete").into(), timestamp(row.get("TimeStamp")));
            let (reason, version) = (row.text("Reason"), row.text("Version"));
            let memory_bytes = bytes(row.get("Memory"), 1 << 20);
            Some((name.clone(), NodeState { name, state, reason, since, version, memory_bytes }))
        };
        // A node has a row for each of its partitions.
        Ok(rows(&text, fields).filter_map(node).collect::<BTreeMap<_, _>>().into_values().collect())
    }

    pub fn outages(&self, nodes: &[NodeName], since: Timestamp) -> Result<Vec<Outage>> {
        let (nodes, start) =
            (format!("nodes={}", list(nodes, ",")), format!("start={}", local(since)));
        let format = "format=NodeName,TimeStart,TimeEnd,State,Reason";
        let text = self.run(
            "sacctmgr",
            &["--noheader", "--parsable2", "show", "event", &nodes, &start, format],
        )?;
        let outage = |line: &str| {
            let [node, began, ended, state, reason] = line.splitn(5, '|').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            // Starts of the controller and power saving are events too.
            ["DOWN", "DRAIN", "DRNG", "FAIL", "INVAL"]
                .iter()
                .find(|it| state.starts_with(**it) && !state.ends_with('~'))?;
            let (node, began, ended) = (node.parse().ok()?, timestamp(began)?, timestamp(ended));
            Some(Outage { node, began, ended, reason: reason.into() })
        };
        Ok(text.lines().filter_map(outage).collect())
    }
}
