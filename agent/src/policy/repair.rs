//! Has a node that we drained rebooted, for the faults that a reboot mends, and gives up on one
//! that keeps coming back.
//!
//! It acts only while the verdict rests on a drain of ours, and it never returns the node: after
//! the reboot the verdict does that, once the checks and a canary have passed. Giving up is one more
//! fault in the verdict's case, and one that only a person clears.

use std::time::Duration;

use cluster::{Claim, Drain, Error, Reboots};
use jiff::Timestamp;
use model::RuleId;
use model::text::count;
use serde::{Deserialize, Serialize};

use super::verdict::{Custody, Verdict};
use super::{Answer, Context, Impairment, Occurrence, Policy, Restraint, Step};
use crate::clock::Jump;
use crate::condition::Condition;
use crate::event::Kind;
use crate::ids::{self, NEEDS_SERVICE};

/// Between tries that came to nothing.
const RETRY: Duration = Duration::from_secs(10);
const RETRY_REFUSED: Duration = Duration::from_hours(1);

/// Written down before the scheduler is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Request {
    boot_id: String,
    cause: RuleId,
    /// As they will be once it has happened.
    reboots: Reboots,
    /// The scheduler has been seen to have it. If the node then stays up, a person has cancelled it.
    has_landed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Mark {
    text: String,
    /// A person has asked for a recheck, so the node may prove itself.
    is_lifted: bool,
}

/// Stored as JSON. A field may be added, with a default; none may change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repair {
    reboots: Reboots,
    last_reboot: Timestamp,
    request: Option<Request>,
    /// For hardware service.
    mark: Option<Mark>,
    /// Since when a fault that calls for a reboot has stood.
    #[serde(skip)]
    wanted_since: Option<Timestamp>,
    #[serde(skip)]
    retry_at: Timestamp,
    #[serde(skip)]
    refusal: Option<String>,
    #[serde(skip)]
    told_would_reboot: bool,
}

impl Policy {
    pub(super) fn repair_step(&mut self, cx: &Context) -> Option<Step> {
        self.restraint(cx).is_none().then_some(())?;
        let stands = |it: &&Impairment| !self.overruled().contains(&it.occurrence);
        let faults: Vec<_> = cx.fitness.impairments.iter().filter(stands).collect();
        self.repair.step(&self.verdict, &faults, cx)
    }

    pub fn reboots(&self) -> &Reboots {
        &self.repair.reboots
    }
}

impl Repair {
    /// Brings the record into line with the node. `faults` are those that speak against it.
    pub fn review(
        &mut self,
        verdict: &Verdict,
        faults: &[&Impairment],
        restraint: Option<Restraint>,
        cx: &mut Context,
    ) {
        if let Some(request) = self.request.take_if(|it| it.boot_id != cx.fitness.boot_id) {
            cx.tell(Kind::Rebooted, "the node has rebooted, and returns once it passes its tests")
                .about(&request.cause);
            self.count(&request.reboots, cx);
        }
        if verdict.case().is_none() {
            return self.close(cx);
        }
        self.read_scheduler(verdict, cx);
        let Some(first) = mendable(faults, cx).next() else {
            (self.wanted_since, self.refusal) = (None, None);
            return;
        };
        self.wanted_since.get_or_insert(cx.now);
        if let Some(restraint) = restraint.filter(|it| *it != Restraint::Stopping) {
            if self.request.is_none() && !std::mem::replace(&mut self.told_would_reboot, true) {
                let text = format!("would reboot the node once it is empty; but {restraint}");
                cx.tell(Kind::WouldReboot, text).about(&first.occurrence.id);
            }
        } else if verdict.case().is_some_and(|case| case.custody == Custody::Ours) {
            self.give_up_if_spent(faults, cx);
        }
    }

    /// The node is back in service. After a repair of its hardware, it starts with a clean record.
    fn close(&mut self, cx: &Context) {
        let is_past = cx.since(self.last_reboot) >= cx.settings.repair.forget_after.0;
        let is_clean = is_past || self.mark.is_some();
        let reboots = if is_clean { Reboots::new() } else { std::mem::take(&mut self.reboots) };
        *self = Self { reboots, last_reboot: self.last_reboot, ..Self::default() };
    }

    fn count(&mut self, reboots: &Reboots, cx: &Context) {
        for (id, times) in reboots {
            if self.reboots.get(id) < Some(times) {
                self.reboots.insert(id.clone(), *times);
                self.last_reboot = cx.now;
            }
        }
    }

    /// The drain carries the count and the mark, since a node may boot with an empty disk.
    fn read_scheduler(&mut self, verdict: &Verdict, cx: &mut Context) {
        let node = verdict.node();
        let Drain::Ours(claim) = &node.drain else { return };
        match &mut self.request {
            Some(request) if !request.has_landed && node.reboots == request.reboots => {
                (request.has_landed, self.refusal) = (true, None);
                let (number, most) =
                    (request.reboots.get(&request.cause), cx.settings.repair.max_reboots.0);
                let number = number.copied().unwrap_or(1);
                let text = format!(
                    "asked the scheduler to reboot the node; reboot {number} of at most {most}"
                );
                cx.tell(Kind::Rebooting, text).about(&request.cause);
            }
            Some(_) => {}
            None => self.count(&node.reboots, cx),
        }
        if claim.cause == NEEDS_SERVICE && self.mark.is_none() {
            self.mark = Some(Mark { text: "reboots did not mend it".into(), is_lifted: false });
        }
    }

