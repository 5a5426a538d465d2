//! What to do about the GPUs of a job or lease that has ended. Pure: time is an input.
//!
//! ```text
//! found, and warned --grace--> SIGTERM --grace--> SIGKILL --patience--> drain
//! nothing holds the GPU, and its memory is still used     --patience--> drain
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use host::Process;
use host::cgroup::Place;
use host::pidfd::Signal;
use jiff::Timestamp;
use model::Action;
use model::text::{list, one_line, size};
use serde::{Deserialize, Serialize};

use super::{Claim, Tenant};
use crate::clock::Jump;
use crate::fault::Fault;
use crate::ids::{GPU_MEMORY_STUCK, LEFTOVER, UNKILLABLE};

/// Between looks, once there is nothing to do but report.
const WATCH: Duration = Duration::from_secs(30);
const MAX_NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aftermath {
    pub tenant: Tenant,
    pub uid: u32,
    pub gpus: BTreeSet<String>,
    pub look_at: Timestamp,
    stage: Stage,
    /// Since when memory has been in use that no process accounts for.
    unexplained_since: Option<Timestamp>,
}

/// Of all its leftovers together, so that forking buys no time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Unseen,
    Warned(Timestamp),
    Terminated(Timestamp),
    Killing(Vec<(Process, Timestamp)>),
}

/// A process that has GPUs open or mapped, or has memory on them.
#[derive(Clone, Debug)]
pub struct User {
    pub process: Process,
    pub uid: u32,
    pub place: Place,
    /// It is in a login, or in one of the services that count as one.
    pub is_login: bool,
    /// The job or lease that it is in or, with no cgroup to say, came from.
    pub tenant: Option<Tenant>,
    pub gpus: BTreeSet<String>,
    pub has_memory: bool,
}

pub struct Sight<'a> {
    pub users: &'a [User],
    /// The memory in use on each GPU that is above what an idle one may have.
    pub used: &'a BTreeMap<String, u64>,
    pub claims: &'a [Claim],
    /// No process can have been missed.
    pub is_whole: bool,
}

pub struct Terms {
    pub grace: Duration,
    pub patience: Duration,
    pub may_kill: bool,
    /// What a GPU that stays held calls for.
    pub action: Action,
    /// A login that started before this, in clock ticks, is only reported.
    pub since: u64,
    /// Their logins are no leftovers, and still account for their memory.
    pub exempt: BTreeSet<u32>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// Processes that have just been found.
    pub found: Vec<Process>,
    pub signals: Vec<(Process, Signal)>,
    pub faults: Vec<Fault>,
    pub is_over: bool,
}

pub fn describe(process: &Process) -> String {
    format!("{} (pid {})", one_line(&process.name, 15), process.pid)
}

fn is_same(a: &Process, b: &Process) -> bool {
    (a.pid, a.started) == (b.pid, b.started)
}

