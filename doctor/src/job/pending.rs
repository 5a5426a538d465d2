//! Why a job waits, and whether it can start as it was submitted.

use std::collections::BTreeMap;

use cluster::inquiry::Run;
use cluster::inquiry::limits::{Limit, names_a_limit};
use cluster::inquiry::slurm::{Settings, Slurm};
use cluster::units::whole_seconds;
use jiff::Timestamp;
use model::text::{count, duration, size};
use model::{Blame, Finding};
use serde::Serialize;

use super::surroundings::out_of_service;
use super::{Id, Inquest, words};
use crate::probe::Gaps;
use crate::verdict::seen;

const NEVER: &str = "slurm/pending-dependency-failed slurm/pending-time-limit slurm/size-limit slurm/below-minimum \
    slurm/pending-not-allowed slurm/pending-deadline slurm/node-configuration pbs/never-runs pbs/dependency";
const NEEDS_A_PERSON: &str = "slurm/pending-held-by-user slurm/pending-held-by-admin slurm/pending-launch-failed \
    slurm/pending-partition-down slurm/budget-spent pbs/held pbs/held-after-failures pbs/queue-closed";
const BY_ITSELF: &str =
    "slurm/pending-job-count slurm/pending-running-minutes slurm/pending-reservation pbs/run-limit";
const MAX_NODES_TOLD: usize = 3;
/// The scheduler gives a job that it cannot place a start a year away.
const MAX_ESTIMATE_SECONDS: i64 = 300 * 86400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    Never,
    NeedsAPerson,
    Unknown,
    ByItself,
}

#[derive(Debug, Serialize)]
pub struct Wait {
    pub reason: Option<String>,
    pub starts: Outlook,
    pub estimated_start: Option<Timestamp>,
    /// The numbers behind the reason.
    pub details: Vec<String>,
}

impl Wait {
    pub fn sentence(&self) -> String {
        match (self.starts, self.estimated_start) {
            (Outlook::Never, _) => "It can never start as it was submitted.".into(),
            (Outlook::NeedsAPerson, _) => "It will not start until someone acts.".into(),
            (_, Some(time)) => format!(
                "The scheduler expects to start it at {}, which may change.",
                words::time(time)
            ),
            (Outlook::ByItself, None) => {
                "It should start by itself. The scheduler has no estimate of when.".into()
            }
            (Outlook::Unknown, None) => {
                "I cannot tell whether it can start, and the scheduler has no estimate.".into()
            }
        }
    }
}

fn outlook(finding: &Finding) -> Outlook {
    let is_in = |ids: &str| ids.split(' ').any(|id| id == finding.id.as_str());
    match () {
        () if is_in(NEVER) => Outlook::Never,
        () if is_in(NEEDS_A_PERSON) => Outlook::NeedsAPerson,
        () if is_in("slurm/pending pbs/queued") => Outlook::Unknown,
        () if is_in(BY_ITSELF) || finding.blame == Blame::None => Outlook::ByItself,
        () => Outlook::Unknown,
    }
}

fn describe(limit: &Limit) -> String {
    let amount = |number: u64| match limit.resource.as_str() {
        name if limit.key.contains("Mins") => format!("{number} {name} minutes"),
        "mem" => size(number.saturating_mul(1 << 20)),
        "minutes" => duration(number.saturating_mul(60)),
        "jobs" => count(number as usize, "running job"),
        "cpu" => count(number as usize, "CPU"),
        "gres/gpu" => count(number as usize, "GPU"),
        "node" => count(number as usize, "node"),
        name => format!("{number} {name}"),
    };
    let scopes = [
        ("PU", " for each user"),
        ("PA", " for each account"),
        ("PJ", " for each job"),
        ("PN", " on each node"),
    ];
    let scope = scopes.iter().find(|it| limit.key.ends_with(it.0)).map_or("", |it| it.1);
    let verb = if limit.key.starts_with("Min") { "requires" } else { "allows" };
    let used = limit.used.filter(|it| *it > 0).map(|used| format!(" In use: {}.", amount(used)));
    let asked = limit
        .asked
        .filter(|_| limit.resource != "jobs")
        .map(|asked| format!(" This job asks for {}.", amount(asked)));
    format!(
        "The {} {verb} {}{scope}.{}{}",
        limit.holder,
        amount(limit.allowed),
        used.unwrap_or_default(),
        asked.unwrap_or_default()
    )
}

