//! Work that may block, and so is done off the engine's thread, one at a time of each kind.

use std::time::{Duration, Instant};

use model::JobId;

use super::engine::Engine;
use super::{Inbox, Message};
use crate::actions;
use crate::checks::lasting_mounts;
use crate::schedulers::{self, Link, SchedulerKind};

const RECONNECT: Duration = Duration::from_secs(30);
/// Every node asks the one controller, so this is long.
const DESCRIBE: Duration = Duration::from_mins(10);
pub const MEASURE: Duration = Duration::from_secs(5);
const MAX_WAITING_NOTES: usize = 1000;

#[derive(Default)]
pub struct Errands {
    pub connect: Errand,
    pub survey: Errand,
    pub describe: Errand,
    pub measure: Errand,
    pub annotate: Errand,
}

/// When it is next due. Nothing while it is under way, or is not wanted again.
pub struct Errand(Option<Instant>);

impl Default for Errand {
    fn default() -> Self {
        Self::now()
    }
}

impl Errand {
    pub fn now() -> Self {
        Self::after(Duration::ZERO)
    }

    pub fn after(wait: Duration) -> Self {
        Self(Some(Instant::now() + wait))
    }

    pub fn never() -> Self {
        Self(None)
    }

    /// Unless it is under way.
    pub fn hasten(&mut self) {
        self.0 = self.0.map(|_| Instant::now());
    }

    /// The caller must then start it.
    pub fn take_if_due(&mut self) -> bool {
        self.0.take_if(|due| *due <= Instant::now()).is_some()
    }
}

/// The result comes back as a message.
pub fn in_background(inbox: &Inbox, work: impl FnOnce() -> Message + Send + 'static) {
    let inbox = inbox.clone();
    std::thread::spawn(move || inbox.send(work()).is_ok());
}

impl Engine {
    pub(super) fn start_errands(&mut self) {
        if self.errands.connect.take_if_due() {
            let config = Box::new(self.config.clone());
            in_background(&self.inbox, move || {
                Message::Connected(schedulers::connect(&config), config)
            });
        }
        let (root, mut scene) = (self.health.world.root.clone(), self.health.world.scene());
        for job in std::mem::take(&mut scene.vanished) {
            self.tenants.forget(job);
            scene.running.remove(&job);
        }
        if !scene.running.is_empty() && self.errands.measure.take_if_due() {
            let (root, jobs) = (root.clone(), scene.running.clone());
            in_background(&self.inbox, move || {
                let usage = |(job, path): (u64, String)| {
                    Some((JobId(job), host::cgroup::usage(&root.cgroups()?.dir("memory", &path))?))
                };
                let cgroups =
                    root.slurm_jobs().into_iter().filter(|it| jobs.contains(&JobId(it.0)));
                Message::Measured(cgroups.filter_map(usage).collect())
            });
        }
        let Some(registry) = scene.registry.clone() else { return self.wronged.clear() };
        if self.errands.survey.take_if_due() {
            in_background(&self.inbox, move || {
                let mounts = root.mounts().unwrap_or_default();
                let points =
                    lasting_mounts(&mounts).into_iter().map(|it| it.point.to_string_lossy().into());
                Message::Surveyed(points.chain(root.boot_id()).collect())
            });
        }
        if std::mem::take(&mut scene.description_is_stale) {
            self.errands.describe.hasten();
        }
        if self.health.monitor.reads_description() && self.errands.describe.take_if_due() {
            let registry = registry.clone();
            in_background(&self.inbox, move || Message::Described(registry.describe()));
        }
        self.wronged.truncate(if self.config.jobs.admin_comment { MAX_WAITING_NOTES } else { 0 });
        if !self.wronged.is_empty() && self.errands.annotate.take_if_due() {
            let (node, jobs) = (self.node.clone(), std::mem::take(&mut self.wronged));
            in_background(&self.inbox, move || {
                Message::Annotated(actions::annotate(&*registry, &node, &jobs))
            });
        }
    }

    pub(super) fn described(&mut self, description: cluster::Result<cluster::Description>) {
        self.errands.describe =
            Errand::after(if description.is_ok() { DESCRIBE } else { RECONNECT });
        let mut scene = self.health.world.scene();
        if let Ok(description) = description
            && scene.description.replace(description.clone()) != Some(description)
        {
            self.health.monitor.wake(|terms| terms.habits.reads_description);
        }
    }

    pub(super) fn connected(&mut self, link: Link) {
        match &link {
            Ok(Some(schedulers::Connection { executor, .. })) => {
                tracing::info!(
                    "{} knows this node as {}",
                    executor.scheduler.name(),
                    executor.node
                );
                self.node = executor.node.clone();
            }
            Err(why) if self.link.is_ok() => tracing::warn!("cannot use the scheduler: {why}"),
            _ => {}
        }
        // Slurm may be on a file system that is not mounted yet.
        let again =
            !matches!(link, Ok(Some(_))) && self.config.scheduler.kind != SchedulerKind::None;
        self.errands.connect = if again { Errand::after(RECONNECT) } else { Errand::never() };
        self.health.world.scene().registry =
            link.iter().flatten().next().map(|it| it.registry.clone());
        self.link = link;
        self.warden.take_stock_again();
    }
}
