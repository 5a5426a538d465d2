//! Turns the ledger into the gate's policy, and tells each job's hook what became of the job.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use host::accelerators::Accelerator;
use host::cgroup::Tree;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::ledger::Fencing;
use super::warden::State;
use super::{Feature, Ledger, Warden};
use crate::config::Config;
use crate::event::Kind;
use crate::gate::{Fence, Gate, Policy};

/// It exists only while jobs are fenced, and outlasts the service as the gate does. Each file is
/// named after a job's cgroup, and lists the scheduler's numbers of the GPUs if the fence is ours.
pub const DECISIONS: &str = "/run/nodemedic-fences";

pub fn decision_file(cgroup: u64) -> PathBuf {
    Path::new(DECISIONS).join(cgroup.to_string())
}

/// The cgroups in which users are with no job.
pub fn login_cgroups(config: &Config) -> impl Iterator<Item = String> {
    let services = config.isolation.logins.services.iter();
    ["/user.slice".into()]
        .into_iter()
        .chain(services.map(|unit| format!("/system.slice/{}", unit.0)))
}

fn policy(ledger: &Ledger, logins: impl Iterator<Item = u64>) -> Policy {
    let inventory = &ledger.inventory;
    let mut policy = Policy { guarded: inventory.nodes(), ..Policy::default() };
    policy.fences.extend(logins.map(|cgroup| (cgroup, Fence::ByUser)));
    for uid in &ledger.exempt {
        policy
            .grants
            .extend(policy.guarded.iter().map(|node| (Fence::ByUser, u64::from(*uid), *node)));
    }
    for claim in ledger.claims() {
        // A fenced job whose GPUs can no longer be told is let out, and not cut off from its own.
        let Some(gpus) = &claim.gpus else { continue };
        let own = claim.cgroup.and_then(|cgroup| cgroup.id).filter(|_| claim.is_fenced);
        policy.fences.extend(own.map(|cgroup| (cgroup, Fence::Own)));
        for node in inventory.named(gpus).flat_map(Accelerator::nodes) {
            policy.grants.insert((Fence::ByUser, claim.uid.into(), node));
            policy.grants.extend(own.map(|cgroup| (Fence::Own, cgroup, node)));
        }
    }
    policy
}

impl State {
    /// Whoever has been told their GPUs' numbers keeps their fence to the end, whatever the mode.
    fn wants_gate(&self) -> bool {
        let is_needed =
            [Feature::Logins, Feature::Jobs, Feature::Leases].iter().any(|it| self.enforces(*it))
                || self.ledger.claims().iter().any(|claim| claim.is_fenced);
        is_needed
            && !self.is_released
            && self.machine.has_gpus
            && self.machine.lacks_gate().is_none()
    }

    /// Quick enough for a hook to wait for.
    pub(super) fn update_gate(&mut self, tree: &Tree) {
        if self.ledger.has_gate && self.wants_gate() {
            let updated = self.try_update(tree);
            self.gate.take_if(|_| updated.is_err());
            self.gate_trouble = updated.err().map(|why| format!("cannot set up the gate: {why}"));
        }
    }

    fn try_update(&mut self, tree: &Tree) -> io::Result<()> {
        let logins = login_cgroups(&self.config).filter(|_| self.enforces(Feature::Logins));
        let policy = policy(&self.ledger, logins.filter_map(|path| tree.id(&path)));
        match &mut self.gate {
            Some(gate) => gate.apply(&policy)?,
            None => {
                let root = tree.unified("/").ok_or(io::ErrorKind::Unsupported)?;
                self.gate = Some(Gate::install(&root, &policy)?);
                let gpus = model::text::count(self.ledger.inventory.gpus.len(), "GPU");
                self.tell(Kind::Isolation, format!("the gate guards {gpus}"));
            }
        }
        self.write_decisions()
    }

