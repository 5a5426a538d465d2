//! PBS Pro, OpenPBS and Torque, driven through pbsnodes, qmgr and qstat. They have no hold and no canary.

mod command;
#[cfg(test)]
mod fuzz;
pub mod hook;
mod hosts;
mod jobs;
mod marks;
mod records;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

pub use command::Commands;
use command::Dialect;
use host::worker::lock;
use hosts::Host;
use jiff::Timestamp;
use model::text::one_line;
use model::{JobId, JobRef, NodeName};
use records::Record;

use crate::{
    Capabilities, Claim, Description, Drain, Ending, Error, Job, JobEnd, JobState, Member, Node,
    Probation, Registry, Result, Scheduler, Tenancy,
};

/// A minute, and as much again for clocks that differ.
const LOCK_LIFE: Duration = Duration::from_mins(2);
const LOCK_POLLS: usize = 5;
const LOCK_PAUSE: Duration = Duration::from_secs(1);
const MAX_FAILURES: usize = 256;
const JOB_IS_OVER: [&str; 2] = ["Unknown Job Id", "Job has finished"];

#[derive(Debug)]
pub struct Pbs {
    commands: Commands,
    dialect: Dialect,
    node: NodeName,
    /// As the epilogue told of them. A server with no job history has forgotten them by then.
    failures: Mutex<VecDeque<Job>>,
}

impl Pbs {
    pub fn new(commands: Commands, node: NodeName) -> Result<Self> {
        Ok(Self { dialect: commands.dialect()?, commands, node, failures: Mutex::default() })
    }

    /// Where pbs_mom looks for a `prologue` and an `epilogue`.
    pub fn hook_dir(&self) -> PathBuf {
        self.commands.mom_home(self.dialect).join("mom_priv")
    }

    fn pbsnodes(&self, options: &[&str]) -> Result<String> {
        self.commands.run("pbsnodes", &[options, &[self.node.as_str()]].concat())
    }

    /// Of every vnode. In PBS Pro this has the server list the whole cluster.
    fn read_host<T>(&self, read: impl Fn(&Host) -> T) -> Result<T> {
        let listing = self.pbsnodes(if self.dialect == Dialect::Pro { &["-H"] } else { &[] })?;
        Host::parse(&listing).as_ref().map(read).ok_or_else(|| {
            let said = one_line(&listing, 200);
            Error::Refused(format!(
                "pbsnodes lists no host {}; set node_name. It said \"{said}\"",
                self.node
            ))
        })
    }

    /// For what every node asks regularly. A host whose own vnode has CPUs is taken to have no other.
    fn glance<T>(&self, read: impl Fn(&Host) -> T) -> Result<T> {
        if self.dialect == Dialect::Torque {
            return self.read_host(read);
        }
        // Unlike pbsnodes, this asks the server for one vnode. It folds long lists.
        let listing = self.commands.run("qmgr", &["-c", &format!("list node {}", self.node)]);
        let listing = listing.unwrap_or_default().replace("\n\t", "");
        match Host::parse(&listing).filter(|host| host.description().cpus > 0) {
            Some(host) => Ok(read(&host)),
            None => self.read_host(read),
        }
    }

    fn list_all(&self) -> Result<String> {
        self.commands.run("pbsnodes", &[if self.dialect == Dialect::Pro { "-av" } else { "-a" }])
    }

    /// One command, so that the state and the comment change together.
    fn mark(&self, options: &[&str], comment: &str) -> Result<()> {
        let (flag, comment) = match (self.dialect, options, comment) {
            // A request that only unsets crashes OpenPBS 22 and 23, on a host with several vnodes.
            (Dialect::Pro, [], "") => ("-C", " "),
            (Dialect::Pro, ..) => ("-C", comment),
            (Dialect::Torque, ..) => ("-N", comment),
        };
        self.pbsnodes(&[options, &[flag, comment]].concat()).map(drop)
    }

    /// The first, by name, of the other hosts that want the lock.
    fn rival(&self) -> Result<Option<NodeName>> {
        let is_fresh = |at| Timestamp::now().duration_since(at).unsigned_abs() < LOCK_LIFE;
        let listing = self.list_all()?;
        let mut others = Host::all(&listing).into_iter().filter(|(name, _)| *name != self.node);
        Ok(others.find(|(_, host)| host.locked_at().is_some_and(is_fresh)).map(|(name, _)| name))
    }
}