    fn give_up_if_spent(&mut self, faults: &[&Impairment], cx: &mut Context) {
        let times = |id: &RuleId| self.reboots.get(id).copied().unwrap_or(0);
        let mut ids = mendable(faults, cx).map(|fault| &fault.occurrence.id);
        let text = match &self.mark {
            None => ids
                .find(|id| times(id) >= cx.settings.repair.max_reboots.0)
                .map(|id| format!("{id} is back after {}", count(times(id).into(), "reboot"))),
            // Someone may have their hands in the machine, so it is not rebooted either.
            Some(mark) if mark.is_lifted && self.has_lasted(cx) => {
                ids.next().map(|id| format!("{id} is still there after a recheck"))
            }
            Some(_) => None,
        };
        if let Some(text) = text {
            let told = format!("marked the node for hardware service: {text}");
            cx.tell(Kind::NeedsService, told).about(&NEEDS_SERVICE);
            (self.mark, self.refusal) = (Some(Mark { text, is_lifted: false }), None);
        }
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(
            self.wanted_since.iter_mut().chain([&mut self.last_reboot, &mut self.retry_at]),
        );
    }

    fn has_lasted(&self, cx: &Context) -> bool {
        self.wanted_since.is_some_and(|since| cx.since(since) >= cx.settings.repair.reboot_after.0)
    }

    fn standing_mark(&self) -> Option<&Mark> {
        self.mark.as_ref().filter(|mark| !mark.is_lifted)
    }

    /// The mark, as a fault that keeps the node out.
    pub fn impairment(&self) -> Option<Impairment> {
        let text = self.standing_mark()?.text.clone();
        let (subject, boot_id) = Default::default();
        let occurrence = Occurrence { id: NEEDS_SERVICE, subject, boot_id, line: None };
        let seen = text.clone();
        Some(Impairment {
            occurrence,
            text,
            seen,
            is_exempt: false,
            is_of_return_test: false,
            is_doubted: false,
        })
    }

    pub fn recheck(&mut self, now: Timestamp) {
        if let Some(mark) = &mut self.mark {
            (mark.is_lifted, self.wanted_since) = (true, None);
        }
        self.retry_at = now;
    }

    /// Call it only while nothing restrains the agent and no step is under way.
    fn step(&mut self, verdict: &Verdict, faults: &[&Impairment], cx: &Context) -> Option<Step> {
        let node = verdict.node();
        let (case, Drain::Ours(drained)) = (verdict.case()?, &node.drain) else { return None };
        let is_free = verdict.is_resting() && node.is_left_to_us() && node.fence().is_none();
        (is_free && self.retry_at <= cx.now).then_some(())?;
        let step = if self.mark.is_some() {
            let mark = self.standing_mark().filter(|_| drained.cause != NEEDS_SERVICE)?;
            let claim = Claim { cause: NEEDS_SERVICE, ..case.claim() };
            Step::Reword { claim, text: mark.text.clone() }
        } else {
            let is_asked = self.request.as_ref().is_some_and(|request| request.has_landed);
            (!is_asked && !node.has_jobs && self.has_lasted(cx)).then_some(())?;
            let fault = mendable(faults, cx).next()?;
            let mut reboots = self.reboots.clone();
            for id in mendable(faults, cx).map(|fault| &fault.occurrence.id) {
                reboots
                    .insert(id.clone(), self.reboots.get(id).map_or(1, |it| it.saturating_add(1)));
            }
            let (boot_id, cause) = (cx.fitness.boot_id.clone(), fault.occurrence.id.clone());
            self.request =
                Some(Request { boot_id, cause, reboots: reboots.clone(), has_landed: false });
            Step::Reboot { claim: case.claim(), text: fault.text.clone(), reboots }
        };
        self.retry_at = cx.now + RETRY;
        Some(step)
    }

    /// Takes the answer to a [`Step::Reboot`].
    pub fn answered(&mut self, answer: &cluster::Result<Answer>, cx: &mut Context) {
        let Err(Error::Refused(why)) = answer else { return };
        (self.request, self.retry_at) = (None, cx.now + RETRY_REFUSED);
        if self.refusal.replace(why.clone()).is_none() {
            let event = cx.tell(Kind::RebootRefused, "the scheduler would not reboot the node");
            event.about(&ids::REBOOT_REFUSED).detail(why);
        }
    }

    pub fn condition(&self) -> Option<Condition> {
        self.refusal.as_ref().map(|why| Condition::warning(ids::REBOOT_REFUSED, why))
    }

    /// What the next test waits for, if that is a matter of repair.
    pub fn obstacle(&self, verdict: &Verdict) -> Option<&'static str> {
        let node = verdict.node();
        let is_asked = self.request.as_ref().is_some_and(|request| request.has_landed);
        if !matches!(node.drain, Drain::Ours(_)) {
            None
        } else if self.standing_mark().is_some() {
            Some("the node is marked for hardware service")
        } else if is_asked {
            node.hands_off.as_ref().map(|_| "the scheduler is to reboot the node")
        } else if self.wanted_since.is_some() && self.mark.is_none() && self.refusal.is_none() {
            node.is_left_to_us().then_some("the node is to be rebooted once it is empty")
        } else {
            None
        }
    }
}

/// The faults for which the site allows a reboot.
fn mendable<'a, 'b>(
    faults: &'a [&'a Impairment],
    cx: &Context<'b>,
) -> impl Iterator<Item = &'a Impairment> + use<'a, 'b> {
    let repair = &cx.settings.repair;
    let is_listed = move |fault: &&Impairment| {
        repair.reboot && repair.reboot_for.iter().any(|id| id.0 == fault.occurrence.id)
    };
    faults.iter().copied().filter(is_listed)
}
