//! Looks at the GPUs of what has ended, and carries out what [`super::leftovers`] decides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use host::accelerators::Accelerator;
use host::cgroup::{LEASE_PREFIX, Place};
use host::holders::{Holder, Search};
use host::pci::Vendor;
use host::pidfd::{self, Signal};
use host::worker::Error;
use jiff::Timestamp;
use model::{Action, JobId};

use super::leftovers::{Outcome, Sight, Terms, User, describe};
use super::readings::{self, Readings};
use super::{Feature, Inventory, Tenant, Warden};
use crate::config::Config;
use crate::event::Kind;
use crate::ids::LEFTOVER;
use crate::world::World;
use crate::world::probe::Question;

/// The job or lease that has this cgroup.
pub fn tenant_at(root: &host::Root, place: &Place) -> Option<Tenant> {
    match place {
        Place::Lease(path) => {
            let (_, name) = path.rsplit_once(LEASE_PREFIX)?;
            name.strip_suffix(".scope")?.parse().ok().map(Tenant::Lease)
        }
        _ => root.job_at(place).map(|job| Tenant::Job(JobId(job))),
    }
}

pub fn is_login(place: &Place, config: &Config) -> bool {
    match place {
        Place::Login(_) => true,
        Place::Service(unit) => config.isolation.logins.services.iter().any(|it| it.0 == *unit),
        _ => false,
    }
}

/// The processes that the search finds, and those that have memory in the readings.
pub fn users(
    world: &World,
    config: &Config,
    (inventory, readings): (&Inventory, &Readings),
    mut search: Search,
    deadline: Instant,
) -> Result<Vec<User>, Error> {
    search.also = readings.values().flat_map(|it| it.vram.by_pid.keys().copied()).collect();
    if search.also.is_empty() && search.nodes.is_empty() {
        return Ok(Vec::new());
    }
    let holders: Vec<Holder> = world.probes.ask(&Question::Holders(search), deadline)?;
    let user = |holder: Holder| {
        let has_memory = |(_, it): &(&String, &readings::Reading)| {
            it.vram.by_pid.contains_key(&holder.process.pid)
        };
        let with_memory: BTreeSet<_> =
            readings.iter().filter(has_memory).map(|it| it.0.clone()).collect();
        let place = holder.cgroups.place();
        User {
            is_login: is_login(&place, config),
            tenant: tenant_at(&world.root, &place)
                .or(holder.claims_job.map(|job| Tenant::Job(JobId(job)))),
            gpus: &inventory.behind(&holder.nodes) | &with_memory,
            has_memory: !with_memory.is_empty(),
            process: holder.process,
            uid: holder.uid,
            place,
        }
    };
    Ok(holders.into_iter().map(user).collect())
}

pub(super) struct Occupancy {
    /// Every process that holds a GPU in any way.
    pub users: Vec<User>,
    /// What the drivers say of their memory.
    pub readings: Readings,
    /// Mappings could be read too.
    is_whole: bool,
}

impl Warden {
    pub(super) fn look_at_gpus(&self) -> Result<Occupancy, Error> {
        let state = self.state();
        let (config, inventory) = (state.config.clone(), state.ledger.inventory.clone());
        let live = state.ledger.claims().into_iter().filter_map(|it| it.cgroup);
        let live = live.map(|it| Place::of(&it.path)).collect();
        drop(state);
        let readings = readings::read(&self.world, &config, &inventory, Self::deadline());
        let nodes: BTreeSet<_> = inventory.gpus.iter().flat_map(Accelerator::own_nodes).collect();
        let look = |mappings_outside| {
            let search = Search { nodes: nodes.clone(), mappings_outside, ..Search::default() };
            users(&self.world, &config, (&inventory, &readings), search, Self::deadline())
        };
        // A process that is stuck with its memory locked hides only mappings.
        let thorough = look(Some(live));
        let is_whole = thorough.is_ok();
        Ok(Occupancy { users: thorough.or_else(|_| look(None))?, readings, is_whole })
    }

