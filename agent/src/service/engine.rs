//! The one thread that owns the policy and the store. Whatever can block runs on another.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use host::worker::lock;
use jiff::Timestamp;
use model::{Action, JobId, NodeName};
use sd_notify::NotifyState;
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use super::errands::{self, Errand, Errands, in_background};
use super::health::{Audience, Health};
use super::journal::Journal;
use super::relay::Relay;
use super::tenants::Tenants;
use super::{Inbox, Message};
use crate::actions::Executor;
use crate::announce::Announcer;
use crate::clock::Clock;
use crate::config::Config;
use crate::event::{Event, Kind};
use crate::ids;
use crate::isolation::Warden;
use crate::jobs::Incident;
use crate::policy::{Context, Policy, SetUp, Settings, Standing};
use crate::protocol::{Request, Response};
use crate::schedulers::Link;
use crate::serve::{Query, Snapshot};
use crate::store::Store;

const BUSY_TICK: Duration = Duration::from_millis(200);
const IDLE_TICK: Duration = Duration::from_secs(1);
/// The checks run at the same moment, and their readings are cheaper to take in as one.
const READINGS_TOGETHER: Duration = Duration::from_millis(5);
/// Leaves the hook time to exit within its own two seconds.
const HOOK_WAIT: Duration = Duration::from_millis(1500);
const STOP_WAIT: Duration = Duration::from_secs(10);
/// Time to take down a hold or to put a drain back, which takes a busy scheduler many commands.
pub const FENCED_STOP_WAIT: Duration = Duration::from_secs(40);

pub struct Engine {
    pub(super) config: Config,
    pub(super) config_error: Option<String>,
    pub(super) node: NodeName,
    pub(super) summary: host::Summary,
    pub(super) policy: Policy,
    pub(super) health: Health,
    pub(super) journal: Journal,
    pub(super) announcer: Announcer,
    pub(super) link: Link,
    pub(super) warden: Arc<Warden>,
    pub(super) tenants: Tenants,
    pub(super) relay: Relay,
    set_up: SetUp,
    clock: Clock,
    pub(super) events: Vec<Event>,
    /// Jobs that are due a note that the node was at fault.
    pub(super) wronged: Vec<(JobId, Incident)>,
    pub(super) inbox: Inbox,
    pub(super) errands: Errands,
    pub(super) waiting_hook: Option<(oneshot::Sender<Response>, Instant)>,
    stopping_since: Option<Instant>,
}

impl Engine {
    pub fn new(config: Config, node: NodeName, store: Store, policy: Policy, inbox: Inbox) -> Self {
        let started = format!(
            "nodemedic {} started in {} mode",
            env!("CARGO_PKG_VERSION"),
            config.drain.mode
        );
        let health = Health::start(&config, &inbox, store.state("kernel"), store.state("faults"));
        let mut tenants: Tenants = store.state("jobs");
        if tenants.boot_id != health.boot_id {
            tenants = Tenants::default();
            tenants.boot_id.clone_from(&health.boot_id);
        }
        health.world.scene().running = tenants.ids().collect();
        let outbox = inbox.clone();
        let is_paused = policy.paused_until(Timestamp::now()).is_some();
        let warden = Warden::start(health.world.clone(), &config, is_paused, move |events| {
            _ = outbox.send(Message::Isolated(events))
        });
        health.shared.warden.get_or_init(|| warden.clone());
        Self {
            warden,
            config,
            config_error: None,
            node,
            summary: host::Summary::read(),
            policy,
            health,
            announcer: store.state("announcements"),
            journal: Journal::new(store),
            link: Ok(None),
            tenants,
            relay: Relay::default(),
            set_up: SetUp::new(),
            clock: Clock::default(),
            events: vec![Event::new(Timestamp::now(), Kind::Started, started)],
            wronged: Vec::new(),
            inbox,
            errands: Errands::default(),
            waiting_hook: None,
            stopping_since: None,
        }
    }

    /// Gives the checks and the search for a scheduler a moment, so that the first answers are
    /// not "unknown".
    pub fn warm_up(&mut self, messages: &Receiver<Message>) {
        self.start_errands();
        let (end, mut has_searched) = (Instant::now() + Duration::from_secs(2), false);
        while !(has_searched && self.health.board.has_heard_from_all())
            && let Ok(message) =
                messages.recv_timeout(end.saturating_duration_since(Instant::now()))
        {
            has_searched |= matches!(message, Message::Connected(..));
            self.handle(message);
        }
    }

