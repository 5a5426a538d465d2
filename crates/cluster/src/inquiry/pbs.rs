//! Asks PBS Pro, OpenPBS or Torque about jobs, through the listings of `qstat -f` and `pbsnodes`.

use std::collections::BTreeMap;
use std::process::Command;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use model::NodeName;

use super::{Ask, NodeState, Run, State, Submission, Usage};
use crate::units;
use crate::{Error, Result};

const UNKNOWN_JOB: &str = "Unknown Job Id";
const NO_HISTORY: &str = "not configured to maintain job history";
const MAX_JOBS_LISTED: usize = 200;

pub struct Pbs {
    ask: Ask,
    /// Of PBS Pro or OpenPBS. Torque gives other meanings to `-x` and to negative exit statuses.
    pub pro_version: Option<String>,
}

struct Attributes<'a> {
    title: &'a str,
    values: BTreeMap<&'a str, String>,
}

impl Attributes<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(String::from)
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    fn time(&self, names: &[&str]) -> Option<Timestamp> {
        let text = names.iter().find_map(|name| self.get(name))?;
        let words = text.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
        let time = DateTime::strptime("%b %d %H:%M:%S %Y", words).ok();
        time.and_then(|time| Some(time.to_zoned_datetime(TimeZone::system()).ok()?.timestamp()))
            .or(units::timestamp(text))
    }
}

/// A title at the margin, then indented `name = value` lines. A tab continues a value.
fn records(text: &str) -> Vec<Attributes<'_>> {
    let (mut records, mut last) = (Vec::<Attributes>::new(), "");
    for line in text.lines().filter(|line| !line.is_empty()) {
        match (records.last_mut(), line.strip_prefix('\t')) {
            (Some(record), Some(more)) => record.values.entry(last).or_default().push_str(more),
            (Some(record), None) if line.starts_with(' ') => {
                let (name, value) = line.trim_start().split_once(" = ").unwrap_or_default();
                record.values.insert(name, value.into());
                last = name;
            }
            _ => records.push(Attributes { title: line.trim(), values: BTreeMap::new() }),
        }
    }
    records
}

impl Pbs {
    pub fn new(ask: Ask) -> Self {
        let mut pbs = Self { ask, pro_version: None };
        let version = pbs.run("qstat", &["--version"]).unwrap_or_default();
        pbs.pro_version = version.trim().strip_prefix("pbs_version = ").map(String::from);
        pbs
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(program);
        command.args(arguments);
        (self.ask)(command)
    }

    fn with_history(&self, program: &str, arguments: &[&str]) -> Result<String> {
        if self.pro_version.is_none() {
            return self.run(program, arguments);
        }
        match self.run(program, &[&["-x"], arguments].concat()) {
            Err(Error::Refused(why)) if why.contains(NO_HISTORY) => self.run(program, arguments),
            text => text,
        }
    }

    /// With an array's subjobs. Empty if the server has forgotten the job.
    pub fn jobs(&self, ids: &[&str]) -> Result<Vec<Run>> {
        let text = match self.with_history("qstat", &[&["-f", "-t"], ids].concat()) {
            Err(Error::Refused(why)) if why.contains(UNKNOWN_JOB) => return Ok(Vec::new()),
            text => text?,
        };
        let records = records(&text);
        let (arrays, jobs): (Vec<_>, Vec<_>) =
            records.iter().partition(|it| it.title.contains("[]"));
        let mut runs: Vec<Run> = jobs.into_iter().filter_map(|it| self.read(it)).collect();
        for array in arrays.into_iter().filter_map(|it| self.read(it)) {
            let mut subjobs = runs.iter_mut().filter(|run| run.parent == array.parent).peekable();
            if subjobs.peek().is_none() {
                runs.push(array);
                continue;
            }
            // The scheduler leaves its comment on the array.
            for run in subjobs {
                run.throttle = array.throttle;
                run.reason = run
                    .reason
                    .take()
                    .or(array.reason.clone().filter(|_| run.state == State::Pending));
            }
        }
        Ok(runs)
    }

    pub fn latest_jobs_of(&self, user: &str) -> Result<Vec<Run>> {
        let ids = self.with_history("qselect", &["-u", user])?;
        let ids: Vec<&str> = ids.split_whitespace().rev().take(MAX_JOBS_LISTED).collect();
        if ids.is_empty() { Ok(Vec::new()) } else { self.jobs(&ids) }
    }

    pub fn nodes(&self, nodes: &[NodeName]) -> Result<Vec<NodeState>> {
        let names: Vec<&str> = nodes.iter().map(NodeName::as_str).collect();
        let node = |record: &Attributes| {
            Some(NodeState {
                name: record.title.parse().ok()?,
                state: record.text("state")?.to_lowercase(),
                reason: record.text("comment").or(record.text("note")),
                since: record.time(&["last_state_change_time"]),
                version: record.text("pbs_version"),
                memory_bytes: record
                    .get("resources_available.mem")
                    .and_then(|it| units::bytes(it, 1)),
            })
        };
        Ok(records(&self.run("pbsnodes", &names)?).iter().filter_map(node).collect())
    }

