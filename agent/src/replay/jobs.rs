//! Replays accounting data through the policy, with the history standing in for the scheduler.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::time::Duration;

use anyhow::{Result, ensure};
use cluster::slurm::sacct::{Reader, Run};
use cluster::{
    Canary, CanaryState, Capabilities, Drain, Ending, Fence, FenceKind, Job, JobEnd, JobState, Node,
};
use jiff::Timestamp;
use model::text::count;
use model::{Action, Evidence, JobId, JobRef, NodeName, Uid};

use super::{Replay, Replayed};
use crate::condition::Condition;
use crate::config::{Config, Mode};
use crate::ids;
use crate::policy::{
    self, Answer, Context, Fitness, Outcome, Policy, SetUp, Settings, Sighting, Step,
};

/// Far more than one trial takes.
const MAX_STEPS: usize = 50;
const MAX_EVIDENCE: usize = 3;

/// How many of an array's tasks, or of a user's plain jobs, failed at once, and how many did not.
type Fates<'a> = HashMap<&'a str, (usize, usize)>;

fn owner(run: &Run) -> &str {
    run.array().or(run.user.as_deref()).unwrap_or_default()
}

pub fn play(
    config: &Config,
    source: &str,
    input: Box<dyn Read>,
    replay: &mut Replay,
) -> Result<()> {
    let mut reader = Reader::default();
    catalog::lines::for_each(input, |number, line| reader.read_line(number, line))?;
    let table = reader.finish()?;
    let left_out = [
        (table.remarks.multi_node, "ran on several nodes"),
        (table.remarks.cut_nodes, "had the node's name cut short; use `sacct -P`"),
    ];
    let left_out = left_out.iter().filter(|(jobs, _)| *jobs > 0);
    let left_out: Vec<_> = left_out
        .map(|(jobs, why)| format!("Left out: {} that {why}.", count(*jobs, "job")))
        .collect();
    ensure!(
        !table.runs.is_empty(),
        "{}",
        format!("it has no job that ran on one named node. {}", left_out.join(" ")).trim_end()
    );
    let quick = config.checks.black_hole.quick.0;
    let fails = |run: &Run| run.state == "FAILED" && run.elapsed.is_none_or(|ran| ran < quick);
    let lives = |run: &Run| {
        run.elapsed
            .map_or(["COMPLETED", "RUNNING", "TIMEOUT"].contains(&run.state), |ran| ran >= quick)
    };
    let everywhere = fates(&table.runs, fails);
    let mut nodes: BTreeMap<&NodeName, Vec<&Run>> = BTreeMap::new();
    table.runs.iter().for_each(|run| nodes.entry(&run.node).or_default().push(run));

    replay.notes.push(format!(
        "{source}: {} on {}. A canary is taken to fail where the failures went on, and like jobs lived elsewhere.",
        count(table.runs.len(), "job"),
        count(nodes.len(), "node"),
    ));
    replay.notes.extend(left_out);
    if table.runs.iter().any(|run| run.state == "FAILED" && run.elapsed.is_none()) {
        replay.notes.push("A failure with no Elapsed is taken to have been quick.".into());
    }
    if table.remarks.unreadable > 0 {
        replay
            .notes
            .push(format!("{} could not be read.", count(table.remarks.unreadable, "line")));
    }
    let mut config = config.clone();
    (config.drain.mode, config.drain.requeue) = (Mode::Enforce, false);
    for (node, runs) in nodes {
        let here = fates(runs.iter().copied(), fails);
        let lives_elsewhere = |run: &&Run| {
            let [all, own] =
                [&everywhere, &here].map(|it| it.get(owner(run)).copied().unwrap_or_default());
            let (failed, lived) = (all.0 - own.0, all.1 - own.1);
            lived >= 2 && failed * 4 <= lived
        };
        let settings = Settings::new(node.clone(), &config, Capabilities::CANARY);
        let mut stage = Stage::new(&settings);
        let (mut drains, mut holds) = (Vec::new(), Vec::new());
        // Each spell is a run of failures, up to and with the job that ended it.
        for spell in runs.split_inclusive(|run| lives(run) || run.state == "COMPLETED") {
            let failures: Vec<&Run> = spell.iter().copied().filter(|run| fails(run)).collect();
            let vouched = failures.iter().copied().filter(lives_elsewhere).count();
            stage.canary_fails = failures.len() > settings.failures && vouched * 2 > failures.len();
            let mut failed = 0;
            for run in spell {
                failed += usize::from(fails(run));
                let held = stage.job_ends(run, fails(run), lives(run));
                if stage.node.drain != Drain::No {
                    drains.push((*run, failures.len(), failures.len() - failed));
                    stage = Stage::new(&settings);
                    break;
                }
                holds.extend(held.then_some(*run));
            }
        }
        let evidence = |runs: &mut dyn Iterator<Item = &Run>, verb: &str| {
            let seen = |run: &Run| Evidence {
                source: source.into(),
                line: run.line,
                text: format!("{verb} after job {}", run.id),
            };
            runs.take(MAX_EVIDENCE).map(seen).collect()
        };
        let mut report = |id, action, evidence, count: usize, outcome| {
            let finding = Condition { id, action, evidence }.into_finding(node);
            replay.findings.push(Replayed {
                finding,
                node: Some(node.to_string()),
                count: count as u64,
                outcome,
            });
        };
        if !drains.is_empty() {
            let (failed, spared) =
                drains.iter().fold((0, 0), |sum, it| (sum.0 + it.1, sum.1 + it.2));
            let outcome = format!(
                "Would drain the node {}, sparing {spared} of {}.",
                count(drains.len(), "time"),
                count(failed, "failed job")
            );
            report(
                ids::BLACK_HOLE,
                Action::Drain,
                evidence(&mut drains.iter().map(|it| it.0), "drained"),
                failed,
                outcome,
            );
        }
        if !holds.is_empty() {
            let outcome = format!(
                "Would hold the node {} for a canary, and let it go.",
                count(holds.len(), "time")
            );
            let failed = runs.iter().filter(|run| fails(run)).count();
            report(
                ids::QUICK_FAILURES,
                Action::None,
                evidence(&mut holds.iter().copied(), "held"),
                failed,
                outcome,
            );
        }
    }
    Ok(())
}

