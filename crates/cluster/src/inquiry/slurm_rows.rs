//! Turns the rows of `squeue` and `sacct` into runs.

use std::rc::Rc;

use super::{Run, State, Step, Submission};
use crate::hostlist;
use crate::units::{self, timestamp};

/// Users write some of the fields, and may put a bar or a line break in them.
pub const SEPARATOR: &str = "\x1f|\x1f";

/// Each list ends in a field that has no line break.
pub const QUEUE_FIELDS: &str = "JobID,ArrayJobID,ArrayTaskID,HetJobID,HetJobOffset,State,Reason,\
    exit_code,NodeList,BatchHost,SubmitTime,StartTime,EndTime,TimeUsed,TimeLimit,tres-alloc,\
    RestartCnt,admin_comment,Name,UserName,UserID,Account,QOS,Partition,WorkDir,Dependency,\
    StdOut,StdErr,Command,BatchFlag";
pub const ACCOUNTING_FIELDS: &str = "JobID,State,Reason,ExitCode,DerivedExitCode,NodeList,Submit,\
    Start,End,ElapsedRaw,TimelimitRaw,ReqTRES,AllocTRES,TotalCPU,TRESUsageInTot,AdminComment,JobName,User,\
    UID,Account,QOS,Partition,WorkDir,SubmitLine,JobIDRaw";

/// Before 25.11, sacct takes 128 off a higher exit code. These are what it makes of a shell's codes
/// for an abort, a bus error, a kill, a segfault and a termination, and of 255.
const OFTEN_SHORT: [i32; 6] = [6, 7, 9, 11, 15, 127];

pub struct Row<'a> {
    names: Rc<[&'a str]>,
    values: Vec<&'a str>,
}

impl<'a> Row<'a> {
    pub fn get(&self, name: &str) -> &'a str {
        self.names.iter().position(|it| *it == name).map_or("", |at| self.values[at])
    }

    pub fn text(&self, name: &str) -> Option<String> {
        let is_blank = |value: &&str| ["", "(null)", "N/A", "None", "none"].contains(value);
        Some(self.get(name)).filter(|value| !is_blank(value)).map(String::from)
    }
}

pub fn rows<'a>(mut text: &'a str, names: &'a str) -> impl Iterator<Item = Row<'a>> {
    let names: Rc<[&str]> = names.split(',').collect();
    let count = names.len();
    std::iter::from_fn(move || {
        let mut values: Vec<&str> = text.splitn(count, SEPARATOR).collect();
        let rest = *values.get(count - 1)?;
        (values[count - 1], text) = rest.split_once('\n').unwrap_or((rest, ""));
        Some(Row { names: names.clone(), values })
    })
}

pub fn state(name: &str) -> State {
    match name.split(' ').next().unwrap_or_default() {
        "FAILED" | "DEADLINE" => State::Failed,
        "OUT_OF_MEMORY" => State::OutOfMemory,
        "TIMEOUT" => State::TimedOut,
        "NODE_FAIL" | "BOOT_FAIL" => State::NodeFailed,
        "PREEMPTED" => State::Preempted,
        "CANCELLED" | "REVOKED" => State::Cancelled,
        "REQUEUED" => State::Requeued,
        "RUNNING" | "CONFIGURING" | "RESIZING" | "SIGNALING" | "STAGE_OUT" => State::Running,
        "SUSPENDED" | "STOPPED" => State::Suspended,
        "PENDING" | "EXPEDITING" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD"
        | "SPECIAL_EXIT" => State::Pending,
        "COMPLETED" => State::Completed,
        _ => State::Unknown,
    }
}

/// What both commands call by the same names.
fn common(row: &Row) -> Run {
    Run {
        state: state(row.get("State")),
        reason: row.text("Reason"),
        nodes: hostlist::expand(row.get("NodeList")).unwrap_or_default(),
        submission: Submission {
            account: row.text("Account"),
            qos: row.text("QOS"),
            partition: row.text("Partition"),
            work_dir: row.text("WorkDir"),
            stdout: row.text("StdOut"),
            stderr: row.text("StdErr"),
            ..Submission::default()
        },
        ..Run::default()
    }
}

fn name(run: &mut Run) {
    run.id = match (&run.tasks[..], run.component) {
        ([], None) => run.parent.to_string(),
        ([], Some(component)) => format!("{}+{component}", run.parent),
        ([task], _) => format!("{}_{task}", run.parent),
        _ => run.parent.to_string(),
    };
}

