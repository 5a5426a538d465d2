//! The causes that keep a node out of service, and when to test it again.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::{Claim, Fence, FenceKind, GpuRequest};
use jiff::Timestamp;
use model::{Evidence, RuleId};
use serde::{Deserialize, Serialize};

use crate::condition;
use crate::ids::RERUNS_LIVE_ELSEWHERE;
use crate::policy::context::doubled;
use crate::policy::{Context, Impairment, Jump, SetUp};

/// A faulty node that is still in service is tried again at least this often.
const MAX_WAIT_IN_SERVICE: Duration = Duration::from_mins(15);
/// How long a cause that no canary can see keeps the node out, if nothing on it changes.
const UNSEEN_WAIT: Duration = Duration::from_hours(1);
const UNTESTED: &str = "the node has yet to pass a test job";
const MAX_UNSEEN_WAIT: Duration = Duration::from_hours(7 * 24);

/// Who has taken the node out of service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Custody {
    Ours,
    Theirs,
    Nobody,
    OverBudget(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// For the first try.
    Scattered,
    /// A try has found the turns taken.
    Crowded,
    /// A job has failed on the node meanwhile.
    Costly,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Unseen {
    set_up: SetUp,
    until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Never empty.
    causes: BTreeMap<RuleId, Vec<Evidence>>,
    gpus: Option<GpuRequest>,
    pub drains: u32,
    retests: u32,
    pub custody: Custody,
    pub retest_at: Timestamp,
    /// Set while a cause stands that a canary would pass.
    unseen: Option<Unseen>,
    /// Those of the causes that a check still finds, each with the text for a drain reason.
    #[serde(default)]
    faults: BTreeMap<RuleId, String>,
    /// No job of ours or of a user's is known to have failed for it.
    #[serde(default)]
    pub is_of_checks: bool,
    /// When the fence went up behind which a canary last failed.
    #[serde(default)]
    pub failed_behind: Option<Timestamp>,
    /// A recheck has come, and no test has begun since. One that was under way does not answer it.
    #[serde(skip)]
    pub owes_test: bool,
    /// Set while the node is still in service only to spare the scheduler.
    #[serde(skip)]
    pub wait: Option<Wait>,
}

impl Case {
    pub fn open(claim: Claim, evidence: Vec<Evidence>, custody: Custody, cx: &Context) -> Self {
        let Claim { cause, drains, gpus } = claim;
        let (causes, drains) = (BTreeMap::new(), drains.max(1));
        let (retest_at, faults) = (cx.now, BTreeMap::new());
        let mut case = Self {
            causes,
            gpus,
            drains,
            retests: 0,
            custody,
            retest_at,
            unseen: None,
            faults,
            is_of_checks: false,
            failed_behind: None,
            owes_test: false,
            wait: None,
        };
        case.add(cause, evidence, cx);
        case.schedule(cx);
        case
    }

    /// Takes over a drain or a guard that we have no record of.
    pub fn adopt(claim: &Claim, cx: &Context) -> Self {
        let evidence = condition::observed("taken over from the scheduler's record");
        let case = Self::open(claim.clone(), vec![evidence], Custody::Ours, cx);
        Self { is_of_checks: case.unseen.is_none(), ..case }
    }

    /// A canary's finding replaces that of any earlier canary.
    pub fn add(&mut self, cause: RuleId, evidence: Vec<Evidence>, cx: &Context) {
        if cause == RERUNS_LIVE_ELSEWHERE {
            let wait = doubled(UNSEEN_WAIT, self.drains - 1, MAX_UNSEEN_WAIT);
            self.unseen = Some(Unseen { set_up: cx.set_up.clone(), until: cx.now + wait });
        } else {
            let is_unseen = |id: &RuleId| *id == RERUNS_LIVE_ELSEWHERE && self.unseen.is_some();
            self.causes.retain(|id, _| is_unseen(id) || self.faults.contains_key(id));
        }
        self.causes.insert(cause, evidence);
        self.is_of_checks = false;
    }

    /// Takes the checks' latest word. Returns the causes that are new.
    pub fn set_faults(&mut self, present: &[&Impairment]) -> Vec<RuleId> {
        let before = std::mem::take(&mut self.faults);
        for fault in present {
            let id = &fault.occurrence.id;
            let evidence = self.causes.entry(id.clone()).or_default();
            if !self.faults.contains_key(id) {
                self.faults.insert(id.clone(), fault.text.clone());
                evidence.clear();
            }
            evidence.push(condition::observed(&fault.seen));
        }
        for id in before.keys().filter(|id| !self.faults.contains_key(*id)) {
            if self.causes.len() > 1 {
                self.causes.remove(id);
            } else {
                self.causes.insert(
                    id.clone(),
                    vec![condition::observed(format!("this has cleared, and {UNTESTED}"))],
                );
            }
        }
        self.faults.keys().filter(|id| !before.contains_key(*id)).cloned().collect()
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// The node is in service, and each of its faults is in doubt.
    pub fn awaits_reading(&self, cx: &Context) -> bool {
        let is_doubted = self.impairments(cx).map(|it| it.is_doubted).min() == Some(true);
        self.custody != Custody::Ours && is_doubted
    }

    fn impairments<'a>(&self, cx: &Context<'a>) -> impl Iterator<Item = &'a Impairment> {
        cx.fitness.impairments.iter().filter(|it| self.faults.contains_key(&it.occurrence.id))
    }

    /// For the drain reason.
    pub fn text(&self) -> String {
        let cause = self.claim().cause;
        let text = match self.faults.get(&cause) {
            Some(text) => text,
            None if cause == RERUNS_LIVE_ELSEWHERE => {
                "tasks of two users fail here and run elsewhere"
            }
            None if self.is_of_checks => UNTESTED,
            None => "jobs fail at once here, and so does a test job",
        };
        text.into()
    }

    pub fn is_exempt(&self, cx: &Context) -> bool {
        cx.settings.is_exempt && !self.is_of_checks || self.impairments(cx).any(|it| it.is_exempt)
    }

    pub fn causes(&self) -> impl Iterator<Item = (&RuleId, &Vec<Evidence>)> {
        self.causes.iter()
    }

    /// Names the cause that is hardest to clear, since it is all that a wiped node recovers.
    pub fn claim(&self) -> Claim {
        let first =
            self.faults.keys().chain(self.causes.keys()).next().filter(|_| self.unseen.is_none());
        let cause = first.cloned().unwrap_or(RERUNS_LIVE_ELSEWHERE);
        Claim { cause, drains: self.drains, gpus: self.gpus.clone() }
    }

    pub fn has_failed_behind(&self, hold: &Fence) -> bool {
        hold.kind == FenceKind::Hold && self.failed_behind == Some(hold.since)
    }

    pub fn is_out_of_service(&self) -> bool {
        matches!(self.custody, Custody::Ours | Custody::Theirs)
    }

    /// Whether a canary that passes would clear every cause.
    pub fn is_testable(&self) -> bool {
        self.unseen.is_none() && self.faults.is_empty()
    }

    pub fn next_test(&self) -> Timestamp {
        let unseen = self.unseen.as_ref().filter(|_| self.custody == Custody::Ours);
        unseen.map_or(self.retest_at, |unseen| unseen.until.max(self.retest_at))
    }

    pub fn notice_repairs(&mut self, cx: &Context) {
        // A case taken over before the first sample has nothing to compare with yet.
        if let Some(unseen) = self.unseen.as_mut().filter(|unseen| unseen.set_up.is_empty()) {
            unseen.set_up.clone_from(cx.set_up);
        }
        self.unseen
            .take_if(|unseen| unseen.until <= cx.now || !cx.set_up.is_subset(&unseen.set_up));
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry(&mut self.retest_at);
        jump.carry_all(self.unseen.iter_mut().map(|unseen| &mut unseen.until));
    }

    pub fn drop_unseen(&mut self) {
        self.unseen = None;
    }

    pub fn retest_now(&mut self, now: Timestamp) {
        (self.unseen, self.retest_at, self.owes_test) = (None, now, true);
    }

    /// After a retest that did not clear the node.
    pub fn wait_longer(&mut self, cx: &Context) {
        self.retests = self.retests.saturating_add(1);
        self.schedule(cx);
    }

    pub fn schedule(&mut self, cx: &Context) {
        let limit = match self.custody {
            Custody::Ours | Custody::Theirs => cx.settings.retest_max,
            _ => cx.settings.retest_max.min(MAX_WAIT_IN_SERVICE),
        };
        let times = (self.drains - 1).saturating_add(self.retests);
        let wait = doubled(cx.settings.retest_after, times, limit);
        self.retest_at = if self.owes_test { cx.now } else { cx.now + wait };
    }
}
