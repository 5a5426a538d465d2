//! Watches arrays that go on failing on a node that passed its canary.
//!
//! ```text
//!            only here                 started                lived
//! Surveying ───────────► Requeueing ──────────► Following ─────────► Excluding ──► Corroborating
//!     │                      │                    │    │ pends for an hour,             ▼
//!     │                      │                    │    │ or is given up              Shielded
//!     │ fails elsewhere too  │ not requeued       │    └──────────► Readmitting
//!     ▼                      ▼                    │ failed              │
//!  Settled ◄─────────────────┴────────────────────┴─────────────────────┘
//! ```
//!
//! Siblings can only acquit: whichever node is free receives every task that has bad input.

use std::time::Duration;

use cluster::{Job, JobState};
use jiff::Timestamp;
use model::{JobId, JobRef, Uid};
use serde::{Deserialize, Serialize};

use super::{Context, Fate, Inquiry, Jump, Reply};
use crate::event::Kind;

/// Reruns of two users convict only if they lived this close together.
const MEMORY: Duration = Duration::from_hours(2);
const MAX_PENDING: Duration = Duration::from_hours(1);
const MIN_LEAD: Duration = Duration::from_secs(30);
const SURVEY_PAUSE: Duration = Duration::from_secs(10);
/// A job that fails at random gets through one rerun every other time.
const TASKS_TO_TESTIFY: usize = 4;
const MAX_WATCHES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    /// Until another task fails.
    Resting,
    Surveying,
    Requeueing(JobRef),
    /// It has led the rest of its array in the queue since `mark`, or has not.
    Following {
        task: JobRef,
        leads: bool,
        mark: Timestamp,
    },
    Reordering {
        task: JobRef,
        leads: bool,
    },
    /// Given up while it led, so it first goes back among its siblings.
    Demoting(JobRef),
    Readmitting(JobRef),
    Excluding(JobRef),
    /// Shielded, until enough of its tasks have lived elsewhere or one has not.
    Corroborating,
    Shielded,
    Settled,
}

impl Stage {
    /// The task that may be waiting with an exclusion of ours.
    fn rerun(self) -> Option<JobRef> {
        match self {
            Self::Following { task, .. } | Self::Reordering { task, .. } => Some(task),
            Self::Requeueing(task) | Self::Demoting(task) | Self::Readmitting(task) => Some(task),
            _ => None,
        }
    }

