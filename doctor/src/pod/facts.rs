//! What is known of one pod, as JSON and as the lines above the findings.

use cluster::kubectl::{Amounts, Container, ContainerStatus, Phase, Pod};
use model::RuleId;
use model::text::duration;
use model::text::{count, one_line};
use serde::Serialize;

use super::placement::Placement;
use crate::render::{Page, escaped};

const MAX_PODS_LISTED: usize = 15;

#[derive(Default, Serialize)]
pub struct PodFacts {
    pub name: String,
    pub namespace: Option<String>,
    pub node: Option<String>,
    /// Much as `kubectl get pods` shows it, or "Deleted".
    pub status: String,
    pub containers: Vec<ContainerFacts>,
    pub scheduling: Option<Placement>,
    /// Of its findings, the root cause first.
    pub problems: Vec<RuleId>,
}

#[derive(Serialize)]
pub struct ContainerFacts {
    name: String,
    image: String,
    requests: Amounts,
    limits: Amounts,
    restarts: u32,
    state: String,
    /// Of the latest run that has ended.
    exit_code: Option<i32>,
}

/// As a manifest would have it.
pub fn amount(resource: &str, value: f64) -> String {
    let is_bytes =
        ["memory", "ephemeral-storage"].contains(&resource) || resource.starts_with("hugepages");
    let units = [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)]
        .map(|(name, bits)| (name, (1_u64 << bits) as f64));
    match units.into_iter().find(|unit| is_bytes && value >= unit.1) {
        Some((name, size)) => format!("{}{name}", (value / size * 100.0).round() / 100.0),
        None => ((value * 1000.0).round() / 1000.0).to_string(),
    }
}

/// "exit code 137 (SIGKILL) after 5 min".
pub fn ending(end: &Phase) -> String {
    let signal =
        end.exit_code.checked_sub(128).and_then(|it| nix::sys::signal::Signal::try_from(it).ok());
    let why = match &*end.reason {
        "" | "Error" | "Completed" => signal.map(|it| it.to_string()),
        reason => Some(reason.into()),
    };
    // A container that never started has 1970 for a start.
    let span = end.started_at.filter(|start| start.as_second() > 0).zip(end.finished_at);
    let seconds =
        span.and_then(|(start, end)| u64::try_from(end.as_second() - start.as_second()).ok());
    let why = why.map(|it| format!(" ({it})")).unwrap_or_default();
    let after = seconds.map(|it| format!(" after {}", duration(it))).unwrap_or_default();
    format!("exit code {}{why}{after}", end.exit_code)
}

fn container((spec, status): (&Container, Option<&ContainerStatus>)) -> ContainerFacts {
    let status = status.cloned().unwrap_or_default();
    let (now, before) = (&status.state, status.last_state.terminated.as_ref());
    let mut state = match (&now.terminated, &now.waiting) {
        (Some(end), _) => format!("ended with {}", ending(end)),
        (_, Some(wait)) if !wait.reason.is_empty() => format!("waiting ({})", wait.reason),
        _ if now.running.is_some() && status.ready => "running".into(),
        _ if now.running.is_some() => "running, not ready".into(),
        _ => "not started".into(),
    };
    if status.restart_count > 0 {
        state += &format!(", after {}", count(status.restart_count as usize, "restart"));
    }
    ContainerFacts {
        name: spec.name.clone(),
        image: spec.image.clone(),
        requests: spec.resources.requests.clone(),
        limits: spec.resources.limits.clone(),
        restarts: status.restart_count,
        state,
        exit_code: now.terminated.as_ref().or(before).map(|end| end.exit_code),
    }
}

impl PodFacts {
    pub fn new(pod: &Pod) -> Self {
        let trouble = |status: &ContainerStatus| {
            let failed = status.state.terminated.clone().filter(|end| end.exit_code != 0);
            failed.or(status.state.waiting.clone()).map(|it| it.reason).filter(|it| !it.is_empty())
        };
        let status = (pod.metadata.deletion_timestamp.map(|_| "Terminating".to_owned()))
            .or(pod.status.phase.starts_with("Terminating").then(|| "Terminating".into()))
            .or(Some(pod.status.reason.clone()).filter(|it| !it.is_empty()))
            .or_else(|| pod.containers().find_map(|it| trouble(it.1?)));
        Self {
            name: pod.metadata.name.clone(),
            namespace: Some(pod.metadata.namespace.clone()).filter(|it| !it.is_empty()),
            node: pod.spec.node_name.clone(),
            status: status.unwrap_or(pod.status.phase.clone()),
            containers: pod.containers().map(container).collect(),
            ..Self::default()
        }
    }

    fn in_full(&self, page: &Page) -> String {
        let place = |word, name: &Option<String>| {
            name.as_ref().map(|it| format!(" {word} {it}")).unwrap_or_default()
        };
        let (namespace, node) = (place("in", &self.namespace), place("on", &self.node));
        let title = match &*self.name {
            "" => "A pod's events".into(),
            name => one_line(&format!("Pod {name}{namespace}{node}: {}", self.status), 400),
        };
        let mut lines: Vec<_> = match &self.scheduling {
            Some(placement) => {
                let nodes = |it: Option<u32>| {
                    it.map(|it| count(it as usize, "node") + ": ").unwrap_or_default()
                };
                placement
                    .reasons
                    .iter()
                    .map(|it| format!("- {}{}", nodes(it.nodes), it.meaning))
                    .collect()
            }
            None => self
                .containers
                .iter()
                .map(|it| one_line(&format!("- {}: {}", it.name, it.state), 300))
                .collect(),
        };
        if let Some(nodes) = self.scheduling.as_ref().and_then(|it| it.nodes) {
            lines.insert(
                0,
                format!(
                    "The cluster has {}, and none can take it now:",
                    count(nodes as usize, "node")
                ),
            );
        }
        page.heading(&if page.markdown { escaped(&title) } else { title })
            + &page.paragraph(&lines.join("\n"))
    }
}

/// Those with a problem come first.
pub fn summary(pods: &[PodFacts], page: &Page) -> String {
    let troubled = pods.iter().filter(|pod| !pod.problems.is_empty()).count();
    let mut parts = Vec::new();
    if pods.len() > 1 {
        let shown = &pods[..if page.all { pods.len() } else { pods.len().min(MAX_PODS_LISTED) }];
        let cells = |pod: &PodFacts| (one_line(&pod.name, 63), one_line(&pod.status, 40));
        let width = shown.iter().map(|pod| cells(pod).0.chars().count()).max().unwrap_or(0);
        let mut rows: Vec<_> = shown
            .iter()
            .map(cells)
            .map(|(name, status)| format!("{name:width$}  {status}"))
            .collect();
        rows.extend(
            (pods.len() > shown.len()).then(|| format!("and {} more", pods.len() - shown.len())),
        );
        let title = format!("{}, {troubled} with a problem", count(pods.len(), "pod"));
        parts.push(page.heading(&title) + &page.verbatim(rows.iter(), "  "));
    }
    parts.extend(
        pods.first().filter(|_| pods.len() == 1 || troubled > 0).map(|pod| pod.in_full(page)),
    );
    parts.join("\n")
}
