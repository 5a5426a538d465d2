//! An array's failures, by cause and by node.

use std::collections::BTreeMap;

use cluster::inquiry::{Attempts, Run, State};
use cluster::units::task_ranges;
use model::text::{count, duration, list};
use model::{Blame, Confidence, Finding, NodeName, RuleId};
use serde::Serialize;

use super::logs::Logs;
use super::remedy::Patient;
use super::request::Request;
use super::resubmit::Change;
use super::spread::{Spread, Tally};
use super::surroundings::Surroundings;
use super::{Case, Inquest, agent, failure, words};
use crate::verdict::seen;

const MAX_LOGS: usize = 200;
const MAX_GROUPS_TOLD: usize = 5;

#[derive(Debug, Serialize)]
pub struct Array {
    pub tasks: usize,
    pub states: BTreeMap<State, usize>,
    pub causes: Vec<Cause>,
    /// Counts attempts, so also those that were requeued.
    pub nodes: BTreeMap<NodeName, Tally>,
    pub suspects: Vec<NodeName>,
}

#[derive(Debug, Serialize)]
pub struct Cause {
    pub id: RuleId,
    pub count: usize,
    /// As --array takes them.
    pub tasks: String,
    pub nodes: BTreeMap<NodeName, usize>,
}

/// The tasks that failed for one reason.
struct Group<'a> {
    finding: Finding,
    runs: Vec<&'a Run>,
    /// Of the first.
    logs: Logs,
}

impl Array {
    pub fn of(attempts: &Attempts) -> Self {
        let mut states = BTreeMap::new();
        attempts.latest.iter().for_each(|run| *states.entry(run.state).or_default() += run.size());
        let Spread { nodes, suspects, .. } = Spread::of(attempts);
        Self { tasks: states.values().sum(), states, causes: Vec::new(), nodes, suspects }
    }

    pub fn sentence(&self) -> String {
        list(
            self.states.iter().map(|(state, number)| format!("{number} {}", words::state(*state))),
            ", ",
        )
    }
}

fn indexes(runs: &[&Run]) -> Vec<u32> {
    let mut tasks: Vec<_> = runs.iter().flat_map(|run| run.tasks.iter().copied()).collect();
    tasks.sort_unstable();
    tasks
}

fn by_node(runs: &[&Run]) -> BTreeMap<NodeName, usize> {
    let mut nodes = BTreeMap::new();
    runs.iter()
        .flat_map(|run| &run.nodes)
        .for_each(|node| *nodes.entry(node.clone()).or_default() += 1);
    nodes
}

/// The largest first. Logs are taken in turn from each node and way of ending. A task whose log is
/// not read is counted with the last of its kind whose log was.
fn groups<'a>(failed: &[&'a Run], request: &Request, inquest: &Inquest) -> Vec<Group<'a>> {
    let kind = |run: &'a Run| (run.state, run.exit_code, run.signal, run.nodes.first());
    let mut seen = BTreeMap::new();
    let turn =
        |run: &&'a Run| (*seen.entry(kind(run)).and_modify(|turn| *turn += 1).or_insert(0), *run);
    let mut in_turn: Vec<(u32, &Run)> = failed.iter().map(turn).collect();
    in_turn.sort_by_key(|it| it.0);
    let runs: Vec<&Run> = in_turn.into_iter().map(|it| it.1).collect();
    let (sample, rest) = runs.split_at(runs.len().min(MAX_LOGS));
    if !rest.is_empty() {
        let why =
            anyhow::anyhow!("I read {MAX_LOGS}, and counted the rest with tasks that ended alike");
        inquest
            .gaps
            .note::<()>(&format!("the logs of {}", count(rest.len(), "failed task")), Err(why));
    }
    let (mut groups, mut of_kind) = (Vec::<Group>::new(), BTreeMap::new());
    let mut logs = Logs::of_each(sample, request, inquest).into_iter();
    for run in runs {
        let (kind, logs) = (kind(run), logs.next());
        let alike = of_kind.get(&kind).or(of_kind.get(&(kind.0, kind.1, kind.2, None))).copied();
        let at = match alike.filter(|_| logs.is_none()) {
            Some(at) => at,
            None => {
                let logs = logs.unwrap_or_default();
                let Some(finding) = failure::causes(run, &logs, inquest).into_iter().next() else {
                    continue;
                };
                groups.iter().position(|it| it.finding.id == finding.id).unwrap_or_else(|| {
                    groups.push(Group { finding, runs: Vec::new(), logs });
                    groups.len() - 1
                })
            }
        };
        of_kind.extend([(kind, at), ((kind.0, kind.1, kind.2, None), at)]);
        groups[at].runs.push(run);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.runs.len()));
    groups
}