fn fates<'a>(runs: impl IntoIterator<Item = &'a Run>, fails: impl Fn(&Run) -> bool) -> Fates<'a> {
    let mut fates = Fates::new();
    for run in runs {
        let (failed, lived) = fates.entry(owner(run)).or_default();
        *if fails(run) { failed } else { lived } += 1;
    }
    fates
}

/// One node's policy, and the scheduler that it believes it talks to.
struct Stage<'a> {
    settings: &'a Settings,
    policy: Policy,
    node: Node,
    now: Timestamp,
    canary_fails: bool,
    /// Those that the policy has yet to look up.
    failed: Vec<Job>,
    jobs: u32,
    /// Numbers for the names of users and arrays.
    numbers: HashMap<String, u32>,
}

impl<'a> Stage<'a> {
    fn new(settings: &'a Settings) -> Self {
        let (policy, node, now) = (Policy::default(), Node::default(), Timestamp::UNIX_EPOCH);
        Self {
            settings,
            policy,
            node,
            now,
            canary_fails: false,
            failed: Vec::new(),
            jobs: 0,
            numbers: HashMap::new(),
        }
    }

    fn with_policy<T>(&mut self, work: impl FnOnce(&mut Policy, &mut Context) -> T) -> T {
        let (set_up, fitness, events) = (&SetUp::new(), &Fitness::default(), &mut Vec::new());
        work(
            &mut self.policy,
            &mut Context { now: self.now, settings: self.settings, set_up, fitness, events },
        )
    }

