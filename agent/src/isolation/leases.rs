//! GPUs and memory for a command, on a machine with no scheduler.
//!
//! The service never runs the command. It moves the caller, whom the kernel names, into a scope
//! with limits, and the caller then becomes the command.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use host::accelerators::Accelerator;
use host::cgroup::{LEASE_PREFIX, Place, Tree, Version};
use host::systemd::Scope;
use jiff::Timestamp;
use model::text::{count, list, size};
use serde::{Deserialize, Serialize};

use super::allotment::{Caller, visible_devices};
use super::ledger::{Cgroup, Lease};
use super::sweep::Occupancy;
use super::sweep::is_login;
use super::{Feature, Tenant, Warden, readings};
use crate::event::Kind;
use crate::ids::LEASE_EXPIRED;

const SCHEDULERS: [&str; 3] = ["slurmd", "pbs_mom", "kubelet"];
/// Less than any CUDA context takes.
const WATCHERS_MEMORY: u64 = 256 << 20;
const MOVE_PATIENCE: Duration = Duration::from_secs(10);
/// Between systemd's SIGTERM and its SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(10);
/// On cgroup v1, the group below the scope that holds its device rules.
pub const DEVICES_GROUP: &str = "gpus";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseRequest {
    pub gpus: usize,
    pub memory: Option<u64>,
    pub gpu_memory: Option<u64>,
    pub seconds: Option<u64>,
    pub waits: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseAnswer {
    Granted(LeaseGrant),
    /// It could be granted later.
    Busy {
        why: String,
        occupants: Vec<Occupant>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseGrant {
    pub environment: Vec<(String, String)>,
    /// What the user should know: a guarantee that is missing, or a limit that they did not ask for.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Occupant {
    pub gpu: String,
    /// `None` if the GPU is out of order.
    pub uid: Option<u32>,
    /// `None` for a process that has no lease.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub(super) fn scope(number: u64) -> String {
    format!("{LEASE_PREFIX}{number}.scope")
}

impl Warden {
    pub fn lease(&self, pid: u32, uid: u32, asked: &LeaseRequest) -> Result<LeaseAnswer> {
        let (root, config) = (&self.world.root, self.config());
        let census = self.world.census(Self::deadline()).context("the processes cannot be read")?;
        if let Some(daemon) =
            SCHEDULERS.into_iter().find(|name| census.find(name, Some(0)).is_some())
        {
            bail!("{daemon} hands out the GPUs of this machine; ask the scheduler for a job");
        }
        ensure!(
            config.isolation.leases,
            "this machine gives no leases; its administrator can set leases = true under [isolation]"
        );
        let is_theirs = root.user_and_switches(pid).is_some_and(|(owner, _)| owner == uid);
        let caller = Caller {
            process: root.process(pid).filter(|_| is_theirs).context("the caller has gone")?,
            uid,
        };

        // The service may have died before it could answer this caller.
        let is_repeat = |it: &Lease| {
            (it.process.pid, it.process.started, &it.asked) == (pid, caller.process.started, asked)
        };
        let earlier = self
            .state()
            .ledger
            .leases
            .iter()
            .find(|(_, it)| is_repeat(it))
            .map(|(number, _)| *number);
        let number = match earlier {
            Some(number) => number,
            None => match self.allot(&caller, asked)? {
                Ok(number) => number,
                Err(busy) => return Ok(busy),
            },
        };
        let granted =
            self.save().context("cannot write the lease down").and_then(|()| self.set_up(number));
        if granted.is_err() {
            // Its process is about to exit, and the next round then ends it.
            self.state().ledger.leases.entry(number).and_modify(|it| it.gpus.clear());
        } else if earlier.is_none() {
            self.tell_of_lease(number);
        }
        self.wake();
        granted.map(LeaseAnswer::Granted)
    }

    fn tell_of_lease(&self, number: u64) {
        let mut state = self.state();
        let Some(lease) = state.ledger.leases.get(&number) else { return };
        let text = format!("leased {} and {}", count(lease.gpus.len(), "GPU"), size(lease.memory));
        let (tenant, gpus) = (Tenant::Lease(number), list(&lease.gpus, ", "));
        let detail = format!("{tenant}, uid {}: {gpus}", lease.uid);
        state.tell(Kind::Leased, text).detail(detail);
    }

    fn allot(&self, caller: &Caller, asked: &LeaseRequest) -> Result<Result<u64, LeaseAnswer>> {
        let (root, config) = (&self.world.root, self.config());
        match root.membership(caller.process.pid).map_or(Place::Other, |it| it.place()) {
            Place::Lease(_) => bail!("this shell is inside a lease already"),
            // Each such uid would have caps of its own.
            Place::Login(Some(owner))
                if owner != caller.uid && root.subuids().range_of(caller.uid).is_some() =>
            {
                bail!("take the lease under your own uid, and start the container inside it")
            }
            // Moving out of a service or a container would shed its limits.
            place if is_login(&place, &config) || !self.state().enforces(Feature::Leases) => {}
            Place::Service(unit) if caller.uid != 0 => bail!(
                "{unit} cannot take leases; its administrator can add it to services under [isolation.logins]"
            ),
            place => {
                ensure!(caller.uid == 0 && place.path().is_none(), "only a login can take a lease")
            }
        }
        let (total, mut state) = (root.memory()?.total_bytes, self.state());
        // One who waits asks every second, and looking at every process is not cheap.
        if asked.gpus == 0 || state.still_waits(caller, asked) {
            return state.allot(caller, asked, Vec::new(), total);
        }
        drop(state);
        let strangers = self.strangers(caller.uid)?;
        self.state().allot(caller, asked, strangers, total)
    }

    /// Those who are in this user's way on a GPU, whether or not they have a lease.
    fn strangers(&self, uid: u32) -> Result<Vec<Occupant>> {
        let Occupancy { users, readings, .. } =
            self.look_at_gpus().context("cannot tell which GPUs are in use")?;
        let state = self.state();
        let mut strangers = Vec::new();
        for user in users.iter().filter(|it| it.uid != uid) {
            // A daemon may watch every GPU, and a display server has a little memory on each.
            let is_watcher = user.uid == 0
                || state.ledger.exempt.contains(&user.uid)
                || !user.is_login && user.tenant.is_none();
            let memory =
                |gpu: &String| readings.get(gpu)?.vram.by_pid.get(&user.process.pid).copied();
            let held =
                user.gpus.iter().filter(|gpu| !is_watcher || memory(gpu) > Some(WATCHERS_MEMORY));
            strangers.extend(held.map(|gpu| Occupant {
                gpu: gpu.clone(),
                uid: Some(user.uid),
                since: None,
                until: None,
            }));
        }
        Ok(strangers)
    }

    /// Each step can be repeated.
    fn set_up(&self, number: u64) -> Result<LeaseGrant> {
        let (tenant, ended) = (Tenant::Lease(number), "the lease has ended");
        let lease = self.state().ledger.leases.get(&number).cloned().context(ended)?;
        if let Some((cgroup, tree)) = lease.cgroup.as_ref().zip(self.tree()) {
            self.confine(number, &lease, &cgroup.path, &tree)?;
            self.save().context("cannot write the lease down")?;
        }
        let (config, inventory) = (self.config(), self.state().ledger.inventory.clone());
        let is_limited = self.state().gpu_memory_terms(tenant).is_some() && !lease.gpus.is_empty();
        if is_limited {
            let claim = self.state().ledger.claim(tenant).context(ended)?;
            self.cap_once(
                &claim,
                (&inventory, &readings::read(&self.world, &config, &inventory, Self::deadline())),
            );
        }

        let mut state = self.state();
        let lease = state.ledger.leases.get(&number).cloned().context(ended)?;
        let mut notes = Vec::new();
        if lease.cgroup.is_none() {
            let status = state.machine.status(Feature::Leases, &config, state.is_released);
            notes.push(format!(
                "nothing holds the command to this lease (leases are {}: {})",
                status.state, status.detail
            ));
        } else if !lease.is_fenced && state.machine.has_gpus {
            let why = state
                .machine
                .lacks_lease_fence()
                .or(state.gate_trouble.clone())
                .unwrap_or_default();
            notes.push(format!("nothing keeps the command from the other GPUs, since {why}"));
        }
        notes.extend(
            lease.asked.memory.is_none().then(|| {
                format!("the memory limit is {}; --memory sets another", size(lease.memory))
            }),
        );
        let longest = config.isolation.lease.max_time.filter(|_| lease.asked.seconds.is_none());
        notes.extend(
            longest.map(|it| format!("the lease ends after {}", humantime::format_duration(it.0))),
        );
        notes.extend(
            state
                .gpu_memory_terms(tenant)
                .filter(|_| is_limited)
                .map(|terms| format!("GPU memory: {terms}")),
        );
        let mut environment = visible_devices(&inventory, &lease);
        environment.push(("NODEMEDIC_LEASE".into(), number.to_string()));
        Ok(LeaseGrant { environment, notes })
    }

    fn confine(&self, number: u64, lease: &Lease, path: &str, tree: &Tree) -> Result<()> {
        let (root, pid) = (&self.world.root, lease.process.pid);
        let has_gate = self.state().machine.lacks_gate().is_none();
        let by_controller =
            !has_gate && tree.version != Version::V2 && self.state().machine.has_gpus;
        let has_moved =
            || root.membership(pid).is_some_and(|it| it.unit == path && it.memory == path);
        if !has_moved() {
            let mut numbers = vec![
                ("MemoryMax", lease.memory),
                ("TimeoutStopUSec", STOP_GRACE.as_micros() as u64),
            ];
            numbers.extend((tree.version == Version::V2).then_some(("MemorySwapMax", 0)));
            let slice = format!("user-{}.slice", lease.uid);
            ensure!(root.still_exists(&lease.process), "the caller has gone");
            let new = Scope {
                name: &scope(number),
                slice: &slice,
                pid,
                numbers: &numbers,
                is_delegated: by_controller,
            };
            self.systemd.start_scope(&new).context("cannot start the lease's scope")?;
            let end = Instant::now() + MOVE_PATIENCE;
            while !has_moved() {
                ensure!(
                    Instant::now() < end && root.still_exists(&lease.process),
                    "systemd did not start the lease's scope"
                );
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        self.keep_limits();
        if by_controller {
            let inventory = self.state().ledger.inventory.clone();
            let own: BTreeSet<_> =
                inventory.named(&lease.gpus).flat_map(Accelerator::nodes).collect();
            let denied: Vec<_> = inventory.nodes().difference(&own).copied().collect();
            tree.confine(&format!("{path}/{DEVICES_GROUP}"), &denied, pid)
                .context("cannot fence the lease")?;
        }
        let mut state = self.state();
        let is_fenced = by_controller || state.gate.is_some();
        state.ledger.leases.entry(number).and_modify(|it| {
            (it.cgroup, it.is_fenced) =
                (Some(Cgroup { path: path.into(), id: tree.id(path) }), is_fenced);
        });
        state.update_gate(tree);
        ensure!(
            by_controller || !is_fenced || state.gate.is_some(),
            "{}",
            state.gate_trouble.clone().unwrap_or_default()
        );
        Ok(())
    }

    /// Has systemd end all that runs in it. Returns whether this call has done that.
    pub(super) fn stop_lease(&self, number: u64) -> bool {
        let is_running = |it: &Lease| it.stopped_at.is_none() && it.cgroup.is_some();
        let is_stopped = self.state().ledger.leases.get(&number).is_some_and(is_running)
            && self.systemd.stop(&scope(number)).is_ok();
        if is_stopped {
            self.state()
                .ledger
                .leases
                .entry(number)
                .and_modify(|it| it.stopped_at = Some(Timestamp::now()));
        }
        is_stopped
    }

    pub(super) fn follow_leases(&self) {
        let (root, tree, now) = (&self.world.root, self.tree(), Timestamp::now());
        let state = self.state();
        let (leases, may_stop) =
            (state.ledger.leases.clone(), !state.is_paused && !state.is_released);
        drop(state);
        for (number, lease) in leases {
            let path = lease.cgroup.as_ref().map(|it| it.path.as_str());
            let is_empty = tree
                .as_ref()
                .zip(path)
                .is_none_or(|(tree, path)| tree.populated("memory", path).is_empty());
            let runs = !root.has_ended(&lease.process);
            let is_stuck = lease.stopped_at.is_some_and(|at| now > at + STOP_GRACE * 2);
            // A user can move the command to a cgroup of their own, and so out of the lease.
            let has_left = is_empty && lease.is_fenced;
            if is_stuck || has_left || is_empty && !runs {
                let mut state = self.state();
                state.ledger.end(Tenant::Lease(number), now);
                state
                    .tell(Kind::LeaseEnded, "a lease has ended")
                    .detail(format!("lease {number}, uid {}", lease.uid));
            } else if may_stop && !runs {
                self.stop_lease(number);
            } else if may_stop
                && lease.until.is_some_and(|until| now >= until)
                && self.stop_lease(number)
            {
                let time = Duration::try_from(now.duration_since(lease.since)).unwrap_or_default();
                let text = format!(
                    "lease {number} was ended after {}",
                    humantime::format_duration(Duration::from_secs(time.as_secs()))
                );
                self.state().tell_user(lease.uid, Kind::Signalled, LEASE_EXPIRED, &text);
            }
        }
    }
}
