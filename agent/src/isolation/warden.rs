//! Keeps the ledger true, and the machine in step with it.
//!
//! One thread goes round and does what may be slow. Hooks and leases cannot wait for a round, so
//! they act from their own threads. Nothing that can block is done while `state` is locked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use host::cgroup::Tree;
use host::systemd::Systemd;
use host::worker::lock;
use jiff::Timestamp;
use model::RuleId;

use super::allotment::Waiter;
use super::features::Machine;
use super::{Feature, FeatureStatus, Inventory, Ledger, State as FeatureState, Summary, Tenant};
use crate::clock::Clock;
use crate::condition;
use crate::config::Config;
use crate::event::{Event, Kind};
use crate::fault::Fault;
use crate::gate::Gate;
use crate::ids;
use crate::world::World;

const BUSY_ROUND: Duration = Duration::from_secs(1);
const IDLE_ROUND: Duration = Duration::from_secs(30);
/// A burst of hooks shares a round.
const MIN_GAP: Duration = Duration::from_millis(50);
/// A reloaded driver may number its nodes anew.
const INVENTORY_LIFE: Duration = Duration::from_secs(10);
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

/// What the checks and the servers see of isolation.
#[derive(Clone, Debug, PartialEq)]
pub struct Published {
    pub ledger: Ledger,
    pub summary: Summary,
    pub faults: Vec<Fault>,
    /// `None` until the GPUs of ended jobs have been looked at.
    pub leftovers: Option<Vec<Fault>>,
}

pub struct Warden {
    pub(super) world: Arc<World>,
    pub(super) systemd: Systemd,
    state: Mutex<State>,
    saved: Mutex<Ledger>,
    published: Mutex<Option<Arc<Published>>>,
    /// Held while limits are set through systemd, or lifted.
    pub(super) limiting: Mutex<()>,
    wake: SyncSender<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub config: Arc<Config>,
    pub ledger: Ledger,
    pub machine: Machine,
    pub gate: Option<Gate>,
    pub is_released: bool,
    pub is_paused: bool,
    /// The slots of GPUs that are not fit to be leased.
    pub broken: BTreeSet<String>,
    pub waiters: Vec<Waiter>,
    pub gate_trouble: Option<String>,
    pub memory_trouble: Option<String>,
    pub unfenced: Option<(Fault, Instant)>,
    /// Those that the last reading found over their GPU memory.
    pub over_limit: BTreeMap<Tenant, Fault>,
    pub gpu_memory_unread: bool,
    pub leftovers: Option<BTreeMap<Tenant, Vec<Fault>>>,
    /// The scheduler is not asked about these jobs again before then.
    pub asked: BTreeMap<model::JobId, Instant>,
    /// The jobs that have a cgroup, each with whether it is known to have ended.
    pub job_cgroups: BTreeMap<model::JobId, bool>,
    clock: Clock,
    inventory_due: Option<Instant>,
    events: Vec<Event>,
}

impl State {
    pub fn enforces(&self, feature: Feature) -> bool {
        self.machine.status(feature, &self.config, self.is_released).state == FeatureState::Enforced
    }

    /// One that began while we were down may be what looks like another's leftover.
    pub fn knows_every_job(&self) -> bool {
        self.job_cgroups.iter().all(|(job, is_over)| *is_over || self.ledger.jobs.contains_key(job))
    }

    pub fn features(&self) -> Vec<FeatureStatus> {
        let mut features = self.machine.statuses(&self.config, self.is_released);
        for feature in features.iter_mut().filter(|it| it.state == FeatureState::Enforced) {
            let unread =
                || "a limit is set, and the driver does not say who uses GPU memory".into();
            let trouble = match feature.name {
                Feature::Logins | Feature::Jobs => self.gate_trouble.clone(),
                Feature::Leases => self.machine.lacks_lease_fence().or(self.gate_trouble.clone()),
                Feature::Memory => self.memory_trouble.clone(),
                Feature::GpuMemory => self.gpu_memory_unread.then(unread),
                Feature::Leftovers => None,
            };
            if let Some(why) = trouble {
                (feature.state, feature.detail) = (FeatureState::NotEnforced, why);
            }
        }
        features
    }

