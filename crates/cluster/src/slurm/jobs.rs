//! Reads `squeue`. No field that it is asked for holds text of a user's.

use model::{JobId, JobRef, Uid};

use super::command::unreadable;
use super::gres;
use crate::units::{duration, timestamp};
use crate::{Job, JobState, Per, Result};

pub const FORMAT: &str = "--Format=JobID:|,ArrayJobID:|,ArrayTaskID:|,State:|,UserID:|,\
    BatchFlag:|,Requeue:|,RestartCnt:|,NumNodes:|,HetJobID:|,exit_code:|,StartTime:|,TimeUsed:|,\
    NodeList:|,ReqNodes:|,tres-per-job:|,tres-per-node:|,tres-per-task:|,tres-per-socket:|,Reason:|";
const FIELDS: usize = 20;

/// The signal that Slurm reports when it cannot open a job's output file.
const CANNOT_LAUNCH: u32 = 53;
/// Slurm's SIG_OOM, 253, cut to the seven bits of a signal.
const OUT_OF_MEMORY: u32 = 125;

/// Whether a wait status says that the script itself ran and failed.
pub fn is_script_failure(wait_status: u32) -> bool {
    wait_status != 0 && ![CANNOT_LAUNCH, OUT_OF_MEMORY].contains(&(wait_status & 0x7f))
}

/// A job, with the words that Slurm has for its state.
pub(super) struct Row<'a> {
    pub job: Job,
    pub state: &'a str,
    pub reason: &'a str,
    /// Whatever was asked for after [`FORMAT`].
    pub rest: &'a str,
}

pub(super) fn parse(listing: &str) -> Result<Vec<Row<'_>>> {
    let lines = listing.lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| row(line).ok_or_else(|| unreadable("squeue", line))).collect()
}

fn row(line: &str) -> Option<Row<'_>> {
    let fields: Vec<&str> = line.splitn(FIELDS + 1, '|').collect();
    let (&[id, array, task, state, user, batch, requeue, restarts], fields) =
        fields.split_first_chunk()?;
    let (&[nodes, het, exit, started, ran, node, required], fields) = fields.split_first_chunk()?;
    let &[per_job, per_node, per_task, per_socket, reason, rest] = fields else { return None };
    // A job may have several; a canary copies the first.
    let requests = [
        (Per::Task, per_task),
        (Per::Job, per_job),
        (Per::Node, per_node),
        (Per::Socket, per_socket),
    ];
    let state_now = job_state(state, wait_status(exit)?, reason);
    let job = Job {
        id: JobId(id.parse().ok()?),
        reference: JobRef { id: JobId(array.parse().ok()?), task: task.parse().ok() },
        user: Uid(user.parse().ok()?),
        state: state_now,
        simple_batch: batch != "0" && nodes == "1" && het == "N/A",
        requeueable: requeue == "1",
        restarts: restarts.parse().ok()?,
        pinned: !["", "(null)"].contains(&required),
        node: node.parse().ok(),
        gpus: requests.into_iter().find_map(|(per, list)| gres::request(per, list)),
        ran: duration(ran).unwrap_or_default(),
        started: timestamp(started).filter(|_| state_now != JobState::Pending),
    };
    Some(Row { job, state, reason, rest })
}

/// 22.05 prints the wait status, and 24.11 `code:signal`, or nothing after srun was killed.
pub(crate) fn wait_status(text: &str) -> Option<u32> {
    match text.split_once(':') {
        Some((code, signal)) => Some(code.parse::<u32>().ok()? << 8 | signal.parse::<u32>().ok()?),
        None if text.is_empty() => Some(0),
        None => text.parse::<i64>().ok().map(|status| (status & 0xffff) as u32),
    }
}

fn job_state(state: &str, wait_status: u32, reason: &str) -> JobState {
    // While Epilog runs, only the reason tells a failed job from a cancelled one.
    let failures = ["NonZeroExitCode", "JobLaunchFailure", "RaisedSignal"];
    let failed = is_script_failure(wait_status);
    match state {
        "PENDING" | "EXPEDITING" | "REQUEUED" | "REQUEUE_FED" | "REQUEUE_HOLD"
        | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => JobState::Pending,
        "RUNNING" | "CONFIGURING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING" => {
            JobState::Running
        }
        "COMPLETING" | "STAGE_OUT" => JobState::Ending {
            failed: failed && failures.iter().any(|failure| reason.starts_with(failure)),
        },
        "COMPLETED" => JobState::Completed,
        "FAILED" if failed => JobState::Failed,
        "CANCELLED" => JobState::Cancelled,
        _ => JobState::Stopped,
    }
}