/// Those whose limits apply, the one that prevails first.
pub fn qos_of<'a>(run: &'a Run, partitions: &'a [Settings]) -> Vec<&'a str> {
    let of_partitions = partitions.iter().filter_map(|it| it.get("QoS")).filter(|it| *it != "N/A");
    of_partitions.chain(&run.submission.qos).map(String::as_str).collect()
}

fn limit(run: &Run, partitions: &[Settings], slurm: &Slurm, inquest: &Inquest) -> Option<Limit> {
    let qos = qos_of(run, partitions);
    let limits = slurm.limits(run.submission.user.as_ref()?, &qos).map_err(Into::into);
    let hit = limits.and_then(|it| {
        it.hit_by(run, &qos).ok_or_else(|| anyhow::anyhow!("Slurm does not show it to you"))
    });
    inquest.gaps.note("the limit that holds the job", hit)
}

/// Why the partition will never take the job.
fn misfit(run: &Run, partition: &Settings) -> Option<String> {
    let (name, nodes) = (partition.get("PartitionName")?, run.node_count());
    let number = |key: &str| partition.get(key)?.parse::<u64>().ok();
    let most = partition.get("MaxTime").and_then(|it| whole_seconds(it));
    let (allows, asks) = match (
        most.zip(run.time_limit_seconds),
        number("MaxNodes").into_iter().chain(number("TotalNodes")).min(),
    ) {
        (Some((most, asked)), _) if asked > most => (duration(most), duration(asked)),
        (_, Some(most)) if nodes > most => (count(most as usize, "node"), nodes.to_string()),
        _ => {
            let least = number("MinNodes").filter(|least| nodes < *least)?;
            (format!("no fewer than {least} nodes"), nodes.to_string())
        }
    };
    Some(format!("The partition {name} allows {allows}. This job asks for {asks}."))
}

/// The jobs in `afterok:12(failed),afterany:13_*(unfulfilled)` that are in this state.
fn awaited<'a>(run: &'a Run, state: &'a str) -> impl Iterator<Item = Id> + 'a {
    let parts = run.submission.dependency.iter().flat_map(|it| it.split([',', '?']));
    parts.filter_map(move |it| {
        it.strip_suffix(state)?.split([':', '+']).nth(1)?.trim_end_matches("_*").parse().ok()
    })
}

/// A job that this one waits for, however far back, that can never start.
fn stuck_ancestor(run: &Run, slurm: &Slurm) -> Option<Run> {
    let queue = slurm.queued_by(run.submission.user.as_ref()?).ok()?;
    let mut waiting: BTreeMap<_, _> =
        queue.into_iter().filter(|it| !it.state.has_ended()).map(|it| (it.parent, it)).collect();
    let mut to_visit = vec![run.clone()];
    while let Some(run) = to_visit.pop() {
        if run.reason.as_deref() == Some("DependencyNeverSatisfied") {
            return Some(run);
        }
        // With `?`, any one of them is enough.
        if !run.submission.dependency.as_ref().is_some_and(|it| it.contains('?')) {
            to_visit
                .extend(awaited(&run, "(unfulfilled)").filter_map(|id| waiting.remove(&id.number)));
        }
    }
    None
}

fn failed_dependency(run: &Run, finding: &mut Finding, inquest: &Inquest) -> Option<String> {
    let id = awaited(run, "(failed)").next()?;
    finding.fix.retain(|step| !step.contains("%E"));
    finding.fix.insert(0, format!("See what became of that job: `doctor job {}`", id.text));
    let runs = inquest.scheduler.job(&id, &Gaps::default()).attempts.latest;
    let runs = runs.iter().filter(|it| id.task.is_none_or(|task| it.tasks.contains(&task)));
    let earlier = runs.min_by_key(|it| it.state)?;
    Some(format!("Job {} {}.", earlier.id, words::fate(earlier)))
}

