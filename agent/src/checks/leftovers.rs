//! GPUs that are still held after their job or lease. The warden does the looking.

use model::text::count;

use super::{Examine, Habits, Judgement, Visit};
use crate::config::check;

check!(Settings {});

pub struct Leftovers;

impl Examine for Leftovers {
    fn habits(&self) -> Habits {
        Habits { deadline_seconds: 20, clear_after: 1, follows_isolation: true, ..Habits::USUAL }
    }

    fn examine(&mut self, visit: &Visit) -> Judgement {
        if visit.waker.is_none() {
            return Judgement::not_applicable("it needs the service");
        }
        let Some(published) = visit.shared.isolation(visit.deadline) else {
            return Judgement::unknown("the GPUs have not been listed yet");
        };
        match &published.leftovers {
            _ if published.ledger.inventory.gpus.is_empty() => Judgement::not_applicable("no GPU"),
            None => Judgement::unknown("the processes cannot be read"),
            Some(faults) if faults.is_empty() => Judgement::new("nothing is left on a GPU"),
            Some(faults) => {
                Judgement::new(count(faults.len(), "GPU") + " still held").with(faults.clone())
            }
        }
    }
}
