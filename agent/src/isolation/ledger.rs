//! Who has which GPUs on this boot. It is written down before the kernel is told.
//!
//! Stored as JSON in `state_dir`. A field may be added, with a default; none may change.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fmt, fs};

use host::Process;
use jiff::Timestamp;
use model::{JobId, RuleId};
use serde::{Deserialize, Serialize};

use super::leftovers::Aftermath;
use super::vram::Level;
use super::{Inventory, LeaseRequest};
use crate::clock::Jump;

const FILE: &str = "isolation.json";
const MAX_MISHAPS_EACH: usize = 8;
const MAX_MISHAPS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub boot_id: String,
    /// As last seen, so that a restart beside a hung driver does not open the GPUs.
    pub inventory: Inventory,
    /// As last looked up, so that a restart beside a hung name service shuts none of them out.
    pub exempt: BTreeSet<u32>,
    pub jobs: BTreeMap<JobId, Job>,
    pub leases: BTreeMap<u64, Lease>,
    pub leases_given: u64,
    pub aftermaths: Vec<Aftermath>,
    pub mishaps: VecDeque<Mishap>,
    /// What this agent has put in place, and so may take away. Another may run beside it.
    pub has_gate: bool,
    pub has_limits: bool,
    /// A job has called `hook task-prolog`, so the next will too.
    pub has_task_prolog: bool,
    /// In clock ticks since boot. A login that is older is never signalled.
    pub sweeping_since: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    pub path: String,
    /// `None` without a v2 tree.
    pub id: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub uid: u32,
    /// The scheduler's numbers for its GPUs, if it has said.
    pub indices: Option<Vec<u32>>,
    /// Those that Slurm's own fence lets through, which is surer.
    pub gpus: Option<BTreeSet<String>>,
    /// That fence has been looked for.
    pub is_read: bool,
    pub cgroup: Option<Cgroup>,
    pub fencing: Fencing,
    /// When to ask whether it still runs, if it has no cgroup then.
    pub doubt_after: Timestamp,
    pub gpu_memory: Option<Level>,
}

/// Settled once for each cgroup that the job has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fencing {
    Undecided,
    Ours,
    /// Slurm fences it, it is root's, or it came too late for a fence.
    NotOurs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub uid: u32,
    pub process: Process,
    pub asked: LeaseRequest,
    pub gpus: BTreeSet<String>,
    pub memory: u64,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    /// Its scope, from just before that is started. `None` in `observe`.
    pub cgroup: Option<Cgroup>,
    pub is_fenced: bool,
    pub gpu_memory: Option<Level>,
    pub stopped_at: Option<Timestamp>,
}

/// Something that befell a user's process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mishap {
    pub uid: u32,
    pub time: Timestamp,
    pub id: RuleId,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tenant {
    Job(JobId),
    Lease(u64),
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "job {job}"),
            Self::Lease(number) => write!(f, "lease {number}"),
        }
    }
}

/// What a live job or lease has.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub tenant: Tenant,
    pub uid: u32,
    /// `None` if it is not known which they are.
    pub gpus: Option<BTreeSet<String>>,
    pub cgroup: Option<Cgroup>,
    pub is_fenced: bool,
}

impl Claim {
    pub fn has(&self, gpu: &str) -> bool {
        self.gpus.as_ref().is_some_and(|gpus| gpus.contains(gpu))
    }

    /// For where a mistake must fall on the side of leaving a process alone.
    pub fn may_have(&self, gpu: &str) -> bool {
        self.gpus.is_none() || self.has(gpu)
    }

    pub fn is_at(&self, path: Option<&str>) -> bool {
        self.cgroup.as_ref().is_some_and(|cgroup| Some(cgroup.path.as_str()) == path)
    }
}

impl Ledger {
    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.jobs.values_mut().map(|job| &mut job.doubt_after));
        for Lease { since, until, stopped_at, .. } in self.leases.values_mut() {
            jump.carry_all(until.iter_mut().chain(stopped_at).chain([since]));
        }
        self.aftermaths.iter_mut().for_each(|it| it.clock_jumped(jump));
        jump.carry_all(self.mishaps.iter_mut().map(|mishap| &mut mishap.time));
    }

    /// What an earlier boot wrote is about processes that are gone.
    pub fn read(state_dir: &Path, boot_id: &str) -> Self {
        let bytes = fs::read(state_dir.join(FILE)).unwrap_or_default();
        let stored = serde_json::from_slice::<Self>(&bytes).ok().filter(|it| it.boot_id == boot_id);
        stored.unwrap_or_else(|| Self { boot_id: boot_id.into(), ..Self::default() })
    }

    /// With no sync, since it need not outlast the machine.
    pub fn write(&self, state_dir: &Path) -> io::Result<()> {
        let draft = state_dir.join(FILE).with_extension("draft");
        let mut file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        fs::rename(draft, state_dir.join(FILE))
    }

    pub fn claims(&self) -> Vec<Claim> {
        let jobs = self.jobs.iter().map(|(id, job)| Claim {
            tenant: Tenant::Job(*id),
            uid: job.uid,
            gpus: job.gpus.clone().or_else(|| self.inventory.numbered(job.indices.as_ref()?)),
            cgroup: job.cgroup.clone(),
            is_fenced: job.fencing == Fencing::Ours,
        });
        let leases = self.leases.iter().map(|(number, lease)| Claim {
            tenant: Tenant::Lease(*number),
            uid: lease.uid,
            gpus: Some(lease.gpus.clone()),
            cgroup: lease.cgroup.clone(),
            is_fenced: lease.is_fenced,
        });
        jobs.chain(leases).collect()
    }

    pub fn claim(&self, tenant: Tenant) -> Option<Claim> {
        self.claims().into_iter().find(|claim| claim.tenant == tenant)
    }

    /// Its GPUs are then watched until nothing of it is left on them.
    pub fn end(&mut self, tenant: Tenant, now: Timestamp) {
        self.aftermaths.extend(self.claim(tenant).and_then(|claim| Aftermath::of(claim, now)));
        match tenant {
            Tenant::Job(job) => _ = self.jobs.remove(&job),
            Tenant::Lease(number) => _ = self.leases.remove(&number),
        }
    }

    /// One user's cannot push out the others'.
    pub fn note(&mut self, uid: u32, id: RuleId, text: &str) {
        let text = model::text::one_line(text, 300);
        self.mishaps.push_front(Mishap { uid, time: Timestamp::now(), id, text });
        let mut count = 0;
        self.mishaps.retain(|it| {
            count += usize::from(it.uid == uid);
            it.uid != uid || count <= MAX_MISHAPS_EACH
        });
        self.mishaps.truncate(MAX_MISHAPS);
    }
}

#[cfg(test)]
#[test]
fn a_stored_ledger_opens_whole_on_its_own_boot_only() {
    let (dir, stored) = (tempfile::tempdir().unwrap(), include_str!("ledger-1.json"));
    fs::write(dir.path().join(FILE), stored).unwrap();
    assert_eq!(Ledger::read(dir.path(), "later").claims(), []);

    let ledger = Ledger::read(dir.path(), "boot");
    let owners: Vec<_> = ledger.claims().into_iter().map(|it| (it.uid, it.gpus.unwrap())).collect();
    assert_eq!(
        owners,
        [(1000, ["/dev/nvidia0".into()].into()), (1001, ["/dev/nvidia1".into()].into())]
    );
    assert_eq!((ledger.aftermaths.len(), ledger.mishaps.len()), (1, 1));
    ledger.write(dir.path()).unwrap();
    assert_eq!(Ledger::read(dir.path(), "boot"), ledger);
}