impl Aftermath {
    /// `None` if it had no GPU.
    pub fn of(claim: Claim, now: Timestamp) -> Option<Self> {
        let (Claim { tenant, uid, .. }, gpus) =
            (&claim, claim.gpus.clone().filter(|it| !it.is_empty())?);
        Some(Self {
            tenant: *tenant,
            uid: *uid,
            gpus,
            look_at: now,
            stage: Stage::Unseen,
            unexplained_since: None,
        })
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.unexplained_since.iter_mut().chain([&mut self.look_at]));
        match &mut self.stage {
            Stage::Unseen => {}
            Stage::Warned(time) | Stage::Terminated(time) => jump.carry(time),
            Stage::Killing(killed) => jump.carry_all(killed.iter_mut().map(|it| &mut it.1)),
        }
    }

    /// Only what is the owner's, and can be nothing but the ended job's. The audit reports the rest.
    fn is_leftover(&self, user: &User, claims: &[Claim], terms: &Terms) -> bool {
        let is_login = user.is_login && !terms.exempt.contains(&user.uid);
        let is_live =
            claims.iter().any(|it| Some(it.tenant) == user.tenant || it.is_at(user.place.path()));
        let is_granted = |gpu: &String| {
            is_login && claims.iter().any(|it| it.uid == user.uid && it.may_have(gpu))
        };
        let is_its_own = is_login || user.tenant == Some(self.tenant);
        user.uid == self.uid
            && user.uid != 0
            && is_its_own
            && !is_live
            && user.gpus.intersection(&self.gpus).next().is_some()
            // It may be working for a live job of its user's, on that job's GPU.
            && !user.gpus.iter().any(is_granted)
    }

    pub fn advance(&mut self, sight: &Sight, terms: &Terms, now: Timestamp) -> Outcome {
        let leftovers: Vec<_> =
            sight.users.iter().filter(|it| self.is_leftover(it, sight.claims, terms)).collect();
        let may_signal =
            |it: &&&User| terms.may_kill && (!it.is_login || it.process.started >= terms.since);
        let targets: Vec<_> =
            leftovers.iter().filter(may_signal).map(|it| it.process.clone()).collect();
        let mut outcome = Outcome::default();
        if self.stage == Stage::Unseen && !leftovers.is_empty() {
            outcome.found = leftovers.iter().take(MAX_NAMED).map(|it| it.process.clone()).collect();
            self.stage = Stage::Warned(now);
        }
        let unkillable = self.escalate(&leftovers, &targets, terms, now, &mut outcome);

        for gpu in &self.gpus {
            let holders = |is_stuck: bool| {
                let is_meant = |it: &&&User| {
                    unkillable.iter().any(|stuck| is_same(stuck, &it.process)) == is_stuck
                };
                let users = leftovers.iter().filter(|it| it.gpus.contains(gpu)).filter(is_meant);
                Some(list(users.take(MAX_NAMED).map(|it| describe(&it.process)), ", "))
                    .filter(|it| !it.is_empty())
            };
            let (tenant, subject) = (self.tenant, subject(gpu));
            outcome.faults.extend(holders(false).map(|names| {
                Fault::warn(
                    LEFTOVER,
                    subject,
                    format!("{tenant} has ended, and {names} still holds {gpu}"),
                )
            }));
            outcome.faults.extend(holders(true).map(|names| {
                let seen =
                    format!("{tenant} has ended, and {names} outlives SIGKILL and holds {gpu}");
                Fault::new(UNKILLABLE, terms.action, subject, seen).at_once()
            }));
        }
        let is_awaiting_memory = self.watch_memory(sight, terms, now, &mut outcome);

        let is_acting = targets.len() > unkillable.len() || is_awaiting_memory;
        self.look_at = if is_acting { now } else { now + WATCH.min(terms.patience) };
        outcome.is_over =
            sight.is_whole && leftovers.is_empty() && self.unexplained_since.is_none();
        outcome
    }

    /// Returns those that have outlived SIGKILL for too long.
    fn escalate(
        &mut self,
        leftovers: &[&User],
        targets: &[Process],
        terms: &Terms,
        now: Timestamp,
        outcome: &mut Outcome,
    ) -> Vec<Process> {
        match self.stage {
            _ if targets.is_empty() => {}
            Stage::Warned(at) if now >= at + terms.grace => {
                outcome.signals.extend(targets.iter().map(|it| (it.clone(), Signal::SIGTERM)));
                self.stage = Stage::Terminated(now);
            }
            Stage::Terminated(at) if now >= at + terms.grace => {
                self.stage = Stage::Killing(Vec::new())
            }
            _ => {}
        }
        let Stage::Killing(killed) = &mut self.stage else { return Vec::new() };
        killed.retain(|(process, _)| leftovers.iter().any(|it| is_same(&it.process, process)));
        for process in targets {
            if !killed.iter().any(|(it, _)| is_same(it, process)) {
                killed.push((process.clone(), now));
                outcome.signals.push((process.clone(), Signal::SIGKILL));
            }
        }
        killed
            .iter()
            .filter(|(_, at)| now >= *at + terms.patience)
            .map(|(it, _)| it.clone())
            .collect()
    }

    /// Returns whether it is too soon to say.
    fn watch_memory(
        &mut self,
        sight: &Sight,
        terms: &Terms,
        now: Timestamp,
        outcome: &mut Outcome,
    ) -> bool {
        // A daemon of root's has every GPU open, and that explains nothing.
        let explains = |user: &User, gpu: &String| {
            user.gpus.contains(gpu) && (user.has_memory || user.uid != 0)
        };
        let is_unexplained = |(gpu, _): &(&String, &u64)| {
            self.gpus.contains(*gpu)
                && !sight.claims.iter().any(|claim| claim.may_have(gpu))
                && !sight.users.iter().any(|user| explains(user, gpu))
        };
        let held: Vec<_> = sight.used.iter().filter(is_unexplained).collect();
        self.unexplained_since = (!held.is_empty()).then(|| self.unexplained_since.unwrap_or(now));
        if self.unexplained_since.is_some_and(|since| now < since + terms.patience) {
            return true;
        }
        outcome.faults.extend(held.into_iter().map(|(gpu, used)| {
            let seen = format!(
                "{} of {gpu} is still used after {}, and no process holds it",
                size(*used),
                self.tenant
            );
            Fault::new(GPU_MEMORY_STUCK, terms.action, subject(gpu), seen).at_once()
        }));
        false
    }
}

