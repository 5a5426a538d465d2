//! What every part of the policy is given beside its own state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use model::{NodeName, RuleId};
use serde::{Deserialize, Serialize};

use crate::checks::Check;
use crate::config::{Config, Mode};
use crate::event::{Event, Kind};

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: NodeName,
    /// The black-hole check is on.
    pub watching: bool,
    /// The mode is `enforce`, and the scheduler can drain.
    pub enforce: bool,
    /// The scheduler can hold a node and run a canary.
    pub has_canary: bool,
    /// The scheduler starts another job for one that failed.
    pub has_replacements: bool,
    pub requeue_tasks: bool,
    pub requeue_plain_jobs: bool,
    /// An intent that cannot be written down is not acted on.
    pub can_save: bool,
    pub failures: usize,
    pub quick: Duration,
    pub backoff: Duration,
    pub holds_per_hour: usize,
    pub start_timeout: Duration,
    pub control_timeout: Duration,
    pub retest_after: Duration,
    pub retest_max: Duration,
    /// Of the canaries that follow a change.
    pub spread: Duration,
    /// A canary's verdict drains the node whatever the budget.
    pub is_exempt: bool,
    pub repair: crate::config::Repair,
}

impl Settings {
    pub fn new(node: NodeName, config: &Config, can: cluster::Capabilities) -> Self {
        let Config { checks, canary, drain, .. } = config;
        Self {
            node,
            watching: checks.has(Check::BlackHole),
            enforce: drain.mode == Mode::Enforce && can.drain,
            has_canary: can.canary,
            has_replacements: can.replace,
            requeue_tasks: drain.requeue && can.requeue,
            requeue_plain_jobs: drain.requeue_plain_jobs,
            can_save: true,
            failures: checks.black_hole.failures.0.into(),
            quick: checks.black_hole.quick.0,
            backoff: checks.black_hole.backoff.0,
            holds_per_hour: checks.black_hole.holds_per_hour.0.into(),
            start_timeout: canary.start_timeout.0,
            control_timeout: canary.control_timeout.0,
            retest_after: drain.retest_after.0,
            retest_max: drain.retest_max.0,
            spread: checks.launch.spread.0,
            is_exempt: drain.budget_exempt.contains(&Check::BlackHole),
            repair: config.repair.clone(),
        }
    }
}

/// What the checks of the machine have found.
#[derive(Clone, Debug, Default)]
pub struct Fitness {
    pub impairments: Vec<Impairment>,
    /// A check has yet to speak, or may be about to find a fault.
    pub is_undecided: bool,
    /// The things whose change calls for a canary, each under the words for that change.
    pub launch: BTreeMap<String, String>,
    pub boot_id: String,
}

/// A fault that calls for a drain.
#[derive(Clone, Debug)]
pub struct Impairment {
    pub occurrence: Occurrence,
    /// For the drain reason.
    pub text: String,
    pub seen: String,
    /// From the budget.
    pub is_exempt: bool,
    pub is_of_return_test: bool,
    /// It may have been mended, so until the check's next report it keeps a drain and starts none.
    pub is_doubted: bool,
}

/// One piece of evidence. The same fault after a boot, or on a later line, is another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Occurrence {
    pub id: RuleId,
    pub subject: String,
    pub boot_id: String,
    pub line: Option<u64>,
}

/// The node's boot id and lasting mounts. A new member suggests that someone repaired it.
pub type SetUp = BTreeSet<String>;

pub struct Context<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    pub set_up: &'a SetUp,
    pub fitness: &'a Fitness,
    pub events: &'a mut Vec<Event>,
}

impl Context<'_> {
    pub fn tell(&mut self, kind: Kind, text: impl Into<String>) -> &mut Event {
        self.events.push_mut(Event::new(self.now, kind, text))
    }

    /// Zero if the clock has been set back since.
    pub fn since(&self, then: Timestamp) -> Duration {
        self.now.duration_since(then).try_into().unwrap_or_default()
    }
}

/// Why the agent only observes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Restraint {
    #[strum(to_string = "the mode is observe")]
    Observe,
    #[strum(to_string = "the agent is paused")]
    Paused,
    #[strum(to_string = "the agent is stopping")]
    Stopping,
    #[strum(to_string = "a maintenance window is open")]
    Maintenance,
    #[strum(to_string = "the node has been held too often this hour")]
    HeldTooOften,
}

pub fn doubled(base: Duration, times: u32, limit: Duration) -> Duration {
    base.saturating_mul(2u32.saturating_pow(times)).min(limit)
}
