//! Reads back what the kernel allows a cgroup, whoever set it up. This runs in the probing child.
//!
//! Trying a device from inside a job would mean writing in Slurm's tree. So each device program is
//! fetched from the kernel, and run in an interpreter.

use std::collections::BTreeSet;
use std::path::Path;

use host::Root;
use host::accelerators::Node;
use host::bpf::{self, Attached, Which};
use host::cgroup::{Membership, Place, Tree, Version};
use serde::{Deserialize, Serialize};

use crate::gate::{CHARACTER, Gate, PROGRAM_NAME, READ_OR_WRITE};

/// What one process may not open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub denied_by_gate: BTreeSet<Node>,
    pub denied_by_others: BTreeSet<Node>,
    /// There are rules that cannot be read, as on cgroup v1, and may deny more.
    pub is_partial: bool,
}

/// A job or a pod in which a user's processes run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspected {
    pub place: Place,
    pub job: Option<u64>,
    /// What any of them can open. `None` if that cannot be told.
    pub open: Option<BTreeSet<Node>>,
    /// Of those, what the program on its top cgroup denies.
    pub hidden: BTreeSet<Node>,
    pub has_memory_limit: bool,
}

/// `None` if it does anything but look at its arguments.
fn denied_by(program: &Attached, nodes: &BTreeSet<Node>) -> Option<BTreeSet<Node>> {
    let vm = rbpf::EbpfVmRaw::new(Some(&program.code)).ok()?;
    let mut denied = BTreeSet::new();
    for node in nodes {
        let context = [(READ_OR_WRITE | CHARACTER).cast_unsigned(), node.major(), node.minor()];
        let mut context: Vec<u8> = context.into_iter().flat_map(u32::to_ne_bytes).collect();
        denied.extend((vm.execute_program(&mut context).ok()? == 0).then_some(*node));
    }
    Some(denied)
}

pub struct Inspector<'a> {
    root: &'a Root,
    tree: Tree,
    gate: Option<Gate>,
    nodes: &'a BTreeSet<Node>,
}

impl<'a> Inspector<'a> {
    pub fn new(root: &'a Root, nodes: &'a BTreeSet<Node>) -> Option<Self> {
        let gate = if nodes.is_empty() { None } else { Gate::inspect() };
        Some(Self { root, tree: root.cgroups()?, gate, nodes })
    }

    fn programs(&self, path: &str, which: Which) -> Option<Vec<Attached>> {
        match self.tree.unified(path).filter(|_| !self.nodes.is_empty()) {
            Some(dir) => bpf::device_programs(&dir, which).ok(),
            None => Some(Vec::new()),
        }
    }

    pub fn access(&self, cgroups: &Membership, uid: u32) -> Access {
        let programs = self.programs(&cgroups.unit, Which::Effective);
        // v1 does not show a rule that denies one device and allows the rest.
        let has_v1_rules =
            self.tree.version != Version::V2 && Place::of(&cgroups.devices).path().is_some();
        let mut access =
            Access { is_partial: programs.is_none() || has_v1_rules, ..Access::default() };
        for program in programs.into_iter().flatten() {
            match self.gate.as_ref().filter(|_| program.name == PROGRAM_NAME) {
                Some(gate) => {
                    let line = Path::new(&cgroups.unit).ancestors().filter_map(Path::to_str);
                    let mut ancestors: Vec<_> =
                        line.filter(|it| *it != "/").filter_map(|it| self.tree.id(it)).collect();
                    ancestors.reverse();
                    let is_denied = |node: &&Node| !gate.policy().allows(&ancestors, uid, **node);
                    access.denied_by_gate.extend(self.nodes.iter().filter(is_denied));
                }
                None => match denied_by(&program, self.nodes) {
                    Some(denied) => access.denied_by_others.extend(denied),
                    None => access.is_partial = true,
                },
            }
        }
        access
    }

    /// What the programs on this very cgroup deny.
    pub fn own_fence(&self, path: &str) -> BTreeSet<Node> {
        let own = self.programs(path, Which::Own).unwrap_or_default();
        own.iter().filter_map(|program| denied_by(program, self.nodes)).flatten().collect()
    }

    pub fn tenants(&self) -> Vec<Inspected> {
        self.tree.tenants().into_iter().filter_map(|place| self.tenant(place)).collect()
    }

    fn tenant(&self, place: Place) -> Option<Inspected> {
        let (top, is_v2) = (place.path()?, self.tree.version == Version::V2);
        let controllers = &["memory", "devices", "freezer"][..if is_v2 { 1 } else { 3 }];
        let leaves = controllers.iter().flat_map(|it| self.tree.populated(it, top));
        let is_slurms = matches!(place, Place::SlurmJob(_));
        let tenant_in = |(_, pids): (String, Vec<u32>)| {
            let owned =
                pids.iter().filter_map(|pid| Some((*pid, self.root.user_and_switches(*pid)?.0)));
            let owned: Vec<_> = owned.filter(|(_, uid)| *uid != 0 || !is_slurms).collect();
            // While Slurm's code runs as the user, the step is still being set up.
            let is_starting = is_slurms && self.root.is_step_starting(owned.iter().map(|it| it.0));
            let (pid, uid) = owned.first().filter(|_| !is_starting)?;
            Some((self.root.membership(*pid)?, *uid))
        };
        let is_users = |(path, _): &(String, Vec<u32>)| !(is_slurms && path.ends_with("/slurm"));
        let members: Vec<_> = leaves.filter(is_users).filter_map(tenant_in).collect();

        let mut open = Some(BTreeSet::new());
        let mut past_others = BTreeSet::new();
        for access in members.iter().map(|(cgroups, uid)| self.access(cgroups, *uid)) {
            let passed = self.nodes - &access.denied_by_others;
            open = open
                .filter(|_| !access.is_partial)
                .map(|open| &open | &(&passed - &access.denied_by_gate));
            past_others.extend(passed.into_iter().filter(|_| !access.is_partial));
        }
        let meant = self.own_fence(top);
        let has_memory_limit =
            members.iter().all(|it| self.tree.tightest_limit(&it.0.memory, top).is_some());
        // One that ended while it was read would seem to have nothing.
        let is_there = self.tree.dir(controllers[controllers.len() - 1], top).exists()
            || self.tree.dir("memory", top).exists();
        (is_there && !members.is_empty()).then(|| Inspected {
            job: self.root.job_at(&place),
            hidden: &meant & &past_others,
            place: place.clone(),
            open,
            has_memory_limit,
        })
    }
}
