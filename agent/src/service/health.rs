//! Keeps the checks running, and turns their readings into events and into the policy's input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use host::worker::lock;
use jiff::Timestamp;
use model::text::{count, list};
use model::{Action, JobId, RuleId};

use super::tenants::{Struck, Tenants};
use super::{Inbox, Message};
use crate::checks::kernel::{self, Code, Ledger};
use crate::checks::{self, Board, Check, Confirmed, Figures, Gpu, Monitor, Reading, Shared};
use crate::condition;
use crate::config::Config;
use crate::event::{Event, Kind};
use crate::fault::Fault;
use crate::jobs::Incident;
use crate::policy::{Fitness, Impairment, Occurrence, Policy};
use crate::world::World;

/// The history has one event for like lines of the kernel's in this time.
const QUIET: Duration = Duration::from_mins(1);
const MAX_QUIETED: usize = 64;

pub struct Health {
    pub world: Arc<World>,
    pub shared: Arc<Shared>,
    pub monitor: Monitor,
    pub board: Board,
    pub fitness: Fitness,
    pub gpus: Vec<Gpu>,
    pub boot_id: String,
    /// A reading has come since this was last reset.
    pub has_changed: bool,
    exempt: Vec<Check>,
    told: Vec<Fault>,
    quieted: BTreeMap<(RuleId, String), Instant>,
}

/// Where news goes.
pub struct Audience<'a> {
    pub events: &'a mut Vec<Event>,
    pub tenants: &'a mut Tenants,
    /// Jobs that have met their first fault of the node's.
    pub wronged: &'a mut Vec<(JobId, Incident)>,
}

impl Audience<'_> {
    fn tell_jobs(&mut self, incident: Incident, struck: Struck) -> Vec<JobId> {
        let concerned = self.tenants.befall(&incident, struck);
        self.wronged
            .extend(concerned.iter().filter(|it| it.1).map(|(job, _)| (*job, incident.clone())));
        concerned.into_iter().map(|(job, _)| job).collect()
    }
}

impl Health {
    pub fn start(config: &Config, inbox: &Inbox, ledger: Ledger, known: Confirmed) -> Self {
        let world = World::new(host::Root::default(), config);
        let shared = Arc::new(Shared::default());
        lock(&shared.log).ledger = ledger;
        let boot_id = world.root.boot_id().unwrap_or_default();
        let known = if known.boot_id == boot_id { known } else { Confirmed::default() };
        let mut health = Self {
            world,
            shared,
            monitor: Monitor::default(),
            board: Board::default(),
            fitness: Fitness::default(),
            gpus: Vec::new(),
            boot_id,
            has_changed: false,
            exempt: Vec::new(),
            told: known.faults.values().flatten().cloned().collect(),
            quieted: BTreeMap::new(),
        };
        health.launch(config, inbox, &known);
        health
    }

    pub fn reconfigure(&mut self, config: &Config, inbox: &Inbox) {
        self.monitor = Monitor::default();
        self.world.configure(config);
        // It may have loaded another library than is now asked for.
        let world = self.world.clone();
        std::thread::spawn(move || world.nvml.retire());
        let mut known = self.board.confirmed(&self.boot_id);
        known
            .faults
            .insert(Check::Kernel.to_string(), lock(&self.shared.log).ledger.faults().collect());
        self.launch(config, inbox, &known);
    }

    fn launch(&mut self, config: &Config, inbox: &Inbox, known: &Confirmed) {
        let (plans, inbox) = (checks::plans(config), inbox.clone());
        self.exempt.clone_from(&config.drain.budget_exempt);
        self.board =
            Board::new(plans.iter().map(|plan| plan.terms.clone()), known, Timestamp::now());
        self.monitor = Monitor::start(plans, &self.world, &self.shared, move |it| {
            _ = inbox.send(Message::Read(Box::new(it)))
        });
        self.assess();
    }

    pub fn take_in(&mut self, reading: Reading, audience: &mut Audience) {
        if reading.waker.is_stopped() {
            return;
        }
        let now = Timestamp::now();
        self.board.take_in(&reading.name, reading.judgement, reading.took, reading.is_recheck, now);
        self.assess();
        self.pass_on_kernel_news(audience);

        let faults = self.board.faults(now);
        let is_news = |fault: &&Fault| {
            !self.told.iter().any(|it| it.is_like(fault) && it.action >= fault.action)
        };
        for fault in faults.iter().filter(is_news).filter(|fault| fault.action > Action::None) {
            let text = headline(&fault.id, &fault.subject);
            let verb = if fault.action == Action::Drain { "found" } else { "warns" };
            audience
                .events
                .push_mut(Event::new(now, Kind::Found, format!("{verb}: {text}")))
                .about(&fault.id)
                .detail(&fault.seen);
            // The kernel's lines reach the jobs as they are written.
            if fault.line.is_none()
                && (fault.action == Action::Drain || self.gpu(&fault.subject).is_some())
            {
                let incident = Incident {
                    time: now,
                    id: fault.id.clone(),
                    action: fault.action,
                    text,
                    count: 1,
                };
                audience.tell_jobs(
                    incident,
                    self.gpu(&fault.subject).map_or(Struck::Node, Struck::Gpu),
                );
            }
        }
        // After a reload, a warning that is not on the board yet has not cleared.
        let (gone, waiting): (Vec<_>, Vec<_>) = std::mem::take(&mut self.told)
            .into_iter()
            .filter(|it| !faults.iter().any(|fault| fault.is_like(it)))
            .partition(|_| self.board.has_heard_from_all());
        for fault in gone.iter().filter(|fault| fault.action > Action::None) {
            let text = format!("cleared: {}", headline(&fault.id, &fault.subject));
            audience.events.push_mut(Event::new(now, Kind::Cleared, text)).about(&fault.id);
        }
        self.told = [faults, waiting].concat();
    }

