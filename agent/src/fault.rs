//! Something wrong with the node, as a check or the warden has seen it.

use model::{Action, RuleId};
use serde::{Deserialize, Serialize};

/// How soon a fault counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Onset {
    /// The hardware itself has said so.
    AtOnce,
    /// A warning at first, and a drain only once it has been seen often enough in a row.
    Damped,
    /// Nothing at all until it has been seen often enough in a row.
    Lasting,
}

/// Stored as JSON. A field may be added, with a default; none may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub id: RuleId,
    pub action: Action,
    /// Which GPU, port or mount; empty for the node as a whole. Fit for anyone to read.
    pub subject: String,
    /// May hold paths and the names of processes.
    pub seen: String,
    pub onset: Onset,
    /// The sequence number of the kernel's line, if it rests on one.
    pub line: Option<u64>,
}

impl Fault {
    pub fn new(id: RuleId, action: Action, subject: &str, seen: impl Into<String>) -> Self {
        let seen = model::text::one_line(&seen.into(), 400);
        Self { id, action, subject: subject.into(), seen, onset: Onset::Damped, line: None }
    }

    pub fn warn(id: RuleId, subject: &str, seen: impl Into<String>) -> Self {
        Self::new(id, Action::Warn, subject, seen)
    }

    pub fn drain(id: RuleId, subject: &str, seen: impl Into<String>) -> Self {
        Self::new(id, Action::Drain, subject, seen)
    }

    pub fn at_once(self) -> Self {
        Self { onset: Onset::AtOnce, ..self }
    }

    pub fn if_lasting(self) -> Self {
        Self { onset: Onset::Lasting, ..self }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.id == other.id && self.subject == other.subject
    }
}