fn headline(failed: &[&Run], attempts: &Attempts, spread: &Spread, tasks: usize) -> String {
    let (nodes, number) = (by_node(failed), failed.iter().map(|run| run.size()).sum::<usize>());
    let is_on_suspect = |run: &Run| run.nodes.iter().any(|node| spread.suspects.contains(node));
    let place = match failed.iter().filter(|run| is_on_suspect(run)).count() {
        _ if nodes.is_empty() => {
            return format!("{number} of {} failed before they started.", count(tasks, "task"));
        }
        _ if nodes.len() == 1 => {
            format!("{}on {}", if number > 1 { "all " } else { "" }, words::some(nodes.keys()))
        }
        0 => format!("on {}", count(nodes.len(), "node")),
        there => format!("{there} of them on {}", words::some(&spread.suspects)),
    };
    let mut lasted: Vec<u64> = failed.iter().map(|run| run.seconds).collect();
    lasted.sort_unstable();
    let lasted = match lasted[lasted.len() / 2] {
        ..=1 => "a second".into(),
        seconds => duration(seconds),
    };
    let others =
        |state| attempts.latest.iter().filter(|it| it.state == state && !is_on_suspect(it)).count();
    let others = match (others(State::Running), others(State::Completed)) {
        _ if spread.suspects.is_empty() => String::new(),
        (running, 0) => format!("; {running} on other nodes are running"),
        (0, completed) => format!("; {completed} on other nodes completed"),
        (running, completed) => {
            format!("; on other nodes {completed} completed and {running} are running")
        }
    };
    let each = if number > 1 { " each" } else { "" };
    format!(
        "{number} of {} failed, {place}, in about {lasted}{each}{others}.",
        count(tasks, "task")
    )
}

/// Where failures gather: the node's finding, whether it goes first, and the verdict in a sentence.
fn weigh(
    cause: &Finding,
    run: &Run,
    spread: &Spread,
    case: &Case,
    inquest: &Inquest,
) -> Option<(Finding, bool, &'static str)> {
    let was_noted = agent::notes(run).any(|(_, node)| spread.suspects.contains(&node))
        || case.facts.agent.as_ref().is_some_and(|record| record.node_at_fault);
    let log_blames_node = matches!(cause.blame, Blame::Node | Blame::Cluster);
    let log_blames_job = matches!(cause.blame, Blame::Code | Blame::Request | Blame::Environment);
    let was_taken_out =
        spread.suspects.iter().all(|node| case.facts.surroundings.was_taken_out(node));
    let is_node = was_noted
        || spread.has_enough_to_compare()
            && (log_blames_node || spread.is_interleaved || was_taken_out && !log_blames_job);
    let (id, confidence, verdict) = match (is_node, log_blames_job) {
        (true, _) => ("node/black-hole", Confidence::Likely, "This is the node, not your script."),
        (false, false) => (
            "node/black-hole",
            Confidence::Possible,
            "That may be the node, or tasks with bad input that met the only free node.",
        ),
        (false, true) => (
            "job/failures-gather",
            Confidence::Possible,
            "Their logs point at the tasks themselves, which may only have met the one free node.",
        ),
    };
    let tally = |node: &NodeName| {
        let Tally { failed, good } = spread.nodes.get(node).copied().unwrap_or_default();
        seen(inquest.scheduler.name(), &format!("{node}: {failed} failed, {good} ran"))
    };
    let Tally { failed, good } = spread.elsewhere;
    let elsewhere =
        seen(inquest.scheduler.name(), &format!("other nodes: {failed} failed, {good} ran"));
    let evidence = spread
        .suspects
        .iter()
        .map(tally)
        .chain([elsewhere])
        .chain(cause.evidence.first().cloned())
        .collect();
    let (named, all) = (words::some(&spread.suspects), list(&spread.suspects, ","));
    let whole = Run { id: inquest.array_id(run), ..run.clone() };
    let mut finding =
        inquest.finding(id, &whole, &[("node", &named), ("nodes", &all)], evidence)?;
    if is_node && log_blames_node {
        finding.cause = format!(
            "The tasks' logs show a fault of the node: {}.\n{}",
            cause.title, finding.cause
        );
    } else if is_node && spread.is_interleaved {
        finding.cause =
            format!("Tasks from among the failed ones ran well elsewhere.\n{}", finding.cause);
    }
    Some((Finding { confidence, ..finding }, is_node || !log_blames_job, verdict))
}