impl Scheduler for Pbs {
    fn name(&self) -> &'static str {
        "pbs"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::DRAIN
    }

    fn node(&self) -> Result<Node> {
        self.read_host(|host| host.standing())
    }

    fn fleet(&self) -> Result<Vec<Member>> {
        let listing = self.list_all()?;
        let hosts = Host::all(&listing);
        if !hosts.contains_key(&self.node) {
            return Err(Error::Refused(format!("pbsnodes -a does not list {}", self.node)));
        }
        Ok(hosts.into_iter().map(|(name, host)| host.member(name)).collect())
    }

    fn drain(&self, claim: &Claim, text: &str) -> Result<()> {
        self.mark(&["-o"], &marks::reason(claim, text))?;
        match self.read_host(|host| host.drain())? {
            Drain::No => Err(Error::Refused("pbsnodes -o left the node in service".into())),
            _ => Ok(()),
        }
    }

    /// The other family's letter would also clear `down` in PBS Pro, and set it in Torque.
    fn undrain(&self) -> Result<()> {
        if self.dialect == Dialect::Pro {
            return self.mark(&["-r"], "");
        }
        // Before 6.1 the note would go first, and a host left offline without it is not ours.
        self.pbsnodes(&["-c"])?;
        self.mark(&[], "")
    }

    fn note_probation(&self, probation: Option<Probation>) -> Result<()> {
        self.mark(&[], &probation.map(crate::slurm::marks::probation).unwrap_or_default())
    }

    /// PBS has nothing atomic that an operator may make. So each host says in its comment that it
    /// wants the lock, and only then looks: of any two, at least one sees the other. The later
    /// name gives way. A drain's comment replaces this one, and so unlocks.
    fn lock(&self) -> Result<bool> {
        if self.rival()?.is_some() || !self.node()?.is_left_to_us() {
            return Ok(false);
        }
        self.mark(&[], &marks::lock(Timestamp::now()))?;
        for _ in 0..LOCK_POLLS {
            match self.rival()? {
                None => return Ok(true),
                Some(rival) if rival < self.node => break,
                Some(_) => std::thread::sleep(LOCK_PAUSE),
            }
        }
        self.unlock().map(|()| false)
    }

    fn unlock(&self) -> Result<()> {
        if self.node()?.locked { self.mark(&[], "") } else { Ok(()) }
    }

    fn remember(&self, end: &JobEnd) {
        let (Ending::Failed, Some(user)) = (end.ending, end.user) else { return };
        let mut failures = lock(&self.failures);
        // A job that PBS runs again comes back under the same id.
        let earlier = failures.iter().position(|job| job.id == end.job);
        let earlier = earlier.and_then(|at| failures.remove(at));
        if failures.len() >= MAX_FAILURES {
            failures.pop_front();
        }
        failures.push_back(Job {
            id: end.job,
            reference: jobs::reference(end.job),
            user,
            state: JobState::Failed,
            simple_batch: true,
            requeueable: false,
            restarts: earlier.map_or(0, |job| job.restarts.saturating_add(1)),
            pinned: false,
            node: Some(self.node.clone()),
            gpus: None,
            ran: end.ran.unwrap_or_default(),
            started: None,
        });
    }

    /// Knows only of jobs that failed here.
    fn jobs(&self, job: JobRef) -> Result<Vec<Job>> {
        let is_meant = |it: &&Job| [it.id, it.reference.id].contains(&job.id);
        Ok(lock(&self.failures).iter().filter(is_meant).cloned().collect())
    }
}

impl Registry for Pbs {
    fn daemon(&self) -> &'static str {
        "pbs_mom"
    }

    fn describe(&self) -> Result<Description> {
        self.glance(|host| host.description())
    }

    fn is_idle(&self) -> Result<bool> {
        self.glance(|host| host.is_idle())
    }

    fn tenancy(&self, job: JobId) -> Result<Tenancy> {
        let listing = match self.commands.run("qstat", &["-f", &jobs::id(job)]) {
            Err(Error::Refused(why)) if JOB_IS_OVER.iter().any(|text| why.contains(text)) => {
                return Ok(Tenancy::Over);
            }
            listing => listing?,
        };
        let record = Record::all(&listing).into_iter().find(|it| it.get("job_state").is_some());
        let unreadable =
            || format!("cannot read this answer of qstat: {}", one_line(&listing, 200));
        let record = record.ok_or_else(|| Error::Refused(unreadable()))?;
        // A job that was run again elsewhere has left, whatever its state.
        let first = record.get("exec_host").and_then(|it| it.split(['/', '.', ':']).next());
        let is_elsewhere = first.is_some_and(|it| Some(it) != self.node.as_str().split('.').next());
        Ok(if is_elsewhere { Tenancy::Over } else { jobs::tenancy(record) })
    }
}
