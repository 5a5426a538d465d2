//! Decides which GPUs a lease gets, or why it must wait.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use host::Process;
use host::accelerators::Accelerator;
use host::pci::Vendor;
use jiff::Timestamp;
use model::text::{count, list, size};

use super::leases::scope;
use super::ledger::{Cgroup, Lease};
use super::warden::State;
use super::{Feature, Inventory, LeaseAnswer, LeaseRequest, Occupant};
use crate::config::{MAX_TIME, MIN_MEMORY};

const MAX_LEASES_EACH: usize = 64;
/// One who waits asks every second, and loses their place after this long without asking.
const WAITER_LIFE: Duration = Duration::from_secs(10);

pub struct Waiter {
    pid: u32,
    gpus: usize,
    memory: u64,
    asked: Instant,
}

pub struct Caller {
    pub process: Process,
    pub uid: u32,
}

impl State {
    /// Whether the caller is in line, and too few GPUs are unleased for them.
    pub(super) fn still_waits(&self, caller: &Caller, asked: &LeaseRequest) -> bool {
        let leased: usize = self.ledger.leases.values().map(|it| it.gpus.len()).sum();
        leased.saturating_add(asked.gpus) > self.ledger.inventory.gpus.len()
            && self.waiters.iter().any(|it| it.pid == caller.process.pid)
    }

    /// Enters a lease in the ledger, or says why not yet. `strangers` hold GPUs with no lease.
    pub(super) fn allot(
        &mut self,
        caller: &Caller,
        asked: &LeaseRequest,
        strangers: Vec<Occupant>,
        total: u64,
    ) -> Result<Result<u64, LeaseAnswer>> {
        let (settings, inventory) = (&self.config.isolation.lease, &self.ledger.inventory);
        let pool = settings.total_memory.of(total);
        let most_memory = settings.max_memory_per_user.map_or(pool, |it| it.of(total).min(pool));
        let most_gpus = settings.max_gpus_per_user.unwrap_or(usize::MAX).min(inventory.gpus.len());
        let memory = asked
            .memory
            .map_or(settings.default_memory.of(total).min(most_memory), |it| it >> 20 << 20);
        let longest = settings.max_time.map(|it| it.0);
        let time = asked.seconds.map(Duration::from_secs).or(longest);
        ensure!(asked.gpus <= most_gpus, "you can have at most {} here", count(most_gpus, "GPU"));
        ensure!(memory <= most_memory, "you can have at most {} of memory here", size(most_memory));
        ensure!(
            memory.min(asked.gpu_memory.unwrap_or(memory)) >= MIN_MEMORY,
            "ask for at least {}",
            size(MIN_MEMORY)
        );
        let limit = longest.unwrap_or(MAX_TIME);
        ensure!(
            time <= Some(limit),
            "a lease can last at most {} here",
            humantime::format_duration(limit)
        );

        let leases = || self.ledger.leases.values();
        let own = || leases().filter(|it| it.uid == caller.uid);
        let of_lease = |it: &Lease| {
            let (uid, since, until) = (Some(it.uid), Some(it.since), it.until);
            it.gpus.clone().into_iter().map(move |gpu| Occupant { gpu, uid, since, until })
        };
        let is_broken =
            |gpu: &&Accelerator| gpu.slot.as_ref().is_some_and(|it| self.broken.contains(it));
        let broken = inventory.gpus.iter().filter(is_broken);
        let broken = broken.map(|gpu| Occupant {
            gpu: gpu.name.clone(),
            uid: None,
            since: None,
            until: None,
        });
        let mut occupants: Vec<_> =
            leases().flat_map(of_lease).chain(broken).chain(strangers).collect();
        let mut taken = BTreeSet::new();
        occupants.retain(|it| taken.insert(it.gpu.clone()));
        let free: Vec<_> = inventory.gpus.iter().filter(|it| !taken.contains(&it.name)).collect();

        self.waiters.retain(|it| it.asked.elapsed() < WAITER_LIFE);
        let ahead = || self.waiters.iter().take_while(|it| it.pid != caller.process.pid);
        let free_gpus = free.len().saturating_sub(ahead().map(|it| it.gpus).sum());
        let spoken_for = leases().map(|it| it.memory).chain(ahead().map(|it| it.memory));
        let free_memory = pool.saturating_sub(spoken_for.sum());
        // One who is held back by their own cap keeps nobody else waiting.
        let (why, is_in_line) = if own().map(|it| it.gpus.len()).sum::<usize>() + asked.gpus
            > most_gpus
            && most_gpus < inventory.gpus.len()
        {
            (format!("you can have only {} at a time", count(most_gpus, "GPU")), false)
        } else if own().map(|it| it.memory).sum::<u64>() + memory > most_memory
            && most_memory < pool
        {
            (format!("you can have only {} of memory at a time", size(most_memory)), false)
        } else if own().count() >= MAX_LEASES_EACH {
            (format!("you can have only {MAX_LEASES_EACH} leases at a time"), false)
        } else if asked.gpus > free.len() {
            (
                if free.is_empty() {
                    "no GPU is free".into()
                } else {
                    format!("only {} free", count(free.len(), "GPU"))
                },
                true,
            )
        } else if asked.gpus > free_gpus {
            ("others are waiting for the free GPUs".into(), true)
        } else if memory > free_memory {
            (format!("only {} of memory is free", size(free_memory)), true)
        } else {
            let (number, since) = (self.ledger.leases_given + 1, Timestamp::now());
            let path = format!("/user.slice/user-{}.slice/{}", caller.uid, scope(number));
            let lease = Lease {
                uid: caller.uid,
                process: caller.process.clone(),
                asked: asked.clone(),
                gpus: free.iter().take(asked.gpus).map(|gpu| gpu.name.clone()).collect(),
                memory,
                since,
                until: time.map(|time| since + time),
                cgroup: self.enforces(Feature::Leases).then_some(Cgroup { path, id: None }),
                is_fenced: false,
                gpu_memory: None,
                stopped_at: None,
            };
            self.waiters.retain(|it| it.pid != caller.process.pid);
            self.ledger.leases_given = number;
            self.ledger.leases.insert(number, lease);
            return Ok(Ok(number));
        };
        let waiter =
            Waiter { pid: caller.process.pid, gpus: asked.gpus, memory, asked: Instant::now() };
        match self.waiters.iter().position(|it| it.pid == waiter.pid) {
            Some(at) if is_in_line => self.waiters[at] = waiter,
            Some(at) => _ = self.waiters.remove(at),
            None => self.waiters.extend((is_in_line && asked.waits).then_some(waiter)),
        }
        Ok(Err(LeaseAnswer::Busy { why, occupants }))
    }
}

