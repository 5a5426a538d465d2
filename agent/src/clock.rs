//! Keeps each wait its length when someone sets the clock.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

const LEAST_JUMP: SignedDuration = SignedDuration::from_secs(5);

/// How far the clock has been moved.
#[derive(Clone, Copy, Debug)]
pub struct Jump(pub SignedDuration);

impl Jump {
    pub fn carry(self, time: &mut Timestamp) {
        *time = time.saturating_add(self.0).unwrap_or(*time);
    }

    pub fn carry_all<'a>(self, times: impl IntoIterator<Item = &'a mut Timestamp>) {
        times.into_iter().for_each(|time| self.carry(time));
    }
}

/// Notices when the clock is set.
#[derive(Debug)]
pub struct Clock(Instant, Timestamp);

impl Default for Clock {
    fn default() -> Self {
        Self(Instant::now(), Timestamp::now())
    }
}

impl Clock {
    /// Since the last call.
    pub fn jump(&mut self) -> Option<Jump> {
        let before = std::mem::take(self);
        let passed = SignedDuration::try_from(self.0 - before.0).ok()?;
        let moved = self.1.duration_since(before.1) - passed;
        (moved.abs() >= LEAST_JUMP).then_some(Jump(moved))
    }
}
