//! The GPUs that isolation covers, and the scheduler's numbers for them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use host::accelerators::{Accelerator, Node};
use host::worker::Error;
use serde::{Deserialize, Serialize};

use crate::config;
use crate::world::World;
use crate::world::probe::Question;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub gpus: Vec<Accelerator>,
    /// The name of each GPU that the scheduler numbers, where that is certain.
    scheduled: Vec<Option<String>>,
    /// Configured files that are not there, or are no GPU's.
    pub left_out: Vec<PathBuf>,
}

impl Inventory {
    pub fn take(world: &World, config: &config::Gpu, deadline: Instant) -> Result<Self, Error> {
        let nodes_of = |files: &[PathBuf]| {
            world.probes.ask::<Vec<Option<Node>>>(&Question::Nodes(files.into()), deadline)
        };
        let found: Vec<Accelerator> = world.probes.ask(&Question::Accelerators, deadline)?;
        let mut inventory = Self { gpus: found.clone(), ..Self::default() };
        if !config.devices.is_empty() {
            let files: Vec<_> = config.devices.iter().map(|file| file.0.clone()).collect();
            let nodes = nodes_of(&files)?.into_iter();
            // A fence around /dev/null or a driver's control node would break every login or job.
            let nodes = nodes.map(|node| node.filter(|node| !world.root.is_common(*node)));
            inventory.keep_only(files.into_iter().zip(nodes));
        }
        let (registry, count) = {
            let scene = world.scene();
            (scene.registry.clone(), scene.description.as_ref().map(|it| it.gpus))
        };
        let Some(registry) = registry.filter(|_| !inventory.gpus.is_empty()) else {
            return Ok(inventory);
        };
        let failure = std::cell::Cell::new(None);
        let read = |path: &Path| match world.probes.ask(&Question::Text(path.into()), deadline) {
            Err(Error::TimedOut) => failure.replace(Some(Error::TimedOut)).and(None),
            text => text.ok(),
        };
        let listed = registry.gpu_files(&read);
        failure.take().map_or(Ok(()), Err)?;
        for files in &listed {
            let nodes = nodes_of(files)?;
            let is_it = |gpu: &&Accelerator| gpu.own_nodes().any(|it| nodes.contains(&Some(it)));
            let gpu = inventory.gpus.iter().chain(&found).find(is_it);
            inventory.scheduled.push(gpu.map(|gpu| gpu.name.clone()));
        }
        let detected = if found.is_empty() { &inventory.gpus } else { &found };
        // With one missing, or kept back from the scheduler, the numbers could mean others.
        if listed.is_empty() && count.is_none_or(|count| count == detected.len()) {
            inventory.scheduled = detected.iter().map(|gpu| Some(gpu.name.clone())).collect();
        }
        Ok(inventory)
    }

    fn keep_only(&mut self, configured: impl Iterator<Item = (PathBuf, Option<Node>)>) {
        let found = std::mem::take(&mut self.gpus);
        for (file, node) in configured {
            let Some(node) = node else {
                self.left_out.push(file);
                continue;
            };
            let leads_to = |gpu: &&Accelerator| gpu.nodes().any(|it| it == node);
            let mut known: Vec<_> = found.iter().filter(leads_to).cloned().collect();
            known.extend(known.is_empty().then(|| Accelerator::bare(file, node)));
            known.retain(|gpu| self.gpus.iter().all(|it| it.node != gpu.node));
            self.gpus.extend(known);
        }
        // The order in which a GPU's runtime counts them.
        self.gpus.sort_by_key(|gpu| (found.iter().position(|it| it == gpu), gpu.node));
    }

    pub fn named(&self, names: &BTreeSet<String>) -> impl Iterator<Item = &Accelerator> {
        self.gpus.iter().filter(|gpu| names.contains(&gpu.name))
    }

    /// `None` unless each is known.
    pub fn numbered(&self, indices: &[u32]) -> Option<BTreeSet<String>> {
        indices.iter().map(|index| self.scheduled.get(*index as usize)?.clone()).collect()
    }

    pub fn nodes(&self) -> BTreeSet<Node> {
        self.gpus.iter().flat_map(Accelerator::nodes).collect()
    }

    /// The GPUs that these nodes lead to.
    pub fn behind(&self, nodes: &BTreeSet<Node>) -> BTreeSet<String> {
        let is_reached = |gpu: &&Accelerator| gpu.own_nodes().any(|node| nodes.contains(&node));
        self.gpus.iter().filter(is_reached).map(|gpu| gpu.name.clone()).collect()
    }

    /// So many NVIDIA cards, which the scheduler numbers in order.
    #[cfg(test)]
    pub fn of(count: u32) -> Self {
        let gpu = |minor| Accelerator {
            name: format!("g{minor}"),
            ..Accelerator::bare(format!("/dev/nvidia{minor}"), Node::new(195, minor))
        };
        let gpus: Vec<_> = (0..count).map(gpu).collect();
        let scheduled = gpus.iter().map(|gpu| Some(gpu.name.clone())).collect();
        Self { gpus, scheduled, left_out: Vec::new() }
    }
}

#[cfg(test)]
#[test]
fn configured_files_pick_from_what_was_found_and_add_to_it() {
    let mut inventory = Inventory::of(3);
    let files = [
        ("/dev/nvidia2", Some(Node::new(195, 2))),
        ("/dev/alias", Some(Node::new(195, 2))),
        ("/dev/gone", None),
        ("/dev/nvidia0", Some(Node::new(195, 0))),
        ("/dev/accel0", Some(Node::new(261, 0))),
    ];
    inventory.keep_only(files.into_iter().map(|(file, node)| (file.into(), node)));
    let names: Vec<_> = inventory.gpus.iter().map(|gpu| gpu.name.as_str()).collect();
    assert_eq!(names, ["/dev/accel0", "g0", "g2"]);
    assert_eq!(inventory.left_out, [PathBuf::from("/dev/gone")]);
    assert_eq!(
        (inventory.numbered(&[2]), inventory.numbered(&[2, 3])),
        (Some(["g2".into()].into()), None)
    );
}
