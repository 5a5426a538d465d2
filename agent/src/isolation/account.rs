//! Tells a user what applies to one of their processes, and what has befallen the others.

use anyhow::{Context, Result};
use host::accelerators::Accelerator;
use host::cgroup::Place;
use host::worker::lock;
use jiff::Timestamp;
use model::account::{Account, GpuAccess, MemoryLimit, Mishap};
use model::text::{list, one_line, size};

use super::sweep::{is_login, tenant_at};
use super::{Claim, Tenant, Warden};
use crate::ids::{JOB_OOM, LEASE_OOM, LOGIN_OOM, NODE_OOM};
use crate::world::OomKill;
use crate::world::access::Access;
use crate::world::probe::Question;

/// Whose limit a cgroup has, in a user's words.
fn owner(root: &host::Root, path: &str) -> String {
    let place = Place::of(path);
    match (tenant_at(root, &place), &place) {
        (Some(tenant), _) => tenant.to_string(),
        (_, Place::Login(None)) => "all users' logins together".into(),
        (_, Place::Login(Some(_))) if path.matches('/').count() == 2 => {
            "your logins together".into()
        }
        _ => one_line(path.rsplit('/').next().unwrap_or(path), 80),
    }
}

fn in_words(place: &Place, tenant: Option<Tenant>) -> String {
    match (tenant, place) {
        (Some(tenant), _) => tenant.to_string(),
        (_, Place::Login(_)) => "a login".into(),
        (_, Place::Service(unit)) => one_line(unit, 80),
        (_, Place::SlurmJob(_) | Place::PbsJob(_)) => "a job".into(),
        (_, Place::Pod(_)) => "a pod".into(),
        (_, Place::Container) => "a container".into(),
        _ => "no job, login or service".into(),
    }
}

struct Asker<'a> {
    uid: u32,
    tenant: Option<Tenant>,
    is_login: bool,
    is_exempt: bool,
    claims: &'a [Claim],
}

impl Asker<'_> {
    /// Whether the GPU is open, and why.
    fn verdict(&self, gpu: &Accelerator, access: Option<&Access>) -> (Option<bool>, String) {
        let own = self.claims.iter().find(|it| Some(it.tenant) == self.tenant);
        let theirs: Vec<_> = self
            .claims
            .iter()
            .filter(|it| it.uid == self.uid && it.has(&gpu.name))
            .map(|it| it.tenant)
            .collect();
        let not_its = self.tenant.map(|tenant| format!("it was not given to {tenant}"));
        let Some(access) = access else {
            return (None, "the kernel's rules cannot be read".into());
        };
        let denies =
            |nodes: &std::collections::BTreeSet<_>| gpu.nodes().any(|node| nodes.contains(&node));
        if denies(&access.denied_by_gate) {
            return (Some(false), not_its.unwrap_or("no job or lease of yours has it".into()));
        }
        if denies(&access.denied_by_others) {
            return (
                Some(false),
                not_its.unwrap_or("a rule that is not nodemedic's denies it".into()),
            );
        }
        match own {
            Some(own) if own.has(&gpu.name) => {
                (Some(true), format!("it was given to {}", own.tenant))
            }
            Some(own) if own.is_fenced && access.is_partial => {
                (Some(false), not_its.unwrap_or_default())
            }
            _ if access.is_partial => {
                (None, not_its.unwrap_or("some of the kernel's rules cannot be read".into()))
            }
            _ if self.is_exempt && (self.is_login || self.uid == 0) => {
                (Some(true), "you are exempt".into())
            }
            _ if self.is_login && !theirs.is_empty() => {
                (Some(true), format!("your {} has it", list(theirs, " and ")))
            }
            _ => (Some(true), "nothing fences it here".into()),
        }
    }
}

