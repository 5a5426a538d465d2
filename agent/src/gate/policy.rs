//! Who may open which GPU. The maps hold this, and the program obeys it.

use std::collections::{BTreeMap, BTreeSet};

use host::accelerators::Node;

/// A fence that lies further below the root cgroup is not seen.
pub const MAX_LEVEL: usize = 8;

/// Whose grants count inside a cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fence {
    /// Those of each process's user: for logins.
    ByUser = 1,
    /// The cgroup's own: for a job or a lease.
    Own = 2,
}

impl Fence {
    pub fn from_number(number: u64) -> Self {
        if number == Self::Own as u64 { Self::Own } else { Self::ByUser }
    }
}

/// The subject is a uid or a cgroup's id, as the fence says.
pub type Grant = (Fence, u64, Node);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub guarded: BTreeSet<Node>,
    /// By the cgroup's id.
    pub fences: BTreeMap<u64, Fence>,
    pub grants: BTreeSet<Grant>,
}

impl Policy {
    /// The fence that a process is behind, with its cgroup. `ancestors` begin just below the root.
    pub fn fence(&self, ancestors: &[u64], uid: u32) -> Option<(Fence, u64)> {
        let fenced = |id: &u64| Some((*self.fences.get(id)?, *id));
        ancestors.iter().take(MAX_LEVEL).rev().find_map(fenced).filter(|_| uid != 0)
    }

    pub fn allows(&self, ancestors: &[u64], uid: u32, node: Node) -> bool {
        match self.fence(ancestors, uid).filter(|_| self.guarded.contains(&node)) {
            None => true,
            Some((Fence::Own, cgroup)) => self.grants.contains(&(Fence::Own, cgroup, node)),
            Some((Fence::ByUser, _)) => self.grants.contains(&(Fence::ByUser, uid.into(), node)),
        }
    }
}
