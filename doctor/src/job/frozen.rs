//! A job that should have ended, or whose node has gone silent under it.

use cluster::inquiry::slurm::Settings;
use cluster::inquiry::{Run, State};
use model::text::{duration, list};
use model::{Confidence, Finding};

use super::surroundings::{Surroundings, out_of_service};
use super::{Inquest, words};
use crate::verdict::seen;

/// More than Slurm's defaults allow for a kill and an unkillable step, and than most epilogs take.
const GRACE_SECONDS: u64 = 600;

/// In seconds, with `None` for no end.
fn over_time_limit(run: &Run, inquest: &Inquest) -> Option<u64> {
    let setting = |it: &Settings| it.get("OverTimeLimit").filter(|it| *it != "NONE").cloned();
    match inquest.partitions(run).first().and_then(setting).or_else(|| setting(inquest.config())) {
        Some(minutes) => minutes.split(' ').next()?.parse::<u64>().ok()?.checked_mul(60),
        None => Some(0),
    }
}

/// How it is overdue, if it is.
pub fn overdue(run: &Run, inquest: &Inquest) -> Option<String> {
    if run.is_completing {
        let waited = run.ended.map(words::seconds_since).filter(|it| *it > GRACE_SECONDS)?;
        return Some(format!("{} has been ending for {}", run.id, duration(waited)));
    }
    let over = run.seconds.checked_sub(run.time_limit_seconds?).filter(|it| *it > GRACE_SECONDS)?;
    (run.state == State::Running && over - GRACE_SECONDS > over_time_limit(run, inquest)?)
        .then(|| format!("{} is {} past its time limit", run.id, duration(over)))
}

pub fn finding(run: &Run, surroundings: &Surroundings, inquest: &Inquest) -> Option<Finding> {
    let source = inquest.scheduler.name();
    if !run.is_queued {
        let evidence =
            seen(source, &format!("Accounting says that {} {}", run.id, words::fate(run)));
        let is_hidden = super::surroundings::hides(inquest.config(), "jobs")
            && run.submission.user != inquest.user;
        return (inquest.controller_answered.get() && !is_hidden)
            .then(|| inquest.finding("job/runaway", run, &[], vec![evidence]))?;
    }
    let silent: Vec<_> = surroundings
        .nodes
        .iter()
        .filter(|it| it.is_silent() && run.nodes.contains(&it.name))
        .collect();
    let overdue = overdue(run, inquest);
    let is_due = overdue.is_some() || run.is_completing;
    if overdue.is_none() && silent.is_empty() {
        return None;
    }
    let nodes = match silent.is_empty() {
        true => list(&run.nodes, ","),
        false => list(silent.iter().map(|it| &it.name), ","),
    };
    let evidence = overdue.into_iter().chain(silent.iter().map(|it| out_of_service(it)));
    let id = match inquest.scheduler.slurm() {
        Some(_) if is_due => "job/frozen",
        Some(_) => "slurm/node-not-responding",
        None => "pbs/mom-unreachable",
    };
    let mut finding = inquest.finding(
        id,
        run,
        &[("nodes", &nodes)],
        evidence.map(|it| seen(source, &it)).collect(),
    )?;
    if let super::Scheduler::Pbs(pbs) = &inquest.scheduler {
        let purge = if pbs.pro_version.is_some() { "qdel -W force" } else { "qdel -p" };
        let command = format!(
            "pbsnodes -o {} && {purge} {}",
            nodes.replace(',', " "),
            model::text::shell_word(&run.id)
        );
        finding.fix = vec![
            format!(
                "Send the administrators this: `doctor report {}`",
                model::text::shell_word(&run.id)
            ),
            format!("An administrator takes the node offline and purges the job: `{command}`"),
        ];
    }
    // Without a silent node to show for it, any of several could be the one that holds it up.
    if silent.is_empty() && run.nodes.len() > 1 || !is_due {
        finding.confidence = Confidence::Possible;
    }
    Some(finding)
}
