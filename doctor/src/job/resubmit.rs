//! The command that submits a job, or some of an array's tasks, again.

use std::path::Path;

use cluster::inquiry::Run;
use cluster::units::{task_ranges, tasks};
use model::NodeName;
use model::text::{list, one_line, shell_word};

use super::Inquest;
use super::request::Request;
use super::scheduler::Scheduler;

/// These were about the first submission alone.
const LEFT_OUT: [&str; 5] = ["begin", "chdir", "dependency", "hold", "wait"];
const MAX_QSUB_COMMANDS: usize = 5;

/// What is to be different this time.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Rising.
    pub tasks: Vec<u32>,
    pub exclude: Vec<NodeName>,
    /// An option's long name in Slurm, or a resource's in PBS, and its value.
    pub setting: Option<(&'static str, String)>,
}

pub struct Resubmission {
    /// For a finding's fix.
    pub step: String,
    /// `None` if the first command is not known exactly.
    pub command: Option<String>,
}

pub fn plan(
    run: &Run,
    request: &Request,
    change: &Change,
    purpose: &str,
    inquest: &Inquest,
) -> Resubmission {
    let (command, options) = match &inquest.scheduler {
        Scheduler::Slurm(_) => sbatch(run, request, change, inquest),
        Scheduler::Pbs(pbs) => qsub(run, request, change, pbs.pro_version.is_some()),
    };
    let is_here = |dir: &&str| std::env::current_dir().is_ok_and(|here| here == Path::new(dir));
    let dir = run.submission.work_dir.as_deref().filter(|dir| !is_here(dir));
    let cd = dir.map(|dir| format!("cd {} && ", shell_word(dir))).unwrap_or_default();
    // What would not be shown as it is cannot be copied.
    let is_shown = |it: &String| !it.contains('`') && one_line(it, usize::MAX) == *it;
    let command = command.filter(|_| request.can_repeat).map(|it| cd + &it).filter(is_shown);
    let uses = |name: &&str| request.script.as_ref().is_some_and(|it| it.text.contains(name));
    let counted = ["SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_TASK_MAX", "SLURM_ARRAY_TASK_MIN"]
        .into_iter()
        .find(uses);
    let caveat = match counted.filter(|_| !change.tasks.is_empty()) {
        Some(name) => {
            format!(" The script uses {name}, which will differ, so first put its old value there.")
        }
        None if request.operands.len() > 2 => {
            " Check the script's arguments, whose quotes Slurm does not keep.".into()
        }
        None => String::new(),
    };
    let step = match &command {
        Some(command) => format!("{purpose}.{caveat} `{command}`"),
        None => format!(
            "{purpose}.{caveat} Repeat your command with these options before the script's name: `{options}`"
        ),
    };
    Resubmission { step, command }
}

/// The whole command, and the options that are new in it.
fn sbatch(
    run: &Run,
    request: &Request,
    change: &Change,
    inquest: &Inquest,
) -> (Option<String>, String) {
    // These show what `scontrol update` or an SBATCH_ variable set.
    let slurm = inquest.scheduler.slurm().filter(|_| run.is_queued);
    let details = slurm.and_then(|slurm| slurm.details(&run.id).ok()).unwrap_or_default();
    let mut new: Vec<(&str, String)> = Vec::new();
    if !change.tasks.is_empty() {
        let throttle = run.throttle.or_else(|| details.get("ArrayTaskThrottle")?.parse().ok());
        let throttle = throttle.filter(|it| *it > 0).or_else(|| tasks(request.value("array")?)?.1);
        let throttle = throttle.map(|it| format!("%{it}")).unwrap_or_default();
        new.push(("array", list(task_ranges(&change.tasks, true), ",") + &throttle));
    }
    if !change.exclude.is_empty() {
        let before = details.get("ExcNodeList").map(String::as_str).filter(|it| *it != "(null)");
        let before = before.or(request.value("exclude")).filter(|it| !it.contains('/'));
        let known = cluster::hostlist::expand(before.unwrap_or_default()).unwrap_or_default();
        let added =
            change.exclude.iter().filter(|node| !known.contains(node)).map(NodeName::as_str);
        new.push(("exclude", list(before.into_iter().chain(added), ",")));
    }
    new.extend(change.setting.clone());
    let is_kept = |name: &str| {
        let conflicts = name == "nodelist" && !change.exclude.is_empty();
        !conflicts && !LEFT_OUT.contains(&name) && new.iter().all(|it| it.0 != name)
    };
    let options =
        list(new.iter().map(|(name, value)| shell_word(&format!("--{name}={value}"))), " ");
    let kept = request.options.iter().filter(|it| is_kept(&it.name)).flat_map(|it| &it.words);
    let rest = list(kept.chain(&request.operands).map(|word| shell_word(word)), " ");
    let names_nodes = request.directives.iter().any(|it| it.name == "nodelist");
    let is_possible = run.component.is_none() && (change.exclude.is_empty() || !names_nodes);
    (is_possible.then(|| format!("sbatch {options} {rest}")), options)
}

/// PBS Pro takes one range, of two indexes or more, and neither PBS can exclude a node.
fn qsub(run: &Run, request: &Request, change: &Change, is_pro: bool) -> (Option<String>, String) {
    let throttle = run.throttle.map(|it| format!("%{it}")).unwrap_or_default();
    let ranges = task_ranges(&change.tasks, is_pro);
    let one_range = |range: &String| match range.parse::<u32>() {
        Ok(task) => format!("-J {task}-{}:2", u64::from(task) + 1),
        Err(_) => format!("-J {range}{throttle}"),
    };
    let arrays = match is_pro {
        _ if ranges.is_empty() => vec![String::new()],
        true => ranges.iter().map(one_range).collect(),
        false => vec![format!("-t {}{throttle}", list(&ranges, ","))],
    };
    let setting = change
        .setting
        .as_ref()
        .map(|(name, value)| format!("-l {name}={value}"))
        .unwrap_or_default();
    let line = run.submission.line.as_deref().unwrap_or_default();
    let (mut kept, mut words) = (Vec::new(), line.split(' ').skip(1));
    while let Some(word) = words.next() {
        match word {
            "-J" | "-t" => drop(words.next()),
            _ if word.starts_with("-J") || word.starts_with("-t") => {}
            _ => kept.push(shell_word(word)),
        }
    }
    kept.truncate(kept.len().saturating_sub(request.operands.len()));
    let script = list(request.operands.iter().map(|word| shell_word(word)), " ");
    // The later of two values for a resource stands.
    let command = |array| {
        one_line(&format!("qsub {} {array} {setting} {script}", kept.join(" ")), usize::MAX)
    };
    let commands =
        (arrays.len() <= MAX_QSUB_COMMANDS).then(|| list(arrays.iter().map(command), " && "));
    (commands, format!("{} {setting}", arrays.join(", then ")).trim().into())
}
