//! Holds jobs and leases to their limits on GPU memory.

use std::collections::BTreeMap;

use host::accelerators::Accelerator;
use model::text::size;
use serde::{Deserialize, Serialize};

use super::leftovers::subject;
use super::readings::{Readings, ask_nvml, read};
use super::sweep::tenant_at;
use super::warden::State;
use super::{Claim, Feature, Inventory, Ledger, Tenant, Warden};
use crate::config::{Amount, Config, Share};
use crate::event::Kind;
use crate::fault::Fault;
use crate::ids::GPU_MEMORY_LIMIT;
use crate::world::World;
use crate::world::nvml::Task;

/// What holds a job or lease to its limit, from the weakest to the strongest. The names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Polling,
    Driver,
    Kernel,
}

impl Ledger {
    fn level(&mut self, tenant: Tenant) -> Option<&mut Option<Level>> {
        match tenant {
            Tenant::Job(job) => Some(&mut self.jobs.get_mut(&job)?.gpu_memory),
            Tenant::Lease(number) => Some(&mut self.leases.get_mut(&number)?.gpu_memory),
        }
    }
}

impl State {
    /// The site's limit on each GPU, and what a lease has asked for. The lower counts.
    fn limits(&self, tenant: Tenant) -> Vec<Share> {
        let asked = match tenant {
            Tenant::Lease(number) => {
                self.ledger.leases.get(&number).and_then(|it| it.asked.gpu_memory)
            }
            Tenant::Job(_) => None,
        };
        self.config
            .isolation
            .gpu_memory
            .limit
            .into_iter()
            .chain(asked.map(|it| Share(Amount::Absolute(it))))
            .collect()
    }

    /// The limit and what enforces it, in words.
    pub(super) fn gpu_memory_terms(&mut self, tenant: Tenant) -> Option<String> {
        let limits = self.limits(tenant);
        let amount = |it: &Share| match it.0 {
            Amount::Percent(percent) => format!("{percent}%"),
            Amount::Absolute(bytes) => size(bytes),
        };
        let amounts = (!limits.is_empty())
            .then(|| model::text::list(limits.iter().map(amount), " and at most "))?;
        let kills = self.enforces(Feature::GpuMemory) && self.config.isolation.gpu_memory.kill;
        let how = match self.ledger.level(tenant).and_then(|level| *level) {
            Some(Level::Kernel) => "a hard cap by the kernel",
            Some(Level::Driver) => "a hard cap by the driver",
            Some(Level::Polling) if kills => "no hard cap: it is polled, and ended if it is over",
            Some(Level::Polling) => "no hard cap: it is polled, and only reported if it is over",
            None => "not enforced: the driver has not said who uses its memory",
        };
        Some(format!("{amounts} of each GPU; {how}"))
    }
}

/// Lifts the caps that the driver or the kernel has on these.
pub fn uncap(world: &World, config: &Config, mut ledger: Ledger) {
    let mut capped = ledger.claims();
    capped.retain(|claim| ledger.level(claim.tenant).is_some_and(|it| *it > Some(Level::Polling)));
    if !capped.is_empty() {
        let readings = read(world, config, &ledger.inventory, Warden::deadline());
        capped
            .iter()
            .for_each(|claim| _ = cap(world, config, (&ledger.inventory, &readings), claim, None));
    }
}

/// Sets the strongest cap there is on each of its GPUs, and returns the weakest of those.
fn cap(
    world: &World,
    config: &Config,
    (inventory, readings): (&Inventory, &Readings),
    claim: &Claim,
    limits: Option<&[Share]>,
) -> Option<Level> {
    let (tree, path) = (world.root.cgroups()?, &claim.cgroup.as_ref()?.path);
    // A lease is in the ledger a moment before systemd has made its cgroup.
    if matches!(claim.tenant, Tenant::Lease(_)) && !tree.unit(path).exists() {
        return None;
    }
    let one = |gpu: &Accelerator| {
        let reading = readings.get(&gpu.name)?;
        let bytes = limits.and_then(|all| all.iter().map(|it| it.of(reading.vram.total)).min());
        let Some(cgroup) = tree.unified(path).filter(|it| it.exists()) else {
            return Some(Level::Polling);
        };
        // Only a lease's cgroup is ours to write.
        let is_its = |region: &String| gpu.slot.as_ref().is_some_and(|slot| region.contains(slot));
        let regions = tree
            .dmem_regions(path)
            .into_iter()
            .filter(is_its)
            .filter(|_| matches!(claim.tenant, Tenant::Lease(_)));
        let value = bytes.map_or("max".into(), |bytes| bytes.to_string());
        let written = regions.map(|region| {
            std::fs::write(cgroup.join("dmem.max"), format!("{region} {value}")).is_ok()
        });
        if written.reduce(|a, b| a && b) == Some(true) {
            return Some(Level::Kernel);
        }
        let by_driver = |uuid| {
            ask_nvml::<()>(world, config, Task::Limit { uuid, cgroup, bytes }, Warden::deadline())
        };
        Some(if reading.uuid.clone().and_then(by_driver).is_some() {
            Level::Driver
        } else {
            Level::Polling
        })
    };
    inventory.named(claim.gpus.as_ref()?).map(one).min().flatten()
}

