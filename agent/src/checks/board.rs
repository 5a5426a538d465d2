//! The latest word of each check, damped. Pure: time is an input.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use model::Action;
use serde::{Deserialize, Serialize};

use super::monitor::LEEWAY;
use super::{Check, Coverage, Fault, Figures, Health, Judgement, Onset, Terms};
use crate::clock::Jump;
use crate::ids;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub status: Health,
    /// Fit for anyone to read.
    pub summary: String,
    /// It could read all that it looks at.
    #[serde(default)]
    pub is_complete: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clears_when: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<Timestamp>,
}

impl CheckResult {
    pub fn new(name: impl ToString, status: Health, summary: impl Into<String>) -> Self {
        let (name, summary) = (name.to_string(), summary.into());
        Self {
            name,
            status,
            summary,
            is_complete: true,
            clears_when: None,
            duration_seconds: None,
            checked_at: None,
        }
    }
}

/// The faults that call for a drain, by the name of their check. Stored, so that a restart while a
/// check cannot answer does not pass for a repair.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Confirmed {
    pub boot_id: String,
    pub faults: BTreeMap<String, Vec<Fault>>,
}

#[derive(Clone, Debug)]
struct Streak {
    fault: Fault,
    /// Readings in a row with it and, once it is confirmed, without it.
    present: u8,
    absent: u8,
    is_confirmed: bool,
    /// It is from before a restart, or the latest reading lacked it. The next report settles that.
    is_doubted: bool,
}

impl Streak {
    fn shown(&self) -> Option<Fault> {
        let action =
            if self.is_confirmed { self.fault.action } else { self.fault.action.min(Action::Warn) };
        (self.is_confirmed || self.fault.onset != Onset::Lasting)
            .then(|| Fault { action, ..self.fault.clone() })
    }

    fn drains(&self) -> bool {
        self.is_confirmed && self.fault.action == Action::Drain
    }
}

struct Line {
    terms: Terms,
    /// Without its faults, which are in `streaks`.
    last: Option<(Judgement, Duration)>,
    /// When it last reported, or was started.
    heard: Timestamp,
    streaks: Vec<Streak>,
    owes_recheck: bool,
}

#[derive(Default)]
pub struct Board(Vec<Line>);

impl Board {
    pub fn new(terms: impl IntoIterator<Item = Terms>, known: &Confirmed, now: Timestamp) -> Self {
        let line = |terms: Terms| {
            let faults = known.faults.get(&terms.name).into_iter().flatten().cloned();
            let faults = faults.map(|fault| terms.apply(fault));
            let streaks = faults
                .map(|fault| Streak {
                    fault,
                    present: 0,
                    absent: 0,
                    is_confirmed: true,
                    is_doubted: true,
                })
                .collect();
            Line { terms, last: None, heard: now, streaks, owes_recheck: false }
        };
        Self(terms.into_iter().map(line).collect())
    }

    /// For a single pass, which cannot wait to see what lasts. A timeout is still only unknown.
    pub fn undamped(
        terms: impl IntoIterator<Item = Terms>,
        results: Vec<(String, Judgement, Duration)>,
    ) -> Self {
        let now = Timestamp::now();
        let terms = terms.into_iter().map(|terms| Terms { fail_after: 1, ..terms });
        let mut board = Self::new(terms, &Confirmed::default(), now);
        for (name, mut judgement, took) in results {
            let coverage = &judgement.coverage;
            judgement
                .faults
                .retain(|it| it.onset != Onset::Lasting || covers(coverage, &it.subject));
            board.take_in(&name, judgement, took, false, now);
        }
        board
    }

