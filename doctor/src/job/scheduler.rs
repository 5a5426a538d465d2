//! Finds this machine's scheduler, and a job or a user's jobs in it.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use cluster::Error;
use cluster::inquiry::pbs::Pbs;
use cluster::inquiry::slurm::{Slurm, means_no_accounting};
use cluster::inquiry::{Ask, Attempts, NodeState, Run};
use jiff::Timestamp;
use model::NodeName;

use super::id::Id;
use crate::probe::{self, Gaps};

/// A command that takes this long to fail has been waiting for its service.
const SLOW_FAILURE: Duration = Duration::from_secs(5);

pub enum Scheduler {
    Slurm(Slurm),
    Pbs(Pbs),
}

/// What a search gave, and what it could not look at.
#[derive(Default)]
pub struct Found {
    pub attempts: Attempts,
    pub controller_answered: bool,
    pub accounting_answered: bool,
}

fn asking(deadline: Duration) -> Ask {
    Box::new(move |command: Command| {
        let (program, began) =
            (command.get_program().to_string_lossy().into_owned(), Instant::now());
        let output =
            probe::run(command, deadline).map_err(|why| Error::Unreachable(format!("{why:#}")))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = format!("{} {}", output.stderr, output.stdout);
        let said = cluster::complaint(&program, output.status, &said);
        let was_waiting = began.elapsed() > SLOW_FAILURE;
        Err(if was_waiting { Error::Unreachable(said) } else { Error::Refused(said) })
    })
}

/// Runs both at once.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

fn join(
    queued: cluster::Result<Vec<Run>>,
    accounted: cluster::Result<Vec<Run>>,
    gaps: &Gaps,
) -> Found {
    let accounted = accounted.map_err(|why| match means_no_accounting(&why) {
        true => anyhow!("this cluster keeps none"),
        false => why.into(),
    });
    let queued = gaps.note("Slurm's controller", queued.map_err(Into::into));
    let accounted = gaps.note("Slurm's accounting", accounted);
    Found {
        controller_answered: queued.is_some(),
        accounting_answered: accounted.is_some(),
        attempts: Attempts::join(queued.unwrap_or_default(), accounted.unwrap_or_default()),
    }
}

fn listed(jobs: cluster::Result<Vec<Run>>, gaps: &Gaps) -> Found {
    let jobs = gaps.note("the PBS server", jobs.map_err(Into::into));
    let controller_answered = jobs.is_some();
    let attempts = Attempts { latest: jobs.unwrap_or_default(), earlier: Vec::new() };
    Found { attempts, controller_answered, accounting_answered: false }
}

impl Scheduler {
    /// Slurm comes first, since it can install a `qstat` of its own.
    pub fn find(prefer_pbs: bool, deadline: Duration) -> Result<Option<Self>> {
        let has = |program: &'static str| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let search =
                move || Ok(std::env::split_paths(&path).any(|dir| dir.join(program).is_file()));
            probe::within(deadline, search).map_err(|why| why.context("cannot search the PATH"))
        };
        let has_slurm = has("squeue")?;
        if (prefer_pbs || !has_slurm) && has("qstat")? {
            return Ok(Some(Self::Pbs(Pbs::new(asking(deadline)))));
        }
        Ok(has_slurm.then(|| Self::Slurm(Slurm::new(asking(deadline)))))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Slurm(_) => "slurm",
            Self::Pbs(_) => "pbs",
        }
    }

    pub fn slurm(&self) -> Option<&Slurm> {
        match self {
            Self::Slurm(slurm) => Some(slurm),
            Self::Pbs(_) => None,
        }
    }

    /// The whole array or heterogeneous job, unless `id` is the raw number of one part of it.
    pub fn job(&self, id: &Id, gaps: &Gaps) -> Found {
        match self {
            Self::Slurm(slurm) => {
                let (queued, accounted) =
                    both(|| slurm.queued(id.number), || slurm.accounted(id.number));
                join(queued, accounted, gaps)
            }
            Self::Pbs(pbs) => {
                let server = id.text.find('.').map_or("", |dot| &id.text[dot..]);
                let ask = |brackets| pbs.jobs(&[&format!("{}{brackets}{server}", id.number)]);
                let jobs = if id.text.contains(['[', '_']) { Ok(Vec::new()) } else { ask("") };
                listed(
                    jobs.and_then(|jobs| if jobs.is_empty() { ask("[]") } else { Ok(jobs) }),
                    gaps,
                )
            }
        }
    }

    pub fn jobs_of(&self, user: &str, since: Timestamp, gaps: &Gaps) -> Found {
        let mut found = match self {
            Self::Slurm(slurm) => {
                let (queued, accounted) =
                    both(|| slurm.queued_by(user), || slurm.accounted_by(user, since));
                join(queued, accounted, gaps)
            }
            Self::Pbs(pbs) => listed(pbs.latest_jobs_of(user), gaps),
        };
        found.attempts.latest.retain(|run| run.ended.is_none_or(|end| end >= since));
        found
    }

    pub fn nodes(&self, nodes: &[NodeName]) -> Result<Vec<NodeState>> {
        Ok(match self {
            Self::Slurm(slurm) => slurm.nodes(nodes)?,
            Self::Pbs(pbs) => pbs.nodes(nodes)?,
        })
    }
}