    fn number(&mut self, name: &str) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(name.into()).or_insert(next)
    }

    /// Returns whether the node was held for it.
    fn job_ends(&mut self, run: &Run, has_failed: bool, has_lived: bool) -> bool {
        let ran =
            run.elapsed.unwrap_or(if has_lived { self.settings.quick } else { Duration::ZERO });
        // The table has no times, so the jobs are taken to have run one after another.
        self.now += ran.min(Duration::from_hours(2)) + Duration::from_secs(1);
        self.jobs += 1;
        let id = JobId(u64::from(u32::MAX) + u64::from(self.jobs));
        if has_failed {
            let array = run.array().map(|array| JobId(self.number(array).into()));
            let user = Uid(self.number(run.user.as_deref().unwrap_or(owner(run))));
            self.failed.push(Job {
                id,
                reference: JobRef { id: array.unwrap_or(id), task: array.map(|_| self.jobs) },
                user,
                state: JobState::Failed,
                simple_batch: true,
                requeueable: false,
                restarts: 0,
                pinned: false,
                node: Some(run.node.clone()),
                gpus: None,
                ran,
                started: None,
            });
        }
        let ending = if has_failed { Ending::Failed } else { Ending::Clean };
        self.with_policy(|policy, cx| {
            policy.job_ended(
                &JobEnd { job: id, user: None, ending, ran: Some(ran), wait_status: None },
                cx,
            )
        });
        let mut was_held = false;
        for _ in 0..MAX_STEPS {
            let actions = self.with_policy(Policy::actions);
            if actions.is_empty() && self.policy.is_settled() {
                break;
            }
            self.now += Duration::from_secs(actions.is_empty().into());
            for action in actions {
                let outcome = self.answer(action);
                was_held |= self.node.fence().is_some();
                self.with_policy(|policy, cx| policy.finished(outcome, cx));
            }
        }
        was_held
    }

    fn answer(&mut self, action: policy::Action) -> Outcome {
        let step = match action {
            policy::Action::Node(step) => step,
            policy::Action::Identify { jobs, .. } => {
                return Outcome::Identified(Ok(self
                    .failed
                    .extract_if(.., |job| jobs.contains(&job.id))
                    .collect()));
            }
            policy::Action::Inquire(_) => {
                return Outcome::Inquired(Ok(policy::Reply::Jobs(Vec::new())));
            }
            policy::Action::Rescue { .. } => {
                return Outcome::Rescued(Ok(policy::Rescued::default()));
            }
            policy::Action::Readmit(_) => return Outcome::Readmitted(Ok(())),
        };
        const CANARY: JobId = JobId(1);
        const CONTROL: JobId = JobId(2);
        match step {
            Step::Hold(claim, ..) => {
                self.node.fences = vec![Fence {
                    name: String::new(),
                    kind: FenceKind::Hold,
                    since: self.now,
                    claim,
                }]
            }
            Step::Drain { claim, .. } => self.node.drain = Drain::Ours(claim),
            Step::Resume(_) => self.node.drain = Drain::No,
            Step::Release { .. } => self.node.fences.clear(),
            Step::Submit { .. } => return Outcome::Node(Ok(Answer::Submitted(CANARY))),
            Step::SubmitControl { .. } => return Outcome::Node(Ok(Answer::Submitted(CONTROL))),
            Step::Watch { .. } => {
                let canary = |id, has_failed, node| {
                    let state = if has_failed { CanaryState::Failed } else { CanaryState::Passed };
                    Canary { id, ours: true, state, node, gpus: None, started: Some(self.now) }
                };
                let other = format!("not-{}", self.settings.node).parse().ok();
                let canaries = vec![
                    canary(CANARY, self.canary_fails, Some(self.settings.node.clone())),
                    canary(CONTROL, false, other),
                ];
                let sighting =
                    Sighting { node: self.node.clone(), canaries, ..Sighting::default() };
                return Outcome::Node(Ok(Answer::Sighting(Box::new(sighting))));
            }
            Step::Reword { claim, .. } => self.node.drain = Drain::Ours(claim),
            Step::Look | Step::Guard(_) | Step::EndProbation | Step::Reboot { .. } => {}
        }
        Outcome::Node(Ok(Answer::Node(self.node.clone())))
    }
}