    pub fn take_in(
        &mut self,
        name: &str,
        mut judgement: Judgement,
        took: Duration,
        is_recheck: bool,
        now: Timestamp,
    ) {
        let Some(line) = self.0.iter_mut().find(|line| line.terms.name == name) else { return };
        let faults = std::mem::take(&mut judgement.faults);
        line.heard = now;
        line.owes_recheck &= !is_recheck;
        let took = match &line.last {
            Some((_, took)) if judgement.is_repeat => *took,
            _ => took,
        };
        line.streaks.iter_mut().for_each(|streak| streak.is_doubted = false);
        if !judgement.is_repeat {
            line.damp(faults, &judgement.coverage, is_recheck);
        }
        line.last = Some((judgement, took));
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.0.iter_mut().map(|line| &mut line.heard));
    }

    pub fn await_recheck(&mut self) {
        self.0.iter_mut().for_each(|line| line.owes_recheck = true);
    }

    pub fn is_rechecking(&self, now: Timestamp) -> bool {
        self.0.iter().any(|line| line.owes_recheck && !line.is_overdue(now))
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.0.iter().all(|line| line.last.is_some())
    }

    /// Whether no check may yet turn out to speak against a return to service.
    pub fn is_decided(&self) -> bool {
        let is_pending = |it: &Streak| !it.is_confirmed && it.fault.action == Action::Drain;
        self.has_heard_from_all()
            && !self.0.iter().any(|line| line.streaks.iter().any(is_pending))
            && !self.figures().any(|it| *it == Figures::Outstanding)
    }

    /// Each with whether it is in doubt.
    pub fn draining(&self) -> impl Iterator<Item = (&Terms, &Fault, bool)> {
        self.0.iter().flat_map(|line| {
            let streaks = line.streaks.iter().filter(|it| it.drains());
            streaks.map(|it| (&line.terms, &it.fault, it.is_doubted))
        })
    }

    pub fn confirmed(&self, boot_id: &str) -> Confirmed {
        let mut confirmed = Confirmed { boot_id: boot_id.into(), ..Confirmed::default() };
        // The kernel check has a ledger of its own.
        for (terms, fault, _) in self.draining().filter(|it| it.0.check != Check::Kernel) {
            confirmed.faults.entry(terms.name.clone()).or_default().push(fault.clone());
        }
        confirmed
    }

    /// Every fault that is to be reported, with the action that it calls for now.
    pub fn faults(&self, now: Timestamp) -> Vec<Fault> {
        self.0.iter().flat_map(|line| line.faults(now)).collect()
    }

    pub fn figures(&self) -> impl Iterator<Item = &Figures> {
        self.0.iter().filter_map(|line| Some(&line.last.as_ref()?.0.figures))
    }

    pub fn results(&self, now: Timestamp) -> Vec<CheckResult> {
        self.0.iter().map(|line| line.result(now)).collect()
    }
}

fn covers(coverage: &Coverage, subject: &str) -> bool {
    match coverage {
        Coverage::Complete | Coverage::NotApplicable => true,
        Coverage::Except(subjects) => subjects.iter().all(|it| it != subject),
        Coverage::Nothing => false,
    }
}

impl Line {
    fn damp(&mut self, faults: Vec<Fault>, coverage: &Coverage, is_recheck: bool) {
        let key = |fault: &Fault| (fault.id.clone(), fault.subject.clone());
        let mut seen: BTreeMap<_, Fault> = BTreeMap::new();
        for fault in faults.into_iter().map(|fault| self.terms.apply(fault)) {
            match seen.get_mut(&key(&fault)) {
                Some(same) if same.action == fault.action => {
                    same.seen += &format!("; {}", fault.seen)
                }
                Some(graver) if graver.action > fault.action => {}
                _ => _ = seen.insert(key(&fault), fault),
            }
        }
        let clear_after = if is_recheck { 1 } else { self.terms.clear_after };
        self.streaks.retain_mut(|streak| {
            let is_as_grave = |fault: &Fault| fault.action >= streak.fault.action;
            if seen.get(&key(&streak.fault)).is_some_and(is_as_grave) {
                let Some(fault) = seen.remove(&key(&streak.fault)) else { return false };
                if fault.action > streak.fault.action {
                    (streak.present, streak.is_confirmed) = (0, false);
                }
                (streak.fault, streak.present, streak.absent) =
                    (fault, streak.present.saturating_add(1), 0);
                return true;
            }
            streak.is_doubted = covers(coverage, &streak.fault.subject);
            streak.absent += u8::from(streak.is_doubted);
            let stays = streak.absent < if streak.drains() { clear_after } else { 1 };
            seen.retain(|it, _| !stays || *it != key(&streak.fault));
            stays
        });
        let new = seen.into_values().map(|fault| Streak {
            fault,
            present: 1,
            absent: 0,
            is_confirmed: false,
            is_doubted: false,
        });
        self.streaks.extend(new);
        for streak in &mut self.streaks {
            streak.is_confirmed |=
                streak.fault.onset == Onset::AtOnce || streak.present >= self.terms.fail_after;
        }
    }

    fn is_overdue(&self, now: Timestamp) -> bool {
        let rest = if self.last.is_some() && !self.owes_recheck {
            self.terms.interval
        } else {
            Duration::ZERO
        };
        now > self.heard + rest + self.terms.interval + self.terms.deadline + LEEWAY
    }

    fn faults(&self, now: Timestamp) -> impl Iterator<Item = Fault> {
        let name = &self.terms.name;
        let stuck = self
            .is_overdue(now)
            .then(|| Fault::warn(ids::CHECK_HUNG, name, format!("{name} has not finished")));
        self.streaks.iter().filter_map(Streak::shown).chain(stuck)
    }