    fn read(&self, job: &Attributes) -> Option<Run> {
        let id = job.title.strip_prefix("Job Id:")?.trim();
        let parent = id.split(['.', '[']).next()?.parse().ok()?;
        let task = id.split_once('[').and_then(|it| it.1.split(']').next()?.parse().ok());
        let range = job.get("job_array_request").and_then(units::tasks);
        let mut nodes = Vec::new();
        for host in job.get("exec_host").unwrap_or_default().split('+') {
            let node = host.split('/').next().and_then(|name| name.parse().ok());
            nodes.extend(node.filter(|node| !nodes.contains(node)));
        }
        let memory = |name| units::bytes(job.get(name)?, 1);
        let resources = [
            ("cpu", job.number("Resource_List.ncpus").or(cores(job.get("exec_host")))),
            ("node", job.number("Resource_List.nodect")),
            ("gres/gpu", job.number("Resource_List.ngpus")),
            ("mem", memory("Resource_List.mem").map(|bytes| bytes >> 20)),
        ];
        let mut run = Run {
            id: id.into(),
            parent,
            number: parent,
            tasks: task.into_iter().collect(),
            throttle: job.number("max_run_subjobs").or(range.and_then(|it| it.1)),
            is_queued: true,
            is_completing: job.get("job_state") == Some("E"),
            reason: job.text("comment"),
            submitted: job.time(&["ctime"]),
            started: job.time(&["stime", "start_time"]).filter(|_| !nodes.is_empty()),
            estimated_start: job.time(&["estimated.start_time"]),
            nodes,
            seconds: job.get("resources_used.walltime").and_then(units::whole_seconds).unwrap_or(0),
            time_limit_seconds: job.get("Resource_List.walltime").and_then(units::whole_seconds),
            resources: resources.into_iter().filter_map(|it| Some((it.0.into(), it.1?))).collect(),
            usage: Usage {
                cpu_seconds: job
                    .get("resources_used.cput")
                    .and_then(units::duration)
                    .map(|it| it.as_secs_f64()),
                peak_memory_bytes: memory("resources_used.mem").filter(|bytes| *bytes > 0),
                ..Usage::default()
            },
            restarts: job
                .number("run_count")
                .or(job.number("start_count"))
                .unwrap_or(0u32)
                .saturating_sub(1),
            submission: submission(job),
            ..Run::default()
        };
        self.set_state(&mut run, job);
        Some(run)
    }

    fn set_state(&self, run: &mut Run, job: &Attributes) {
        let status: Option<i32> = job.number("Exit_status").or(job.number("exit_status"));
        let is_out_of_time = run.time_limit_seconds.is_some_and(|limit| run.seconds >= limit);
        let was_deleted = run
            .reason
            .as_ref()
            .is_some_and(|it| it.contains("and terminated") || it.contains("deleted"));
        let letter = job.get("job_state").unwrap_or_default();
        run.state = match (letter, status, self.pro_version.is_some()) {
            ("Q" | "H" | "W" | "T", ..) => State::Pending,
            ("R" | "B", ..) => State::Running,
            ("S" | "U", ..) => State::Suspended,
            ("F" | "C", None, _) if run.started.is_none() && run.tasks.is_empty() => {
                State::Cancelled
            }
            // Without job history, the array's end is all that is kept of a subjob.
            (_, None, _) => State::Unknown,
            (_, Some(0), _) => State::Completed,
            (_, Some(-29), true) | (_, Some(-11), false) => State::TimedOut,
            (_, Some(-27 | -26), true) | (_, Some(-10), false) => State::OutOfMemory,
            (_, Some(-14 | -20), true) => State::NodeFailed,
            (_, Some(265 | 271), _) if is_out_of_time => State::TimedOut,
            _ if was_deleted => State::Cancelled,
            _ => State::Failed,
        };
        if run.state.has_ended() || run.is_completing {
            run.ended = job.time(&["obittime", "comp_time", "mtime"]);
            run.signal = status.filter(|status| *status > 256).map(|status| status - 256);
            run.exit_code = status.filter(|_| run.signal.is_none());
        } else if let Some(start) =
            run.started.filter(|_| run.state == State::Running && run.restarts == 0)
        {
            // A dead node reports nothing, so the walltime used stops rising.
            let since_start = Timestamp::now().duration_since(start).as_secs();
            run.seconds = run.seconds.max(since_start.try_into().unwrap_or(0));
        }
        let hold = match letter {
            "H" => Some(format!("Hold_Types = {}", job.get("Hold_Types").unwrap_or("s"))),
            "W" => job.get("Execution_Time").map(|time| format!("Execution_Time = {time}")),
            _ => None,
        };
        run.reason = run.reason.take().or(hold);
    }
}

/// From Torque's `n1/0-3,6+n2/0`.
fn cores(exec_host: Option<&str>) -> Option<u64> {
    let count = |host: &str| Some(units::tasks(host.split_once('/')?.1)?.0.len() as u64);
    exec_host?.split('+').map(count).sum()
}

fn submission(job: &Attributes) -> Submission {
    let path = |name| Some(job.get(name)?.split_once(':')?.1.to_owned());
    let mut variables = job.get("Variable_List").unwrap_or_default().split(',');
    let arguments = job.get("Submit_arguments").or(job.get("submit_args"));
    let join = job.get("Join_Path");
    Submission {
        name: job.text("Job_Name"),
        user: job.get("Job_Owner").and_then(|owner| owner.split('@').next()).map(String::from),
        account: job.text("Account_Name"),
        partition: job.text("queue"),
        work_dir: variables.find_map(|it| it.strip_prefix("PBS_O_WORKDIR=")).map(String::from),
        dependency: job.text("depend"),
        stdout: path("Output_Path").filter(|_| join != Some("eo")),
        stderr: path("Error_Path").filter(|_| join != Some("oe")),
        line: arguments.map(|arguments| format!("qsub {arguments}")),
        is_interactive: job.get("interactive").is_some(),
        ..Submission::default()
    }
}
