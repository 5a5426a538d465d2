//! A model of a scheduler, which panics if the agent breaks a rule of safety. It exists to try
//! orders of events that a real one cannot be made to produce; `tests/slurm` uses the real one.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use cluster::*;
use jiff::Timestamp;
use model::{JobId, JobRef, NodeName, Uid};

pub const REBOOTING: &str = "REBOOT_ISSUED";

pub fn here() -> NodeName {
    "here".parse().unwrap()
}

fn there() -> NodeName {
    "there".parse().unwrap()
}

#[derive(Debug, Default)]
pub struct World {
    pub now: Timestamp,
    pub node: Node,
    pub jobs: Vec<Job>,
    pub canaries: Vec<Canary>,
    /// As PBS and Kubernetes have none.
    pub lacks_canary: bool,
    pub faulty: bool,
    pub others_faulty: bool,
    pub others_full: bool,
    pub budget_spent: bool,
    pub down: bool,
    /// The agent dies once it has made this many more calls.
    pub calls_left: Option<u32>,
    /// Whether a canary has failed here since one last passed or a person resumed the node.
    pub proven_faulty: bool,
    /// Whether a check has ever found a fault, and whether that check is exempt from the budget.
    pub was_impaired: bool,
    pub is_exempt: bool,
    pub last_canary_passed: bool,
    pub changes: usize,
    /// How many have been asked for, and granted.
    pub reboots: usize,
    pub refuses_reboots: bool,
    pub drains: Vec<Timestamp>,
    pub fences: Vec<(FenceKind, Timestamp)>,
    /// The jobs that are kept off the node, and how often one has been.
    pub excluded: BTreeSet<JobRef>,
    pub exclusions: usize,
    pub leading: BTreeSet<JobRef>,
    pub refuses_readmission: bool,
    pub was_wiped: bool,
    in_maintenance_for: Duration,
}

impl World {
    pub fn takes_jobs(&self) -> bool {
        self.node.drain == Drain::No && self.node.hands_off.is_none() && self.node.fences.is_empty()
    }

    fn is_drained_by_us_alone(&self) -> bool {
        matches!(self.node.drain, Drain::Ours(_)) && self.node.is_left_to_us()
    }

    fn is_guarded(&self) -> bool {
        self.node.fences.iter().any(|fence| fence.kind == FenceKind::Guard)
    }

    pub fn advance(&mut self, time: Duration) {
        self.now += time;
        let now = self.now;
        self.in_maintenance_for =
            (self.in_maintenance_for + time) * u32::from(self.node.in_maintenance);
        self.node
            .fences
            .retain(|it| it.kind == FenceKind::Guard || now < it.since + Duration::from_mins(5));
        let open = self.node.drain == Drain::No && self.node.hands_off.is_none();
        for canary in self.canaries.iter_mut().filter(|canary| !canary.state.is_over()) {
            let is_here = canary.node == Some(here());
            if if is_here { open } else { !self.others_full } {
                let fails = if is_here { self.faulty } else { self.others_faulty };
                canary.state = if fails { CanaryState::Failed } else { CanaryState::Passed };
                canary.started = Some(now);
                if is_here {
                    (self.proven_faulty, self.last_canary_passed) = (fails, !fails);
                }
            }
        }
    }

    pub fn fail_job(&mut self, user: u32, array: Option<u64>) -> JobId {
        let id = JobId(1000 + self.jobs.len() as u64);
        self.jobs.push(Job {
            id,
            reference: JobRef { id: array.map_or(id, JobId), task: array.map(|_| id.0 as u32) },
            user: Uid(user),
            state: JobState::Failed,
            simple_batch: true,
            requeueable: true,
            restarts: 0,
            pinned: false,
            node: Some(here()),
            gpus: GpuRequest::parse("gpus=1"),
            ran: Duration::ZERO,
            started: Some(self.now),
        });
        id
    }
}

#[derive(Debug, Default)]
pub struct Model(Mutex<World>);

impl Model {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    fn call(&self) -> Result<MutexGuard<'_, World>> {
        let mut world = self.world();
        if world.down || world.calls_left == Some(0) {
            return Err(Error::Unreachable("down".into()));
        }
        world.calls_left = world.calls_left.map(|left| left - 1);
        Ok(world)
    }

    fn change(&self, change: impl FnOnce(&mut World)) -> Result<()> {
        let mut world = self.call()?;
        world.changes += 1;
        change(&mut world);
        Ok(())
    }

    fn change_job(&self, change: impl FnOnce(&mut World)) -> Result<()> {
        self.change(|world| {
            let is_known = world.in_maintenance_for > Duration::from_secs(20);
            assert!(
                !(world.node.in_maintenance && is_known),
                "changed a job in a maintenance window"
            );
            change(world);
        })
    }
}