/// A GPU that is known only by its file goes by the last part of that.
pub fn subject(gpu: &str) -> &str {
    if gpu.starts_with('/') { gpu.rsplit('/').next().unwrap_or(gpu) } else { gpu }
}

#[cfg(test)]
mod tests {
    use model::JobId;

    use super::*;

    const ENDED: Tenant = Tenant::Job(JobId(7));
    const KILLING: Terms = Terms {
        grace: Duration::from_secs(5),
        patience: Duration::from_secs(60),
        may_kill: true,
        action: Action::Drain,
        since: 100,
        exempt: BTreeSet::new(),
    };

    fn claim(tenant: Tenant, uid: u32, gpu: &str) -> Claim {
        Claim { tenant, uid, gpus: Some([gpu.into()].into()), cgroup: None, is_fenced: false }
    }

    fn login(pid: u32) -> User {
        let process = Process {
            pid,
            name: "python".into(),
            state: 'S',
            is_kernel_thread: false,
            started: 200,
        };
        let (place, gpus) = (Place::Login(Some(1000)), ["g0".into()].into());
        User { process, uid: 1000, place, is_login: true, tenant: None, gpus, has_memory: true }
    }

    /// What changes, second by second, while `users` gives those that are there. The clock is set
    /// by an hour in each, which must change nothing.
    fn story(
        users: impl Fn(u64) -> Vec<User>,
        used: u64,
        claims: &[Claim],
        terms: &Terms,
    ) -> Vec<String> {
        let mut aftermath = Aftermath::of(claim(ENDED, 1000, "g0"), Timestamp::UNIX_EPOCH).unwrap();
        let used = (used > 0).then(|| ("g0".to_owned(), used)).into_iter().collect();
        let (mut story, mut last) = (Vec::new(), String::new());
        for second in 0..100 {
            let sight = Sight { users: &users(second), used: &used, claims, is_whole: true };
            let now = Timestamp::UNIX_EPOCH + Duration::from_secs(second * 3601);
            let outcome = aftermath.advance(&sight, terms, now);
            aftermath.clock_jumped(Jump(jiff::SignedDuration::from_hours(1)));
            let faults =
                list(outcome.faults.iter().map(|it| format!("{} {}", it.id, it.action)), ", ");
            story.extend(
                (faults != last && !faults.is_empty()).then(|| format!("{second} {faults}")),
            );
            story.extend(
                outcome
                    .signals
                    .iter()
                    .map(|(process, signal)| format!("{second} {signal} {}", process.pid)),
            );
            last = faults;
            if outcome.is_over {
                story.push(format!("{second} over"));
                break;
            }
        }
        story
    }

    #[test]
    fn what_has_outlived_sigkill_stays_reported_while_no_signal_may_be_sent() {
        let (start, users) = (Timestamp::UNIX_EPOCH, [login(10)]);
        let sight = Sight { users: &users, used: &BTreeMap::new(), claims: &[], is_whole: true };
        let mut aftermath = Aftermath::of(claim(ENDED, 1000, "g0"), start).unwrap();
        for second in 0..20 {
            aftermath.advance(&sight, &KILLING, start + Duration::from_secs(second));
        }
        let paused = Terms { may_kill: false, ..KILLING };
        let outcome = aftermath.advance(&sight, &paused, start + Duration::from_mins(2));
        assert_eq!(Vec::from_iter(outcome.faults.into_iter().map(|it| it.id)), [UNKILLABLE]);
    }