/// What each vendor's runtime reads. It counts only the GPUs that it can open.
pub fn visible_devices(inventory: &Inventory, lease: &Lease) -> Vec<(String, String)> {
    let mut variables = vec![("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into())];
    for (vendor, name) in
        [(Vendor::Nvidia, "CUDA_VISIBLE_DEVICES"), (Vendor::Amd, "ROCR_VISIBLE_DEVICES")]
    {
        let all = || inventory.gpus.iter().filter(|gpu| gpu.vendor == Some(vendor));
        let is_own = |gpu: &Accelerator| lease.gpus.contains(&gpu.name);
        let counted =
            all().filter(|gpu| !lease.is_fenced || lease.uid == 0 || is_own(gpu)).enumerate();
        let own =
            counted.filter(|(_, gpu)| is_own(gpu)).map(|(at, gpu)| match (&gpu.uuid, gpu.mig) {
                (Some(uuid), Some((gi, ci))) => format!("MIG-{uuid}/{gi}/{ci}"),
                _ => at.to_string(),
            });
        variables.extend(all().next().map(|_| (name.into(), list(own, ","))));
    }
    variables
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const GIB: u64 = 1 << 30;

    fn machine(settings: &str) -> State {
        let mut state = State::default();
        state.config = Arc::new(toml::from_str(settings).unwrap());
        state.ledger.inventory = Inventory::of(3);
        state
    }

    /// The GPUs that are granted, or the reason why none are.
    fn ask(state: &mut State, (uid, pid): (u32, u32), gpus: usize, gibibytes: u64) -> String {
        let process =
            Process { pid, name: String::new(), state: 'S', is_kernel_thread: false, started: 1 };
        let asked = LeaseRequest {
            gpus,
            memory: Some(gibibytes * GIB),
            gpu_memory: None,
            seconds: None,
            waits: true,
        };
        match state.allot(&Caller { process, uid }, &asked, Vec::new(), 100 * GIB) {
            Ok(Ok(number)) => list(&state.ledger.leases[&number].gpus, " "),
            Ok(Err(LeaseAnswer::Busy { why, .. })) => why,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn those_who_wait_are_served_in_order() {
        let state = &mut machine("");
        assert_eq!([ask(state, (1, 1), 1, 1), ask(state, (2, 2), 1, 1)], ["g0", "g1"]);
        assert_eq!(ask(state, (3, 3), 2, 1), "only 1 GPU free");
        assert_eq!(ask(state, (4, 4), 1, 1), "others are waiting for the free GPUs");
        state.ledger.end(crate::isolation::Tenant::Lease(1), Timestamp::now());
        assert_eq!(ask(state, (4, 4), 1, 1), "others are waiting for the free GPUs");
        assert_eq!(
            [ask(state, (3, 3), 2, 1), ask(state, (4, 4), 1, 1)],
            ["g0 g2", "no GPU is free"]
        );
    }

    #[test]
    fn no_damaged_request_gets_more_than_the_sites_limits() {
        let limits = "isolation.lease = { max_gpus_per_user = 2, max_memory_per_user = '50%', max_time = '1h' }";
        let request =
            r#"{"gpus":2,"memory":1073741824,"gpu_memory":999999999,"seconds":600,"waits":true}"#;
        lab::fuzz(&[request], 3000, |text| {
            let Ok(asked) = serde_json::from_str(text) else { return false };
            let mut state = machine(limits);
            let process = Process {
                pid: 1,
                name: String::new(),
                state: 'S',
                is_kernel_thread: false,
                started: 1,
            };
            let _ = state.allot(&Caller { process, uid: 1 }, &asked, Vec::new(), 100 * GIB);
            for lease in state.ledger.leases.values() {
                assert!(lease.gpus.len() <= 2 && lease.memory <= 50 * GIB);
                assert!(lease.until.unwrap() <= lease.since + Duration::from_hours(1));
            }
            !state.ledger.leases.is_empty()
        });
    }

    #[test]
    fn a_users_cap_holds_back_only_that_user() {
        let state = &mut machine(
            "isolation.lease = { max_gpus_per_user = 2, max_memory_per_user = '50%' }",
        );
        assert!(ask(state, (1, 1), 3, 1).contains("at most 2 GPUs"));
        assert!(ask(state, (1, 1), 1, 51).contains("at most 50 GiB"));
        assert_eq!(
            [ask(state, (1, 1), 2, 40), ask(state, (1, 2), 1, 1)],
            ["g0 g1", "you can have only 2 GPUs at a time"]
        );
        assert_eq!(ask(state, (1, 2), 0, 11), "you can have only 50 GiB of memory at a time");
        assert_eq!(
            [ask(state, (2, 3), 1, 30), ask(state, (3, 4), 0, 6)],
            ["g2", "only 5 GiB of memory is free"]
        );
    }

    #[test]
    fn a_fenced_lease_counts_its_gpus_from_zero_and_a_broken_one_is_not_given() {
        let state = &mut machine("");
        state.ledger.inventory.gpus[0].slot = Some("0000:10:00".into());
        state.broken.insert("0000:10:00".into());
        assert_eq!(ask(state, (1, 1), 2, 1), "g1 g2");
        let cuda = |is_fenced| {
            let lease = Lease { is_fenced, ..state.ledger.leases[&1].clone() };
            visible_devices(&state.ledger.inventory, &lease).pop().unwrap().1
        };
        assert_eq!([cuda(true), cuda(false)], ["0,1", "1,2"]);
    }
}