impl Warden {
    /// Caps what is new, and polls all that have a limit.
    pub(super) fn watch_gpu_memory(&self) {
        let mut state = self.state();
        let claims =
            state.ledger.claims().into_iter().map(|claim| (state.limits(claim.tenant), claim));
        let has_gpus = |claim: &Claim| {
            claim.gpus.as_ref().is_some_and(|it| !it.is_empty()) && claim.cgroup.is_some()
        };
        let limited: Vec<_> =
            claims.filter(|(limits, claim)| !limits.is_empty() && has_gpus(claim)).collect();
        if limited.is_empty() {
            (state.over_limit, state.gpu_memory_unread) = Default::default();
            return;
        }
        let (config, inventory) = (state.config.clone(), state.ledger.inventory.clone());
        drop(state);
        let readings = read(&self.world, &config, &inventory, Self::deadline());
        limited.iter().for_each(|(_, claim)| self.cap_once(claim, (&inventory, &readings)));

        let mut used = BTreeMap::<_, u64>::new();
        for (gpu, reading) in &readings {
            for (pid, bytes) in &reading.vram.by_pid {
                let place = self.world.root.membership(*pid).map(|it| it.place());
                let Some(tenant) = place.and_then(|it| tenant_at(&self.world.root, &it)) else {
                    continue;
                };
                *used.entry((tenant, gpu)).or_default() += bytes;
            }
        }
        let excess = |(limits, claim): &(Vec<Share>, Claim)| {
            let over =
                used.iter().filter(|it| it.0.0 == claim.tenant).find_map(|((_, gpu), used)| {
                    let limit = limits
                        .iter()
                        .map(|it| it.of(readings[*gpu].vram.total))
                        .min()
                        .filter(|it| used > it)?;
                    let seen = format!(
                        "{} used {} of {gpu}, over its limit of {}",
                        claim.tenant,
                        size(*used),
                        size(limit)
                    );
                    Some(Fault::warn(GPU_MEMORY_LIMIT, subject(gpu), seen))
                });
            Some((claim.clone(), over?))
        };
        let over: Vec<_> = limited.iter().filter_map(excess).collect();

        let mut state = self.state();
        state.gpu_memory_unread =
            limited.iter().flat_map(|it| it.1.gpus.iter().flatten()).any(|gpu| {
                !readings.contains_key(gpu) && inventory.gpus.iter().any(|it| it.name == *gpu)
            });
        let now = over.iter().map(|(claim, fault)| (claim.tenant, fault.clone())).collect();
        let before = std::mem::replace(&mut state.over_limit, now);
        let may_kill = state.enforces(Feature::GpuMemory)
            && config.isolation.gpu_memory.kill
            && !state.is_paused;
        drop(state);
        for (claim, fault) in over {
            if !before.contains_key(&claim.tenant) {
                self.state().tell_user(claim.uid, Kind::OverLimit, GPU_MEMORY_LIMIT, &fault.seen);
            } else if may_kill && self.terminate(claim.tenant) {
                let text = format!("{}, and was ended", fault.seen);
                self.state().tell_user(claim.uid, Kind::Signalled, GPU_MEMORY_LIMIT, &text);
            }
        }
    }

    pub(super) fn cap_once(&self, claim: &Claim, gpus: (&Inventory, &Readings)) {
        let mut state = self.state();
        let (limits, config) = (state.limits(claim.tenant), state.config.clone());
        if limits.is_empty() || state.ledger.level(claim.tenant).is_none_or(|level| level.is_some())
        {
            return;
        }
        let is_enforced = state.enforces(Feature::GpuMemory);
        drop(state);
        let is_read = claim.gpus.iter().flatten().all(|gpu| gpus.1.contains_key(gpu));
        let level = match is_enforced {
            true => cap(&self.world, &config, gpus, claim, Some(&limits)),
            false => is_read.then_some(Level::Polling),
        };
        if let Some(known) = self.state().ledger.level(claim.tenant) {
            // Another thread may have capped it meanwhile.
            *known = level.max(*known);
        }
    }

    /// A job is ended through its scheduler. Returns whether this call has done it.
    fn terminate(&self, tenant: Tenant) -> bool {
        match tenant {
            Tenant::Lease(number) => self.stop_lease(number),
            Tenant::Job(job) => {
                let registry = self.world.scene().registry.clone();
                self.may_ask_about(job) && registry.is_some_and(|it| it.cancel(job).is_ok())
            }
        }
    }
}
