//! Reads the arguments that pbs_mom gives to the prologue and the epilogue.

use model::{JobId, Uid};

use super::jobs;
use super::records::resource;
use crate::units::duration;
use crate::{Ending, JobEnd, JobStart};

/// Their places, the same in both families.
const ID: usize = 0;
const USER: usize = 1;
const ASKED: usize = 5;
const USED: usize = 6;
const EXIT_STATUS: usize = 9;
/// pbs_mom adds this to the number of the signal that ended a job.
const SIGNALLED: i32 = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("argument {} is not {}; pass on all that pbs_mom gives, after --", .0 + 1, .1)]
pub struct BadArgument(usize, &'static str);

fn job_id(arguments: &[String]) -> Result<JobId, BadArgument> {
    arguments.get(ID).and_then(|it| jobs::number(it)).ok_or(BadArgument(ID, "a PBS job's id"))
}

/// With no user, isolation leaves the job alone: its cgroup is PBS's.
pub fn job_start(arguments: &[String]) -> Result<JobStart, BadArgument> {
    Ok(JobStart { job: job_id(arguments)?, user: None, gpus: Vec::new() })
}

pub fn job_end(arguments: &[String]) -> Result<JobEnd, BadArgument> {
    let job = job_id(arguments)?;
    let status = arguments.get(EXIT_STATUS).and_then(|it| it.parse::<i32>().ok());
    let status = status.ok_or(BadArgument(EXIT_STATUS, "an exit status"))?;
    let ending = match status {
        0 => Ending::Clean,
        _ if spans_nodes(&arguments[ASKED]) => Ending::Unrelated,
        // pbs_mom could not start it. The other codes below 0 are limits, reruns and hooks.
        -3..SIGNALLED => Ending::Failed,
        // SIGHUP, SIGINT, SIGKILL and SIGTERM: qdel, a limit, or the OOM killer.
        SIGNALLED.. if ![1, 2, 9, 15].contains(&(status - SIGNALLED)) => Ending::Failed,
        _ => Ending::Unrelated,
    };
    let user = nix::unistd::User::from_name(&arguments[USER]).ok().flatten();
    let wait_status = if status < SIGNALLED { status << 8 } else { status & 0x7f };
    Ok(JobEnd {
        job,
        user: user.map(|user| Uid(user.uid.as_raw())),
        ending,
        ran: resource(&arguments[USED], "walltime").and_then(duration),
        wait_status: wait_status.try_into().ok(),
    })
}

/// PBS Pro counts chunks in `nodect`. Torque has `nodes=2:ppn=8` or `nodes=a+b`.
fn spans_nodes(asked: &str) -> bool {
    let is_many =
        |text: &str| text.split(':').next().and_then(|it| it.parse::<u32>().ok()) > Some(1);
    let mut counts = ["nodect", "nodes"].into_iter().filter_map(|key| resource(asked, key));
    counts.any(|it| is_many(it) || it.contains('+'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(asked: &str, status: &str) -> Result<JobEnd, BadArgument> {
        let used = "cput=00:00:01,mem=4kb,walltime=00:01:05";
        job_end(
            &["7.head", "root", "root", "a", "9", asked, used, "q", "", status].map(String::from),
        )
    }

    #[test]
    fn only_a_failure_of_its_own_on_one_node_is_a_failure() {
        for (asked, statuses, ending) in [
            ("ncpus=1,nodect=1", "0", Ending::Clean),
            ("ncpus=1,nodect=1", "1 255 267 -1 -3", Ending::Failed),
            ("neednodes=1:ppn=4,nodes=1:ppn=4", "1", Ending::Failed),
            ("nodect=1", "265 271 -11 -27 -29", Ending::Unrelated),
            ("nodect=2", "1", Ending::Unrelated),
            ("nodes=2:ppn=4", "1", Ending::Unrelated),
            ("nodes=a:ppn=4+b", "1", Ending::Unrelated),
        ] {
            for status in statuses.split(' ') {
                assert_eq!(end(asked, status).unwrap().ending, ending, "{asked} {status}");
            }
        }
    }

    #[test]
    fn the_time_the_user_and_the_status_come_through() {
        let ended = end("", "3").unwrap();
        assert_eq!((ended.ran.unwrap().as_secs(), ended.user), (65, Some(Uid(0))));
        assert_eq!(
            ["3", "267", "-1"].map(|it| end("", it).unwrap().wait_status),
            [Some(768), Some(11), None]
        );
        assert!(end("", "x").unwrap_err().to_string().starts_with("argument 10 is not an exit"));
        assert!(job_end(&["7.head".into()]).is_err());
    }
}
