//! What the policy asks to have done, and what it is told afterwards.

use std::time::Duration;

use cluster::{Canary, Claim, Fence, GpuRequest, Job, Node, Probation, Reboots, Result};
use model::{Blame, Evidence, JobId, JobRef, NodeName, RuleId, Uid};
use serde::{Deserialize, Serialize};

use super::Urgency;

/// Each lane has one action under way at most, so a slow rescue never delays a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Node,
    Identify,
    Inquiry,
    Rescue,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Node(Step),
    /// Look these jobs up; with `sweep`, also every failure that the scheduler remembers here.
    Identify {
        jobs: Vec<JobId>,
        sweep: bool,
    },
    Inquire(Inquiry),
    /// Requeue jobs of one user.
    Rescue {
        user: Uid,
        jobs: Vec<JobRef>,
        exclude: bool,
    },
    /// Let those of these jobs that still wait back onto the node.
    Readmit(Vec<JobRef>),
}

impl Action {
    pub fn changes_jobs(&self) -> bool {
        !matches!(self, Self::Node(_) | Self::Identify { .. } | Self::Inquire(Inquiry::Read(_)))
    }
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Node(Result<Answer>),
    Identified(Result<Vec<Job>>),
    Inquired(Result<Reply>),
    Rescued(Result<Rescued>),
    Readmitted(Result<()>),
}

impl Outcome {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Node(_) => Lane::Node,
            Self::Identified(_) => Lane::Identify,
            Self::Inquired(_) => Lane::Inquiry,
            Self::Rescued(_) | Self::Readmitted(_) => Lane::Rescue,
        }
    }

    pub fn error(&self) -> Option<&cluster::Error> {
        match self {
            Self::Node(result) => result.as_ref().err(),
            Self::Identified(result) => result.as_ref().err(),
            Self::Inquired(result) => result.as_ref().err(),
            Self::Rescued(result) => result.as_ref().err(),
            Self::Readmitted(result) => result.as_ref().err(),
        }
    }
}

/// Each step reads the node first, does nothing if it is no longer wise, and is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Look,
    Hold(Claim, Proviso, Urgency),
    /// Put up a guard, and lift our drain behind it.
    Guard(Claim),
    Submit {
        fence: Fence,
        gpus: Option<GpuRequest>,
    },
    SubmitControl {
        gpus: Option<GpuRequest>,
        avoid: Vec<NodeName>,
    },
    /// Read the canaries, and the tasks of these arrays.
    Watch {
        canary: JobId,
        arrays: Vec<JobId>,
    },
    Drain {
        claim: Claim,
        text: String,
        is_exempt: bool,
    },
    /// Lift our drain, where no canary can test the node first.
    Resume(Probation),
    /// Cancel our canaries and take down our fences.
    Release {
        probation: Option<Probation>,
    },
    EndProbation,
    /// Have the node rebooted if it is empty, and still drained by us.
    Reboot {
        claim: Claim,
        text: String,
        reboots: Reboots,
    },
    /// Give our drain another reason.
    Reword {
        claim: Claim,
        text: String,
    },
}

/// What else must be so for a hold to go up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proviso {
    None,
    /// It only leads to a drain, for which the budget had no room the last time.
    WithinBudget,
    RoomForCanary,
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// How the node stands after the step, whether or not it was carried out.
    Node(Node),
    Submitted(JobId),
    Sighting(Box<Sighting>),
    OverBudget(String),
    /// Another node has the lock.
    Locked,
    /// Too many other nodes are under test.
    Crowded,
}

#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub node: Node,
    pub canaries: Vec<Canary>,
    /// Read once our canary has failed.
    pub output: Option<CanaryOutput>,
    pub siblings: Vec<Job>,
}

/// A canary's output, and what the catalog makes of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CanaryOutput {
    pub lines: Vec<Evidence>,
    pub cause: Option<(RuleId, Blame)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inquiry {
    /// Read an array.
    Read(JobRef),
    /// Requeue this task, on another node.
    Rerun(JobRef),
    /// Keep this array's waiting tasks off the node.
    Exclude(JobRef),
    /// Put this task ahead of the rest of its array, or back among them.
    SetFirst(JobRef, bool),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Jobs(Vec<Job>),
    Rerun(Fate),
    Done,
}

/// What came of trying to requeue a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Requeued,
    /// Its Epilog is still running.
    NotYet,
    Unsaved(String),
}

#[derive(Clone, Debug, Default)]
pub struct Rescued {
    pub fates: Vec<(JobRef, Fate)>,
    pub stuck: Vec<JobId>,
}

/// A batch job that failed quickly on this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Victim {
    pub job: JobRef,
    /// Tells one run of a requeued job from another.
    pub restarts: u32,
    pub user: Uid,
    pub gpus: Option<GpuRequest>,
    pub ran: Duration,
    pub ended: jiff::Timestamp,
}
