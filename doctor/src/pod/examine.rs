//! Works out what is wrong with one pod, from its status, its events and its containers' logs.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow};
use catalog::{Outcome, Role};
use cluster::kubectl::{Container, ContainerStatus, Event, Job, Metadata, Objects, Phase, Pod};
use jiff::Timestamp;
use model::text::duration;
use model::{Blame, Finding, RuleId};

use super::facts::{PodFacts, amount, ending};
use super::live::Cluster;
use super::placement::Placement;
use super::reader::{Reader, evidence};
use crate::probe::Gaps;

const OOM_KILLED: RuleId = RuleId::known("kubernetes/oom-killed");
const DEADLINE: RuleId = RuleId::known("kubernetes/deadline-exceeded");
const CRASH_LOOP: RuleId = RuleId::known("kubernetes/crash-loop");
const POD_ERROR: RuleId = RuleId::known("kubernetes/pod-error");
const PENDING: RuleId = RuleId::known("kubernetes/pod-pending");
const QUEUED: RuleId = RuleId::known("kubernetes/queued");
const EVICTED: RuleId = RuleId::known("kubernetes/evicted");
const EVICTED_MEMORY: RuleId = RuleId::known("kubernetes/evicted-memory");
const SLOW_START: RuleId = RuleId::known("kubernetes/stuck-creating");
const SLOW_STOP: RuleId = RuleId::known("kubernetes/stuck-terminating");
const NOT_STARTED: RuleId = RuleId::known("kubernetes/container-start-failed");
const NOT_READY: RuleId = RuleId::known("kubernetes/probe-failed");

/// Until then, starting or stopping is no problem.
const PATIENCE_SECONDS: i64 = 60;
/// By SIGKILL and by SIGTERM.
const STOPPED: [i32; 2] = [137, 143];
const STARTING: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

pub struct EventsByName<'a>(HashMap<&'a str, Vec<&'a Event>>);

impl<'a> EventsByName<'a> {
    pub fn new(events: &'a [Event]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for event in events {
            by_name.entry(&*event.involved_object.name).or_default().push(event);
        }
        Self(by_name)
    }

    fn about(&self, kind: &str, object: &Metadata) -> Vec<&'a Event> {
        let named = self.0.get(&*object.name).into_iter().flatten();
        named.copied().filter(|it| it.is_about(kind, object)).collect()
    }
}

pub struct Examiner<'a> {
    pub reader: &'a Reader<'a>,
    pub objects: &'a Objects,
    pub events: EventsByName<'a>,
    /// `None` for saved output.
    pub cluster: Option<&'a Cluster<'a>>,
    /// The log that the user gave. It is taken for the first container that failed.
    pub given_log: Cell<Option<Outcome>>,
    /// How many more logs may be fetched.
    pub logs_left: Cell<usize>,
    pub gaps: &'a Gaps,
}