impl Scheduler for Model {
    fn name(&self) -> &'static str {
        "model"
    }

    fn capabilities(&self) -> Capabilities {
        match self.world().lacks_canary {
            true => Capabilities::DRAIN,
            false => Capabilities { requeue: true, ..Capabilities::CANARY },
        }
    }

    fn node(&self) -> Result<Node> {
        Ok(self.call()?.node.clone())
    }

    fn fleet(&self) -> Result<Vec<Member>> {
        let member = |name, taken_out| Member { name, partitions: Vec::new(), taken_out };
        Ok(vec![member(here(), false), member(there(), self.call()?.budget_spent)])
    }

    fn drain(&self, claim: &Claim, _: &str) -> Result<()> {
        self.change(|world| {
            world.node.reboots.clear();
            if claim.cause == crate::ids::NEEDS_SERVICE && world.is_drained_by_us_alone() {
                return world.node.drain = Drain::Ours(claim.clone());
            }
            assert!(
                world.node.drain == Drain::No && world.node.hands_off.is_none(),
                "overwrote a person's decision"
            );
            if !world.is_guarded() {
                let is_of_a_check = world.was_impaired && claim.cause == crate::ids::NEEDS_RESET;
                assert!(world.proven_faulty || is_of_a_check, "drained a node that failed no test");
                assert!(
                    world.is_exempt || world.node.locked && !world.budget_spent,
                    "overshot the budget"
                );
                assert!(!world.node.in_maintenance, "drained in a maintenance window");
                world.drains.push(world.now);
            }
            world.node.drain = Drain::Ours(claim.clone());
        })
    }

    fn undrain(&self) -> Result<()> {
        self.change(|world| {
            assert!(world.is_drained_by_us_alone(), "lifted a person's decision");
            assert!(world.is_guarded() || world.lacks_canary, "lifted a drain with no guard up");
            (world.node.drain, world.last_canary_passed) = (Drain::No, false);
        })
    }

    fn note_probation(&self, probation: Option<Probation>) -> Result<()> {
        self.change(|world| world.node.probation = probation)
    }

    fn reboot(&self, claim: &Claim, _: &str, reboots: &Reboots) -> Result<()> {
        if self.world().refuses_reboots {
            return Err(Error::Refused("no reboots".into()));
        }
        self.change(|world| {
            assert!(world.is_drained_by_us_alone(), "rebooted a node that is not ours");
            assert!(!world.node.has_jobs, "rebooted a node under its jobs");
            assert!(reboots.values().all(|times| *times <= 2), "rebooted a node too often");
            (world.node.drain, world.node.reboots) = (Drain::Ours(claim.clone()), reboots.clone());
            (world.node.hands_off, world.reboots) = (Some(REBOOTING.into()), world.reboots + 1);
        })
    }

    fn fence(&self, kind: FenceKind, claim: &Claim) -> Result<()> {
        self.change(|world| {
            assert!(!world.lacks_canary, "asked for a fence where there are none");
            assert!(world.node.is_left_to_us(), "fenced a node in someone else's hands");
            let name = world.fences.len().to_string();
            world.fences.push((kind, world.now));
            world.node.fences.push(Fence { name, kind, since: world.now, claim: claim.clone() });
        })
    }

    fn unfence(&self, fence: &Fence) -> Result<()> {
        self.change(|world| {
            let is_safe = world.node.drain != Drain::No || world.last_canary_passed;
            assert!(fence.kind == FenceKind::Hold || is_safe, "exposed a node that has not passed");
            world.node.fences.retain(|it| it != fence);
        })
    }

    fn lock(&self) -> Result<bool> {
        self.change(|world| world.node.locked = true).map(|()| true)
    }

    fn unlock(&self) -> Result<()> {
        self.change(|world| world.node.locked = false)
    }

    fn canary_user(&self) -> Result<Uid> {
        Ok(Uid(0))
    }

    fn submit_canary(&self, gpus: Option<&GpuRequest>, placement: Placement) -> Result<JobId> {
        let node = match placement {
            Placement::Here { fence, .. } if self.world().node.fences.contains(fence) => here(),
            Placement::Elsewhere { avoid: [] } => there(),
            _ => return Err(Error::Refused("no such place".into())),
        };
        let id = JobId(self.world().canaries.len() as u64);
        let state = CanaryState::Pending { reason: "Resources".into(), by_set_up: false };
        let canary =
            Canary { id, ours: true, state, node: Some(node), gpus: gpus.cloned(), started: None };
        self.change(|world| world.canaries.push(canary)).map(|()| id)
    }

    fn canaries(&self) -> Result<Vec<Canary>> {
        Ok(self.call()?.canaries.clone())
    }

    fn cancel_canary(&self, id: JobId) -> Result<()> {
        let cancelled = CanaryState::Void { reason: "cancelled".into(), by_set_up: false };
        self.change(|world| world.canaries[id.0 as usize].state = cancelled)
    }

    fn jobs(&self, wanted: JobRef) -> Result<Vec<Job>> {
        let matches = |job: &&Job| {
            job.reference == wanted
                || wanted.task.is_none() && [job.id, job.reference.id].contains(&wanted.id)
        };
        Ok(self.call()?.jobs.iter().filter(matches).cloned().collect())
    }

    fn failed_here(&self) -> Result<Vec<Job>> {
        Ok(self.call()?.jobs.iter().filter(|job| job.failed()).cloned().collect())
    }

    fn requeue(&self, reference: JobRef) -> Result<()> {
        self.change_job(|world| {
            let job = world.jobs.iter_mut().find(|job| job.reference == reference).unwrap();
            assert_eq!((job.state, job.restarts), (JobState::Failed, 0), "requeued twice");
            assert!(reference.task.is_some(), "requeued a plain job");
            (job.state, job.restarts) = (JobState::Pending, 1);
        })
    }

    fn start_now(&self, _: JobRef) -> Result<()> {
        self.change(|_| ())
    }

    fn set_first(&self, task: JobRef, first: bool) -> Result<()> {
        self.change_job(|world| {
            world.leading.remove(&task);
            world.leading.extend(first.then_some(task));
        })
    }

    fn set_excluded(&self, job: JobRef, excluded: bool) -> Result<()> {
        if !excluded && self.world().refuses_readmission {
            return Err(Error::Refused("no".into()));
        }
        self.change_job(|world| {
            world.excluded.remove(&job);
            world.excluded.extend(excluded.then_some(job));
            world.exclusions += usize::from(excluded);
        })
    }

    fn dependants(&self, _: Uid, _: &[JobRef]) -> Result<Vec<JobId>> {
        self.call().map(|_| Vec::new())
    }
}