    fn write_decisions(&self) -> io::Result<()> {
        let jobs = || self.ledger.jobs.values();
        if !self.enforces(Feature::Jobs) && jobs().all(|job| job.fencing != Fencing::Ours) {
            return remove_decisions().map(drop);
        }
        let decided = jobs().filter(|job| job.fencing != Fencing::Undecided).filter_map(|job| {
            let indices = job.indices.iter().flatten().filter(|_| job.fencing == Fencing::Ours);
            Some((decision_file(job.cgroup.as_ref()?.id?), model::text::list(indices, ",")))
        });
        let mut missing: BTreeMap<_, _> = decided.collect();
        if !Path::new(DECISIONS).exists() {
            fs::create_dir(DECISIONS)?;
            fs::set_permissions(DECISIONS, Permissions::from_mode(0o711))?;
        }
        for entry in fs::read_dir(DECISIONS)?.flatten() {
            if missing.remove(&entry.path()).is_none() {
                fs::remove_file(entry.path())?;
            }
        }
        let draft = Path::new(DECISIONS).join("draft");
        missing.into_iter().try_for_each(|(file, text)| {
            fs::write(&draft, text)?;
            fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
            fs::rename(&draft, file)
        })
    }
}

/// Returns whether there were any.
pub(super) fn remove_decisions() -> io::Result<bool> {
    match fs::remove_dir_all(DECISIONS) {
        Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

impl Warden {
    /// A service that starts has a new cgroup, and cron would not wait for the next round.
    pub(super) fn watch_services(&self, tree: &Tree) -> nix::Result<()> {
        let watcher = Inotify::init(InitFlags::IN_CLOEXEC)?;
        for parent in ["/", "/system.slice"].into_iter().filter_map(|path| tree.unified(path)) {
            watcher.add_watch(&parent, AddWatchFlags::IN_CREATE)?;
        }
        loop {
            match watcher.read_events() {
                Ok(_) | Err(nix::Error::EINTR) => self.state().update_gate(tree),
                Err(why) => return Err(why),
            }
        }
    }

    pub(super) fn keep_gate(&self) {
        let Some(tree) = self.tree() else { return };
        let mut state = self.state();
        if !state.wants_gate() {
            (state.gate, state.gate_trouble) = (None, None);
            if state.ledger.has_gate && remove_decisions().and_then(|_| Gate::remove()).is_ok() {
                state.ledger.has_gate = false;
                state.tell(Kind::Isolation, "the gate is removed");
            }
            return;
        }
        if !std::mem::replace(&mut state.ledger.has_gate, true) {
            drop(state);
            // With a full disk, an open GPU is worse than a gate that only `release` removes.
            let _ = self.save();
            state = self.state();
        }
        state.gate.take_if(|_| !Gate::is_attached());
        state.update_gate(&tree);
    }
}

#[cfg(test)]
#[test]
fn a_job_opens_its_gpus_to_itself_and_its_users_logins_until_it_ends() {
    use super::ledger::{Cgroup, Job};
    let (logins, cgroup, now) = (10, 70, jiff::Timestamp::UNIX_EPOCH);
    let mut ledger = Ledger { inventory: super::Inventory::of(3), ..Ledger::default() };
    let job = Job {
        uid: 1000,
        indices: Some(vec![1]),
        gpus: None,
        is_read: true,
        cgroup: Some(Cgroup { path: "/job".into(), id: Some(cgroup) }),
        fencing: Fencing::Ours,
        doubt_after: now,
        gpu_memory: None,
    };
    ledger.jobs.insert(model::JobId(7), job);
    let open = |ledger: &Ledger, cgroup, uid| {
        let policy = policy(&Ledger { exempt: [5].into(), ..ledger.clone() }, [logins].into_iter());
        [0, 1, 2].map(|at| u8::from(policy.allows(&[cgroup], uid, ledger.inventory.gpus[at].node)))
    };
    assert_eq!([open(&ledger, cgroup, 1000), open(&ledger, logins, 1000)], [[0, 1, 0]; 2]);
    assert_eq!([open(&ledger, logins, 1001), open(&ledger, logins, 5)], [[0; 3], [1; 3]]);
    ledger.end(super::Tenant::Job(model::JobId(7)), now);
    assert_eq!(open(&ledger, logins, 1000), [0; 3]);
}
