//! How a node stands in the scheduler, and what of that is our doing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use model::{NodeName, RuleId};
use serde::{Deserialize, Serialize};

use crate::{GpuPool, GpuRequest};

/// What we leave in the scheduler with a drain or a fence: enough to carry on from an empty disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub cause: RuleId,
    /// How often the node has been drained without serving out its probation.
    pub drains: u32,
    /// The request that failed.
    pub gpus: Option<GpuRequest>,
}

impl Claim {
    /// Whether the cause says nothing against the GPUs, so that a retest can do without them.
    pub fn spares_gpus(&self) -> bool {
        let cause = self.cause.as_str();
        let is_of_host = cause.starts_with("host/") && cause != "host/plugin-failed";
        self.gpus.is_none() && (is_of_host || cause.starts_with("fabric/"))
    }
}

/// How often the node has been rebooted for each fault.
pub type Reboots = BTreeMap<RuleId, u8>;

/// The cause of a drain that was taken over from LBNL's Node Health Check.
pub const NHC_DRAIN: RuleId = RuleId::known("node/drained-by-nhc");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Drain {
    #[default]
    No,
    Ours(Claim),
    /// A person's or another program's.
    Theirs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FenceKind {
    /// On a suspect node. Lapses after five minutes, so that a dead agent strands nothing.
    Hold,
    /// On a faulty node during a retest. Does not lapse, so that a dead agent exposes nothing.
    Guard,
}

/// Keeps every job but our canary off the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub name: String,
    pub kind: FenceKind,
    pub since: Timestamp,
    pub claim: Claim,
}

/// A node that was returned not long ago.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probation {
    pub drains: u32,
    pub since: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub drain: Drain,
    /// The state that puts the node in other hands: down, rebooting, powering off, or unknown.
    pub hands_off: Option<String>,
    /// Someone's maintenance window is open, or opens before a hold would end.
    pub in_maintenance: bool,
    pub fences: Vec<Fence>,
    /// This node has the cluster-wide lock, or a spent mark that unlocking takes off.
    pub locked: bool,
    pub probation: Option<Probation>,
    /// Someone else's note is where ours would go.
    pub note_taken: bool,
    pub gpus: Vec<GpuPool>,
    pub gpus_busy: bool,
    /// It has no CPU or no GPU to spare for a canary.
    pub is_full: bool,
    /// A job runs on it, or is still ending.
    pub has_jobs: bool,
    /// As left with our drain by [`crate::Scheduler::reboot`].
    pub reboots: Reboots,
    /// How many other nodes' agents have lately put up a fence, and so are at work on the scheduler.
    pub others_fenced: usize,
    /// Those of them whose fence went up before this node's.
    pub fenced_earlier: usize,
    /// Zero if it is not known.
    pub fleet_size: usize,
}

impl Node {
    /// The fence that counts: a guard, or else the newest hold.
    pub fn fence(&self) -> Option<&Fence> {
        self.fences.iter().max_by_key(|fence| (fence.kind, fence.since))
    }

    pub fn guard(&self) -> Option<&Fence> {
        self.fence().filter(|fence| fence.kind == FenceKind::Guard)
    }

    /// That of our drain, or of the guard that stands for it during a retest.
    pub fn own_claim(&self) -> Option<&Claim> {
        match &self.drain {
            Drain::Ours(claim) => Some(claim),
            Drain::No => self.guard().map(|guard| &guard.claim),
            Drain::Theirs => None,
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.guard().is_some()
    }

    pub fn has_room_to_retest(&self, claim: &Claim) -> bool {
        !self.gpus_busy || claim.spares_gpus() && !self.is_full
    }

    /// Whether nobody else has a hand on the node.
    pub fn is_left_to_us(&self) -> bool {
        self.drain != Drain::Theirs && self.hands_off.is_none() && !self.in_maintenance
    }
}

/// One node of the fleet, for the budget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: NodeName,
    pub partitions: Vec<String>,
    /// Drained or guarded by an agent.
    pub taken_out: bool,
}
