//! Follows the scheduler's jobs, and fences those that it leaves open.
//!
//! A GPU's runtime numbers only the GPUs that it can open, so a job must be told new numbers along
//! with its fence. `hook task-prolog` does that, and so no job is fenced once a task has started.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cluster::{JobStart, Tenancy};
use host::accelerators::Node;
use host::bpf::{self, Which};
use host::cgroup::{Tree, Version};
use jiff::Timestamp;
use model::JobId;

use super::ledger::{Cgroup, Fencing, Job};
use super::{Feature, Tenant, Warden};
use crate::event::Kind;
use crate::fault::Fault;
use crate::ids::JOB_UNFENCED;
use crate::world::probe::Question;

/// Between two questions to the scheduler about one job.
const ASK_AGAIN: Duration = Duration::from_mins(1);
const MAX_QUESTIONS: usize = 4;
const MAX_JOBS: usize = 2048;
/// A short job is gone before anyone has seen the warning.
const WARN_FOR: Duration = Duration::from_mins(10);
/// The hook must still be waiting when the fence goes up.
const MARGIN: Duration = Duration::from_millis(250);
const SETTLED_TICKS: u64 = 300;

/// How far a job's steps have come. The step that holds ssh logins does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    NoTasks,
    /// They are still Slurm's code, which runs the task prolog.
    Starting,
    Running,
}

impl Job {
    fn new(uid: u32, indices: Option<Vec<u32>>) -> Self {
        let doubt_after = Timestamp::now() + ASK_AGAIN;
        Self {
            uid,
            indices,
            gpus: None,
            is_read: false,
            cgroup: None,
            fencing: Fencing::Undecided,
            doubt_after,
            gpu_memory: None,
        }
    }

    /// Between its steps a job may have none, and then get a new one.
    fn is_now_in(&mut self, cgroup: Option<Cgroup>) {
        if self.cgroup != cgroup {
            (self.cgroup, self.fencing, self.gpu_memory) = (cgroup, Fencing::Undecided, None);
        }
    }
}

impl Warden {
    /// From the Prolog, which is root's and so can be believed.
    pub fn job_started(&self, start: &JobStart) {
        let (Some(user), mut state) = (start.user, self.state()) else { return };
        if state.machine.has_gpus && state.ledger.jobs.len() < MAX_JOBS {
            let mut job = Job::new(user.0, Some(start.gpus.clone()));
            // Its cgroup may have been seen first.
            if let Some(known) = state.ledger.jobs.remove(&start.job) {
                (job.cgroup, job.fencing) = (known.cgroup, known.fencing);
            }
            state.ledger.jobs.insert(start.job, job);
            self.tree().inspect(|tree| state.update_gate(tree));
            self.wake();
        }
    }

    pub fn job_ended(&self, job: JobId) {
        let mut state = self.state();
        if state.ledger.jobs.contains_key(&job) {
            state.job_cgroups.insert(job, true);
            state.ledger.end(Tenant::Job(job), Timestamp::now());
            state.asked.insert(job, Instant::now() + ASK_AGAIN);
            self.tree().inspect(|tree| state.update_gate(tree));
            self.wake();
        }
    }

    /// For a task prolog, which waits until then. Only the kernel says which job it is in.
    pub fn bind(&self, pid: u32, until: Timestamp) -> Result<()> {
        let (root, tree) = (&self.world.root, self.tree().context("no cgroups are mounted")?);
        let place = root.membership(pid).context("the caller has gone")?.place();
        let (job, path) =
            root.job_at(&place).zip(place.path()).context("the caller is in no job")?;
        let (job, cgroup) = (JobId(job), Cgroup { path: path.into(), id: tree.id(path) });
        self.ask_about(job);
        let mut state = self.state();
        state.ledger.has_task_prolog = true;
        let known =
            state.ledger.jobs.get_mut(&job).context("the scheduler has not told of this job")?;
        known.is_now_in(Some(cgroup));
        drop(state);
        let has_started = self.progress(&tree, path) == Progress::Running;
        self.decide(job, &tree, || !has_started && Timestamp::now() + MARGIN < until);
        self.wake();
        Ok(())
    }

