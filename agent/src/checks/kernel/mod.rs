//! Follows the kernel's log as it is written.
//!
//! A line is an event and not a state, so a fatal one stands in the [`Ledger`] until a reboot, a
//! reset or a person clears it.

mod event;
mod ledger;
mod messages;
mod storage;
#[cfg(test)]
mod tests;
mod xid;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use host::kmsg::{Follower, Record};
use host::worker::lock;
use jiff::Timestamp;
pub use ledger::{Counts, Ledger};
use model::Action;
use model::text::count;
use serde::{Deserialize, Serialize};

pub use self::event::{Code, Effect, Event, Recogniser};
use super::{Examine, Habits, Judgement, Shared, Visit};
use crate::clock::Clock;
use crate::config::{AbsolutePath, MAX_TIME, Name, Pattern, check};
use crate::world::{OomKill, World};

check!(Settings {
    source: Option<AbsolutePath> = None,
    watch: BTreeMap<Name, Watch> = BTreeMap::new(),
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    pub pattern: Pattern,
}

const DEVICE: &str = "/dev/kmsg";
/// With no saved place in the log, a repair may lie between any line and now. Only so soon after
/// a boot is that unlikely.
const FRESH_BOOT: Duration = Duration::from_mins(10);
/// A single pass knows of no repairs at all, and takes lines this recent at their word.
const RECENT: Duration = Duration::from_hours(1);
/// Older lines are not laid to the jobs that run now.
const JUST_NOW: Duration = Duration::from_secs(10);
const MAX_NEWS: usize = 64;

#[derive(Debug, Default)]
pub struct Log {
    pub ledger: Ledger,
    /// For the records of jobs, each with how often it came. Taken by whoever keeps those.
    pub news: Vec<(Event, u64)>,
    clock: Clock,
}

impl Log {
    /// The ledger's times agree with it, even if the clock has just been set.
    fn now(&mut self) -> Timestamp {
        self.clock.jump().inspect(|jump| self.ledger.clock_jumped(*jump));
        Timestamp::now()
    }

    fn announce(&mut self, event: Event, world: &World) {
        let is_alike =
            |it: &Event| (&it.id, &it.subject, it.code) == (&event.id, &event.subject, event.code);
        let known = self
            .news
            .iter_mut()
            .find(|(it, _)| is_alike(it) && (event.pid.is_some() || it.job == event.job));
        if let Some((_, times)) = known {
            *times += 1;
        } else if self.news.len() < MAX_NEWS && event.action().is_some() {
            // The process is about to end, so this cannot wait.
            let job = event.job.or_else(|| world.root.job_of(event.pid?));
            self.news.push((Event { job, ..event }, 1));
        }
    }
}

pub struct Kernel {
    source: Option<PathBuf>,
    recogniser: Arc<Recogniser>,
    /// Why the follower stopped, if it has. It ends when this is dropped.
    follower: Option<Arc<Mutex<Option<String>>>>,
}

impl Kernel {
    pub fn new(config: &Settings) -> Self {
        let source = config.source.clone().map(|it| it.0);
        Self { source, recogniser: Arc::new(Recogniser::new(config)), follower: None }
    }

    fn path(&self, world: &World) -> PathBuf {
        if world.root.is_live() {
            return self.source.clone().unwrap_or(DEVICE.into());
        }
        // A saved tree may hold the device itself, which would give this machine's log.
        let saved = [DEVICE, "/dmesg"].map(|name| world.root.path(name));
        saved.into_iter().find(|path| path.is_file()).unwrap_or_default()
    }

    /// Reads what is in the log already, and leaves a thread to follow it.
    fn start(&mut self, visit: &Visit) -> io::Result<()> {
        let world = visit.world;
        let mut reader =
            Reader::open(&self.path(world), self.recogniser.clone(), visit.shared.clone())?;
        let boot_id = world.root.boot_id().unwrap_or_default();
        let uptime = world.root.uptime().unwrap_or_default();
        let is_news = {
            let ledger = &mut lock(&visit.shared.log).ledger;
            let knows_its_place = !ledger.boot_id.is_empty();
            if ledger.boot_id != boot_id {
                *ledger = Ledger::default();
                ledger.boot_id = boot_id;
            }
            // While a fatal line stands the node is out anyway, or someone has resumed it since.
            knows_its_place.then(|| ledger.faults().all(|fault| fault.action != Action::Drain))
        };
        let trusted = match (visit.waker, is_news.unwrap_or(uptime < FRESH_BOOT)) {
            _ if !world.root.is_live() => Duration::MAX,
            (None, _) => RECENT,
            (Some(_), true) => Duration::MAX,
            (Some(_), false) => Duration::ZERO,
        };
        while reader.read_some(world, Some(Backlog { uptime, trusted }))?.is_some() {}
        let stopped = Arc::new(Mutex::new(None));
        if let Some(waker) = visit.waker.cloned() {
            let (world, stopped) = (world.clone(), Arc::downgrade(&stopped));
            std::thread::Builder::new().spawn(move || {
                let why = reader.follow(&world, &stopped, || waker.wake()).err();
                stopped.upgrade().inspect(|it| *lock(it) = why.map(|why| why.to_string()));
                waker.wake();
            })?;
        }
        self.follower = Some(stopped);
        Ok(())
    }
}

impl Examine for Kernel {
    fn habits(&self) -> Habits {
        let clears_when = "the node reboots, the GPU is reset, someone resumes the node or runs \
            `nodemedic recheck`; a warning, after an hour";
        Habits { deadline_seconds: 30, clear_after: 1, clears_when, ..Habits::USUAL }
    }

    fn examine(&mut self, visit: &Visit) -> Judgement {
        let world = visit.world;
        let started = match self.follower.as_ref().map(|stopped| lock(stopped).clone()) {
            Some(None) => Ok(()),
            Some(Some(_)) | None => self.start(visit),
        };
        let from_driver = std::mem::take(&mut *lock(&visit.shared.driver_xids));
        let mut log = lock(&visit.shared.log);
        let now = log.now();
        let mut judgement = match started {
            Ok(()) => Judgement::new(
                count(log.ledger.counts.by_id.values().sum::<u64>() as usize, "line") + " of note",
            ),
            Err(why) => {
                // The driver's events lack the line's text, so they only stand in for the log.
                for (slot, code) in from_driver {
                    let line = format!("the driver reported Xid {code} on {slot}");
                    let event = xid::xid(slot, code, "");
                    log.announce(event.clone(), world);
                    log.ledger.record(
                        &event,
                        &line,
                        now.as_millisecond().unsigned_abs(),
                        now,
                        Action::Drain,
                    );
                }
                let is_closed =
                    matches!(why.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied);
                match (&self.source, is_closed) {
                    _ if !world.root.is_live() => {
                        Judgement::not_applicable("the tree has no file dev/kmsg or dmesg")
                    }
                    (None, true) => {
                        Judgement::not_applicable("the log is closed to this user or container")
                    }
                    _ => Judgement::unknown(format!("cannot read the log: {why}")),
                }
            }
        };
        if visit.is_recheck {
            log.ledger.forget(|_| true);
        }
        log.ledger.expire(now);
        judgement.faults = log.ledger.faults().collect();
        judgement
    }
}

/// How to take the lines that were written before we began to read.
#[derive(Clone, Copy)]
struct Backlog {
    uptime: Duration,
    /// A line that is older than this only warns.
    trusted: Duration,
}

struct Reader {
    path: PathBuf,
    follower: Follower,
    recogniser: Arc<Recogniser>,
    shared: Arc<Shared>,
    lines: u64,
}

impl Reader {
    fn open(path: &Path, recogniser: Arc<Recogniser>, shared: Arc<Shared>) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            follower: Follower::open(path)?,
            recogniser,
            shared,
            lines: 0,
        })
    }

    /// `None` at the end of the log; else whether a line mattered.
    fn read_some(&mut self, world: &World, backlog: Option<Backlog>) -> io::Result<Option<bool>> {
        let mut mattered = false;
        let more = self.follower.read_some(|line| {
            self.lines += 1;
            let Some(record) = Record::parse(line) else { return };
            let Some(event) = self.recogniser.recognise(&record.text) else { return };
            let event = storage::weigh(event, &world.root);
            let (sequence, mut log) =
                (record.sequence.unwrap_or(self.lines), lock(&self.shared.log));
            if log.ledger.sequence >= Some(sequence) {
                return;
            }
            log.ledger.sequence = Some(sequence);
            let age = backlog
                .zip(record.since_boot)
                .map(|(it, written)| it.uptime.saturating_sub(written));
            let age = age.unwrap_or_default().min(MAX_TIME);
            let is_old = backlog.is_some_and(|it| age >= it.trusted);
            if age < JUST_NOW && !is_old {
                let kill = OomKill::parse(&record.text);
                // From Slurm 26.05, the cgroup's name does not give the job's number.
                let job = event.job.or_else(|| world.root.job_at(&kill.as_ref()?.place));
                log.announce(Event { job, ..event.clone() }, world);
                let mut kills = lock(&world.oom_kills);
                let has_room = kills.len() < MAX_NEWS;
                kills.extend(kill.filter(|_| has_room));
            }
            let now = log.now();
            // An old fatal line is worth a warning now, however old it is.
            let time = if event.action() == Some(Action::Drain) { now } else { now - age };
            log.ledger.record(
                &event,
                &record.text,
                sequence,
                time,
                if is_old { Action::Warn } else { Action::Drain },
            );
            if backlog.is_some_and(|it| it.trusted.is_zero()) {
                log.ledger.renew_doubted(now);
            }
            mattered = true;
        })?;
        Ok(more.then_some(mattered))
    }

    fn follow<T>(&mut self, world: &World, owner: &Weak<T>, tell: impl Fn()) -> io::Result<()> {
        while owner.strong_count() > 0 {
            match self.read_some(world, None)? {
                Some(true) => tell(),
                Some(false) => {}
                None if self.follower.wait(Duration::from_secs(10)) => {}
                None => {
                    *self = Self::open(&self.path, self.recogniser.clone(), self.shared.clone())?;
                    lock(&self.shared.log).ledger.sequence = None;
                }
            }
        }
        Ok(())
    }
}
