//! The GPU gate: one device program on the root cgroup, with its policy in maps.
//!
//! It is never attached lower down, where it would replace or hide a program of Slurm's or of a
//! container's. Its link and its maps are pinned, so it goes on working without the agent.

mod asm;
mod policy;
mod program;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use host::accelerators::Node;
use host::bpf::{Link, Map, MapKind, Program};
pub use policy::{Fence, Grant, Policy};
pub use program::{CHARACTER, READ_OR_WRITE};

pub const PROGRAM_NAME: &str = "nodemedic_gate";
pub const PINS: &str = "/sys/fs/bpf/nodemedic";
const LINK: &str = "link";
/// A map whose layout changes needs a new name, so that an upgrade fills it before it is used.
const MAPS: [&str; 4] = ["nm_guarded_1", "nm_fences_1", "nm_grants_1", "nm_refusals_1"];

pub struct Gate {
    /// Device to its count of refusals.
    guarded: Map<1, 1>,
    /// Cgroup to its [`Fence`].
    fences: Map<1, 1>,
    /// Each [`Grant`].
    grants: Map<3, 1>,
    /// Fence, uid and device to a count and the time of the last.
    refusals: Map<3, 2>,
    /// What the first three hold.
    policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub uid: u64,
    pub node: Node,
    pub count: u64,
    pub age: Duration,
}

fn pin(name: &str) -> PathBuf {
    Path::new(PINS).join(name)
}

/// Where a map comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Pin,
    PinOrNewPin,
    Scratch,
}

impl Origin {
    fn map<const K: usize, const V: usize>(
        self,
        name: &str,
        kind: MapKind,
        entries: u32,
    ) -> io::Result<Map<K, V>> {
        if self == Self::Scratch {
            return Map::create(kind, name, 1);
        }
        match Map::open(&pin(name))? {
            Some(map) => Ok(map),
            None if self == Self::Pin => Err(io::ErrorKind::NotFound.into()),
            None => Map::create(kind, name, entries).and_then(|it| it.pin(&pin(name)).map(|()| it)),
        }
    }
}

impl Gate {
    fn with_maps(origin: Origin) -> io::Result<Self> {
        let mut gate = Self {
            guarded: origin.map(MAPS[0], MapKind::Hash, 1024)?,
            fences: origin.map(MAPS[1], MapKind::Hash, 4096)?,
            grants: origin.map(MAPS[2], MapKind::Hash, 16384)?,
            refusals: origin.map(MAPS[3], MapKind::Recent, 4096)?,
            policy: Policy::default(),
        };
        let fence = |([cgroup], [kind]): ([u64; 1], [u64; 1])| (cgroup, Fence::from_number(kind));
        let grant =
            |[kind, subject, node]: [u64; 3]| (Fence::from_number(kind), subject, Node(node));
        gate.policy = Policy {
            guarded: gate.counts()?.into_keys().collect(),
            fences: gate.fences.entries()?.into_iter().map(fence).collect(),
            grants: gate.grants.entries()?.into_iter().map(|(key, _)| grant(key)).collect(),
        };
        Ok(gate)
    }

    /// The gate that is in force now, if there is one and we may read it.
    pub fn inspect() -> Option<Self> {
        Self::is_attached().then(|| Self::with_maps(Origin::Pin).ok()).flatten()
    }

    pub fn is_attached() -> bool {
        let link = pin(LINK).exists().then(|| Link::open(&pin(LINK)).ok().flatten()).flatten();
        link.is_some_and(|link| link.is_attached().unwrap_or(false))
    }

    /// Whether the kernel takes the program. Nothing is attached.
    pub fn probe() -> io::Result<()> {
        Self::with_maps(Origin::Scratch)?.load().map(drop)
    }

    fn load(&self) -> io::Result<Program> {
        let maps = program::Maps {
            guarded: self.guarded.descriptor(),
            fences: self.fences.descriptor(),
            grants: self.grants.descriptor(),
            refusals: self.refusals.descriptor(),
        };
        Program::load(PROGRAM_NAME, &program::code(&maps))
    }

    /// Takes over the gate that is there, or attaches one. There is never a second.
    pub fn install(root_cgroup: &Path, policy: &Policy) -> io::Result<Self> {
        DirBuilder::new().mode(0o700).recursive(true).create(PINS)?;
        let mut gate = Self::with_maps(Origin::PinOrNewPin)?;
        gate.apply(policy)?;
        let program = gate.load()?;
        match Link::open(&pin(LINK))? {
            Some(link) if link.is_attached()? => link.replace_program(&program)?,
            dead => {
                dead.map(|_| fs::remove_file(pin(LINK))).transpose()?;
                // If we die before it is pinned, it goes with us.
                Link::create(&program, root_cgroup)?.pin(&pin(LINK))?;
            }
        }
        unpin(|name| name != LINK && !MAPS.contains(&name))?;
        Ok(gate)
    }

    /// Returns whether there was anything to remove.
    pub fn remove() -> io::Result<bool> {
        if !Path::new(PINS).exists() {
            return Ok(false);
        }
        // Unpinning alone takes effect a moment later, and not while another process has it open.
        if let Ok(Some(link)) = Link::open(&pin(LINK)) {
            let _ = link.detach();
        }
        unpin(|_| true)?;
        match fs::remove_dir(PINS) {
            Err(why) if why.kind() != io::ErrorKind::NotFound => Err(why),
            _ => Ok(true),
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// A GPU is taken from one before it is given to another, and a new fence finds its grants ready.
    pub fn apply(&mut self, new: &Policy) -> io::Result<()> {
        let old = &self.policy;
        let key = |(fence, subject, node): &Grant| [*fence as u64, *subject, node.0];
        old.grants.difference(&new.grants).try_for_each(|it| self.grants.remove(key(it)))?;
        new.grants.difference(&old.grants).try_for_each(|it| self.grants.insert(key(it), [1]))?;
        for (cgroup, fence) in new.fences.iter().filter(|it| old.fences.get(it.0) != Some(it.1)) {
            self.fences.insert([*cgroup], [*fence as u64])?;
        }
        new.guarded.difference(&old.guarded).try_for_each(|it| self.guarded.insert([it.0], [0]))?;
        old.guarded.difference(&new.guarded).try_for_each(|it| self.guarded.remove([it.0]))?;
        for cgroup in old.fences.keys().filter(|cgroup| !new.fences.contains_key(cgroup)) {
            self.fences.remove([*cgroup])?;
        }
        self.policy.clone_from(new);
        Ok(())
    }

    /// Each device's refusals.
    pub fn counts(&self) -> io::Result<BTreeMap<Node, u64>> {
        Ok(self
            .guarded
            .entries()?
            .into_iter()
            .map(|([node], [count])| (Node(node), count))
            .collect())
    }

    pub fn refusals(&self) -> io::Result<Vec<Refusal>> {
        let now = host::clock::monotonic();
        let refusal = |([_, uid, node], [count, time]): ([u64; 3], [u64; 2])| {
            let age = now.saturating_sub(Duration::from_nanos(time));
            Refusal { uid, node: Node(node), count, age }
        };
        Ok(self.refusals.entries()?.into_iter().map(refusal).collect())
    }
}

fn unpin(is_unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(PINS).into_iter().flatten().flatten() {
        if is_unwanted(&entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