impl Warden {
    /// `asker` may ask about their own processes, and root about any.
    pub fn account(&self, pid: u32, asker: u32) -> Result<Account> {
        let (root, config) = (&self.world.root, self.config());
        let uid =
            root.user_and_switches(pid).map(|it| it.0).filter(|uid| asker == 0 || *uid == asker);
        let (uid, cgroups) =
            uid.zip(root.membership(pid)).with_context(|| format!("you have no process {pid}"))?;
        let (place, inventory) = (cgroups.place(), self.state().ledger.inventory.clone());
        let tenant = tenant_at(root, &place);
        let question = Question::Access { cgroups: cgroups.clone(), uid, nodes: inventory.nodes() };
        let access: Option<Access> =
            self.world.probes.ask(&question, Self::deadline()).ok().flatten();
        let memory = self.tree().and_then(|tree| {
            let (limit_bytes, path) = tree.tightest_limit(&cgroups.memory, "/")?;
            Some(MemoryLimit {
                limit_bytes,
                used_bytes: tree.memory(&path)?.used,
                of: owner(root, &path),
            })
        });
        let has_scheduler = self.world.scene().registry.is_some();
        self.note_oom_kills();

        let (now, mut state) = (Timestamp::now(), self.state());
        let (claims, is_exempt) =
            (state.ledger.claims(), uid == 0 || state.ledger.exempt.contains(&uid));
        let asker =
            Asker { uid, tenant, is_login: is_login(&place, &config), is_exempt, claims: &claims };
        let refusals =
            state.gate.as_ref().and_then(|gate| gate.refusals().ok()).unwrap_or_default();
        let gpu = |gpu: &Accelerator| {
            let own = || {
                refusals.iter().filter(|it| {
                    it.uid == u64::from(uid) && gpu.nodes().any(|node| node == it.node)
                })
            };
            let (is_open, why) = asker.verdict(gpu, access.as_ref());
            GpuAccess {
                name: gpu.name.clone(),
                file: gpu.file.display().to_string(),
                is_open,
                why,
                refusals: own().map(|it| it.count).sum(),
                seconds_since_refusal: own().map(|it| it.age.as_secs()).min(),
            }
        };
        let mishaps = state.ledger.mishaps.iter().filter(|it| it.uid == uid).map(|it| Mishap {
            id: it.id.clone(),
            text: it.text.clone(),
            seconds_ago: now.duration_since(it.time).as_secs().max(0).cast_unsigned(),
        });
        let source = match config.isolation.leases {
            true => Some("nodemedic exec --gpus 1 -- COMMAND"),
            false => has_scheduler.then_some("srun --gpus=1 --pty bash"),
        };
        Ok(Account {
            pid,
            uid,
            place: in_words(&place, tenant),
            cgroup: one_line(place.path().unwrap_or(&cgroups.unit), 300),
            gpus: inventory.gpus.iter().map(gpu).collect(),
            gpus_come_from: source.map(String::from),
            memory,
            mishaps: mishaps.collect(),
            gpu_memory: tenant.and_then(|tenant| state.gpu_memory_terms(tenant)),
        })
    }

    /// Keeps each of the kernel's kills for its victim's user, with the limit that caused it.
    pub(super) fn note_oom_kills(&self) {
        let kills = std::mem::take(&mut *lock(&self.world.oom_kills));
        for OomKill { program, victim, limited, is_node_wide, .. } in kills {
            let Some((pid, uid)) = victim else { continue };
            let victim = format!("{} (pid {pid}) was killed", one_line(&program, 15));
            let Some(path) = limited.filter(|_| !is_node_wide) else {
                let what = if is_node_wide {
                    "the whole node"
                } else {
                    "the part of the node that it was bound to"
                };
                self.state().ledger.note(
                    uid,
                    NODE_OOM,
                    &format!("{victim}, since {what} was out of memory"),
                );
                continue;
            };
            let place = Place::of(&path);
            let (id, leased) = match (tenant_at(&self.world.root, &place), &place) {
                (Some(Tenant::Lease(number)), _) => {
                    (LEASE_OOM, self.state().ledger.leases.get(&number).map(|it| it.memory))
                }
                (_, Place::Login(_)) if path.matches('/').count() <= 2 => (LOGIN_OOM, None),
                _ => (JOB_OOM, None),
            };
            let limit = leased.or_else(|| self.tree()?.memory(&path)?.limit);
            let limit = limit
                .map_or("the memory limit".into(), |bytes| format!("the limit of {}", size(bytes)));
            let text = format!("{victim} at {limit} for {}", owner(&self.world.root, &path));
            self.state().ledger.note(uid, id, &text);
        }
    }
}
