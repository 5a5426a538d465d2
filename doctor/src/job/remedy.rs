//! Puts the job's own numbers, and the command to run, into a finding.

use cluster::inquiry::Run;
use cluster::units::bytes;
use model::text::{duration, size};
use model::{Blame, Finding};

use super::failure::{OUT_OF_MEMORY, OUT_OF_TIME};
use super::request::Request;
use super::resubmit::{self, Change};
use super::{Inquest, ceiling, words};

/// What the job needed is not known, only that it was more. So the limit is doubled.
const GROWTH: u64 = 2;

pub struct Patient<'a> {
    /// Of several, the one that used the most.
    pub run: &'a Run,
    pub request: &'a Request,
    /// The tasks to submit again.
    pub tasks: Vec<u32>,
}

fn memory_value(bytes: u64) -> String {
    match bytes.div_ceil(1 << 20) {
        mebibytes if mebibytes % 1024 == 0 => format!("{}G", mebibytes / 1024),
        mebibytes => format!("{mebibytes}M"),
    }
}

fn all_that_is_allowed(holder: &str) -> String {
    format!(
        "That is all that the {holder} allows. Ask the site whether another QOS or account allows more."
    )
}

impl Patient<'_> {
    /// Returns the command that submits it again, if one would help and is known.
    pub fn advise(&self, finding: &mut Finding, inquest: &Inquest) -> Option<String> {
        let id = finding.id.as_str();
        if OUT_OF_MEMORY.contains(&id) {
            self.more_memory(finding, inquest)
        } else if OUT_OF_TIME.contains(&id) {
            self.more_time(finding, inquest)
        } else if finding.blame == Blame::Node
            && self.run.nodes.len() == 1
            && self.run.state.is_failure()
        {
            self.elsewhere(finding, self.run.nodes.clone(), inquest)
        } else {
            None
        }
    }

    pub fn resubmit(
        &self,
        finding: &mut Finding,
        at: usize,
        change: Change,
        purpose: &str,
        inquest: &Inquest,
    ) -> Option<String> {
        let change = Change { tasks: self.tasks.clone(), ..change };
        let plan = resubmit::plan(self.run, self.request, &change, purpose, inquest);
        finding.fix.insert(at.min(finding.fix.len()), plan.step);
        plan.command
    }

    fn subject(&self) -> &'static str {
        if self.tasks.len() > 1 { "those tasks" } else { "it" }
    }

    pub fn elsewhere(
        &self,
        finding: &mut Finding,
        exclude: Vec<model::NodeName>,
        inquest: &Inquest,
    ) -> Option<String> {
        let (subject, nodes) = (self.subject(), words::some(&exclude));
        let purpose = match inquest.scheduler.slurm() {
            Some(_) => format!("Submit {subject} again, away from {nodes}"),
            None if self.tasks.is_empty() => return None,
            None => format!(
                "PBS cannot exclude a node, so ask for {nodes} to be taken offline. Then submit {subject} again"
            ),
        };
        finding.fix.retain(|step| !step.contains("--exclude"));
        self.resubmit(finding, 0, Change { exclude, ..Change::default() }, &purpose, inquest)
    }

    fn more_memory(&self, finding: &mut Finding, inquest: &Inquest) -> Option<String> {
        let (run, nodes) = (self.run, self.run.node_count());
        let limit = run.memory_bytes()?;
        let peak = run.usage.peak_memory_bytes;
        let used = match peak {
            Some(peak) if peak >= limit / 10 * 9 => format!("It had reached {}", size(peak)),
            Some(peak) => format!(
                "It had reached {} when last measured, before the spike that ended it",
                size(peak)
            ),
            None => "Its use was not measured".into(),
        };
        let each =
            if nodes > 1 { format!(" ({} a node)", size(limit / nodes)) } else { String::new() };
        finding.cause =
            format!("The job's limit was {}{each}. {used}.\n{}", size(limit), finding.cause);
        let wanted = limit.max(peak.unwrap_or(0)).saturating_mul(GROWTH) / nodes;
        if inquest.scheduler.slurm().is_none() {
            let each = memory_value(wanted).to_lowercase();
            finding.fix.insert(
                0,
                format!("Ask for mem={each}b on each node, which is about twice as much."),
            );
            return None;
        }
        finding.fix.retain(|step| !step.contains("sacct") && !step.contains("--mem="));
        let ceiling = ceiling::of_memory(run, wanted, inquest);
        let possible = ceiling.as_ref().map_or(wanted, |it| wanted.min(it.most));
        if possible <= limit / nodes {
            let step = ceiling.and_then(|it| it.holder).map_or(
                "That is all that this partition has for one job. Use one with larger nodes: `sinfo -o '%P %m'`".into(),
                |holder| all_that_is_allowed(&holder),
            );
            finding.fix.insert(0, step);
            return None;
        }
        // sbatch refuses two ways of asking for memory at once.
        let per_unit = ["mem-per-cpu", "mem-per-gpu"].into_iter().find_map(|name| {
            let before = bytes(self.request.value(name)?, 1 << 20)? as f64;
            Some((name, (before * possible as f64 / (limit / nodes).max(1) as f64) as u64))
        });
        let (name, amount) = per_unit.unwrap_or(("mem", possible));
        let value = memory_value(amount);
        let purpose = format!("Submit {} again with --{name}={value}", self.subject());
        self.resubmit(
            finding,
            0,
            Change { setting: Some((name, value)), ..Change::default() },
            &purpose,
            inquest,
        )
    }

    fn more_time(&self, finding: &mut Finding, inquest: &Inquest) -> Option<String> {
        let limit = self.run.time_limit_seconds?;
        let wanted = limit.saturating_mul(GROWTH);
        let ceiling = ceiling::of_time(self.run, wanted, inquest);
        let allowed = ceiling.as_ref().map_or(String::new(), |it| {
            let holder = it.holder.as_deref().unwrap_or("partition");
            format!(" Its {holder} allows {}.", duration(it.most))
        });
        let (ran, asked) = (duration(self.run.seconds), duration(limit));
        finding.cause =
            format!("It ran for {ran}, and its limit was {asked}.{allowed}\n{}", finding.cause);
        let wanted = ceiling.as_ref().map_or(wanted, |it| wanted.min(it.most));
        finding
            .fix
            .retain(|step| !step.contains("longer --time") && !step.contains("-l walltime="));
        if wanted <= limit {
            let step = ceiling.and_then(|it| it.holder).map_or(
                "That is all that this partition allows. See the others: `sinfo -o '%P %l'`".into(),
                |holder| all_that_is_allowed(&holder),
            );
            finding.fix.insert(0, step);
            return None;
        }
        let name = if inquest.scheduler.slurm().is_some() { "time" } else { "walltime" };
        let purpose = format!("Submit {} again with {}", self.subject(), duration(wanted));
        let change =
            Change { setting: Some((name, model::text::clock(wanted))), ..Change::default() };
        self.resubmit(finding, 0, change, &purpose, inquest)
    }
}