pub fn queued(row: &Row) -> Option<Run> {
    let mut run = common(row);
    run.number = row.get("JobID").parse().ok()?;
    run.component = row.get("HetJobOffset").parse().ok();
    run.parent =
        row.get(if run.component.is_some() { "HetJobID" } else { "ArrayJobID" }).parse().ok()?;
    if let Some(tasks) = row.text("ArrayTaskID") {
        (run.tasks, run.throttle) = units::tasks(&tasks)?;
    }
    name(&mut run);
    let status = crate::slurm::jobs::wait_status(row.get("exit_code")).unwrap_or(0).cast_signed();
    run.is_queued = true;
    run.is_completing = row.get("State") == "COMPLETING";
    if run.is_completing {
        run.state = match run.reason.as_deref() {
            Some("TimeLimit") => State::TimedOut,
            Some("OutOfMemory") => State::OutOfMemory,
            Some("NonZeroExitCode" | "JobLaunchFailure") => State::Failed,
            Some(reason) if reason.starts_with("RaisedSignal") => State::Failed,
            _ => State::Unknown,
        };
    }
    if run.state.has_ended() {
        set_exit(&mut run, status >> 8 & 0xff, status & 0x7f);
    }
    if run.state.has_ended() || run.is_completing {
        run.ended = timestamp(row.get("EndTime"));
    }
    if let Some(at) = run.nodes.iter().position(|node| node.as_str() == row.get("BatchHost")) {
        run.nodes.swap(0, at);
    }
    run.submitted = timestamp(row.get("SubmitTime"));
    if run.state == State::Pending {
        run.estimated_start = timestamp(row.get("StartTime"));
        run.nodes.clear();
    } else if !run.nodes.is_empty() || run.is_completing {
        run.started = timestamp(row.get("StartTime"));
        run.seconds = units::whole_seconds(row.get("TimeUsed")).unwrap_or(0);
    }
    run.time_limit_seconds = units::whole_seconds(row.get("TimeLimit"));
    run.resources = units::resources(row.get("tres-alloc"));
    run.restarts = row.get("RestartCnt").parse().unwrap_or(0);
    run.admin_comment = row.text("admin_comment");
    // Before 24.05, squeue makes this name up for a task with no --output.
    let made_up = format!("{}/slurm-{}.out", row.get("WorkDir"), run.number);
    for file in [&mut run.submission.stdout, &mut run.submission.stderr] {
        file.take_if(|path| *path == made_up && !run.tasks.is_empty());
    }
    run.submission = Submission {
        name: row.text("Name"),
        user: row.text("UserName"),
        uid: row.get("UserID").parse().ok(),
        dependency: row.text("Dependency"),
        command: row.text("Command"),
        is_interactive: row.get("BatchFlag") == "0",
        ..run.submission
    };
    Some(run)
}

fn set_exit(run: &mut Run, code: i32, signal: i32) {
    // Slurm's own mark of an OOM kill looks like signal 125.
    run.signal = Some(signal).filter(|signal| ![0, 125].contains(signal));
    run.exit_code = Some(code).filter(|_| signal == 0);
}

fn exit(row: &Row) -> (i32, i32) {
    let (code, signal) = row.get("ExitCode").split_once(':').unwrap_or_default();
    (code.parse().unwrap_or(0), signal.parse().unwrap_or(0))
}

/// Each step's row follows its job's.
pub fn accounted<'a>(rows: impl Iterator<Item = Row<'a>>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for row in rows {
        match row.get("JobIDRaw").split_once('.') {
            None => runs.extend(job(&row)),
            Some((number, step)) => {
                if let Some(run) = runs.last_mut().filter(|run| number.parse() == Ok(run.number)) {
                    add_step(run, step, &row);
                }
            }
        }
    }
    runs
}

