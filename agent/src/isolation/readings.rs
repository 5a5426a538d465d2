//! Reads who has GPU memory.

use std::collections::BTreeMap;
use std::time::Instant;

use host::accelerators::{Accelerator, Vram};
use host::nvml::{Failure, Occupancy};
use host::pci::Vendor;

use super::Inventory;
use crate::config::Config;
use crate::world::World;
use crate::world::nvml::{self, Task};
use crate::world::probe::Question;

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub vram: Vram,
    /// What NVIDIA's driver knows it by.
    pub(super) uuid: Option<String>,
}

/// By the GPU's name. One whose driver says nothing is left out.
pub type Readings = BTreeMap<String, Reading>;

pub(super) fn ask_nvml<T: serde::de::DeserializeOwned>(
    world: &World,
    config: &Config,
    task: Task,
    deadline: Instant,
) -> Option<T> {
    let question =
        nvml::Question { library: config.checks.nvidia.library.clone().map(|it| it.0), task };
    let answer = world.nvml.ask::<Result<T, Failure>>(&question, deadline).ok()?;
    if world.scene().release_gpus {
        world.nvml.retire();
    }
    answer.ok()
}

pub fn read(world: &World, config: &Config, inventory: &Inventory, deadline: Instant) -> Readings {
    let has_nvidia = inventory.gpus.iter().any(|gpu| gpu.vendor == Some(Vendor::Nvidia));
    let cards = has_nvidia.then(|| ask_nvml(world, config, Task::Occupancy, deadline));
    let cards: Vec<Occupancy> = cards.flatten().unwrap_or_default();
    let read = |gpu: &Accelerator| match gpu.vendor? {
        Vendor::Nvidia => of_card(gpu, &cards),
        Vendor::Amd => {
            let vram: Option<Vram> =
                world.probes.ask(&Question::AmdVram(gpu.clone()), deadline).ok()?;
            Some(Reading { vram: vram?, uuid: None })
        }
    };
    inventory.gpus.iter().filter_map(|gpu| Some((gpu.name.clone(), read(gpu)?))).collect()
}

fn of_card(gpu: &Accelerator, cards: &[Occupancy]) -> Option<Reading> {
    let is_it = |card: &&Occupancy| {
        gpu.slot.as_ref().map_or(card.minor == Some(gpu.node.minor()), |it| *it == card.slot)
    };
    let card = cards.iter().find(is_it)?;
    let own = card.contexts.iter().filter(|it| gpu.mig.is_none() || it.mig == gpu.mig);
    let by_pid: BTreeMap<_, _> = own.map(|it| (it.pid, it.bytes)).collect();
    let used = if gpu.mig.is_some() { by_pid.values().sum() } else { card.used };
    Some(Reading {
        vram: Vram { used, total: card.total, by_pid },
        uuid: gpu.mig.is_none().then(|| card.uuid.clone()),
    })
}
