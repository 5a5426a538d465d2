//! Takes back all that the agent has left in the scheduler, for when it will not run again.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use cluster::{Drain, Scheduler};
use model::RuleId;
use model::text::{count, list};
use serde::Serialize;

use crate::config::Config;
use crate::schedulers;

/// A fence cannot be taken down while a canary is still ending behind it.
const CANARY_POLLS: usize = 30;
const CANARY_PAUSE: Duration = Duration::from_millis(500);

/// The JSON form is public.
#[derive(Debug, Default, Serialize)]
pub struct Withdrawn {
    /// The cause of the drain that was lifted.
    pub resumed: Option<RuleId>,
    pub reservations: usize,
    /// Someone else's drain is still on the node.
    pub drained_by_another: bool,
}

pub fn withdraw(config: &Config) -> Result<Withdrawn> {
    let is_running = std::os::unix::net::UnixStream::connect(&config.socket.0).is_ok();
    ensure!(!is_running, "the service is running, and would drain the node again; stop it first");
    match schedulers::connect(config).map_err(|why| anyhow!(why))? {
        Some(connection) => Ok(hand_back(&*connection.executor.scheduler)?),
        None => Ok(Withdrawn::default()),
    }
}

fn end_canaries(scheduler: &dyn Scheduler) -> cluster::Result<()> {
    for _ in 0..CANARY_POLLS {
        let mut canaries = scheduler.canaries()?;
        canaries.retain(|it| it.ours && !it.state.is_over());
        if canaries.is_empty() {
            break;
        }
        canaries.iter().try_for_each(|it| scheduler.cancel_canary(it.id))?;
        std::thread::sleep(CANARY_PAUSE);
    }
    Ok(())
}

fn hand_back(scheduler: &dyn Scheduler) -> cluster::Result<Withdrawn> {
    let mut node = scheduler.node()?;
    if !node.fences.is_empty() {
        end_canaries(scheduler)?;
        // A person may have drained it meanwhile.
        node = scheduler.node()?;
    }
    let resumed = match &node.drain {
        Drain::Ours(claim) => scheduler.undrain().map(|()| Some(claim.cause.clone()))?,
        // A guard stands in for the drain during a retest.
        Drain::No => node.guard().map(|guard| guard.claim.cause.clone()),
        Drain::Theirs => None,
    };
    if node.probation.is_some() {
        scheduler.note_probation(None)?;
    }
    if node.locked {
        scheduler.unlock()?;
    }
    node.fences.iter().try_for_each(|fence| scheduler.unfence(fence))?;
    Ok(Withdrawn {
        resumed,
        reservations: node.fences.len(),
        drained_by_another: node.drain == Drain::Theirs,
    })
}

impl Withdrawn {
    pub fn text(&self) -> String {
        let facts = [
            self.resumed.as_ref().map(|cause| {
                format!("Resumed this node, which was out of service for {cause}. Drain it yourself if it is still faulty.")
            }),
            (self.reservations > 0).then(|| format!("Deleted {}.", count(self.reservations, "reservation"))),
            self.drained_by_another.then(|| "The node stays drained, since that drain is not nodemedic's.".into()),
        ];
        Some(list(facts.into_iter().flatten(), "\n"))
            .filter(|text| !text.is_empty())
            .unwrap_or("Nothing of nodemedic's keeps this node out of service.".into())
    }
}
