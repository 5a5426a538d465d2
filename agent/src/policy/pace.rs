//! Keeps the agents of a large fleet from all calling the scheduler at once.
//!
//! Each wait grows with the fleet, so that its calls come at the same rate whatever its size, and
//! is partly random, so that nodes which one cause has struck fall out of step.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use cluster::Node;
use jiff::Timestamp;

use super::Context;

const LOOK_INTERVAL: Duration = Duration::from_secs(30);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const MIN_CROWD_WAIT: Duration = Duration::from_secs(5);
/// If all of these list all, that is as much as 25 listings of 10,000 nodes.
const MAX_CHEAP_FLEET: usize = 500;

/// How many other nodes may be under test before this one waits its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Routine = 16,
    /// Jobs are failing, or the kernel has spoken.
    Pressing = 48,
}

impl Urgency {
    pub fn must_wait(self, node: &Node) -> bool {
        node.fence().is_none() && node.others_fenced >= self as usize
    }

    /// Others took the last turns between the count and our hold, as many do on a slow scheduler.
    pub fn came_too_late(self, node: &Node) -> bool {
        node.fenced_earlier >= self as usize
    }
}

/// Whether every node may list the fleet to learn of the budget. In a larger fleet they do so one
/// at a time, under the lock.
pub fn is_cheap_to_list(node: &Node) -> bool {
    node.fleet_size <= MAX_CHEAP_FLEET
}

/// Up to so many milliseconds for each of `count`, in whole seconds: a small fleet never waits.
fn scattered(milliseconds: u64, count: usize, cx: &Context) -> Duration {
    let mut hasher = DefaultHasher::new();
    (&cx.settings.node, cx.now).hash(&mut hasher);
    Duration::from_secs(hasher.finish() % (milliseconds * count as u64 / 1000 + 1))
}

/// For a node that has a case or is in someone else's hands.
pub fn next_look(node: &Node, cx: &Context) -> Timestamp {
    cx.now + LOOK_INTERVAL + scattered(60, node.fleet_size, cx)
}

/// At a canary, or for the lock.
pub fn next_watch(node: &Node, cx: &Context) -> Timestamp {
    cx.now + WATCH_INTERVAL + scattered(150, node.others_fenced, cx)
}

/// For a fault that every node may have found in the same half minute.
pub fn first_try(node: &Node, cx: &Context) -> Timestamp {
    cx.now + scattered(10, node.fleet_size, cx)
}

pub fn after_crowd(node: &Node, cx: &Context) -> Timestamp {
    cx.now + MIN_CROWD_WAIT + scattered(100, node.fleet_size, cx)
}

/// Each such try lists every node.
pub fn after_spent_budget(node: &Node, cx: &Context) -> Timestamp {
    cx.now
        + Duration::from_millis(100 * node.fleet_size as u64)
        + scattered(200, node.fleet_size, cx)
}