    pub(super) fn sweep(&self) {
        let ticks = self.world.root.ticks();
        let (now, mut state) = (Timestamp::now(), self.state());
        let is_enforced = state.enforces(Feature::Leftovers);
        state.ledger.sweeping_since =
            is_enforced.then(|| state.ledger.sweeping_since.unwrap_or(ticks));
        let is_due =
            |it: &&super::leftovers::Aftermath| it.look_at <= now || state.leftovers.is_none();
        // One that ends while we look is left for the next round.
        let due: Vec<_> = state.ledger.aftermaths.iter().filter(is_due).cloned().collect();
        if due.is_empty() {
            state.leftovers.get_or_insert_default();
            return;
        }
        let (config, inventory) = (state.config.clone(), state.ledger.inventory.clone());
        drop(state);

        let Ok(Occupancy { users, readings, is_whole }) = self.look_at_gpus() else { return };
        let too_much = |gpu: &Accelerator| {
            let is_amd = gpu.vendor == Some(Vendor::Amd);
            let limit = if is_amd {
                config.checks.amd.max_idle_memory
            } else {
                config.checks.nvidia.max_idle_memory
            };
            Some((gpu.name.clone(), readings.get(&gpu.name)?.vram.used)).filter(|it| it.1 > limit.0)
        };
        let used: BTreeMap<_, _> = inventory.gpus.iter().filter_map(too_much).collect();

        // Jobs may have started meanwhile, so the claims are read again.
        let state = &mut *self.state();
        let (settings, claims) = (&config.isolation.leftovers, state.ledger.claims());
        let terms = Terms {
            grace: settings.grace.0,
            patience: settings.patience.0,
            may_kill: state.enforces(Feature::Leftovers)
                && settings.kill
                && !state.is_paused
                && state.knows_every_job(),
            action: if state.enforces(Feature::Leftovers) { Action::Drain } else { Action::Warn },
            since: state.ledger.sweeping_since.unwrap_or(u64::MAX),
            exempt: state.ledger.exempt.clone(),
        };
        let (sight, mut outcomes) =
            (Sight { users: &users, used: &used, claims: &claims, is_whole }, Vec::new());
        state.ledger.aftermaths.retain_mut(|aftermath| {
            if !due.iter().any(|it| it.tenant == aftermath.tenant) {
                return true;
            }
            let outcome = aftermath.advance(&sight, &terms, Timestamp::now());
            !outcomes.push_mut((aftermath.tenant, aftermath.uid, outcome)).2.is_over
        });
        // A job of the same user on the same GPU has nothing to add to an earlier one's watch.
        let mut watched = BTreeSet::new();
        state.ledger.aftermaths.retain(|it| {
            watched.insert((it.uid, it.gpus.clone())) || it.look_at <= Timestamp::now()
        });
        let mut faults = state.leftovers.take().unwrap_or_default();
        for (tenant, uid, Outcome { found, signals, faults: own, .. }) in outcomes {
            for process in found {
                let text =
                    format!("{} still held a GPU after {tenant} had ended", describe(&process));
                state.tell_user(uid, Kind::Leftover, LEFTOVER, &text);
            }
            for (at, (process, signal)) in signals.into_iter().enumerate() {
                let text = match (pidfd::signal(&process, signal), signal) {
                    (Err(why), _) => format!("could not be sent {signal}: {why}"),
                    (_, Signal::SIGTERM) => {
                        format!("was told to end, since it held a GPU of the ended {tenant}")
                    }
                    _ => format!("was killed, since it held a GPU of the ended {tenant}"),
                };
                if at < 5 {
                    state.tell_user(
                        uid,
                        Kind::Signalled,
                        LEFTOVER,
                        &format!("{} {text}", describe(&process)),
                    );
                }
            }
            faults.insert(tenant, own);
        }
        faults.retain(|tenant, _| state.ledger.aftermaths.iter().any(|it| it.tenant == *tenant));
        state.leftovers = Some(faults);
    }
}
