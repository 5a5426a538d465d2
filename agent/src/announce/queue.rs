//! What one channel has yet to deliver, in order, and when to try. Pure: time is an input.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Failure, Notice};
use crate::clock::Jump;

const MAX_WAITING: usize = 100;
const FIRST_WAIT: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_mins(5);
/// Fewer failures in a row than this are not worth a finding.
const TROUBLE_AFTER: u32 = 3;

/// The names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    Delivered,
    Retried,
    Dropped,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    /// The first is the one being tried.
    waiting: VecDeque<Notice>,
    #[serde(skip)]
    retry_at: Timestamp,
    #[serde(skip)]
    failures: u32,
    #[serde(skip)]
    trouble: Option<String>,
    #[serde(skip)]
    counts: BTreeMap<Fate, u64>,
}

impl Queue {
    /// When it is full, the oldest gives way: the latest word on a node matters most.
    pub(super) fn push(&mut self, notice: Notice) {
        if self.waiting.len() >= MAX_WAITING {
            self.waiting.remove(1);
            self.note(Fate::Dropped);
        }
        self.waiting.push_back(notice);
    }

    pub(super) fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.waiting.iter_mut().map(|it| &mut it.time).chain([&mut self.retry_at]));
    }

    /// Call it only while no try is under way.
    pub(super) fn due(&mut self, now: Timestamp, give_up_after: Duration) -> Option<&Notice> {
        // However old, one is tried once after a start, since a reboot may have taken that long.
        while self.failures > 0
            && self.waiting.pop_front_if(|it| it.time + give_up_after <= now).is_some()
        {
            self.note(Fate::Dropped);
        }
        self.waiting.front().filter(|_| self.retry_at <= now)
    }

    pub(super) fn tried(&mut self, outcome: Result<(), Failure>, now: Timestamp, limit: Duration) {
        let fate = match outcome {
            Ok(()) => {
                self.start_afresh();
                Fate::Delivered
            }
            Err(Failure::Final(why)) => {
                self.trouble = Some(why);
                Fate::Dropped
            }
            Err(Failure::Passing(why, asked)) => {
                let wait = self.backoff().max(asked.min(limit));
                (self.retry_at, self.failures) = (now + wait, self.failures.saturating_add(1));
                let is_last = self.waiting.front().is_some_and(|it| it.time + limit <= now + wait);
                if is_last || self.failures >= TROUBLE_AFTER {
                    self.trouble = Some(why);
                }
                if is_last { Fate::Dropped } else { Fate::Retried }
            }
        };
        if fate != Fate::Retried {
            self.waiting.pop_front();
        }
        self.note(fate);
    }

    /// Nodes that failed together do not come back together.
    fn backoff(&self) -> Duration {
        let mut hasher = DefaultHasher::new();
        self.waiting.front().map(|it| (&it.node, it.time)).hash(&mut hasher);
        let whole = FIRST_WAIT.saturating_mul(2u32.saturating_pow(self.failures)).min(MAX_WAIT);
        whole.mul_f64(0.5 + (hasher.finish() % 500) as f64 / 1000.0)
    }

    pub fn start_afresh(&mut self) {
        (self.retry_at, self.failures, self.trouble) = Default::default();
    }

    fn note(&mut self, fate: Fate) {
        *self.counts.entry(fate).or_default() += 1;
    }

    pub fn count(&self, fate: Fate) -> u64 {
        self.counts.get(&fate).copied().unwrap_or(0)
    }

    /// It differs after any change to what is stored.
    pub fn progress(&self) -> (usize, u64) {
        (self.waiting.len(), self.count(Fate::Delivered) + self.count(Fate::Dropped))
    }

    /// It stands until one is delivered, or the configuration is reloaded.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn at(seconds: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn holding(notices: usize) -> Queue {
        let mut queue = Queue::default();
        for message in (0..notices).map(|number| number.to_string()) {
            let node = "gpu030".parse().unwrap();
            queue.push(Notice { node, kind: String::new(), id: None, time: at(0), message });
        }
        queue
    }

    /// The seconds at which it tries, in two hours of the same failure.
    fn tries(queue: &mut Queue, failure: &Failure) -> Vec<u64> {
        let mut is_tried = |second: &u64| {
            let is_due = queue.due(at(*second), HOUR).is_some();
            is_due.then(|| queue.tried(Err(failure.clone()), at(*second), HOUR)).is_some()
        };
        (0..7200).filter(&mut is_tried).collect()
    }

    #[test]
    fn a_dead_receiver_is_tried_ever_less_often_and_then_given_up() {
        let mut queue = holding(3);
        let tries = tries(&mut queue, &Failure::Passing("down".into(), Duration::ZERO));
        let waits: Vec<_> = tries.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(waits.is_sorted() && waits[0] <= 2 && (15..35).contains(&waits.len()), "{waits:?}");
        assert!(tries.iter().all(|second| *second < 3600));
        assert_eq!((queue.count(Fate::Dropped), queue.trouble()), (3, Some("down")));
    }

    #[test]
    fn a_receiver_may_ask_for_a_wait_and_may_refuse_for_good() {
        let slow = Failure::Passing("busy".into(), Duration::from_secs(1000));
        assert_eq!(tries(&mut holding(1), &slow), [0, 1000, 2000, 3000]);
        assert_eq!(tries(&mut holding(1), &Failure::Passing("busy".into(), Duration::MAX)), [0]);
        assert_eq!(tries(&mut holding(2), &Failure::Final("gone".into())), [0, 1]);
    }

    #[test]
    fn setting_the_clock_neither_moves_a_retry_nor_drops_a_notice() {
        for hours in [-24, 24] {
            let (mut queue, jump) = (holding(1), jiff::SignedDuration::from_hours(hours));
            queue.tried(
                Err(Failure::Passing("busy".into(), Duration::from_secs(100))),
                at(0),
                HOUR,
            );
            queue.clock_jumped(Jump(jump));
            let is_due = [99, 100].map(|second| queue.due(at(second) + jump, HOUR).is_some());
            assert_eq!(is_due, [false, true], "{hours}");
        }
    }

    #[test]
    fn a_full_queue_keeps_the_one_under_way_and_the_newest() {
        let queue = holding(MAX_WAITING + 5);
        let messages: Vec<_> = queue.waiting.iter().map(|it| it.message.as_str()).collect();
        assert_eq!((&messages[..2], messages.last()), (&["0", "6"][..], Some(&"104")));
        assert_eq!(queue.count(Fate::Dropped), 5);
    }
}
