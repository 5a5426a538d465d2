//! `config init`: records what a known-good node has.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use host::network::Port;
use host::nvml::{Failure, Sample};
use host::pci::Vendor;
use serde_json::{Map, Value, json};

use super::{Session, check};
use crate::checks::{Health, lasting_mounts, nvidia};
use crate::config::{Config, HostPattern, Name, Size};
use crate::world::probe::Question;
use crate::world::{DAEMONS, World, nvml};

const PATIENCE: Duration = Duration::from_secs(60);
/// What the kernel keeps for itself differs a little from one version to the next.
const MEMORY_PERCENT: u64 = 97;
const SHARED: [&str; 12] = [
    "nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "panfs", "wekafs", "dvs", "zfs",
    "virtiofs",
];
const HEADER: &str = "# What this node had when `nodemedic config init` ran. A node that falls short of it is\n\
    # faulty, so delete what jobs do not need.\n\n";

impl Session {
    pub(super) fn init(&self, hosts: Option<HostPattern>) -> Result<()> {
        let new_file = self.source.0.as_ref().filter(|file| file.symlink_metadata().is_err());
        let config = if new_file.is_some() { Config::default() } else { self.source.load()? };
        let world = check::live_world(&config);
        let report = check::report(&config, &world, &Default::default())?;
        if report.status > Health::Healthy {
            eprintln!(
                "nodemedic: this node may not be a good one to record; it is {}",
                report.headline()
            );
        }
        let pattern = hosts.map_or_else(|| report.node.to_string(), String::from);
        let settings =
            json!({ "hosts": [{ "match": pattern, "checks": record(&world, &config)? }] });
        world.dismiss_children();
        let text = format!("{HEADER}{}", toml::to_string(&settings)?);
        if let Some(file) = new_file {
            let made = std::fs::File::options().write(true).create_new(true).mode(0o644).open(file);
            made.and_then(|mut it| it.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        let advice = crate::setup::advise(&config);
        self.print(&json!({ "config": text, "setup": advice }), |_| text.trim_end().into())?;
        if !self.json {
            eprintln!("\n{}", advice.text());
        }
        Ok(())
    }
}

fn record(world: &Arc<World>, config: &Config) -> Result<Value> {
    let (root, deadline) = (&world.root, Instant::now() + PATIENCE);
    let (cpus, memory) = (root.topology()?, root.memory()?.total_bytes / 100 * MEMORY_PERCENT);
    let unit = if memory >= 64 << 30 { 1 << 30 } else { 1 << 20 };
    let mut checks = json!({ "hardware": {
        "sockets": cpus.sockets, "cores": cpus.cores, "threads": cpus.threads, "min_memory": Size(memory / unit * unit),
    }});
    let mut list = |check: &str, key: &str, entries: Map<String, Value>| {
        if !entries.is_empty() {
            checks[check] = json!({ key: entries });
        }
    };

    let mounts = root.mounts()?;
    let matters = |mount: &&host::Mount| {
        let is_local = mount.source.starts_with("/dev/") && !mount.fs_type.starts_with("fuse");
        (is_local || SHARED.contains(&mount.fs_type.as_str())) && !mount.point.starts_with("/boot")
    };
    // A bind mount of a single file is a container's doing.
    let is_directory = |mount: &&host::Mount| {
        let facts = world
            .probes
            .ask::<Option<host::FileFacts>>(&Question::File(mount.point.clone()), deadline);
        !matches!(facts, Ok(Some(file)) if !file.is(nix::libc::S_IFDIR))
    };
    let mount = |it: &host::Mount| {
        let writable = it.options.iter().all(|option| option != "ro");
        (
            it.point.to_string_lossy().into_owned(),
            json!({ "type": it.fs_type, "writable": writable }),
        )
    };
    list(
        "mounts",
        "required",
        lasting_mounts(&mounts)
            .into_iter()
            .filter(matters)
            .filter(is_directory)
            .map(mount)
            .collect(),
    );

    let census = world.census(deadline).context("cannot list the processes")?;
    let running = DAEMONS.into_iter().filter(|name| census.find(name, None).is_some());
    list("services", "required", running.map(|name| (name.into(), json!({}))).collect());

    let ports: Vec<Port> = world
        .probes
        .ask(&Question::Ports(Vec::new()), deadline)
        .context("cannot list the ports")?;
    let up =
        ports.into_iter().filter(|port| port.is_up && Name::try_from(port.name.clone()).is_ok());
    let port = |it: Port| (it.name, it.gbits.map_or(json!({}), |gbits| json!({ "gbits": gbits })));
    list("network", "ports", up.map(port).collect());

    let question = nvml::Question {
        library: config.checks.nvidia.library.clone().map(|it| it.0),
        task: nvml::Task::Sample,
    };
    if let Ok(Ok(Sample { gpus, .. })) =
        world.nvml.ask::<Result<Sample, Failure>>(&question, deadline)
        && !gpus.is_empty()
    {
        let least = |pick: fn(&host::nvml::Gpu) -> Option<u32>| {
            gpus.iter().map(pick).min().flatten().filter(|it| *it > 0)
        };
        let mig = Some(nvidia::mig_profiles(&gpus)).filter(|profiles| !profiles.is_empty());
        checks["nvidia"] = without_nulls(json!({
            "count": gpus.len(), "pcie_width": least(|it| it.pcie_width), "nvlinks": least(|it| it.nvlinks_up), "mig": mig,
        }));
    }
    let count = world
        .pci_gpus()
        .iter()
        .filter(|it| it.vendor == Vendor::Amd && it.driver.as_deref() == Some("amdgpu"))
        .count();
    if count > 0 {
        let links: std::collections::BTreeMap<String, usize> =
            world.probes.ask(&Question::KfdLinks, deadline)?;
        checks["amd"] = without_nulls(
            json!({ "count": count, "xgmi_links": links.into_values().min().filter(|it| *it > 0) }),
        );
    }
    Ok(checks)
}

fn without_nulls(mut table: Value) -> Value {
    table.as_object_mut().into_iter().for_each(|table| table.retain(|_, value| !value.is_null()));
    table
}