    fn result(&self, now: Timestamp) -> CheckResult {
        let (read, summary) = match &self.last {
            _ if self.is_overdue(now) => (Health::Unknown, "has not finished"),
            None => (Health::Unknown, "not read yet"),
            Some((judgement, _)) => match judgement.coverage {
                Coverage::Complete => (Health::Healthy, judgement.summary.as_str()),
                Coverage::NotApplicable => (Health::NotApplicable, judgement.summary.as_str()),
                _ => (Health::Unknown, judgement.summary.as_str()),
            },
        };
        let status =
            self.faults(now).map(|fault| Health::from(fault.action)).fold(read, Health::max);
        CheckResult {
            is_complete: read != Health::Unknown,
            clears_when: (status > Health::Unknown).then(|| self.terms.habits.clears_when.into()),
            duration_seconds: self.last.as_ref().map(|(_, took)| took.as_secs_f64()),
            checked_at: self.last.as_ref().map(|_| self.heard),
            ..CheckResult::new(&self.terms.name, status, summary)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(action: Option<Action>) -> Terms {
        let mut plans = super::super::plans(&crate::config::Config::default());
        Terms { action, ..plans.swap_remove(0).terms }
    }

    /// One letter for each reading: fault, at once, hang, user's doing, unknown, or `.` for none.
    /// Gives the first letter of the status after each, with `!` for unhealthy.
    fn statuses(readings: &str, action: Option<Action>) -> String {
        let now = Timestamp::UNIX_EPOCH;
        let mut board = Board::new([terms(action)], &Confirmed::default(), now);
        let fault = || Fault::drain(ids::MOUNT_MISSING, "a", "");
        let mut read = |letter| {
            let judgement = match letter {
                'f' => Judgement::new("").with([fault()]),
                'a' => Judgement::new("").with([fault().at_once()]),
                'h' => Judgement::unknown("").with([fault().if_lasting()]),
                'u' => Judgement::new("").with([Fault::warn(ids::FORBIDDEN_PROCESS, "", "")]),
                '?' => Judgement::unknown(""),
                _ => Judgement::new(""),
            };
            board.take_in("memory", judgement, Duration::ZERO, false, now);
            match board.results(now)[0].status {
                Health::Unhealthy => '!',
                Health::Degraded => 'd',
                Health::Unknown => '?',
                _ => '.',
            }
        };
        readings.chars().map(&mut read).collect()
    }

    #[test]
    fn a_fault_drains_only_once_it_has_lasted_and_clears_as_slowly() {
        assert_eq!(statuses("ff.fff.f..", None), "dd.dd!!!!.");
        assert_eq!(statuses("a..", None), "!!.");
    }

    #[test]
    fn a_timeout_is_unknown_and_a_lasting_hang_is_a_finding() {
        assert_eq!(statuses("hh.hhh", None), "??.??!");
    }

    #[test]
    fn what_cannot_be_read_has_not_cleared() {
        assert_eq!(statuses("a????..", None), "!!!!!!.");
    }

    #[test]
    fn a_site_may_change_the_action_but_not_let_a_user_drain_the_node() {
        assert_eq!(statuses("aaaa", Some(Action::Warn)), "dddd");
        assert_eq!(statuses("aaaa", Some(Action::None)), "....");
        assert_eq!(statuses("uuuu", Some(Action::Drain)), "dddd");
    }

    #[test]
    fn setting_the_clock_neither_makes_a_check_overdue_nor_hides_that_it_is() {
        for hours in [-24, 24] {
            let (start, jump) = (Timestamp::UNIX_EPOCH, jiff::SignedDuration::from_hours(hours));
            let mut board = Board::new([terms(None)], &Confirmed::default(), start);
            board.clock_jumped(Jump(jump));
            let faults = |minutes| board.faults(start + jump + Duration::from_mins(minutes)).len();
            assert_eq!([0, 5].map(faults), [0, 1], "{hours}");
        }
    }

    #[test]
    fn a_fault_is_in_doubt_after_a_restart_or_a_clean_reading_until_the_next_report() {
        let (now, fault) = (Timestamp::UNIX_EPOCH, Fault::drain(ids::MEMORY_LOW, "", ""));
        let faults = [("memory".to_owned(), vec![fault.clone()])].into();
        let known = Confirmed { boot_id: String::new(), faults };
        let is_doubted = |board: &Board| board.draining().next().unwrap().2;
        let repeat = Judgement { is_repeat: true, ..Judgement::new("") };
        for report in [Judgement::new("").with([fault]), Judgement::unknown(""), repeat] {
            let mut board = Board::new([terms(None)], &known, now);
            assert!(is_doubted(&board));
            board.take_in("memory", Judgement::new(""), Duration::ZERO, false, now);
            assert!(is_doubted(&board));
            board.take_in("memory", report, Duration::ZERO, false, now);
            assert!(!is_doubted(&board));
        }
    }

    #[test]
    fn a_restart_keeps_a_fault_and_a_check_that_never_reports_is_a_finding() {
        let now = Timestamp::UNIX_EPOCH;
        let faults = [("memory".to_owned(), vec![Fault::drain(ids::MEMORY_LOW, "", "")])].into();
        let board = Board::new([terms(None)], &Confirmed { boot_id: String::new(), faults }, now);
        assert!(board.draining().count() == 1 && !board.is_decided());
        let later = board.faults(now + Duration::from_mins(5));
        assert!(later.iter().any(|fault| fault.id == ids::CHECK_HUNG));
    }
}