    pub fn tell(&mut self, kind: Kind, text: impl Into<String>) -> &mut Event {
        self.events.push_mut(Event::new(Timestamp::now(), kind, text))
    }

    /// For the history, and for the user to whom it happened.
    pub fn tell_user(&mut self, uid: u32, kind: Kind, id: RuleId, text: &str) {
        self.tell(kind, condition::title(&id)).about(&id).detail(format!("uid {uid}: {text}"));
        self.ledger.note(uid, id, text);
    }

    fn faults(&self) -> Vec<Fault> {
        let unenforced =
            self.features().into_iter().filter(|it| it.state == FeatureState::NotEnforced);
        let fault = |it: FeatureStatus| {
            Fault::warn(
                ids::NOT_ENFORCED,
                &it.name.to_string(),
                format!("{}: {}", it.name, it.detail),
            )
        };
        let unfenced = self.unfenced.iter().filter(|(_, until)| Instant::now() < *until);
        let others = unfenced.map(|(fault, _)| fault).chain(self.over_limit.values()).cloned();
        unenforced.map(fault).chain(others).collect()
    }
}

impl Warden {
    /// `report` is called after each round that has events, or has changed a fault.
    pub fn start(
        world: Arc<World>,
        config: &Config,
        is_paused: bool,
        report: impl Fn(Vec<Event>) + Send + 'static,
    ) -> Arc<Self> {
        let ledger = Ledger::read(&config.state_dir.0, &world.root.boot_id().unwrap_or_default());
        let machine = Machine::probe(&world.root, !ledger.inventory.gpus.is_empty());
        let (wake, woken) = mpsc::sync_channel(1);
        let state = State {
            is_released: super::release::is_marked(&config.state_dir.0, &ledger.boot_id),
            config: Arc::new(config.clone()),
            ledger: ledger.clone(),
            machine,
            is_paused,
            ..State::default()
        };
        let warden = Arc::new(Self {
            world,
            systemd: Systemd::default(),
            state: Mutex::new(state),
            saved: Mutex::new(ledger),
            published: Mutex::default(),
            limiting: Mutex::default(),
            wake,
        });
        let own = warden.clone();
        std::thread::spawn(move || own.go_round(&woken, report));
        warden
    }

    /// `None` before the first round.
    pub fn published(&self) -> Option<Arc<Published>> {
        lock(&self.published).clone()
    }

