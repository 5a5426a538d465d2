//! What `enforce` would change on this machine. It needs no service, and changes nothing.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use host::cgroup::Version;
use host::holders::Search;
use model::text::list;
use serde::Serialize;

use super::features::Machine;
use super::fences::login_cgroups;
use super::leftovers::describe;
use super::memory::{Slice, Wanted};
use super::overview::{self, Gpu};
use super::{Feature, FeatureStatus, Inventory, Ledger, State, Warden, sweep};
use crate::config::{Config, Mode};
use crate::world::World;

/// The JSON form is public.
#[derive(Debug, Serialize)]
pub struct Plan {
    pub cgroups: Option<Version>,
    /// As they would be.
    pub features: Vec<FeatureStatus>,
    pub gpus: Vec<Gpu>,
    /// Cgroups that exist now and would be closed to the GPUs.
    pub fenced: Vec<String>,
    pub slices: Vec<Slice>,
    /// For a user who logs in later.
    pub each_user_bytes: Option<u64>,
    pub notes: Vec<String>,
}

pub fn plan(world: &World, mut config: Config) -> Result<Plan> {
    config.isolation.mode = Mode::Enforce;
    let (root, tree) = (&world.root, world.root.cgroups());
    let inventory =
        Inventory::take(world, &config.gpu, Warden::deadline()).context("cannot list the GPUs")?;
    let mut machine = Machine::probe(root, !inventory.gpus.is_empty());
    let mut notes = Vec::new();
    if !std::mem::replace(&mut machine.is_root, true) {
        notes.push("Only root can try the gate on this kernel, and see who holds the GPUs.".into());
    }
    notes.extend(inventory.left_out.iter().map(|it| {
        format!("{} is left out: it is missing, or is no GPU's own device.", it.display())
    }));
    let mut exempt = BTreeSet::new();
    for user in &config.isolation.exempt_users {
        match world.uid(user, Warden::deadline()) {
            Ok(Some(uid)) => _ = exempt.insert(uid),
            _ => notes.push(format!("The exempt user {user} is not found.")),
        }
    }
    let features = machine.statuses(&config, false);
    let would = |name| features.iter().any(|it| it.name == name && it.state == State::Enforced);
    let stored = Ledger::read(&config.state_dir.0, &root.boot_id().unwrap_or_default());
    let ledger = Ledger { exempt, ..stored };

    let mut fenced = Vec::new();
    if would(Feature::Logins) {
        fenced.extend(
            login_cgroups(&config)
                .filter(|path| tree.as_ref().is_some_and(|it| it.id(path).is_some())),
        );
        let search = Search { nodes: inventory.nodes(), ..Search::default() };
        let users = sweep::users(
            world,
            &config,
            (&inventory, &Default::default()),
            search,
            Warden::deadline(),
        );
        let logins = users
            .into_iter()
            .flatten()
            .filter(|it| it.is_login && it.uid != 0 && !it.gpus.is_empty());
        notes.extend(logins.take(20).map(|it| {
            format!(
                "{} of uid {} has {} open from a login, and would keep it until it exits.",
                describe(&it.process),
                it.uid,
                list(&it.gpus, ", ")
            )
        }));
        if world.scene().registry.is_none() && !config.isolation.leases {
            notes.push("There is no Slurm here, and leases is not set, so no login could get a GPU at all.".into());
        }
    }
    let total = root.memory()?.total_bytes;
    let slices = tree
        .filter(|_| would(Feature::Memory))
        .map(|tree| Wanted::new(&config, &ledger, &tree, total).outlook(&tree));
    Ok(Plan {
        cgroups: machine.cgroups,
        gpus: overview::gpus(&inventory),
        fenced,
        each_user_bytes: slices.is_some().then(|| config.isolation.memory.each_user.of(total)),
        slices: slices.unwrap_or_default(),
        features,
        notes,
    })
}