    pub fn run(mut self, messages: &Receiver<Message>, snapshots: &watch::Sender<Arc<Snapshot>>) {
        let watchdog = sd_notify::watchdog_enabled().is_some();
        loop {
            self.start_errands();
            self.act();
            let snapshot = self.snapshot();
            self.start_relay(&snapshot.status);
            snapshots.send_replace(Arc::new(snapshot));
            if watchdog {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
            let settled = self.executor().is_none() || self.policy.is_settled();
            let patience = if self.policy.is_fenced() { FENCED_STOP_WAIT } else { STOP_WAIT };
            if self.stopping_since.is_some_and(|since| settled || since.elapsed() >= patience) {
                return;
            }
            let busy =
                self.executor().is_some() && (self.policy.is_busy() || self.waiting_hook.is_some());
            let first = messages.recv_timeout(if busy { BUSY_TICK } else { IDLE_TICK });
            if let Ok(Message::Read(_)) = first {
                std::thread::sleep(READINGS_TOGETHER);
            }
            for message in first.into_iter().chain(messages.try_iter().take(100)) {
                self.handle(message);
            }
        }
    }

    pub(super) fn executor(&self) -> Option<&Executor> {
        Some(&self.link.as_ref().ok()?.as_ref()?.executor)
    }

    pub(super) fn settings(&self) -> Settings {
        let can = self.executor().map(|it| it.scheduler.capabilities()).unwrap_or_default();
        let mut settings = Settings::new(self.node.clone(), &self.config, can);
        settings.watching &= !matches!(self.link, Ok(None));
        settings.can_save = self.journal.error.is_none();
        settings
    }

    fn mind_clock(&mut self) {
        if let Some(jump) = self.clock.jump() {
            tracing::warn!("the clock has been moved by {:#.0}", jump.0);
            self.policy.clock_jumped(jump);
            self.health.board.clock_jumped(jump);
            self.announcer.clock_jumped(jump);
        }
    }

    pub(super) fn with_policy<T>(
        &mut self,
        work: impl FnOnce(&mut Policy, &mut Context) -> T,
    ) -> T {
        self.mind_clock();
        let settings = self.settings();
        let (set_up, fitness, events) = (&self.set_up, &self.health.fitness, &mut self.events);
        work(
            &mut self.policy,
            &mut Context { now: Timestamp::now(), settings: &settings, set_up, fitness, events },
        )
    }

    pub(super) fn with_health(&mut self, work: impl FnOnce(&mut Health, &mut Audience)) {
        let (events, tenants, wronged) = (&mut self.events, &mut self.tenants, &mut self.wronged);
        work(&mut self.health, &mut Audience { events, tenants, wronged });
    }

    pub(super) fn save(&mut self) {
        self.journal.note_state("policy", &self.policy);
        if std::mem::take(&mut self.health.has_changed) {
            self.journal.note_state("kernel", &lock(&self.health.shared.log).ledger);
            self.journal.note_state("faults", &self.health.board.confirmed(&self.health.boot_id));
        }
        if std::mem::take(&mut self.tenants.has_changed) {
            self.journal.note_state("jobs", &self.tenants);
        }
        if self.announcer.advance(&self.events, &self.node, &self.config.announce) {
            self.journal.note_state("announcements", &self.announcer);
        }
        let conviction =
            self.events.iter().rfind(|event| event.kind == Kind::CanaryFailed.to_string());
        let conviction = conviction.and_then(|event| {
            let (id, text) = (event.id.clone()?, event.text.clone());
            Some(Incident { time: event.time, id, action: Action::Drain, text, count: 1 })
        });
        self.relay.note(&self.events);
        self.journal.save(std::mem::take(&mut self.events));
        if let Some(incident) = conviction {
            let blamed = self.journal.blame_node(&incident, self.config.checks.black_hole.quick.0);
            self.wronged
                .extend(blamed.unwrap_or_default().into_iter().map(|job| (job, incident.clone())));
        }
    }

    /// Saves each intent, and only then acts on it.
    pub(super) fn act(&mut self) {
        self.mind_clock();
        self.save();
        if let Some(executor) = self.executor().cloned() {
            let actions = self.with_policy(Policy::actions);
            if !actions.is_empty() || !self.events.is_empty() {
                self.save();
            }
            for action in actions {
                tracing::debug!(?action);
                let executor = executor.clone();
                in_background(&self.inbox, move || {
                    Message::Finished(Box::new(executor.perform(action)))
                });
            }
        }
        let (deciding, is_out, is_paused) = self.with_policy(|policy, cx| {
            let is_out = matches!(policy.standing(cx), Standing::Drained | Standing::Faulty);
            (policy.is_deciding(cx), is_out, policy.paused_until(cx.now).is_some())
        });
        self.health.follow(&self.policy, is_out || is_paused);
        self.warden.follow(is_paused, self.health.unfit_gpus());
        if let Some((hook, _)) =
            self.waiting_hook.take_if(|(_, since)| !deciding || since.elapsed() >= HOOK_WAIT)
        {
            let _ = hook.send(Ok(Value::Null));
        }
    }

    pub(super) fn handle(&mut self, message: Message) {
        self.mind_clock();
        match message {
            Message::Asked(Query::Request(Request::JobEnded(end), reply)) => {
                self.job_ended(end, reply)
            }
            Message::Asked(Query::Request(request, reply)) => _ = reply.send(self.answer(request)),
            Message::Finished(outcome) => {
                self.with_policy(|policy, cx| policy.finished(*outcome, cx))
            }
            Message::Asked(Query::Lookup(job, reply)) => {
                let running = self.tenants.get(job).map(|record| Ok(Some(record.clone())));
                let found = running.unwrap_or_else(|| self.journal.outcome(job));
                let _ = reply.send(found.map_err(|why| format!("cannot read the record: {why:#}")));
            }
            Message::Read(reading) => {
                self.with_health(|health, audience| health.take_in(*reading, audience))
            }
            Message::Surveyed(set_up) => {
                (self.set_up, self.errands.survey) =
                    (set_up, Errand::after(self.config.checks.interval.0));
            }
            Message::Described(description) => self.described(description),
            Message::Measured(usages) => {
                usages.into_iter().for_each(|(job, usage)| self.tenants.measured(job, usage));
                self.errands.measure = Errand::after(errands::MEASURE);
            }
            Message::Annotated(events) => {
                self.events.extend(events);
                self.errands.annotate = Errand::now();
            }
            Message::Relayed(round) => self.relayed(*round),
            Message::Isolated(events) => {
                self.events.extend(events);
                self.health.monitor.wake(|terms| terms.habits.follows_isolation);
            }
            Message::Connected(link, config) if *config == self.config => self.connected(link),
            // A reload has overtaken it.
            Message::Connected(..) => {}
            Message::Reloaded(config) => self.reloaded(config),
            Message::Stop => {
                self.stopping_since.get_or_insert_with(Instant::now);
                self.policy.stop();
                self.tenants.has_changed = true;
                // This ends the plugins that are running.
                self.health.monitor = Default::default();
            }
        }
    }

    fn reloaded(&mut self, loaded: Result<Box<Config>, String>) {
        self.config_error = loaded.as_ref().err().cloned();
        let event = match loaded {
            Ok(mut config) => {
                let kept = config.keep_fixed_keys(&self.config);
                let mut text = format!("reloaded the configuration, in {} mode", config.drain.mode);
                if !kept.is_empty() {
                    text += &format!("; a change of {} needs a restart", kept.join(", "));
                }
                self.config = *config;
                self.errands.connect = Errand::now();
                self.errands.describe.hasten();
                self.health.reconfigure(&self.config, &self.inbox);
                self.warden.reconfigure(&self.config);
                Event::new(Timestamp::now(), Kind::Reloaded, text)
            }
            Err(why) => {
                let mut event = Event::new(
                    Timestamp::now(),
                    Kind::ConfigRejected,
                    "kept the old configuration",
                );
                event.about(&ids::CONFIG_REJECTED).detail(why);
                event
            }
        };
        self.events.push(event);
    }
}