/// The nice value that puts `task` ahead of the other rows of `task|priority|nice`, or among them.
/// Unlike a fixed priority, that lets it go on ageing.
pub(super) fn nice_for(listing: &str, task: JobRef, first: bool) -> Option<i64> {
    // Slurm raises a priority below 1 to 1, so a lead of one could still end in a tie.
    const LEAD: i64 = 10;
    let read = |line: &str| {
        let [index, priority, nice] = line.split('|').collect::<Vec<_>>()[..] else { return None };
        Some((
            index.parse().ok() == task.task,
            priority.parse::<i64>().ok()?,
            nice.trim().parse::<i64>().ok()?,
        ))
    };
    let (own, others): (Vec<_>, Vec<_>) = listing.lines().filter_map(read).partition(|row| row.0);
    let (&(_, priority, nice), &(_, best, their_nice)) =
        (own.first()?, others.iter().max_by_key(|row| row.1)?);
    if first {
        (best >= priority).then(|| nice - (best - priority) - LEAD)
    } else {
        Some(their_nice)
    }
}

/// Whether a dependency such as `afterok:5_*(unfulfilled),afterany:6` needs `job` to succeed.
pub(super) fn needs_success_of(dependency: &str, job: JobRef) -> bool {
    let names = [job.to_string(), job.id.to_string(), format!("{}_*", job.id)];
    dependency.split([',', '?']).any(|term| {
        let mut parts = term.split([':', '(']);
        matches!(parts.next(), Some("afterok" | "aftercorr"))
            && parts.any(|part| names.iter().any(|name| name == part))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(state: &str, exit: &str, reason: &str) -> Job {
        let line = format!(
            "14|9|5|{state}|5001|1|1|0|1|N/A|{exit}|1700000000|1:02|gpu030||gres:gpu:ampere:1|N/A|N/A|N/A|{reason}|"
        );
        parse(&line).unwrap().remove(0).job
    }

    #[test]
    fn a_task_is_read_whole() {
        let job = job("FAILED", "256", "NonZeroExitCode");
        assert_eq!((job.id, job.reference.to_string()), (JobId(14), "9_5".into()));
        assert_eq!((job.state, job.ran.as_secs()), (JobState::Failed, 62));
        assert_eq!(job.gpus.unwrap().to_string(), "gpus=ampere:1");
        assert!(job.simple_batch && job.requeueable && !job.pinned);
    }

    #[test]
    fn only_a_script_that_ran_and_failed_counts() {
        for (state, exit, reason, failed) in [
            ("COMPLETING", "768", "NonZeroExitCode", true),
            ("COMPLETING", "9", "JobLaunchFailure", true),
            ("COMPLETING", "0:11", "RaisedSignal:11(Segmentation fault)", true),
            ("COMPLETING", "0:15", "None", false),
            ("COMPLETING", "4021", "JobLaunchFailure", false),
            ("FAILED", "0:53", "RaisedSignal:53(Real-time signal 19)", false),
            ("OUT_OF_MEMORY", "0:125", "OutOfMemory", false),
            ("CANCELLED", "1:0", "None", false),
            ("FAILED", "", "None", false),
        ] {
            assert_eq!(job(state, exit, reason).failed(), failed, "{state} {exit}");
        }
    }

    #[test]
    fn a_job_that_will_run_again_is_pending_whatever_slurm_calls_it() {
        for state in ["PENDING", "EXPEDITING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT"] {
            let job = job(state, "1:0", "NonZeroExitCode");
            assert_eq!((job.state, job.started), (JobState::Pending, None), "{state}");
        }
    }

    #[test]
    fn a_task_is_moved_just_past_its_siblings() {
        let task = JobRef { id: JobId(5), task: Some(2) };
        assert_eq!(nice_for("7-90%4|1300|50\n2|1000|50", task, true), Some(-260));
        assert_eq!(nice_for("7|1300|50\n2|1310|-260", task, false), Some(50));
        assert_eq!(nice_for("7-90|900|0\n2|1000|0", task, true), None);
        assert_eq!(nice_for("2|1000|0", task, true), None);
    }

    #[test]
    fn a_strange_line_is_an_error() {
        assert!(parse("14|9|5|FAILED").is_err());
    }

    #[test]
    fn only_dependants_that_need_success_are_stuck() {
        let task = JobRef { id: JobId(5), task: Some(2) };
        for dependency in
            ["afterok:5_*(unfulfilled)", "afterany:4,afterok:5_2(failed)", "aftercorr:5_*"]
        {
            assert!(needs_success_of(dependency, task), "{dependency}");
        }
        for dependency in ["afterany:5_*(unfulfilled)", "afterok:5_3", "afterok:55", "(null)"] {
            assert!(!needs_success_of(dependency, task), "{dependency}");
        }
    }
}
