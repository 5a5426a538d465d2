//! Lifts all that isolation has put in place, with or without the service.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use host::cgroup::{Place, Version};
use host::systemd::Systemd;
use host::worker::lock;
use serde::Serialize;

use super::leases::DEVICES_GROUP;
use super::ledger::Fencing;
use super::{Ledger, Warden, fences, memory, vram};
use crate::config::Config;
use crate::event::Kind;
use crate::gate::Gate;
use crate::world::World;

/// The JSON form is public.
#[derive(Debug, Serialize)]
pub struct Released {
    pub gate: bool,
    pub memory_limits: bool,
    pub leases: usize,
    /// Running jobs and leases whose GPUs were numbered for a fence that is now gone.
    pub renumbered: usize,
}

/// It holds a boot's id. A service that finds it, or starts with it there, enforces nothing.
fn marker(state_dir: &Path) -> PathBuf {
    state_dir.join("isolation.released")
}

pub(super) fn is_marked(state_dir: &Path, boot_id: &str) -> bool {
    fs::read_to_string(marker(state_dir)).is_ok_and(|marked| marked == boot_id)
}

pub(super) fn unmark(state_dir: &Path) {
    let _ = fs::remove_file(marker(state_dir));
}

/// `stop_service` returns once a running service has stopped enforcing, or cannot be told.
pub fn release(world: &World, config: &Config, stop_service: impl FnOnce()) -> Result<Released> {
    let (root, state_dir, systemd) = (&world.root, &config.state_dir.0, Systemd::default());
    let (boot_id, tree) = (root.boot_id().unwrap_or_default(), root.cgroups());
    let ledger = Ledger::read(state_dir, &boot_id);
    let renumbered = ledger
        .claims()
        .iter()
        .filter(|it| it.is_fenced && it.gpus.as_ref().is_some_and(|it| !it.is_empty()))
        .count();
    let (had_gate, memory_limits) = (Gate::is_attached(), memory::is_in_place());
    let _ = fs::write(marker(state_dir), boot_id);
    stop_service();

    // One that fails does not keep the others in place.
    let gate =
        Gate::remove().and_then(|_| fences::remove_decisions()).context("cannot remove the gate");
    let limits = memory::lift(tree.as_ref(), &systemd).context("cannot lift the memory limits");
    let mut leases = Vec::new();
    for tree in tree.iter() {
        let places =
            tree.populated("memory", "/user.slice").into_iter().map(|(path, _)| Place::of(&path));
        for path in places.filter_map(|place| place.path().map(String::from)) {
            let count = if tree.version == Version::V2 { 2 } else { 1 };
            let settings = ["MemoryMax=infinity", "MemorySwapMax=infinity"].map(String::from);
            let mut lifted =
                systemd.set(path.rsplit('/').next().unwrap_or_default(), &settings[..count]);
            let devices = format!("{path}/{DEVICES_GROUP}");
            if tree.version != Version::V2 && tree.dir("devices", &devices).exists() {
                lifted = lifted.and(tree.dissolve(&devices));
            }
            leases.push(lifted.with_context(|| format!("cannot lift the limits of {path}")));
        }
    }
    vram::uncap(world, config, ledger);
    gate.and(limits)?;
    let leases = leases.into_iter().collect::<Result<Vec<_>>>()?.len();
    Ok(Released { gate: had_gate, memory_limits, leases, renumbered })
}

impl Warden {
    /// Returns once no round can put anything back.
    pub fn stand_down(&self) {
        let _limiting = lock(&self.limiting);
        let mut state = self.state();
        if !std::mem::replace(&mut state.is_released, true) {
            state.tell(Kind::Isolation, "isolation is released, until a reload or a reboot");
        }
        for job in state.ledger.jobs.values_mut() {
            (job.fencing, job.gpu_memory) = (Fencing::NotOurs, None);
        }
        for lease in state.ledger.leases.values_mut() {
            (lease.is_fenced, lease.gpu_memory) = (false, None);
        }
        // The command removes them, and both at once would get in each other's way.
        (state.gate, state.ledger.has_gate, state.ledger.has_limits) = (None, false, false);
        self.wake();
    }

    /// For a release that could not reach the service.
    pub(super) fn heed_release(&self) {
        let state = self.state();
        let (config, boot_id) = (state.config.clone(), state.ledger.boot_id.clone());
        let is_in_place = state.ledger.has_gate || state.ledger.has_limits;
        drop(state);
        if is_in_place && is_marked(&config.state_dir.0, &boot_id) {
            self.stand_down();
        }
    }
}