    pub fn pass_on_kernel_news(&mut self, audience: &mut Audience) {
        let news = std::mem::take(&mut lock(&self.shared.log).news);
        self.quieted.retain(|_, since| since.elapsed() < QUIET);
        for (event, times) in news {
            let (now, gpu) = (Timestamp::now(), self.gpu(&event.subject));
            let (action, text) = (event.action().unwrap_or(Action::None), describe(&event, gpu));
            // A fault of the node's own concerns more than the process that met it.
            let struck = match (event.job.filter(|_| action < Action::Drain), gpu) {
                (Some(job), _) => Struck::Job(JobId(job)),
                (None, Some(gpu)) => Struck::Gpu(gpu),
                (None, None) => Struck::Node,
            };
            let incident = Incident {
                time: now,
                id: event.id.clone(),
                action,
                text: text.clone(),
                count: times,
            };
            let jobs = audience.tell_jobs(incident, struck);
            let key = (event.id.clone(), text.clone());
            if self.quieted.len() < MAX_QUIETED && !self.quieted.contains_key(&key) {
                self.quieted.insert(key, Instant::now());
                let told = audience
                    .events
                    .push_mut(Event::new(now, Kind::KernelLine, text))
                    .about(&event.id);
                if !jobs.is_empty() {
                    told.detail(format!(
                        "during {}: {}",
                        count(jobs.len(), "job"),
                        list(jobs, ", ")
                    ));
                }
            }
        }
    }

    /// The subjects of the faults that call for a drain, among which are GPUs' slots.
    pub fn unfit_gpus(&self) -> BTreeSet<String> {
        self.board.draining().map(|(_, fault, _)| fault.subject.clone()).collect()
    }

    fn gpu(&self, slot: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.slot == slot)
    }

    fn assess(&mut self) {
        let impairment = |(terms, fault, is_doubted): (&checks::Terms, &Fault, bool)| Impairment {
            occurrence: occurrence(fault, &self.boot_id),
            text: headline(&fault.id, &fault.subject),
            seen: fault.seen.clone(),
            is_exempt: self.exempt.contains(&terms.check),
            is_of_return_test: terms.on_return,
            is_doubted,
        };
        let mut fitness = Fitness {
            impairments: self.board.draining().map(impairment).collect(),
            is_undecided: !self.board.is_decided(),
            launch: BTreeMap::new(),
            boot_id: self.boot_id.clone(),
        };
        self.gpus.clear();
        for figures in self.board.figures() {
            match figures {
                Figures::Launch(marks) => fitness.launch.clone_from(marks),
                Figures::Gpus(gpus) => self.gpus.extend_from_slice(gpus),
                _ => {}
            }
        }
        (self.fitness, self.has_changed) = (fitness, true);
    }

    /// Tells the checks what the policy has come to.
    pub fn follow(&mut self, policy: &Policy, release_gpus: bool) {
        let is_overruled =
            |fault: &Fault| policy.overruled().contains(&occurrence(fault, &self.boot_id));
        let forgot =
            !policy.overruled().is_empty() && lock(&self.shared.log).ledger.forget(is_overruled);
        let settle = |drained_for| lock(&self.shared.log).ledger.settle_doubts(drained_for);
        let believed = policy.drained_for().is_some_and(settle);
        let is_returning =
            policy.has_drained() && self.fitness.impairments.iter().all(|it| it.is_of_return_test);
        let mut scene = self.world.scene();
        let turned = std::mem::replace(&mut scene.is_returning, is_returning) != is_returning;
        let released = !std::mem::replace(&mut scene.release_gpus, release_gpus) && release_gpus;
        self.monitor.wake(|terms| match terms.check {
            Check::Kernel => forgot || believed,
            Check::Nvidia => released,
            _ => turned && terms.on_return,
        });
    }
}

fn occurrence(fault: &Fault, boot_id: &str) -> Occurrence {
    Occurrence {
        id: fault.id.clone(),
        subject: fault.subject.clone(),
        boot_id: boot_id.into(),
        line: fault.line,
    }
}

fn headline(id: &RuleId, subject: &str) -> String {
    if subject.is_empty() {
        condition::title(id)
    } else {
        format!("{} ({subject})", condition::title(id))
    }
}

fn describe(event: &kernel::Event, gpu: Option<&Gpu>) -> String {
    let uuid = gpu.map(|gpu| format!(" ({})", gpu.uuid)).unwrap_or_default();
    match event.code {
        Some(Code::Xid(code)) => format!("Xid {code} on GPU {}{uuid}", event.subject),
        Some(Code::Sxid(code)) => format!("SXid {code} on NVSwitch {}", event.subject),
        None => headline(&event.id, &event.subject),
    }
}