fn job(row: &Row) -> Option<Run> {
    let (mut run, id) = (common(row), row.get("JobID"));
    run.number = row.get("JobIDRaw").parse().ok()?;
    run.parent = id.split(['_', '+']).next()?.parse().ok()?;
    run.component = id.split_once('+').and_then(|(_, component)| component.parse().ok());
    if let Some((_, tasks)) = id.split_once('_') {
        (run.tasks, run.throttle) = units::tasks(tasks.trim_matches(['[', ']']))?;
    }
    name(&mut run);
    if run.state.has_ended() {
        let (code, signal) = exit(row);
        // The highest of its steps' codes is printed whole.
        let is_short = row.get("DerivedExitCode") == format!("{}:0", code.saturating_add(128));
        set_exit(&mut run, if is_short && code != 0 { code + 128 } else { code }, signal);
        run.exit_may_be_higher = !is_short && OFTEN_SHORT.contains(&code);
    }
    run.cancelled_by =
        row.get("State").strip_prefix("CANCELLED by ").and_then(|uid| uid.parse().ok());
    if row.get("State") == "DEADLINE" {
        run.reason = Some("DeadLine".into());
    } else if !run.nodes.is_empty() {
        // Accounting keeps the last reason for which it waited.
        run.reason = None;
    }
    run.submitted = timestamp(row.get("Submit"));
    run.started = timestamp(row.get("Start")).filter(|_| !run.nodes.is_empty());
    run.ended = timestamp(row.get("End"));
    run.seconds = row.get("ElapsedRaw").parse().unwrap_or(0);
    run.time_limit_seconds =
        row.get("TimelimitRaw").parse().ok().map(|minutes: u32| u64::from(minutes) * 60);
    run.resources =
        units::resources(&row.text("AllocTRES").or(row.text("ReqTRES")).unwrap_or_default());
    run.usage.cpu_seconds = units::duration(row.get("TotalCPU"))
        .map(|it| it.as_secs_f64())
        .filter(|seconds| *seconds > 0.0);
    run.admin_comment = row.text("AdminComment");
    let program = row.get("SubmitLine").split(' ').next().unwrap_or_default();
    run.submission = Submission {
        name: row.text("JobName"),
        user: row.text("User"),
        uid: row.get("UID").parse().ok(),
        line: row.text("SubmitLine"),
        is_interactive: program.ends_with("srun") || program.ends_with("salloc"),
        ..run.submission
    };
    Some(run)
}

fn add_step(run: &mut Run, name: &str, row: &Row) {
    let used = |name: &str| {
        let mut items =
            row.get("TRESUsageInTot").split(',').filter_map(|item| item.split_once('='));
        units::bytes(items.find(|item| item.0 == name)?.1, 1)
    };
    let usage = &mut run.usage;
    usage.peak_memory_bytes = usage.peak_memory_bytes.max(used("mem").filter(|bytes| *bytes > 0));
    usage.gpu_percent = usage.gpu_percent.max(used("gres/gpuutil"));
    usage.gpu_memory_bytes = usage.gpu_memory_bytes.max(used("gres/gpumem"));
    if let Some(at) =
        run.nodes.iter().position(|node| name == "batch" && node.as_str() == row.get("NodeList"))
    {
        run.nodes.swap(0, at);
    }
    let (state, (code, signal)) = (state(row.get("State")), exit(row));
    // A step that a signal killed counts as cancelled, by nobody.
    let has_crashed = row.get("State") == "CANCELLED" && ![0, 15].contains(&signal);
    if state.is_failure() || has_crashed && name != "extern" {
        let (exit_code, signal) = ((code != 0).then_some(code), (signal != 0).then_some(signal));
        run.bad_steps.push(Step { name: name.into(), state, exit_code, signal });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(table: &str, names: &str) -> Vec<Run> {
        accounted(rows(&table.replace('¦', SEPARATOR), names))
    }

    #[test]
    fn a_bar_or_a_line_break_in_a_users_text_shifts_no_column() {
        let table =
            "7_[2-6:2%3]¦a|b¦sbatch --wrap x\n8|FAILED¦PENDING¦7\n9+1¦c¦srun x¦TIMEOUT¦10\n";
        let runs = read(table, "JobID,JobName,SubmitLine,State,JobIDRaw");
        assert_eq!((&runs[0].tasks, runs[0].throttle), (&vec![2, 4, 6], Some(3)));
        assert_eq!(runs[0].submission.line.as_deref(), Some("sbatch --wrap x\n8|FAILED"));
        assert_eq!((runs.len(), runs[1].id.as_str(), runs[1].state), (2, "9+1", State::TimedOut));
    }

    #[test]
    fn usage_is_that_of_the_largest_step() {
        let table = "5¦COMPLETED¦01:40.500¦¦5\n5.batch¦COMPLETED¦¦cpu=00:00:01,mem=1024¦5.batch\n\
            5.0¦OUT_OF_MEMORY¦¦gres/gpumem=4096,gres/gpuutil=150,mem=2G¦5.0\n";
        let run = &read(table, "JobID,State,TotalCPU,TRESUsageInTot,JobIDRaw")[0];
        assert_eq!(
            (run.usage.cpu_seconds, run.usage.peak_memory_bytes),
            (Some(100.5), Some(2 << 30))
        );
        assert_eq!(
            (run.usage.gpu_percent, run.bad_steps[0].state),
            (Some(150), State::OutOfMemory)
        );
    }
}
