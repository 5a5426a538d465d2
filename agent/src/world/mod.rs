//! What the checks and isolation see: the machine, the children that probe it, and news from the
//! scheduler.

pub mod access;
pub mod nvml;
mod oom;
pub mod probe;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cluster::{Description, Registry};
use host::Root;
use host::child::Runner;
use host::worker::{self, Worker, lock};
use model::JobId;

pub use self::oom::OomKill;
use self::probe::{Census, Question};
use crate::config::Config;

/// Watched without being asked, once they have been seen to run.
pub const DAEMONS: [&str; 4] = ["slurmd", "munged", "pbs_mom", "kubelet"];
pub const FABRIC_MANAGER: &str = "nv-fabricmanager";
/// Checks that run together share one walk through the processes.
const CENSUS_LIFE: Duration = Duration::from_millis(500);
const PCI_LIFE: Duration = Duration::from_mins(5);
/// Spares the controller on a node without hooks, where only it knows whether jobs run.
const BUSY_LIFE: Duration = Duration::from_mins(2);

/// What the engine tells the checks.
#[derive(Default)]
pub struct Scene {
    pub registry: Option<Arc<dyn Registry>>,
    pub description: Option<Description>,
    /// A check has reason to think that the description is out of date.
    pub description_is_stale: bool,
    /// As the hooks have reported them.
    pub running: BTreeSet<JobId>,
    /// Those of `running` whose end no hook has reported, though the scheduler says they are over.
    pub vanished: BTreeSet<JobId>,
    /// Someone may want to reset a GPU or unload its driver, which an open handle would prevent.
    pub release_gpus: bool,
    /// We have the node drained, and nothing but the tests for the way back keeps it out.
    pub is_returning: bool,
    process_names: BTreeSet<String>,
    busy_at: Option<Instant>,
}

type Cached<T> = Mutex<Option<(Instant, T)>>;

pub struct World {
    pub root: Root,
    pub probes: Worker<Question>,
    pub nvml: Worker<nvml::Question>,
    /// From the kernel check, for the warden to tell their victims' users of.
    pub oom_kills: Mutex<Vec<OomKill>>,
    scene: Mutex<Scene>,
    runners: Mutex<BTreeMap<String, Arc<Runner>>>,
    census: Cached<Result<Arc<Census>, worker::Error>>,
    pci: Cached<Vec<host::pci::Device>>,
}

impl World {
    pub fn new(root: Root, config: &Config) -> Arc<Self> {
        let child = |words: Vec<std::ffi::OsString>| {
            move || {
                // This path still works after an upgrade has replaced the file.
                let mut command = Command::new("/proc/self/exe");
                std::os::unix::process::CommandExt::arg0(&mut command, "nodemedic");
                command.args(&words);
                command
            }
        };
        let world = Arc::new(Self {
            probes: Worker::new(child(vec![probe::COMMAND.into(), root.path("").into()])),
            nvml: Worker::new(child(vec![nvml::COMMAND.into()])),
            root,
            oom_kills: Mutex::default(),
            scene: Mutex::default(),
            runners: Mutex::default(),
            census: Mutex::default(),
            pci: Mutex::default(),
        });
        world.configure(config);
        world
    }

    pub fn configure(&self, config: &Config) {
        let checks = &config.checks;
        let named = checks.services.required.keys().chain(checks.processes.forbidden.keys());
        let built_in = DAEMONS.into_iter().chain([FABRIC_MANAGER]).map(String::from);
        self.scene().process_names = named.map(|name| name.0.clone()).chain(built_in).collect();
    }

    pub fn scene(&self) -> MutexGuard<'_, Scene> {
        lock(&self.scene)
    }

    pub fn census(&self, deadline: Instant) -> Result<Arc<Census>, worker::Error> {
        let scene = self.scene();
        let daemon = scene.registry.iter().map(|it| it.daemon().into());
        let question =
            Question::Processes(scene.process_names.iter().cloned().chain(daemon).collect());
        drop(scene);
        cached(&self.census, CENSUS_LIFE, || self.probes.ask(&question, deadline).map(Arc::new))
    }

    pub fn pci_gpus(&self) -> Vec<host::pci::Device> {
        cached(&self.pci, PCI_LIFE, || self.root.pci_gpus())
    }

    pub fn forget_pci_bus(&self) {
        *lock(&self.pci) = None;
    }

    /// Waits for them to end, unless they are stuck.
    pub fn dismiss_children(&self) {
        self.probes.retire();
        self.nvml.retire();
    }

    /// `Ok(None)` if there is no such user.
    pub fn uid(&self, user: &str, deadline: Instant) -> Result<Option<u32>, worker::Error> {
        match user.parse().ok().or((user == "root").then_some(0)) {
            Some(uid) => Ok(Some(uid)),
            None => self.probes.ask(&Question::User(user.into()), deadline),
        }
    }

    /// `None` if no scheduler can say. May ask it, so call this only when the answer matters.
    pub fn is_idle(&self) -> Option<bool> {
        let registry = {
            let scene = self.scene();
            if !scene.running.is_empty() || scene.busy_at.is_some_and(|it| it.elapsed() < BUSY_LIFE)
            {
                return Some(false);
            }
            scene.registry.clone()?
        };
        let is_idle = registry.is_idle().ok()?;
        self.scene().busy_at = (!is_idle).then(Instant::now);
        Some(is_idle)
    }

    pub fn job_ended(&self, job: JobId) {
        let mut scene = self.scene();
        scene.running.remove(&job);
        scene.busy_at = None;
    }

    /// Outlives a reload, so that a plugin's stuck child is not forgotten.
    pub fn runner(&self, name: &str) -> Arc<Runner> {
        lock(&self.runners).entry(name.into()).or_default().clone()
    }
}

fn cached<T: Clone>(cache: &Cached<T>, life: Duration, make: impl FnOnce() -> T) -> T {
    let mut cache = lock(cache);
    cache.take_if(|(made, _)| made.elapsed() >= life);
    cache
        .get_or_insert_with(|| {
            let value = make();
            (Instant::now(), value)
        })
        .1
        .clone()
}