fn look_closer(
    run: &Run,
    finding: &mut Finding,
    wait: &mut Wait,
    slurm: &Slurm,
    inquest: &Inquest,
) -> Option<()> {
    let reason = run.reason.as_deref()?;
    let renamed = |id, finding: &Finding, values: &[(&str, &str)]| {
        inquest.finding(id, run, values, finding.evidence.clone())
    };
    if names_a_limit(reason) {
        let limit = limit(run, &inquest.partitions(run), slurm, inquest)?;
        wait.details.push(describe(&limit));
        finding.fix.retain(|step| !step.contains("sacctmgr"));
        if limit.is_never_met() && !limit.key.ends_with("TRESMins") {
            if wait.starts != Outlook::Never {
                *finding = renamed(
                    "slurm/size-limit",
                    finding,
                    &[("limit", &format!("the {}", limit.holder))],
                )?;
                finding.fix.retain(|step| !step.contains("sacctmgr"));
            }
            wait.starts = Outlook::Never;
        } else if wait.starts == Outlook::Unknown {
            wait.starts = Outlook::ByItself;
        }
    } else if reason.starts_with("Partition") {
        let misfits: Vec<_> =
            inquest.partitions(run).iter().map(|it| misfit(run, it)).collect::<Option<_>>()?;
        wait.starts = if misfits.is_empty() { wait.starts } else { Outlook::Never };
        wait.details.extend(misfits);
    } else if reason == "DependencyNeverSatisfied" {
        wait.details.extend(failed_dependency(run, finding, inquest));
    } else if reason == "Dependency" {
        let stuck = stuck_ancestor(run, slurm)?;
        *finding = renamed("slurm/pending-dependency-failed", finding, &[])?;
        wait.starts = Outlook::Never;
        wait.details.push(format!(
            "It waits behind job {}, whose own dependency can never be met.",
            stuck.id
        ));
        wait.details.extend(failed_dependency(&stuck, finding, inquest));
    } else if reason.starts_with("ReqNodeNotAvail") || reason.starts_with("Nodes") {
        let nodes = slurm.nodes_of(run.submission.partition.as_ref()?).map_err(Into::into);
        let nodes = inquest.gaps.note("the partition's nodes", nodes)?;
        wait.details.extend(
            nodes
                .iter()
                .filter(|it| it.is_out_of_service())
                .take(MAX_NODES_TOLD)
                .map(out_of_service),
        );
    }
    Some(())
}

pub fn explain(run: &Run, inquest: &Inquest) -> Option<(Finding, Wait)> {
    let reason = run.reason.as_deref().unwrap_or("None");
    let dependency = run.submission.dependency.as_ref();
    let slurm = inquest.scheduler.slurm();
    let finding = match slurm {
        Some(_) => inquest.recognise(&format!(
            "JobId={} JobState=PENDING Reason={reason} Dependency=(null)",
            run.parent
        )),
        None if dependency.is_some() && reason == "Hold_Types = s"
            || reason.starts_with("Execution_Time") =>
        {
            inquest.finding("pbs/deferred-start", run, &[], Vec::new())
        }
        None => inquest.recognise(&format!("comment = {reason}")),
    };
    let fallback = if slurm.is_some() { "slurm/pending" } else { "pbs/queued" };
    let mut finding = finding.or_else(|| inquest.finding(fallback, run, &[], Vec::new()))?;
    let said =
        [Some(format!("Reason: {reason}")), dependency.map(|it| format!("Dependency: {it}"))];
    finding.evidence = said.iter().flatten().map(|it| seen(inquest.scheduler.name(), it)).collect();
    let is_plausible = |time: &Timestamp| {
        (0..MAX_ESTIMATE_SECONDS).contains(&(time.as_second() - Timestamp::now().as_second()))
    };
    let estimated_start = run.estimated_start.filter(is_plausible);
    let mut wait = Wait {
        reason: run.reason.clone(),
        starts: outlook(&finding),
        estimated_start,
        details: Vec::new(),
    };
    if let Some(slurm) = slurm {
        look_closer(run, &mut finding, &mut wait, slurm, inquest);
    }
    if finding.fix.is_empty() {
        finding.fix.push("Wait for running jobs to end, or ask for less.".into());
    }
    Some((finding, wait))
}
