//! One job, or one task.

use cluster::inquiry::{Run, State};
use model::text::{count, duration};

use super::logs::Logs;
use super::remedy::Patient;
use super::request::Request;
use super::surroundings::Surroundings;
use super::{Case, Inquest, agent, failure, frozen, pending, words};

/// A log that has been quiet for this long is worth a remark.
const QUIET_SECONDS: u64 = 3600;

pub fn waiting(run: &Run, case: &mut Case, inquest: &Inquest) {
    let Some((finding, wait)) = pending::explain(run, inquest) else { return };
    let waited = run
        .submitted
        .map(|it| format!("It has waited for {}. ", duration(words::seconds_since(it))));
    case.say(waited.unwrap_or_default() + &wait.sentence());
    wait.details.iter().for_each(|detail| case.say(detail.clone()));
    case.findings.push(finding);
    case.facts.pending = Some(wait);
}

fn running(run: &Run, logs: &Logs, case: &mut Case, inquest: &Inquest) {
    case.facts.surroundings = Surroundings::now(&run.nodes, inquest);
    case.findings.extend(frozen::finding(run, &case.facts.surroundings, inquest));
    let left = run.time_limit_seconds.and_then(|limit| limit.checked_sub(run.seconds));
    if let Some(left) = left.filter(|_| run.state == State::Running && case.findings.is_empty()) {
        case.say(format!("It has {} left.", duration(left)));
    }
    let written = logs
        .files
        .iter()
        .filter_map(|it| jiff::Timestamp::from_second(it.content.modified).ok())
        .max();
    if let Some(quiet) = written.map(words::seconds_since).filter(|it| *it > QUIET_SECONDS) {
        case.say(format!(
            "It has printed nothing for {}; see `doctor rules slurm/job-makes-no-progress`.",
            duration(quiet)
        ));
    }
}

pub fn examine(run: &Run, case: &mut Case, inquest: &Inquest) {
    if run.state == State::Pending && (run.is_queued || !inquest.controller_answered.get()) {
        return waiting(run, case, inquest);
    }
    let request = Request::of(run, inquest);
    let logs = Logs::of(run, &request, inquest);
    let record = agent::record(run, inquest);
    let mut run = run.clone();
    if let Some(record) = &record {
        // It counts cached files, which the kernel gives up before it kills.
        let peak = record.peak_memory_bytes.filter(|_| record.oom_kills > 0);
        run.usage.peak_memory_bytes = run.usage.peak_memory_bytes.max(peak);
        if record.oom_kills > 0 && run.state == State::Failed {
            case.say(format!(
                "The node recorded {} in it.",
                count(record.oom_kills as usize, "OOM kill")
            ));
            run.state = State::OutOfMemory;
        }
    }
    if run.is_completing || !run.state.has_ended() {
        running(&run, &logs, case, inquest);
    } else if run.state.is_failure() {
        case.facts.surroundings = Surroundings::around(&run, &run.nodes, inquest);
    }
    let mut findings = failure::causes(&run, &logs, inquest);
    if run.state == State::Completed && !findings.is_empty() {
        case.say(
            "That says only that its last command succeeded. Something before it went wrong."
                .into(),
        );
    } else if run.state != State::Completed {
        findings.splice(..0, agent::findings(&run, record.as_ref(), inquest));
    }
    if let Some(first) = findings.first_mut().filter(|_| run.state.has_ended()) {
        let patient = Patient { run: &run, request: &request, tasks: run.tasks.clone() };
        case.facts.resubmit = patient.advise(first, inquest);
    }
    case.findings.extend(findings);
    if run.state.has_ended()
        && run.seconds > 0
        && !matches!(run.state, State::Failed | State::NodeFailed)
    {
        case.measure(&[&run]);
    }
    case.keep(logs);
    (case.facts.agent, case.script) = (record, request.script);
}
