//! Holds, guards, drains and releases the node.

use std::time::{Duration, Instant};

use cluster::{Claim, Drain, Error, FenceKind, Node, Placement, Probation, Result};

use super::Executor;
use crate::policy::{Answer, Proviso, Step, Urgency, is_cheap_to_list};

/// The lock lapses after a minute; a drain begun later than this might land after that.
const LOCK_VALIDITY: Duration = Duration::from_secs(25);
const CANCEL_POLLS: usize = 10;
const CANCEL_PAUSE: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 300 });

impl Executor {
    pub(super) fn take_step(&self, step: Step) -> Result<Answer> {
        let scheduler = &self.scheduler;
        match step {
            Step::Look => {}
            Step::Hold(claim, proviso, urgency) => return self.hold(&claim, proviso, urgency),
            Step::Guard(claim) => return self.guard(&claim),
            Step::Submit { fence, gpus } => return self.submit(&fence, gpus.as_ref()),
            Step::SubmitControl { gpus, avoid } => {
                let placement = Placement::Elsewhere { avoid: &avoid };
                return scheduler.submit_canary(gpus.as_ref(), placement).map(Answer::Submitted);
            }
            Step::Watch { canary, arrays } => return self.watch(canary, &arrays),
            Step::Drain { claim, text, is_exempt } => {
                if let Some(refusal) = self.drain(&claim, &text, is_exempt)? {
                    return Ok(refusal);
                }
            }
            Step::Reboot { claim, text, reboots } => self.reboot(&claim, &text, &reboots)?,
            Step::Reword { claim, text } => self.reword(&claim, &text)?,
            Step::Release { probation } => self.release(probation)?,
            Step::Resume(probation) => self.resume(probation)?,
            Step::EndProbation => {
                if scheduler.node()?.probation.is_some() {
                    scheduler.note_probation(None)?;
                }
            }
        }
        scheduler.node().map(Answer::Node)
    }

    fn objection(&self) -> Result<Option<String>> {
        Ok(self.budget.objection(&self.scheduler.fleet()?, &self.node))
    }

    fn hold(&self, claim: &Claim, proviso: Proviso, urgency: Urgency) -> Result<Answer> {
        if proviso == Proviso::WithinBudget
            && let Some(why) = self.objection()?
        {
            return Ok(Answer::OverBudget(why));
        }
        let node = self.scheduler.node()?;
        let has_room = proviso != Proviso::RoomForCanary || !node.is_full;
        if !has_room || !node.is_left_to_us() || node.drain != Drain::No || node.fence().is_some() {
            return Ok(Answer::Node(node));
        }
        if urgency.must_wait(&node) {
            return Ok(Answer::Crowded);
        }
        self.scheduler.fence(FenceKind::Hold, claim)?;
        let node = self.scheduler.node()?;
        match node.fence() {
            Some(hold) if urgency.came_too_late(&node) => {
                self.scheduler.unfence(hold).map(|()| Answer::Crowded)
            }
            _ => Ok(Answer::Node(node)),
        }
    }

    fn guard(&self, claim: &Claim) -> Result<Answer> {
        let is_ours = |node: &Node| node.is_left_to_us() && matches!(node.drain, Drain::Ours(_));
        let node = self.scheduler.node()?;
        if !is_ours(&node) || !node.has_room_to_retest(claim) {
            return Ok(Answer::Node(node));
        }
        if Urgency::Routine.must_wait(&node) {
            return Ok(Answer::Crowded);
        }
        if !node.is_guarded() {
            self.scheduler.fence(FenceKind::Guard, claim)?;
        }
        let node = self.scheduler.node()?;
        if is_ours(&node) && node.is_guarded() {
            self.scheduler.undrain()?;
        }
        self.scheduler.node().map(Answer::Node)
    }

    /// Returns what stood in the way, if that cannot be seen on the node.
    fn drain(&self, claim: &Claim, text: &str, is_exempt: bool) -> Result<Option<Answer>> {
        let node = self.scheduler.node()?;
        if !self.may_drain(&node) {
            return Ok(None);
        }
        // A guarded node still has its place in the budget.
        if is_exempt || node.is_guarded() {
            return self.scheduler.drain(claim, text).map(|()| None);
        }
        // A lock left by an earlier try is of unknown age.
        if node.locked {
            self.scheduler.unlock()?;
        }
        let asked = Instant::now();
        if !self.scheduler.lock()? {
            // Those leave the queue for the lock whom it can no longer help. In a large fleet that
            // costs too many listings, and holds keep the queue short.
            if self.scheduler.capabilities().canary && !is_cheap_to_list(&node) {
                return Ok(Some(Answer::Locked));
            }
            return Ok(Some(self.objection()?.map_or(Answer::Locked, Answer::OverBudget)));
        }
        let objection = self.objection()?;
        if objection.is_none() && self.may_drain(&self.scheduler.node()?) {
            if asked.elapsed() > LOCK_VALIDITY {
                return Err(Error::Unreachable(
                    "the scheduler was too slow to drain under the lock".into(),
                ));
            }
            self.scheduler.drain(claim, text)?;
        }
        self.scheduler.unlock()?;
        Ok(objection.map(Answer::OverBudget))
    }

    fn release(&self, probation: Option<Probation>) -> Result<()> {
        // A fence cannot be taken down while a canary is still ending behind it.
        for _ in 0..CANCEL_POLLS {
            if self.cancel_canaries()? == 0 {
                break;
            }
            std::thread::sleep(CANCEL_PAUSE);
        }
        let node = self.scheduler.node()?;
        // Written first: once the guard is gone, nothing else in the scheduler has the count.
        if probation.is_some() && !node.note_taken {
            self.scheduler.note_probation(probation)?;
        }
        if node.locked {
            self.scheduler.unlock()?;
        }
        node.fences.iter().try_for_each(|fence| self.scheduler.unfence(fence))
    }

    fn resume(&self, probation: Probation) -> Result<()> {
        let node = self.scheduler.node()?;
        if !node.is_left_to_us() || !matches!(node.drain, Drain::Ours(_)) {
            return Ok(());
        }
        // In this order, since the note may go where the drain's reason is.
        self.scheduler.undrain()?;
        if self.scheduler.node()?.note_taken {
            return Ok(());
        }
        self.scheduler.note_probation(Some(probation))
    }

    /// Without our fence, a person has stepped in or the verdict has grown old.
    fn may_drain(&self, node: &Node) -> bool {
        let is_current = node.fence().is_some() || !self.scheduler.capabilities().canary;
        let wanted = node.is_guarded() || is_current && !node.in_maintenance;
        wanted && node.drain == Drain::No && node.hands_off.is_none()
    }
}
