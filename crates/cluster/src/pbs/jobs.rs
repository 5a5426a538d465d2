//! PBS's job ids as numbers, and what `qstat -f` says of a job's time.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use model::{JobId, JobRef};

use super::records::Record;
use crate::Tenancy;
use crate::units::duration;

/// Above any sequence number. A subjob has none of its own, so its index, plus 1, goes in front.
const SUBJOB: u64 = 1_000_000_000_000;

/// `1234.server`, `1234[7].server`, or `1234-7.server` from an old Torque.
pub fn number(id: &str) -> Option<JobId> {
    let own = id.split('.').next()?;
    let (sequence, place) = match own.split_once(['[', '-']) {
        Some((sequence, index)) => {
            (sequence, index.trim_end_matches(']').parse::<u32>().ok()?.checked_add(1)?)
        }
        None => (own, 0),
    };
    let sequence = sequence.parse::<u64>().ok().filter(|it| *it < SUBJOB)?;
    // The store's numbers are signed.
    let number = u64::from(place).checked_mul(SUBJOB)?.checked_add(sequence)?;
    i64::try_from(number).is_ok().then_some(JobId(number))
}

pub fn reference(job: JobId) -> JobRef {
    JobRef { id: JobId(job.0 % SUBJOB), task: ((job.0 / SUBJOB) as u32).checked_sub(1) }
}

/// As qstat takes it.
pub fn id(job: JobId) -> String {
    let JobRef { id, task } = reference(job);
    task.map_or(id.to_string(), |index| format!("{id}[{index}]"))
}

/// The time used is pbs_mom's to report, and stands still when that hangs. So this goes by the
/// start, or by the last change of a job that was suspended on the way.
pub fn tenancy(job: Record) -> Tenancy {
    let time = |key| -> Option<Timestamp> {
        let time = DateTime::strptime("%a %b %e %H:%M:%S %Y", job.get(key)?).ok()?;
        Offset::UTC.to_timestamp(time).ok()
    };
    let due_to_end = || {
        let limit = duration(job.get("Resource_List.walltime")?)?;
        let by_start = time("stime").or(time("start_time"))?.checked_add(limit).ok()?;
        let used = job.get("resources_used.walltime").and_then(duration);
        let left = used.and_then(|used| limit.checked_sub(used)).filter(|it| !it.is_zero());
        let by_change = left.and_then(|left| time("mtime")?.checked_add(left).ok());
        Some(by_start.max(by_change.unwrap_or(by_start)))
    };
    match job.get("job_state") {
        Some("R" | "E") => Tenancy::Here { due_to_end: due_to_end() },
        Some("S" | "U" | "T") => Tenancy::Here { due_to_end: None },
        _ => Tenancy::Over,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_becomes_a_number_and_back() {
        for (given, back) in
            [("12.head-1.org", "12"), ("12[0].head", "12[0]"), ("12-7.head", "12[7]")]
        {
            assert_eq!(id(number(given).unwrap()), back);
        }
        for odd in ["", "12[].head", "x.head", "-f", "1000000000000", "1[4000000000]"] {
            assert_eq!(number(odd), None, "{odd}");
        }
    }

    #[test]
    fn a_job_is_due_by_its_start_unless_it_lost_time() {
        let due = |state: &str, used: &str, changed: &str| {
            let text = format!(
                "Job Id: 7.head\n    resources_used.walltime = {used}\n    job_state = {state}\n    \
                 mtime = Tue Dec  1 {changed} 2026\n    Resource_List.walltime = 02:00:00\n    \
                 stime = Tue Dec  1 10:00:00 2026\n    Variable_List = A=\n    job_state = F\n"
            );
            match tenancy(Record::all(&text)[0]) {
                Tenancy::Here { due_to_end } => {
                    due_to_end.map_or("never".into(), |it| it.to_string())
                }
                Tenancy::Over => "over".into(),
            }
        };
        assert_eq!(due("R", "00:30:00", "10:00:00"), "2026-12-01T12:00:00Z");
        assert_eq!(due("E", "05:00:00", "15:00:00"), "2026-12-01T12:00:00Z");
        assert_eq!(due("R", "00:30:00", "14:00:00"), "2026-12-01T15:30:00Z");
        assert_eq!([due("S", "1", "10:00:00"), due("C", "1", "10:00:00")], ["never", "over"]);
    }
}