/// As `kubectl describe` has it, which is the form that the catalog knows.
fn line(event: &Event) -> String {
    format!("{} {} {}", event.r#type, event.reason, event.message)
}

impl Examiner<'_> {
    pub fn pod(&self, pod: &Pod) -> Result<(PodFacts, Vec<Finding>)> {
        let events = self.events.about("Pod", &pod.metadata);
        let mut facts = PodFacts::new(pod);
        let is_unplaced = pod.spec.node_name.is_none() && pod.status.phase == "Pending";
        let mut found = if pod.status.phase == "Succeeded" || pod.status.phase == "Completed" {
            Vec::new()
        } else if is_unplaced && (pod.row.is_none() || !events.is_empty()) {
            self.unplaced(pod, &events, &mut facts)?
        } else if pod.row.is_some() || pod.spec.containers.is_empty() {
            self.outline(pod, &events, &mut facts)?
        } else {
            self.placed(pod, &events)?
        };
        // A cause goes before a catch-all.
        let role = |it: &Finding| self.reader.page.catalog.rule(&it.id).map(|rule| rule.role);
        found.sort_by_key(|it| (it.blame == Blame::None, role(it) != Some(Role::Root)));
        let mut ids = HashSet::new();
        found.retain(|it| ids.insert(it.id.clone()));
        facts.problems =
            found.iter().filter(|it| it.blame != Blame::None).map(|it| it.id.clone()).collect();
        Ok((facts, found))
    }

    pub fn job(&self, job: &Job) -> Result<Vec<Finding>> {
        let name = &job.metadata.name;
        let told = self.events.about("Job", &job.metadata);
        let events = || told.iter();
        let condition = |kinds: &[&str]| {
            job.status
                .conditions
                .iter()
                .find(|it| it.status == "True" && kinds.contains(&&*it.r#type))
        };
        if condition(&["Complete"]).is_some() || events().any(|it| it.reason == "Completed") {
            return Ok(Vec::new());
        }
        let failure = condition(&["Failed", "FailureTarget"]).map(|it| (&it.reason, &it.message));
        let latest = events().next_back().filter(|it| it.r#type == "Warning");
        let warning = events().rfind(|it| it.reason == "DeadlineExceeded").or(latest);
        let Some((reason, message)) = failure.or(warning.map(|it| (&it.reason, &it.message)))
        else {
            return Ok(Vec::new());
        };
        let mut found = match &**reason {
            "DeadlineExceeded" => {
                vec![self.deadline(&format!("Job {name}"), job.spec.active_deadline_seconds)?]
            }
            _ => self.reader.message("job", &format!("Job {name}: Warning {reason} {message}")),
        };
        for step in found.iter_mut().flat_map(|it| &mut it.fix) {
            *step = step.replace("get pod POD", "get job/JOB");
        }
        Ok(found)
    }

    fn deadline(&self, what: &str, seconds: Option<u64>) -> Result<Finding> {
        let limit = seconds.map(|it| format!(" of {} (activeDeadlineSeconds: {it})", duration(it)));
        let fact = format!("{what} was stopped at its deadline{}.", limit.unwrap_or_default());
        let mut found = self.reader.rule(&DEADLINE, &[], &[&fact])?;
        found.fix.retain(|step| seconds.is_none() || !step.contains("grep activeDeadline"));
        Ok(found)
    }

    fn has_waited(&self, since: Option<Timestamp>) -> bool {
        // When saved output was saved is not known.
        let waited = since
            .filter(|_| self.cluster.is_some())
            .map(|it| Timestamp::now().as_second() - it.as_second());
        waited.is_none_or(|seconds| seconds > PATIENCE_SECONDS)
    }

    fn unplaced(&self, pod: &Pod, events: &[&Event], facts: &mut PodFacts) -> Result<Vec<Finding>> {
        let condition = pod.condition("PodScheduled", "False");
        if let Some(gated) = condition.filter(|it| it.reason == "SchedulingGated") {
            return Ok(vec![self.reader.rule(&QUEUED, &[], &[&gated.message])?]);
        }
        let event =
            || events.iter().rfind(|it| it.reason == "FailedScheduling").map(|it| &it.message);
        let Some(message) =
            condition.map(|it| &it.message).filter(|it| !it.is_empty()).or_else(event)
        else {
            let fact = "The pod has no node, and I saw no reason from the scheduler.";
            let found = self.reader.rule(&PENDING, &[("reason", "none was given.")], &[fact])?;
            return Ok(self
                .has_waited(pod.metadata.creation_timestamp)
                .then_some(found)
                .into_iter()
                .collect());
        };
        let placement = Placement::new(message, pod);
        let nodes = match self.cluster {
            Some(cluster) if placement.turns_on_nodes() => cluster.nodes(),
            _ => &self.objects.nodes,
        };
        let found = placement.findings(message, pod, nodes, self.reader);
        facts.scheduling = Some(placement);
        found
    }

    /// For a pod of which there is only a row of a table, or only events.
    fn outline(&self, pod: &Pod, events: &[&Event], facts: &mut PodFacts) -> Result<Vec<Finding>> {
        if pod.row.is_none() && events.last().is_some_and(|it| it.reason == "FailedScheduling") {
            return self.unplaced(pod, events, facts);
        }
        let mut found = Vec::new();
        if pod.status.phase != "Running" {
            let told =
                events.iter().filter(|it| it.reason != "FailedScheduling").map(|it| line(it));
            found = self.reader.message("events", &told.collect::<Vec<_>>().join("\n"));
        }
        if let Some(row) = &pod.row {
            found.extend(self.reader.message("pod", row));
            let why = anyhow!("a table has only the status; save `kubectl describe pod NAME`");
            self.gaps.note::<()>("limits, restarts and exit codes", Err(why));
        }
        found.extend(
            self.given_log.take().into_iter().flat_map(|log| log.diagnoses).map(|it| it.finding),
        );
        Ok(found)
    }

    fn placed(&self, pod: &Pod, events: &[&Event]) -> Result<Vec<Finding>> {
        // Its containers' exit codes then only show that they were stopped.
        if let Some(stop) = self.stopped(pod, events)? {
            return Ok(vec![stop]);
        }
        let mut found = Vec::new();
        let is_leaving = pod.metadata.deletion_timestamp.is_some()
            || pod.status.phase.starts_with("Terminating");
        if is_leaving && self.has_waited(pod.metadata.deletion_timestamp) {
            found.push(self.reader.rule(
                &SLOW_STOP,
                &[],
                &["The pod was deleted, and is still there."],
            )?);
        }
        for (spec, status) in pod.containers() {
            let is_init = pod.spec.init_containers.contains(spec);
            let Some(status) = status else { continue };
            let is_done = status.state.terminated.as_ref().is_some_and(|end| {
                // A sidecar is stopped once the others have ended.
                let others = &pod.status.container_statuses;
                let is_sidecar = is_init && others.iter().any(|it| it.state.terminated.is_some());
                let was_stopped = (is_leaving || is_sidecar) && STOPPED.contains(&end.exit_code);
                end.reason != "OOMKilled" && (end.exit_code == 0 || was_stopped)
            });
            if !is_done {
                found.extend(self.container(pod, spec, status, events)?);
            }
        }
        // The kubelet no longer reports, so its containers still seem to run.
        let lost = events
            .last()
            .filter(|it| it.reason == "NodeNotReady" && pod.condition("Ready", "True").is_none());
        found.extend(lost.into_iter().flat_map(|it| self.reader.message("events", &line(it))));
        if found.is_empty() && pod.status.phase == "Pending" {
            found = self.warnings(events, |reason| reason != "FailedScheduling");
            let is_initialising =
                pod.status.init_container_statuses.iter().any(|it| it.state.running.is_some());
            if found.is_empty() && self.has_waited(pod.metadata.creation_timestamp) {
                let last = events.last().map(|it| format!("The last event: {}", it.message));
                let fact = if is_initialising {
                    "An init container is still running."
                } else {
                    "No container has started."
                };
                found.push(self.reader.rule(
                    &SLOW_START,
                    &[],
                    &[fact, &last.unwrap_or_default()],
                )?);
            }
        }
        if found.is_empty() && pod.status.phase == "Failed" {
            found.push(self.reader.rule(
                &POD_ERROR,
                &[],
                &["The pod failed.", &pod.status.message],
            )?);
        }
        Ok(found)
    }

    fn warnings(&self, events: &[&Event], is_wanted: impl Fn(&str) -> bool) -> Vec<Finding> {
        let wanted = events.iter().filter(|it| it.r#type == "Warning" && is_wanted(&it.reason));
        self.reader.message("events", &wanted.map(|it| line(it)).collect::<Vec<_>>().join("\n"))
    }

    /// What ended the whole pod from outside.
    fn stopped(&self, pod: &Pod, events: &[&Event]) -> Result<Option<Finding>> {
        let (reason, message) = (&pod.status.reason, &pod.status.message);
        if reason == "DeadlineExceeded" {
            return self.deadline("The pod", pod.spec.active_deadline_seconds).map(Some);
        }
        let disruption = pod.condition("DisruptionTarget", "True");
        let mut said = Vec::new();
        said.extend((!reason.is_empty()).then(|| format!("{message}\nReason: {reason}")));
        said.extend(disruption.map(|it| format!("{}\nReason: {}", it.message, it.reason)));
        said.extend(
            events
                .iter()
                .filter(|it| ["Preempted", "Evicted"].contains(&&*it.reason))
                .map(|it| line(it)),
        );
        let mut found = self.reader.message("pod", &said.join("\n")).into_iter().next();
        if found.is_none() && disruption.is_some() {
            found =
                Some(self.reader.rule(&EVICTED, &[], &["The pod was told to leave its node."])?);
        }
        if let Some(found) = &mut found {
            let words = Some(message)
                .into_iter()
                .chain(disruption.map(|it| &it.message))
                .find(|it| !it.is_empty());
            if let Some(words) = words {
                found.evidence = evidence(&[words]);
            }
            if found.id == EVICTED_MEMORY {
                let requests = pod
                    .spec
                    .containers
                    .iter()
                    .map(|it| format!("Container {}: {}.", it.name, memory(it)));
                found.evidence.extend(requests.flat_map(|it| evidence(&[&it])));
            }
        }
        Ok(found)
    }

    fn container(
        &self,
        pod: &Pod,
        spec: &Container,
        status: &ContainerStatus,
        events: &[&Event],
    ) -> Result<Vec<Finding>> {
        let (name, state) = (&spec.name, &status.state);
        let wait = state.waiting.as_ref().filter(|it| !STARTING.contains(&&*it.reason));
        let is_looping = wait.is_some_and(|it| it.reason == "CrashLoopBackOff");
        if let Some(Phase { reason, message, .. }) = wait.filter(|_| !is_looping) {
            let failures = events.iter().filter(|it| {
                it.r#type == "Warning"
                    && it.reason.contains("Failed")
                    && it.reason != "FailedScheduling"
            });
            // Another container's image may have failed in another way.
            let is_own =
                |it: &&&Event| !it.message.contains("image \"") || it.message.contains(&spec.image);
            let mut said: Vec<_> = failures.filter(is_own).map(|it| it.message.clone()).collect();
            said.push(format!("Container {name} waits with {reason}. {message}"));
            let mut found = self.reader.message("pod", &said.join("\n"));
            if found.is_empty() {
                found.push(self.reader.rule(&NOT_STARTED, &[], &[&said[said.len() - 1]])?);
            }
            found.truncate(1);
            return Ok(found);
        }
        let mut probes = self.warnings(events, |reason| reason == "Unhealthy");
        let Some(end) = state.terminated.as_ref().or(status.last_state.terminated.as_ref()) else {
            probes.retain(|_| state.running.is_some() && !status.ready);
            return Ok(probes);
        };
        let is_previous = state.terminated.is_none();
        let fact = format!(
            "Container {name} {} with {}.",
            if is_previous { "last ended" } else { "ended" },
            ending(end)
        );
        let mut found = Vec::new();
        if end.reason == "OOMKilled" {
            found.push(self.out_of_memory(spec, &fact)?);
        } else if end.exit_code == 0 && !is_looping {
            return Ok(found);
        }
        let kill = format!("Container {name} failed");
        if let Some(kill) =
            events.iter().rfind(|it| it.reason == "Killing" && it.message.contains(&kill))
        {
            let mut probe = self.reader.rule(&NOT_READY, &[], &[&kill.message])?;
            probe.evidence.extend(probes.into_iter().flat_map(|it| it.evidence).take(1));
            found.push(probe);
        }
        found.extend(self.reader.message("termination message", &end.message));
        let never_ran = ["StartError", "ContainerCannotRun"].contains(&&*end.reason);
        let log = if never_ran { Outcome::default() } else { self.log(pod, name, is_previous) };
        found.extend(log.diagnoses.into_iter().map(|it| it.finding));
        if found.iter().all(|it| it.blame == Blame::None) {
            let id = match &*end.reason {
                _ if never_ran => NOT_STARTED,
                "ContainerStatusUnknown" => EVICTED,
                _ if is_looping => CRASH_LOOP,
                _ => POD_ERROR,
            };
            let mut unexplained = self.reader.rule(&id, &[], &[&fact, &end.message])?;
            let text = log.short_text.filter(|_| log.error_lines.is_empty()).unwrap_or_default();
            let last = text.lines().rfind(|line| !line.trim().is_empty());
            unexplained.evidence.extend(
                last.into_iter().flat_map(|it| evidence(&[&format!("Its log ends: {it}")])),
            );
            unexplained.evidence.extend(log.error_lines);
            found.push(unexplained);
        }
        Ok(found)
    }

    fn out_of_memory(&self, spec: &Container, fact: &str) -> Result<Finding> {
        let numbers = format!("It has {}.", memory(spec));
        let mut found = self.reader.rule(&OOM_KILLED, &[], &[fact, &numbers])?;
        found.fix.retain(|step| !step.contains("kubectl describe pod"));
        match spec.resources.limits.get("memory").and_then(|it| it.value()) {
            Some(limit) => {
                let more = amount("memory", limit * 2.0);
                let step = format!(
                    "How much it needs is not recorded. Try twice the limit: {more} for both requests.memory and limits.memory."
                );
                match found
                    .fix
                    .iter_mut()
                    .find(|it| it.starts_with("Start it again with more memory"))
                {
                    Some(general) => *general = step,
                    None => found.fix.push(step),
                }
            }
            None => {
                found.title = "The container was killed when its node ran out of memory".into();
                found.confidence = model::Confidence::Likely;
            }
        }
        Ok(found)
    }

    fn log(&self, pod: &Pod, container: &str, is_previous: bool) -> Outcome {
        if let Some(given) = self.given_log.take() {
            return given;
        }
        let source =
            format!("the {}log of {container}", if is_previous { "previous " } else { "" });
        let read = match (self.cluster, self.logs_left.get().checked_sub(1)) {
            (Some(cluster), Some(left)) => {
                self.logs_left.set(left);
                cluster
                    .log(pod, container, is_previous)
                    .and_then(|log| self.reader.log(&source, log.as_bytes()))
            }
            (Some(_), None) => Err(anyhow!("there are too many; name one pod")),
            (None, _) => {
                let flag = if is_previous { " --previous" } else { "" };
                Err(anyhow!("save it with `kubectl logs{flag}`, and add `--log FILE`"))
            }
        };
        self.gaps.note(&source, read).unwrap_or_default()
    }
}

fn memory(container: &Container) -> String {
    let named = |what, amount: Option<&cluster::kubectl::Quantity>| match amount {
        Some(amount) => format!("a {what} of {}", amount.0),
        None => format!("no {what}"),
    };
    let limit = named("limit", container.resources.limits.get("memory"));
    format!("{} and {limit}", named("memory request", container.request("memory")))
}