    /// Where the watch goes to leave the task as we found it.
    fn given_up(self) -> Self {
        match self {
            Self::Following { task, leads: true, .. }
            | Self::Reordering { task, .. }
            | Self::Demoting(task) => Self::Demoting(task),
            _ => self.rerun().map_or(Self::Settled, Self::Readmitting),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Watch {
    array: JobId,
    user: Uid,
    stage: Stage,
    since: Timestamp,
    due: Timestamp,
    warns: bool,
    /// Its tasks lived elsewhere, and that has not been used against the node yet.
    testifies: bool,
}

/// What the rest of the policy should know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lesson {
    FailsElsewhereToo {
        user: Uid,
        array: JobId,
    },
    /// The array's pending tasks now avoid this node; its failed ones are worth saving.
    Shielded {
        rerun: JobRef,
    },
    Testifies,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reruns {
    watches: Vec<Watch>,
}

impl Reruns {
    /// One more task has failed here, past the threshold and with no test to come.
    pub fn failed_again(&mut self, user: Uid, array: JobId, now: Timestamp) {
        let room = self.watches.len() < MAX_WATCHES;
        match self.watches.iter_mut().find(|watch| watch.array == array) {
            Some(watch) if watch.stage == Stage::Resting => watch.stage = Stage::Surveying,
            None if room => self.watches.push(Watch {
                array,
                user,
                stage: Stage::Surveying,
                since: now,
                due: now,
                warns: false,
                testifies: false,
            }),
            _ => {}
        }
    }

    /// What has been done to a task may be undone after the site has turned requeueing off.
    pub fn inquiry(&self, may_requeue: bool, may_undo: bool, now: Timestamp) -> Option<Inquiry> {
        self.watches.iter().filter(|watch| watch.due <= now).find_map(|watch| {
            let array = JobRef { id: watch.array, task: None };
            match watch.stage {
                Stage::Surveying | Stage::Following { .. } | Stage::Corroborating => {
                    Some(Inquiry::Read(array))
                }
                Stage::Reordering { task, leads } if may_requeue || may_undo && !leads => {
                    Some(Inquiry::SetFirst(task, leads))
                }
                Stage::Requeueing(task) if may_requeue => Some(Inquiry::Rerun(task)),
                Stage::Demoting(task) if may_undo => Some(Inquiry::SetFirst(task, false)),
                Stage::Excluding(_) if may_requeue => Some(Inquiry::Exclude(array)),
                _ => None,
            }
        })
    }

    /// `reply` is `None` if the scheduler refused.
    pub fn replied(
        &mut self,
        inquiry: Inquiry,
        reply: Option<Reply>,
        may_requeue: bool,
        cx: &mut Context,
    ) -> Option<Lesson> {
        let (Inquiry::Read(job)
        | Inquiry::Rerun(job)
        | Inquiry::Exclude(job)
        | Inquiry::SetFirst(job, _)) = inquiry;
        let watch = self.watches.iter_mut().find(|watch| watch.array == job.id)?;
        match (watch.stage, reply) {
            (Stage::Surveying, Some(Reply::Jobs(tasks))) => {
                return watch.survey(&tasks, may_requeue, cx);
            }
            (Stage::Following { task, leads, mark }, Some(Reply::Jobs(tasks))) => {
                watch.follow(task, leads, mark, &tasks, cx)
            }
            (Stage::Reordering { task, leads }, _) => {
                watch.stage = Stage::Following { task, leads, mark: cx.now }
            }
            (Stage::Requeueing(_), Some(Reply::Rerun(Fate::NotYet))) => {
                watch.due = cx.now + Duration::from_secs(1);
            }
            (Stage::Requeueing(task), Some(Reply::Rerun(Fate::Requeued))) => {
                cx.tell(Kind::Rerun, "requeued one task to try it on another node").detail(task);
                watch.enter(Stage::Following { task, leads: false, mark: cx.now }, cx.now);
            }
            // Saved tasks get their own exclusion, so a refusal here need not stop that.
            (Stage::Excluding(rerun), _) => {
                watch.enter(Stage::Corroborating, cx.now);
                return Some(Lesson::Shielded { rerun });
            }
            (Stage::Corroborating, Some(Reply::Jobs(tasks))) => {
                return watch.corroborate(&tasks, cx);
            }
            (Stage::Corroborating, _) => watch.enter(Stage::Shielded, cx.now),
            (Stage::Requeueing(_), Some(_)) => watch.enter(Stage::Settled, cx.now),
            // The answer may be to a reading from before it was given up.
            (Stage::Demoting(task), _) if inquiry == Inquiry::SetFirst(task, false) => {
                watch.enter(Stage::Readmitting(task), cx.now)
            }
            (stage, _) => watch.enter(stage.given_up(), cx.now),
        }
        None
    }

    /// The reruns that we have given up on, and still keep off the node.
    pub fn take_abandoned(&mut self, now: Timestamp) -> Vec<JobRef> {
        let take = |watch: &mut Watch| {
            let Stage::Readmitting(task) = watch.stage else { return None };
            watch.enter(Stage::Settled, now);
            Some(task)
        };
        self.watches.iter_mut().filter_map(take).collect()
    }

    /// Whether the job's array is kept off the node.
    pub fn shields(&self, job: JobRef) -> bool {
        let mut watches = self.watches.iter().filter(|watch| Some(watch.array) == job.array());
        watches.any(|watch| matches!(watch.stage, Stage::Corroborating | Stage::Shielded))
    }

    /// The arrays whose reruns lived, once they belong to two users. Each testifies only once.
    pub fn take_conviction(&mut self) -> Option<Vec<JobId>> {
        let witnesses: Vec<_> = self.watches.iter().filter(|watch| watch.testifies).collect();
        witnesses.iter().find(|witness| witness.user != witnesses[0].user)?;
        let arrays = witnesses.iter().map(|witness| witness.array).collect();
        self.dismiss();
        Some(arrays)
    }

    /// Nothing seen so far will be used against the node.
    pub fn dismiss(&mut self) {
        for watch in &mut self.watches {
            (watch.warns, watch.testifies) = (false, false);
            watch.stage = match watch.stage {
                stage if stage.rerun().is_some() => stage.given_up(),
                Stage::Corroborating => Stage::Shielded,
                stage => stage,
            };
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = JobId> {
        self.watches.iter().filter(|watch| watch.warns).map(|watch| watch.array)
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(self.watches.iter_mut().flat_map(|it| [&mut it.since, &mut it.due]));
    }

    pub fn forget_old(&mut self, cx: &Context) {
        for watch in self.watches.iter_mut().filter(|it| cx.since(it.since) >= MEMORY) {
            if let Stage::Requeueing(_) | Stage::Reordering { .. } = watch.stage {
                watch.enter(watch.stage.given_up(), cx.now);
            }
        }
        let lasts = |watch: &Watch| match watch.stage {
            stage if stage.rerun().is_some() => true,
            Stage::Settled | Stage::Resting => cx.since(watch.since) < cx.settings.backoff,
            _ => cx.since(watch.since) < MEMORY,
        };
        self.watches.retain(lasts);
    }
}

impl Watch {
    fn enter(&mut self, stage: Stage, now: Timestamp) {
        (self.stage, self.since, self.due) = (stage, now, now);
    }

    fn warn(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.warns, true) {
            let event = cx.tell(Kind::FailsOnlyHere, "an array goes on failing only on this node");
            event.about(&crate::ids::ARRAY_FAILS_ONLY_HERE).detail(format!("array {}", self.array));
        }
    }

    fn survey(&mut self, tasks: &[Job], may_requeue: bool, cx: &mut Context) -> Option<Lesson> {
        let survey = Survey::of(tasks, cx);
        self.enter(Stage::Resting, cx.now);
        self.due = cx.now + SURVEY_PAUSE;
        if survey.acquits {
            self.warns = false;
            return Some(Lesson::FailsElsewhereToo { user: self.user, array: self.array });
        }
        if survey.lives_elsewhere {
            self.warn(cx);
        }
        let can_move = |task: &&Job| task.requeueable && !task.pinned && task.restarts == 0;
        let candidate =
            survey.died_here.into_iter().filter(can_move).max_by_key(|task| task.started);
        if let Some(task) = candidate.filter(|_| may_requeue) {
            self.enter(Stage::Requeueing(task.reference), cx.now);
        }
        None
    }

    fn corroborate(&mut self, tasks: &[Job], cx: &Context) -> Option<Lesson> {
        self.due = next_reading(cx);
        // Of the others, Slurm still lists those that lived and has forgotten those that did not.
        let is_fair = |job: &&Job| job.restarts > 0 || job.started >= Some(self.since);
        let have_lived =
            tasks.iter().filter(|it| moved(it, cx)).filter(is_fair).filter(|it| lived(it, cx));
        let is_enough = have_lived.count() >= TASKS_TO_TESTIFY.min(cx.settings.failures + 1);
        let acquits = Survey::of(tasks, cx).acquits;
        if acquits || is_enough {
            (self.warns, self.testifies) = (!acquits, !acquits);
            self.enter(Stage::Shielded, cx.now);
        }
        self.testifies.then_some(Lesson::Testifies)
    }

    fn follow(
        &mut self,
        task: JobRef,
        leads: bool,
        mark: Timestamp,
        tasks: &[Job],
        cx: &mut Context,
    ) {
        self.due = next_reading(cx);
        // A listing may fold a pending task into one row with its siblings.
        let folded = || tasks.iter().find(|job| job.state == JobState::Pending);
        match tasks.iter().find(|job| job.reference == task).or_else(folded) {
            Some(job) if job.state == JobState::Pending => {
                // A requeued task goes to the back, where the node would fail all the others before its
                // turn. At the front it holds them up, so it leads only while they find room elsewhere.
                let overtaken = tasks.iter().any(|job| moved(job, cx) && job.started > Some(mark));
                let lead_is_over = cx.since(mark) >= cx.settings.quick.max(MIN_LEAD);
                if leads && lead_is_over || !leads && overtaken {
                    (self.stage, self.due) = (Stage::Reordering { task, leads: !leads }, cx.now);
                } else if !leads && cx.since(self.since) >= MAX_PENDING {
                    self.enter(Stage::Readmitting(task), cx.now);
                }
            }
            Some(job) if moved(job, cx) && lived(job, cx) => {
                // A job that fails at random lives somewhere in the end, and so do its siblings here.
                let survey = Survey::of(tasks, cx);
                if survey.acquits {
                    cx.tell(Kind::RerunFailed, "the array does no worse here than elsewhere")
                        .detail(task);
                    self.warns = false;
                    return self.enter(Stage::Settled, cx.now);
                } else if survey.may_soon_acquit {
                    return;
                }
                cx.tell(Kind::RerunLived, "a task that failed here runs on another node")
                    .detail(task);
                self.warn(cx);
                self.enter(Stage::Excluding(task), cx.now);
            }
            Some(job) if job.failed() => {
                cx.tell(Kind::RerunFailed, "the task fails on another node too").detail(task);
                self.warns = false;
                self.enter(Stage::Settled, cx.now);
            }
            Some(Job { state: JobState::Running | JobState::Ending { .. }, .. }) => {}
            _ => self.enter(Stage::Settled, cx.now),
        }
    }
}

fn next_reading(cx: &Context) -> Timestamp {
    cx.now + (cx.settings.quick / 4).clamp(Duration::from_secs(1), Duration::from_secs(30))
}

/// What the tasks of one array say of the node.
pub struct Survey<'a> {
    died_here: Vec<&'a Job>,
    /// They fail elsewhere too, or one has worked here since.
    pub acquits: bool,
    /// One that runs here is half way to having lived.
    pub may_soon_acquit: bool,
    lives_elsewhere: bool,
}

impl<'a> Survey<'a> {
    pub fn of(tasks: &'a [Job], cx: &Context) -> Self {
        let (here, elsewhere): (Vec<&Job>, Vec<&Job>) = tasks
            .iter()
            .filter(|task| task.node.is_some() && task.state != JobState::Pending)
            .partition(|task| task.node.as_ref() == Some(&cx.settings.node));
        let died = |task: &&Job| task.failed() && task.ran < cx.settings.quick;
        let died_here: Vec<_> = here.iter().copied().filter(died).collect();
        let died_elsewhere = elsewhere.iter().copied().filter(died).count();
        let first_death = died_here.iter().filter_map(|task| task.started).min();
        let since = || here.iter().filter(|task| task.started >= first_death);
        let works_here = since().any(|task| lived(task, cx));
        let is_lasting =
            |task: &&Job| task.state == JobState::Running && task.ran >= cx.settings.quick / 2;
        Self {
            // A stray failure elsewhere does not excuse the node.
            acquits: died_elsewhere * 10 > died_here.len() || works_here,
            may_soon_acquit: since().any(is_lasting),
            lives_elsewhere: elsewhere.len() > died_elsewhere,
            died_here,
        }
    }
}

pub fn moved(job: &Job, cx: &Context) -> bool {
    job.node.as_ref().is_some_and(|node| *node != cx.settings.node)
}

pub fn lived(job: &Job, cx: &Context) -> bool {
    job.state == JobState::Completed || job.ran >= cx.settings.quick
}