fn without_suspects(spread: &Spread, cause: &mut Finding) -> &'static str {
    let failing = spread.failing_nodes().len();
    if failing > 1 && failing * 2 > spread.nodes.len() {
        if cause.blame == Blame::Node {
            (cause.blame, cause.confidence) = (Blame::Unknown, Confidence::Possible);
        }
        match failing == spread.nodes.len() {
            true => "They fail on every node that they reach, so no one node is to blame.",
            false => "They fail on most nodes that they reach, so no one node is to blame.",
        }
    } else if spread.elsewhere.good == 0 {
        "No task has yet run well on another node, so there is nothing to compare with."
    } else {
        "No node fails enough more than the others to be blamed for that alone."
    }
}

/// `failed` is not empty.
pub fn examine(failed: &[&Run], attempts: &Attempts, case: &mut Case, inquest: &Inquest) {
    let (spread, mut array) = (Spread::of(attempts), Array::of(attempts));
    let request = Request::of(failed[0], inquest);
    let mut groups = groups(failed, &request, inquest);
    let Some(largest) = groups.first() else { return };
    let nodes =
        if spread.suspects.is_empty() { spread.failing_nodes() } else { spread.suspects.clone() };
    case.facts.surroundings = Surroundings::around(largest.runs[0], &nodes, inquest);

    let is_there = |run: &&Run| run.nodes.iter().any(|node| spread.suspects.contains(node));
    let there: Vec<&Run> = failed.iter().copied().filter(is_there).collect();
    case.facts.agent = there.first().and_then(|run| agent::record(run, inquest));
    let chief = groups.iter().max_by_key(|it| it.runs.iter().copied().filter(is_there).count());
    let weighed = there
        .first()
        .zip(chief)
        .and_then(|(run, chief)| weigh(&chief.finding, run, &spread, case, inquest));
    let verdict = weighed
        .as_ref()
        .map_or_else(|| without_suspects(&spread, &mut groups[0].finding), |it| it.2);
    let goes_first = weighed.as_ref().is_some_and(|it| it.1);
    case.say(format!("{} {verdict}", headline(failed, attempts, &spread, array.tasks)));

    let is_mixed = groups.len() > 1;
    for (rank, Group { mut finding, runs, logs }) in groups.into_iter().enumerate() {
        let (tasks, nodes) = (indexes(&runs), by_node(&runs));
        let ranges = task_ranges(&tasks, true);
        if is_mixed && rank < MAX_GROUPS_TOLD {
            let (number, nodes) = (count(tasks.len(), "task"), words::some(nodes.keys()));
            case.say(format!(
                "- {number} ({}) on {nodes}: {}",
                words::some(&ranges),
                finding.title
            ));
        }
        array.causes.push(Cause {
            id: finding.id.clone(),
            count: tasks.len(),
            tasks: ranges.join(","),
            nodes,
        });
        let run = runs.iter().max_by_key(|it| it.usage.peak_memory_bytes).unwrap_or(&failed[0]);
        let (patient, steps) = (Patient { run, request: &request, tasks }, finding.fix.clone());
        if rank < MAX_GROUPS_TOLD && !(goes_first && runs.iter().all(is_there)) {
            let is_one_node = finding.blame != Blame::Node || array.causes[rank].nodes.len() == 1;
            let mut command = is_one_node.then(|| patient.advise(&mut finding, inquest)).flatten();
            if finding.fix == steps {
                let purpose = "Once that is mended, submit only those tasks again";
                command =
                    patient.resubmit(&mut finding, usize::MAX, Change::default(), purpose, inquest);
            }
            case.facts.resubmit = case.facts.resubmit.take().or(command.filter(|_| rank == 0));
        }
        case.findings.push(finding);
        case.keep(logs);
    }
    if let Some((mut finding, ..)) = weighed {
        let patient = Patient { run: there[0], request: &request, tasks: indexes(&there) };
        let command = patient.elsewhere(&mut finding, spread.suspects.clone(), inquest);
        if goes_first {
            case.facts.resubmit = command;
        }
        case.findings.insert(usize::from(!goes_first), finding);
        case.findings.extend(agent::findings(there[0], case.facts.agent.as_ref(), inquest));
    }
    (case.facts.array, case.script) = (Some(array), request.script);
}
