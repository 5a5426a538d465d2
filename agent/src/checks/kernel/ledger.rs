//! What the kernel's log has said since boot, and what of it still stands. Pure: time is an input.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use model::text::{list, one_line};
use model::{Action, RuleId};
use serde::{Deserialize, Serialize};

use super::{Code, Effect, Event};
use crate::clock::Jump;
use crate::fault::Fault;
use crate::ids;

/// How long a warning stands after its last line, and the window in which repeats are counted.
const WINDOW: Duration = Duration::from_hours(1);
/// How long a driver gets to recover by itself.
const GRACE: Duration = Duration::from_mins(2);
const MAX_ENTRIES: usize = 256;
const MAX_COUNTERS: usize = 256;
const MAX_PARTS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    id: RuleId,
    subject: String,
    /// Those that have not recovered.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    parts: BTreeSet<String>,
    action: Action,
    /// It would call for a drain, but a repair may have come since its line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_doubted: bool,
    /// It becomes a drain at this time, unless it is cleared first.
    drains_at: Option<Timestamp>,
    /// The latest of its gravest lines, and that line's place in the log.
    line: String,
    sequence: u64,
    last: Timestamp,
    /// Of lines that escalate, since `counting_since`.
    repeats: u32,
    counting_since: Timestamp,
}

/// Stored as JSON. A field may be added, with a default; none may change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub boot_id: String,
    /// Of the last line that mattered.
    pub sequence: Option<u64>,
    entries: Vec<Entry>,
    #[serde(skip)]
    pub counts: Counts,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub by_id: BTreeMap<RuleId, u64>,
    /// With the device's slot.
    pub by_code: BTreeMap<(Code, String), u64>,
}

impl Ledger {
    /// `cap` limits what a line may lead to, for lines that may be from before a repair.
    pub fn record(
        &mut self,
        event: &Event,
        line: &str,
        sequence: u64,
        time: Timestamp,
        cap: Action,
    ) {
        if let Some(key) = event.code.map(|code| (code, event.subject.clone()))
            && (self.counts.by_code.len() < MAX_COUNTERS || self.counts.by_code.contains_key(&key))
        {
            *self.counts.by_code.entry(key).or_default() += 1;
        }
        let is_same = |it: &Entry| it.id == event.id && it.subject == event.subject;
        let (times, before, after) = match event.effect {
            Effect::Ignore => return,
            Effect::Clear => {
                return self.entries.retain_mut(|it| !is_same(it) || it.outlasts(event));
            }
            // Only a reset lets the driver withdraw its verdict.
            Effect::GpuRecovered => {
                return self
                    .entries
                    .retain(|it| it.subject != event.subject || outlasts_reset(&it.id));
            }
            Effect::DriverLoaded => {
                return self
                    .entries
                    .retain(|it| it.id.area() != event.id.area() || outlasts_reset(&it.id));
            }
            Effect::Raise(action) => (None, action, action),
            Effect::DrainUnlessCleared => (None, Action::Warn, Action::Warn),
            Effect::Escalate { times, before, after } => (Some(times), before, after),
        };
        *self.counts.by_id.entry(event.id.clone()).or_default() += 1;
        if after == Action::None {
            return;
        }
        self.expire(time);
        let at = self.entries.iter().position(is_same).or_else(|| self.open(event, time));
        let Some(entry) = at.map(|at| &mut self.entries[at]) else { return };
        if entry.counting_since + WINDOW <= time {
            (entry.repeats, entry.counting_since) = (0, time);
        }
        entry.repeats = entry.repeats.saturating_add(times.is_some().into());
        entry.last = time;
        if entry.parts.len() < MAX_PARTS {
            entry.parts.extend(event.part.as_ref().map(|part| one_line(part, 64)));
        }
        let called_for = if Some(entry.repeats) >= times { after } else { before };
        let action = called_for.min(cap);
        entry.is_doubted |= cap < Action::Drain
            && (called_for == Action::Drain || event.effect == Effect::DrainUnlessCleared);
        if event.effect == Effect::DrainUnlessCleared && cap == Action::Drain {
            entry.drains_at.get_or_insert(time + GRACE);
        }
        if action >= entry.action {
            (entry.action, entry.line, entry.sequence) = (action, one_line(line, 300), sequence);
        }
    }

    /// When there is no room, a lesser entry gives way.
    fn open(&mut self, event: &Event, time: Timestamp) -> Option<usize> {
        if self.entries.len() >= MAX_ENTRIES {
            self.entries.remove(self.entries.iter().position(|it| it.action != Action::Drain)?);
        }
        self.entries.push(Entry {
            id: event.id.clone(),
            subject: one_line(&event.subject, 64),
            parts: BTreeSet::new(),
            action: Action::None,
            is_doubted: false,
            drains_at: None,
            line: String::new(),
            sequence: 0,
            last: time,
            repeats: 0,
            counting_since: time,
        });
        Some(self.entries.len() - 1)
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        for Entry { drains_at, last, counting_since, .. } in &mut self.entries {
            jump.carry_all(drains_at.iter_mut().chain([last, counting_since]));
        }
    }

    pub fn expire(&mut self, now: Timestamp) {
        for entry in &mut self.entries {
            if entry.drains_at.take_if(|due| *due <= now).is_some() {
                entry.action = Action::Drain;
            }
        }
        self.entries.retain(|it| it.action == Action::Drain || it.last + WINDOW > now);
    }

    /// A person has dealt with these; any later line counts afresh. Returns whether there were any.
    pub fn forget(&mut self, is_dealt_with: impl Fn(&Fault) -> bool) -> bool {
        self.entries.extract_if(.., |entry| is_dealt_with(&entry.fault())).count() > 0
    }

    /// However old its lines, such an entry must last until the scheduler has been read.
    pub fn renew_doubted(&mut self, now: Timestamp) {
        self.entries.iter_mut().filter(|it| it.is_doubted).for_each(|it| it.last = now);
    }

    /// No repair has come for what our drain still names. Returns whether a line counts for that.
    pub fn settle_doubts(&mut self, drained_for: Option<&RuleId>) -> bool {
        let mut counts = false;
        for entry in &mut self.entries {
            if std::mem::take(&mut entry.is_doubted) && Some(&entry.id) == drained_for {
                (entry.action, counts) = (Action::Drain, true);
            }
        }
        counts
    }

    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        self.entries.iter().filter(|entry| entry.action != Action::None).map(Entry::fault)
    }
}

impl Entry {
    /// Takes the part that has recovered off, and returns whether others are left.
    fn outlasts(&mut self, recovery: &Event) -> bool {
        self.parts.retain(|it| recovery.part.as_ref().is_some_and(|part| part != it));
        !self.parts.is_empty()
    }

    fn fault(&self) -> Fault {
        let seen = match self.parts.iter().all(|part| self.line.contains(part)) {
            true => self.line.clone(),
            false => format!("{} (still out: {})", self.line, list(&self.parts, ", ")),
        };
        let fault = Fault::new(self.id.clone(), self.action, &self.subject, seen);
        Fault { line: Some(self.sequence), ..fault.at_once() }
    }
}

fn outlasts_reset(id: &RuleId) -> bool {
    [ids::NVIDIA_MEMORY_FAILED, ids::AMD_MEMORY_FAILED].contains(id)
}
