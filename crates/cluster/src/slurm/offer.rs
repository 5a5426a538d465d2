//! What the cluster offers a user: partitions, kinds of node, accounts and QOSs.

use std::process::Command;
use std::time::Duration;

use super::command::field;
use super::{Commands, gres};
use crate::units::duration;
use crate::{GpuPool, Result};

const SHAPE_FORMAT: &str = "--Format=PartitionName:|,CPUs:|,Memory:|,Gres:|,Features:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    pub is_default: bool,
    pub max_time: Option<Duration>,
    pub default_time: Option<Duration>,
    pub max_nodes: Option<u64>,
    /// Its limits apply to the partition's jobs, and outrank those of a job's own QOS.
    pub qos: Option<String>,
    /// `None` allows any.
    pub allowed_qos: Option<Vec<String>>,
}

/// One kind of node in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub partition: String,
    pub cpus: u64,
    pub megabytes: u64,
    pub gpus: Vec<GpuPool>,
    pub features: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Association {
    pub account: String,
    /// `None` is for any.
    pub partition: Option<String>,
    pub qos: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Qos {
    pub name: String,
    pub max_time: Option<Duration>,
    /// In lower case.
    pub flags: Vec<String>,
}

fn items(list: &str) -> Vec<String> {
    list.split(',').filter(|it| !["", "(null)"].contains(it)).map(String::from).collect()
}

fn rows<const CELLS: usize>(listing: &str) -> impl Iterator<Item = [&str; CELLS]> {
    listing.lines().filter_map(|line| {
        line.splitn(CELLS, '|').map(str::trim).collect::<Vec<_>>().try_into().ok()
    })
}

impl Commands {
    pub fn partition_list(&self) -> Result<Vec<Partition>> {
        let read = |record: &str| {
            let get = |key| field(record, key);
            Some(Partition {
                name: get("PartitionName")?.into(),
                is_default: get("Default") == Some("YES"),
                max_time: get("MaxTime").and_then(duration),
                default_time: get("DefaultTime").and_then(duration),
                max_nodes: get("MaxNodes").and_then(|it| it.parse().ok()),
                qos: get("QoS").filter(|it| *it != "N/A").map(String::from),
                allowed_qos: get("AllowQos").filter(|it| *it != "ALL").map(items),
            })
        };
        let listing = self.run("scontrol", &["--all", "--oneliner", "show", "partition"])?;
        Ok(listing.lines().filter_map(read).collect())
    }

    pub fn shapes(&self) -> Result<Vec<Shape>> {
        let read = |[partition, cpus, megabytes, gpus, features]: [&str; 5]| {
            Some(Shape {
                partition: partition.into(),
                cpus: cpus.parse().ok()?,
                megabytes: megabytes.parse().ok()?,
                gpus: gres::pools(gpus),
                features: items(features),
            })
        };
        let listing = self.run("sinfo", &["--all", "--noheader", "--exact", SHAPE_FORMAT])?;
        Ok(rows(&listing).filter_map(read).collect())
    }

    pub fn associations(&self, user: &str, cluster: &str) -> Result<Vec<Association>> {
        let (user, cluster) = (format!("user={user}"), format!("cluster={cluster}"));
        let format = "format=account,partition,qos";
        let listing = self.run("sacctmgr", &["-nP", "show", "assoc", &user, &cluster, format])?;
        let read = |[account, partition, qos]: [&str; 3]| Association {
            account: account.into(),
            partition: (!partition.is_empty()).then(|| partition.into()),
            qos: items(qos),
        };
        Ok(rows(&listing).map(read).collect())
    }

    pub fn qos_list(&self) -> Result<Vec<Qos>> {
        let listing = self.run("sacctmgr", &["-nP", "show", "qos", "format=name,maxwall,flags"])?;
        let read = |[name, max_time, flags]: [&str; 3]| Qos {
            name: name.into(),
            max_time: duration(max_time),
            flags: items(&flags.to_lowercase()),
        };
        Ok(rows(&listing).map(read).collect())
    }

    /// The long options that the site's plugins add to sbatch.
    pub fn plugin_options(&self) -> Result<Vec<String>> {
        let help = self.run("sbatch", &["--help"])?;
        let added = help.split_once("Options provided by plugins").map_or("", |it| it.1);
        let name = |line: &str| {
            let option = line.trim_start().strip_prefix("--")?;
            option.split(['=', '[', ' ']).next().map(String::from)
        };
        Ok(added.lines().take_while(|line| !line.starts_with("Help")).filter_map(name).collect())
    }

    /// Asks whether a script would be accepted, and submits nothing. Unlike our other commands it
    /// keeps the user's environment and directory, as their own sbatch would.
    pub fn trial_command(&self, script: &str) -> Command {
        let mut command = Command::new(self.path("sbatch"));
        command.args(["--test-only", script]).env_remove("SLURM_TIME_FORMAT");
        command
    }
}