    #[test]
    fn a_leftover_is_warned_then_terminated_then_killed_and_drains_only_if_it_stays() {
        let until = |end| move |second| if second < end { vec![login(9)] } else { Vec::new() };
        let start = ["0 isolation/leftover warn", "5 SIGTERM 9", "10 SIGKILL 9"];
        assert_eq!(story(until(11), 0, &[], &KILLING), [&start[..], &["11 over"]].concat());
        let stuck = ["70 isolation/unkillable drain", "80 over"];
        assert_eq!(story(until(80), 0, &[], &KILLING), [&start[..], &stuck].concat());
    }

    #[test]
    fn a_look_that_was_cut_short_ends_no_watch() {
        let now = Timestamp::UNIX_EPOCH;
        let mut aftermath = Aftermath::of(claim(ENDED, 1000, "g0"), now).unwrap();
        let is_over = [false, true].map(|is_whole| {
            let sight = Sight { users: &[], used: &BTreeMap::new(), claims: &[], is_whole };
            aftermath.advance(&sight, &KILLING, now).is_over
        });
        assert_eq!(is_over, [false, true]);
    }

    #[test]
    fn forking_neither_buys_time_nor_drains_the_node() {
        let story = story(|second| vec![login(second as u32)], 0, &[], &KILLING);
        assert_eq!(
            story[..4],
            ["0 isolation/leftover warn", "5 SIGTERM 5", "10 SIGKILL 10", "11 SIGKILL 11"]
        );
        assert!(!story.concat().contains("drain"));
    }

    #[test]
    fn without_killing_or_for_an_older_login_there_is_only_a_warning() {
        for terms in [Terms { may_kill: false, ..KILLING }, Terms { since: 201, ..KILLING }] {
            assert_eq!(
                story(|_| vec![login(9)], 8 << 30, &[], &terms),
                ["0 isolation/leftover warn"]
            );
        }
    }

    #[test]
    fn nothing_that_could_be_anyone_elses_is_touched() {
        let live = Tenant::Job(JobId(8));
        let inside = |place, tenant| User { place, tenant, is_login: false, ..login(9) };
        let cases = [
            (User { uid: 1001, ..login(9) }, None),
            (User { gpus: ["g1".into()].into(), ..login(9) }, None),
            (login(9), Some(claim(live, 1000, "g0"))),
            (login(9), Some(Claim { gpus: None, ..claim(live, 1000, "g0") })),
            (
                User { gpus: ["g0".into(), "g1".into()].into(), ..login(9) },
                Some(claim(live, 1000, "g1")),
            ),
            (inside(Place::SlurmJob("/job_8".into()), Some(live)), None),
            (inside(Place::SlurmJob("/job_7".into()), Some(ENDED)), Some(claim(ENDED, 1000, "g1"))),
            (inside(Place::Service("triton.service".into()), None), None),
            (inside(Place::Pod("/kubepods/pod1".into()), None), None),
            (inside(Place::Container, None), None),
        ];
        for (user, claim) in cases {
            assert_eq!(
                story(|_| vec![user.clone()], 0, claim.as_slice(), &KILLING),
                ["0 over"],
                "{user:?}"
            );
        }
        let own = inside(Place::SlurmJob("/job_7".into()), Some(ENDED));
        assert_eq!(
            story(|_| vec![own.clone()], 0, &[claim(live, 1000, "g0")], &KILLING)[1],
            "5 SIGTERM 9"
        );
    }

    #[test]
    fn an_exempt_users_login_is_not_touched_and_its_memory_drains_nothing() {
        let terms = Terms { exempt: [1000].into(), ..KILLING };
        assert_eq!(story(|_| vec![login(9)], 8 << 30, &[], &terms), ["0 over"]);
    }

    #[test]
    fn memory_drains_only_when_nothing_accounts_for_it() {
        let daemon =
            |has_memory| move |_| vec![User { uid: 0, is_login: false, has_memory, ..login(9) }];
        assert_eq!(
            story(daemon(false), 8 << 30, &[], &KILLING),
            ["60 isolation/gpu-memory-stuck drain"]
        );
        assert_eq!(story(daemon(true), 8 << 30, &[], &KILLING), ["0 over"]);
        assert_eq!(
            story(daemon(false), 8 << 30, &[claim(Tenant::Lease(1), 5, "g0")], &KILLING),
            ["0 over"]
        );
    }
}