    /// The caller must then ask.
    pub(super) fn may_ask_about(&self, job: JobId) -> bool {
        let asked = &mut self.state().asked;
        !asked.contains_key(&job) && asked.insert(job, Instant::now() + ASK_AGAIN).is_none()
    }

    /// Learns of a job that no Prolog has reported.
    fn ask_about(&self, job: JobId) {
        let Some(registry) = self.world.scene().registry.clone() else { return };
        let is_known = self.state().ledger.jobs.contains_key(&job);
        if is_known || !self.may_ask_about(job) {
            return;
        }
        match registry.allocation(job) {
            Ok(Some(allocation)) => {
                let found = Job::new(allocation.user.0, allocation.gpus);
                self.state().ledger.jobs.entry(job).or_insert(found);
            }
            Ok(None) => _ = self.state().job_cgroups.insert(job, true),
            Err(_) => {}
        }
    }

    fn progress(&self, tree: &Tree, job: &str) -> Progress {
        let mut steps = BTreeMap::new();
        for (path, pids) in tree.populated("memory", job) {
            let Some((step, _)) = path.split_once("/user").filter(|it| !it.0.ends_with("extern"))
            else {
                continue;
            };
            let is_starting = self.world.root.is_step_starting(pids);
            let progress = if is_starting { Progress::Starting } else { Progress::Running };
            let known = steps.entry(step.to_owned()).or_insert(progress);
            *known = progress.min(*known);
        }
        steps.into_values().max().unwrap_or(Progress::NoTasks)
    }

    fn decide(&self, id: JobId, tree: &Tree, is_in_time: impl Fn() -> bool) {
        let mut state = self.state();
        let Some(claim) = state.ledger.claim(Tenant::Job(id)) else { return };
        let Some(dir) = claim.cgroup.as_ref().and_then(|it| tree.unified(&it.path)) else { return };
        if state.ledger.jobs[&id].fencing != Fencing::Undecided {
            return;
        }
        let has_all = state.ledger.inventory.gpus.iter().all(|gpu| claim.has(&gpu.name));
        let is_slurms = bpf::device_programs(&dir, Which::Own).is_ok_and(|all| !all.is_empty());
        let is_wanted = state.enforces(Feature::Jobs) && claim.uid != 0 && !has_all && !is_slurms;
        let is_possible = is_wanted && claim.gpus.is_some() && state.gate.is_some() && is_in_time();
        let settle = |state: &mut super::warden::State, fencing| {
            state.ledger.jobs.entry(id).and_modify(|job| job.fencing = fencing);
        };
        settle(&mut state, if is_possible { Fencing::Ours } else { Fencing::NotOurs });
        drop(state);
        // A fence that a restart would forget must not go up.
        let is_fenced = is_possible && self.save().is_ok() && is_in_time();
        let mut state = self.state();
        settle(&mut state, if is_fenced { Fencing::Ours } else { Fencing::NotOurs });
        state.update_gate(tree);
        if is_wanted && !is_fenced {
            let why = match (claim.gpus, is_in_time()) {
                (None, _) => {
                    "it is not certain which GPUs it has; list them in gres.conf, as in `Name=gpu File=/dev/nvidia[0-3]`"
                }
                (_, true) => "the gate or state_dir could not be written",
                _ => {
                    "it started before it could be fenced; slurm.conf needs `TaskProlog=/etc/nodemedic/slurm-task-prolog`"
                }
            };
            let seen = format!("job {id} can open every GPU, since {why}");
            state
                .tell(Kind::Unfenced, "a job runs with no fence")
                .about(&JOB_UNFENCED)
                .detail(&seen);
            state.unfenced = Some((Fault::warn(JOB_UNFENCED, "", seen), Instant::now() + WARN_FOR));
        }
    }