    /// Its times agree with the clock, even if that has just been set.
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.clock.jump().inspect(|jump| state.ledger.clock_jumped(*jump));
        state
    }

    pub(super) fn config(&self) -> Arc<Config> {
        self.state().config.clone()
    }

    pub(super) fn tree(&self) -> Option<Tree> {
        self.world.root.cgroups()
    }

    pub(super) fn deadline() -> Instant {
        Instant::now() + PROBE_PATIENCE
    }

    pub(super) fn wake(&self) {
        let _ = self.wake.try_send(());
    }

    /// This also ends a release.
    pub fn reconfigure(&self, config: &Config) {
        super::release::unmark(&config.state_dir.0);
        let mut state = self.state();
        (state.config, state.is_released) = (Arc::new(config.clone()), false);
        drop(state);
        self.take_stock_again();
    }

    /// For when the scheduler has been found, or a person has repaired something.
    pub fn take_stock_again(&self) {
        let mut state = self.state();
        state.inventory_due = None;
        state.ledger.aftermaths.iter_mut().for_each(|it| it.look_at = Timestamp::now());
        self.wake();
    }

    pub fn follow(&self, is_paused: bool, broken: BTreeSet<String>) {
        let mut state = self.state();
        (state.is_paused, state.broken) = (is_paused, broken);
    }

    fn go_round(self: Arc<Self>, woken: &Receiver<()>, report: impl Fn(Vec<Event>)) {
        let mut watcher = None;
        loop {
            let began = Instant::now();
            self.heed_release();
            self.take_stock();
            self.follow_jobs();
            self.note_oom_kills();
            self.follow_leases();
            self.keep_gate();
            if let Some(tree) =
                self.tree().filter(|_| watcher.is_none() && self.state().gate.is_some())
            {
                let own = self.clone();
                watcher = Some(std::thread::spawn(move || own.watch_services(&tree)));
            }
            self.keep_limits();
            self.watch_gpu_memory();
            self.sweep();
            if let Err(why) = self.save() {
                tracing::debug!("cannot write down who has which GPU: {why}");
            }
            self.publish().map(&report);
            let _ = woken.recv_timeout(if self.is_busy() { BUSY_ROUND } else { IDLE_ROUND });
            std::thread::sleep(MIN_GAP.saturating_sub(began.elapsed()));
        }
    }

    fn is_busy(&self) -> bool {
        let state = self.state();
        let is_limited =
            state.config.isolation.gpu_memory.limit.is_some() && !state.ledger.jobs.is_empty();
        is_limited
            || !state.ledger.leases.is_empty()
            || !state.ledger.aftermaths.is_empty()
            || state.features().iter().any(|it| it.state == FeatureState::Enforced)
    }

    fn take_stock(&self) {
        let mut state = self.state();
        if state.inventory_due.is_some_and(|due| Instant::now() < due) {
            return;
        }
        state.inventory_due = Some(Instant::now() + INVENTORY_LIFE);
        let (config, had_gpus) = (state.config.clone(), state.machine.has_gpus);
        drop(state);
        let uid = |user: &String| self.world.uid(user, Self::deadline());
        let exempt: Result<Vec<_>, _> = config.isolation.exempt_users.iter().map(uid).collect();
        let inventory = Inventory::take(&self.world, &config.gpu, Self::deadline());
        // A driver that is being reloaded shows none for a moment, and must come back fenced.
        let inventory = inventory.ok().filter(|it| !it.gpus.is_empty() || !had_gpus);
        let is_first = !had_gpus && inventory.as_ref().is_some_and(|it| !it.gpus.is_empty());
        let machine = is_first.then(|| Machine::probe(&self.world.root, true));
        let has_scheduler = self.world.scene().registry.is_some();

        let state = &mut *self.state();
        if let Ok(exempt) = exempt {
            state.ledger.exempt = exempt.into_iter().flatten().collect();
        }
        // After a restart, running jobs keep their numbering until the scheduler is found again.
        let is_complete = has_scheduler || state.ledger.jobs.is_empty() || is_first;
        if let Some(inventory) = inventory.filter(|_| is_complete) {
            state.ledger.inventory = inventory;
        }
        if let Some(machine) = machine {
            state.machine = machine;
        }
    }

    pub(super) fn save(&self) -> std::io::Result<()> {
        let mut saved = lock(&self.saved);
        let state = self.state();
        if *saved == state.ledger {
            return Ok(());
        }
        let (ledger, config) = (state.ledger.clone(), state.config.clone());
        drop(state);
        ledger.write(&config.state_dir.0)?;
        *saved = ledger;
        Ok(())
    }

    /// Returns the events, unless there is nothing to report.
    fn publish(&self) -> Option<Vec<Event>> {
        let mut state = self.state();
        let published = Arc::new(Published {
            ledger: state.ledger.clone(),
            summary: state.summary(),
            faults: state.faults(),
            leftovers: state
                .leftovers
                .as_ref()
                .map(|all| all.values().flatten().cloned().collect()),
        });
        let events = std::mem::take(&mut state.events);
        drop(state);
        let before = lock(&self.published).replace(published.clone());
        let is_same = before.is_some_and(|it| {
            (&it.faults, &it.leftovers) == (&published.faults, &published.leftovers)
        });
        (!is_same || !events.is_empty()).then_some(events)
    }
}
