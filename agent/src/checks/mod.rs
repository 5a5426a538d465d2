//! Checks of the machine: samples in, findings out.
//!
//! Each check is a file with its findings, its `Settings` and an [`Examine`], and a row of
//! [`table`]. The [`Monitor`] runs each on a thread of its own, and what could block in the kernel
//! is put to a child as a [`probe::Question`]. The [`Board`] damps their judgements into the faults
//! that the policy acts on.

mod amd;
mod board;
mod clock;
mod disk;
mod files;
mod gpus;
mod hardware;
mod isolation;
mod judgement;
pub mod kernel;
mod launch;
mod leftovers;
mod load;
mod memory;
mod monitor;
mod mounts;
mod network;
pub mod nvidia;
mod plan;
mod plugin;
mod processes;
mod services;
mod shared;
mod table;
mod trend;

use std::sync::Arc;
use std::time::Instant;

pub use board::{Board, CheckResult, Confirmed};
pub use disk::Disk;
pub use files::Trait;
pub use gpus::Gpu;
pub use judgement::{Coverage, Figures, Judgement};
pub use launch::BOOT;
pub use monitor::{Monitor, Reading, Waker, single_pass};
pub use mounts::lasting_mounts;
pub use plan::{Habits, Plan, Terms, plans};
use serde::{Deserialize, Serialize};
pub use shared::Shared;
pub use table::{Check, Checks};

use crate::fault::{Fault, Onset};
use crate::world::{World, probe};

/// Ordered from best to worst. The names are public.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    /// Only of a check, never of the node.
    NotApplicable,
    Healthy,
    Unknown,
    Degraded,
    Unhealthy,
}

impl From<model::Action> for Health {
    fn from(action: model::Action) -> Self {
        match action {
            model::Action::Drain => Self::Unhealthy,
            model::Action::Warn => Self::Degraded,
            model::Action::None => Self::Healthy,
        }
    }
}

pub trait Examine: Send {
    fn habits(&self) -> Habits {
        Habits::USUAL
    }

    fn examine(&mut self, visit: &Visit) -> Judgement;
}

/// One run of a check.
pub struct Visit<'a> {
    pub world: &'a Arc<World>,
    pub shared: &'a Arc<Shared>,
    pub deadline: Instant,
    /// A person has asked for it, presumably after a repair.
    pub is_recheck: bool,
    /// Makes the check run again. `None` in a single pass.
    pub waker: Option<&'a Waker>,
}

impl Visit<'_> {
    /// A saved tree need not have every file.
    fn unreadable(&self, why: &host::ReadError) -> Judgement {
        match self.world.root.is_live() || !why.is_missing() {
            true => Judgement::unknown(why),
            false => Judgement::not_applicable("the tree lacks its files"),
        }
    }
}

fn is_below(part: u64, whole: u64, percent: u8) -> bool {
    u128::from(part) * 100 < u128::from(whole) * u128::from(percent)
}