    pub(super) fn follow_jobs(&self) {
        let Some(tree) = self.tree().filter(|_| self.state().machine.has_gpus) else { return };
        // A hook may add a job, or its cgroup, while they are being listed.
        let before = self.state().ledger.jobs.clone();
        let cgroup = |(job, path): (u64, String)| (JobId(job), Cgroup { id: tree.id(&path), path });
        let present: BTreeMap<_, _> =
            self.world.root.slurm_jobs().into_iter().map(cgroup).collect();

        let (now, mut state) = (Timestamp::now(), self.state());
        state.asked.retain(|_, until| Instant::now() < *until);
        let is_over = |job: &JobId| (*job, state.job_cgroups.get(job) == Some(&true));
        state.job_cgroups = present.keys().map(is_over).collect();
        let mut doubted = Vec::new();
        for (id, job) in
            state.ledger.jobs.iter_mut().filter(|(id, job)| before.get(id) == Some(job))
        {
            let has_just_lost_it = job.cgroup.is_some() && !present.contains_key(id);
            job.is_now_in(present.get(id).cloned());
            // An Epilog, if there is one, soon spares the question.
            if has_just_lost_it {
                job.doubt_after = now + Duration::from_secs(3);
            } else if job.cgroup.is_none()
                && job.doubt_after <= now
                && doubted.len() < MAX_QUESTIONS
            {
                job.doubt_after = now + ASK_AGAIN * 5;
                doubted.push(*id);
            }
        }
        let is_new =
            |job: &&JobId| !state.ledger.jobs.contains_key(job) && !state.asked.contains_key(job);
        let new: Vec<_> = present.keys().filter(is_new).take(MAX_QUESTIONS).copied().collect();
        let is_open =
            |job: &Job| job.fencing == Fencing::Undecided && state.enforces(Feature::Jobs);
        let open = state.ledger.jobs.iter().filter(|(_, job)| is_open(job));
        let open: Vec<_> =
            open.filter_map(|(id, job)| Some((*id, job.cgroup.clone()?.path))).collect();
        let has_task_prolog = state.ledger.has_task_prolog;
        drop(state);

        for (job, path) in open {
            match self.progress(&tree, &path) {
                Progress::Running => self.decide(job, &tree, || false),
                // An allocation that only ssh logins have joined runs no task prolog.
                Progress::NoTasks if has_task_prolog && self.awaits_logins(&tree, &path) => {
                    self.decide(job, &tree, || true)
                }
                _ => {}
            }
        }
        new.into_iter().for_each(|job| self.ask_about(job));
        if tree.version == Version::V2 {
            self.read_slurms_fences(&tree);
        }
        let Some(registry) = self.world.scene().registry.clone() else { return };
        for job in
            doubted.into_iter().filter(|job| matches!(registry.tenancy(*job), Ok(Tenancy::Over)))
        {
            self.job_ended(job);
        }
    }

    /// Whether the job has had its step for logins for so long that no task seems to be coming.
    fn awaits_logins(&self, tree: &Tree, job: &str) -> bool {
        let root = &self.world.root;
        let is_settled = |pid: &u32| {
            root.process(*pid).is_some_and(|it| it.started + SETTLED_TICKS < root.ticks())
        };
        let step = tree.populated("memory", &format!("{job}/step_extern/user"));
        step.iter().any(|(_, pids)| pids.iter().any(is_settled))
    }

    /// Where Slurm fences a job, its program says which GPUs the job has, however it numbers them.
    fn read_slurms_fences(&self, tree: &Tree) {
        let state = self.state();
        let unread = state.ledger.jobs.iter().filter(|(_, job)| !job.is_read);
        let unread: Vec<_> =
            unread.filter_map(|(id, job)| Some((*id, job.cgroup.clone()?))).collect();
        let inventory = state.ledger.inventory.clone();
        drop(state);
        for (id, cgroup) in unread {
            let is_set_up = self.progress(tree, &cgroup.path) == Progress::Running;
            let question =
                Question::OwnFence { cgroup: cgroup.path.clone(), nodes: inventory.nodes() };
            let Ok(denied) = self.world.probes.ask::<BTreeSet<Node>>(&question, Self::deadline())
            else {
                return;
            };
            let open = inventory.behind(&(&inventory.nodes() - &denied));
            if let Some(job) =
                self.state().ledger.jobs.get_mut(&id).filter(|it| it.cgroup == Some(cgroup))
            {
                // Slurm also leaves open a GPU that it does not manage.
                let fits = job.indices.as_ref().is_none_or(|indices| indices.len() == open.len());
                job.gpus = (!denied.is_empty() && fits).then_some(open);
                job.is_read = is_set_up || !denied.is_empty();
            }
        }
    }
}
