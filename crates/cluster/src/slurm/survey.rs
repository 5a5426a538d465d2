//! What any user can learn of the cluster's nodes and recent jobs.

use std::collections::BTreeMap;
use std::process::Command;

use jiff::Timestamp;
use model::NodeName;

use super::Commands;
use super::command::unreadable;
use crate::Result;
use crate::units::timestamp;

const CONDITION_FORMAT: &str = "--Format=NodeList:|,Version:|,StateComplete:|,TimeStamp:|,Reason:";
/// The name is last, so that a line break in it cuts off nothing else.
const HISTORY_FORMAT: &str = "--format=JobID,User,State,NodeList,Start,End,ElapsedRaw,JobName";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// Of its slurmd, once that has registered.
    pub version: Option<String>,
    /// Such as `idle+drain`.
    pub state: String,
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
}

impl Condition {
    pub fn has_flag(&self, flag: &str) -> bool {
        self.state.split('+').any(|it| it.trim_end_matches('*') == flag)
    }

    pub fn is_out_of_service(&self) -> bool {
        ["drain", "down", "fail"].iter().any(|flag| self.has_flag(flag))
    }
}

/// The controller's settings.
#[derive(Clone, Debug, Default)]
pub struct Settings(String);

impl Settings {
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        pairs.find(|pair| pair.0.trim() == key).map(|pair| pair.1.trim())
    }

    /// Whether the list under `key` has `word`.
    pub fn lists(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|list| list.split(',').any(|it| it.eq_ignore_ascii_case(word)))
    }

    pub fn version(&self) -> Option<&str> {
        self.get("SLURM_VERSION")
    }
}

impl Commands {
    pub fn settings(&self) -> Result<Settings> {
        self.run("scontrol", &["show", "config"]).map(Settings)
    }

    pub fn conditions(&self) -> Result<BTreeMap<NodeName, Condition>> {
        conditions(&self.run("sinfo", &["--all", "--noheader", "--Node", CONDITION_FORMAT])?)
    }

    /// Lists every run of every job that the user may see, for [`super::sacct::Stream`]. The
    /// output may be too long to keep, so the caller runs it.
    pub fn history_command(&self, since: Timestamp, delimiter: &str) -> Command {
        let seconds = Timestamp::now().duration_since(since).as_secs().max(1);
        let mut command = self.command("sacct");
        command.args(["--allusers", "--allocations", "--duplicates", "--parsable2"]);
        command.args([HISTORY_FORMAT, &format!("--starttime=now-{seconds}")]);
        command.arg(format!("--delimiter={delimiter}"));
        command
    }
}

fn conditions(listing: &str) -> Result<BTreeMap<NodeName, Condition>> {
    let read = |line: &str| {
        let [name, version, state, since, reason] = line.splitn(5, '|').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let condition = Condition {
            version: version.starts_with(|c: char| c.is_ascii_digit()).then(|| version.into()),
            state: state.to_lowercase(),
            reason: Some(reason.trim()).filter(|it| !["", "none"].contains(it)).map(String::from),
            since: timestamp(since),
        };
        Some((name.parse().ok()?, condition))
    };
    let nodes: BTreeMap<_, _> = listing.lines().filter_map(read).collect();
    if nodes.is_empty() { Err(unreadable("sinfo", listing)) } else { Ok(nodes) }
}
