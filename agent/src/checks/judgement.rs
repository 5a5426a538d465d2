//! What a check makes of its sample.

use std::collections::BTreeMap;

use host::worker;

use super::{Disk, Gpu};
use crate::fault::Fault;
use crate::ids;

/// A fault that was not looked for has not cleared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    #[default]
    Complete,
    /// These subjects could not be read.
    Except(Vec<String>),
    Nothing,
    NotApplicable,
}

/// What a check has measured, beside its faults.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Figures {
    #[default]
    None,
    Memory(host::Memory),
    Load(host::Load),
    Disks(Vec<Disk>),
    Gpus(Vec<Gpu>),
    /// The things whose change calls for a canary.
    Launch(BTreeMap<String, String>),
    /// The node may not return to service before this check has run.
    Outstanding,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Judgement {
    /// Fit for anyone to read.
    pub summary: String,
    pub faults: Vec<Fault>,
    pub coverage: Coverage,
    pub figures: Figures,
    /// It restates the last judgement, and so does not count towards damping.
    pub is_repeat: bool,
}

impl Judgement {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    pub fn unknown(why: impl ToString) -> Self {
        Self { coverage: Coverage::Nothing, ..Self::new(why.to_string()) }
    }

    pub fn not_applicable(why: &str) -> Self {
        Self { coverage: Coverage::NotApplicable, ..Self::new(why) }
    }

    /// For a check whose one question got no answer.
    pub fn unanswered(check: &str, why: &worker::Error) -> Self {
        if *why != worker::Error::TimedOut {
            return Self::unknown(why);
        }
        let hang = Fault::warn(ids::CHECK_HUNG, check, format!("the {check} check {why}"));
        Self::unknown(format!("the probe {why}")).with([hang.if_lasting()])
    }

    pub fn with(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.faults.extend(faults);
        self
    }

    pub fn showing(self, figures: Figures) -> Self {
        Self { figures, ..self }
    }

    pub fn could_not_read(&mut self, subject: &str) {
        self.summary += &format!("; no answer from {subject}");
        match &mut self.coverage {
            Coverage::Except(subjects) => subjects.push(subject.into()),
            coverage => *coverage = Coverage::Except(vec![subject.into()]),
        }
    }

    /// Each id with its action.
    #[cfg(test)]
    pub fn outline(&self) -> Vec<String> {
        self.faults.iter().map(|fault| format!("{} {}", fault.id, fault.action)).collect()
    }
}
