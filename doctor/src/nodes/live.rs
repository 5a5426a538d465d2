//! Asks Slurm for the recent jobs, and for the state and version of each node.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cluster::Whereabouts;
use cluster::slurm::Commands;
use cluster::slurm::survey::{Condition, Settings};
use host::worker::lock;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use model::text::{count, list, one_line};
use model::{Blame, Finding, NodeName, RuleId};
use serde::Serialize;

use super::History;
use crate::input::Input;
use crate::probe::{Gaps, within};
use crate::render::Page;
use crate::verdict::{finding, seen};

const VERSION_SKEW: RuleId = RuleId::known("node/version-skew");
const DRAINED: RuleId = RuleId::known("slurm/node-drained");
const DEADLINE: Duration = Duration::from_secs(10);
const HISTORY_DEADLINE: Duration = Duration::from_secs(60);
const MAX_NAMED: usize = 8;

#[derive(Default, Serialize)]
pub struct Fleet {
    pub controller_version: Option<String>,
    /// The nodes whose version is not the controller's.
    pub other_versions: BTreeMap<NodeName, String>,
    pub drains: Vec<Drain>,
    /// Whose jobs were counted.
    pub visible: Option<Visible>,
    #[serde(skip)]
    pub size: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Visible {
    Everyone,
    /// Operators and coordinators see more.
    Own,
}

/// Nodes that are out of service for one reason.
#[derive(Serialize)]
pub struct Drain {
    pub nodes: Vec<NodeName>,
    pub state: &'static str,
    pub reason: String,
    /// Of the first to go.
    pub since: Option<Timestamp>,
    /// The rule that explains the reason, if one does.
    pub rule: Option<RuleId>,
    #[serde(skip)]
    explanation: Option<Finding>,
}

/// Reads `2d`, `12 hours`, `now-2days` or a date.
pub fn since(text: &str) -> Result<Timestamp, String> {
    let now = ZonedDateTime::now();
    let ago = text.strip_prefix("now-").unwrap_or(text).parse::<Span>();
    let time = ago.and_then(|ago| now.checked_sub(ago.abs())).or_else(|_| {
        text.parse::<jiff::civil::DateTime>()
            .and_then(|time| time.to_zoned_datetime(TimeZone::system()))
    });
    match time {
        Ok(time) if time < now => Ok(time.timestamp()),
        Ok(_) => Err("that is not in the past".into()),
        Err(_) => {
            Err("give a length of time such as 12h or 7d, or a date such as 2025-01-31".into())
        }
    }
}

/// Unless `insist`, Slurm is left alone where it seems not to be set up, since its commands would
/// then search the network for a controller.
pub fn find_slurm(insist: bool) -> Result<Arc<Commands>> {
    within(DEADLINE, move || {
        let slurm = Commands::find(Whereabouts { bin_dir: None, conf: None, deadline: DEADLINE })
            .context("Slurm is not on the PATH")?;
        ensure!(insist || slurm.is_configured(), "I found no slurm.conf; --live tries without one");
        Ok(Arc::new(slurm))
    })
}

/// Starts the question at once. Call what it returns for the answer.
pub fn ask<T: Send + 'static>(
    slurm: &Arc<Commands>,
    question: impl FnOnce(&Commands) -> cluster::Result<T> + Send + 'static,
) -> impl FnOnce() -> Result<T> + 'static {
    let slurm = slurm.clone();
    let work = move || within(DEADLINE + Duration::from_secs(1), move || Ok(question(&slurm)?));
    let thread = std::thread::Builder::new().spawn(work);
    move || thread?.join().map_err(|_| anyhow!("the probe crashed"))?
}

pub fn survey(
    slurm: &Arc<Commands>,
    since: Timestamp,
    gaps: &Gaps,
    page: &Page,
) -> Result<(Option<History>, Fleet)> {
    let (settings, conditions) = (ask(slurm, Commands::settings), ask(slurm, Commands::conditions));
    let history = history(slurm, since);
    let (settings, conditions) = (settings(), conditions());
    if let (Err(history), Err(conditions)) = (&history, &conditions) {
        return Err(anyhow!("Slurm did not answer. {conditions:#}. {history:#}"));
    }
    let history = gaps.note("which nodes fail jobs", history);
    let conditions = gaps.note("the nodes' states and versions", conditions).unwrap_or_default();
    let settings = gaps.note("the controller's version, and whose jobs you may see", settings);
    let controller_version =
        settings.as_ref().and_then(Settings::version).map(|it| one_line(it, 40));
    let differs = |(name, node): (&NodeName, &Condition)| {
        let version = one_line(node.version.as_ref()?, 40);
        (&version != controller_version.as_ref()?).then(|| (name.clone(), version))
    };
    let visible = |settings: &Settings| {
        // slurmdbd has a PrivateData of its own, so the rows are the better witness.
        let several = history.as_ref().is_some_and(|it| it.has_several_users);
        match settings.lists("PrivateData", "jobs") {
            _ if several => Some(Visible::Everyone),
            true => Some(Visible::Own),
            false => None,
        }
    };
    let fleet = Fleet {
        other_versions: conditions.iter().filter_map(differs).collect(),
        visible: settings.as_ref().and_then(visible),
        controller_version,
        drains: drains(&conditions, page),
        size: conditions.len(),
    };
    Ok((history, fleet))
}

/// Reads sacct's output as it comes, since a month of a large cluster is too much to keep.
fn history(slurm: &Commands, since: Timestamp) -> Result<History> {
    let delimiter = format!("~{:08x}~", RandomState::new().hash_one(()) as u32);
    let mut command = slurm.history_command(since, &delimiter);
    let running = Arc::new(Mutex::new(None));
    let child = running.clone();
    let read = within(HISTORY_DEADLINE, move || {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut sacct = command.spawn().context("cannot run sacct")?;
        let pipes = sacct.stdout.take().zip(sacct.stderr.take());
        *lock(&child) = Some(sacct);
        let (rows, mut errors) = pipes.context("sacct has no output")?;
        let complaint = std::thread::Builder::new().spawn(move || {
            let mut text = Vec::new();
            let _ = errors.by_ref().take(4096).read_to_end(&mut text);
            let _ = std::io::copy(&mut errors, &mut std::io::sink());
            one_line(&String::from_utf8_lossy(&text), 200)
        })?;
        let history = History::read_delimited(
            Input { name: "sacct".into(), reader: Box::new(rows) },
            &delimiter,
        );
        let complaint = complaint.join().unwrap_or_default();
        let sacct = lock(&child).take();
        ensure!(sacct.context("sacct was stopped")?.wait()?.success(), "sacct failed: {complaint}");
        history
    });
    if let Some(mut sacct) = lock(&running).take() {
        let _ = sacct.kill();
        return read.context("sacct is slow; try a shorter --since");
    }
    read
}

fn drains(conditions: &BTreeMap<NodeName, Condition>, page: &Page) -> Vec<Drain> {
    let mut groups: BTreeMap<_, (Vec<NodeName>, Option<Timestamp>)> = BTreeMap::new();
    for (name, node) in conditions.iter().filter(|(_, node)| node.is_out_of_service()) {
        let is_busy = ["allocated", "mixed", "completing"].iter().any(|it| node.has_flag(it));
        let state = match node.has_flag("down") {
            true => "down",
            false if is_busy => "draining",
            false => "drained",
        };
        let reason = one_line(node.reason.as_deref().unwrap_or("no reason given"), 200);
        let (nodes, since) = groups.entry((reason, state)).or_default();
        nodes.push(name.clone());
        *since = since.iter().copied().chain(node.since).min();
    }
    let scanner = catalog::Scanner::new(page.catalog);
    let explain = |((reason, state), (nodes, since)): ((String, _), _)| {
        // The rules know some reasons as scontrol shows them, and others bare.
        let mut scan = scanner.start();
        let _ = scan.read("sinfo", format!("Reason={reason}\n{reason}").as_bytes());
        let found = scan.finish().diagnoses.into_iter().map(|it| it.finding);
        let explanation = found.into_iter().find(|it| it.id != DRAINED && it.blame != Blame::None);
        let rule = explanation.as_ref().map(|it| it.id.clone());
        Drain { nodes, state, reason, since, rule, explanation }
    };
    groups.into_iter().map(explain).collect()
}

fn named<'a>(nodes: impl ExactSizeIterator<Item = &'a NodeName>) -> String {
    let more = nodes.len().saturating_sub(MAX_NAMED);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    list(nodes.take(MAX_NAMED), ", ") + &more
}

impl Drain {
    fn line(&self) -> String {
        let local = |time: Timestamp| {
            time.to_zoned_datetime(TimeZone::system()).strftime(" since %F %R").to_string()
        };
        let since = self.since.map(local).unwrap_or_default();
        format!("{}: {}{since}: {}", named(self.nodes.iter()), self.state, self.reason)
    }
}

impl Fleet {
    /// Each other version's nodes, and a sentence about them.
    fn skews(&self) -> Vec<(String, String)> {
        let mut versions: BTreeMap<&str, Vec<&NodeName>> = BTreeMap::new();
        for (node, version) in &self.other_versions {
            versions.entry(version).or_default().push(node);
        }
        let ours = self.controller_version.as_deref().unwrap_or_default();
        let describe = |(version, nodes): (&str, Vec<&NodeName>)| {
            let nodes = named(nodes.into_iter());
            let line = format!("{nodes}: Slurm {version}, while the controller has {ours}");
            (nodes, line)
        };
        versions.into_iter().map(describe).collect()
    }

    pub fn findings(&self, page: &Page) -> Result<Vec<Finding>> {
        let skews = self.skews().into_iter().map(|(nodes, line)| {
            finding(page, &VERSION_SKEW, &[("node", &nodes)], vec![seen("sinfo", &line)])
        });
        let drains = self.drains.iter().map(|drain| {
            let evidence = vec![seen("sinfo", &drain.line())];
            match drain.explanation.clone() {
                Some(explanation) => Ok(Finding { evidence, ..explanation }),
                None => finding(page, &DRAINED, &[], evidence),
            }
        });
        skews.chain(drains).collect()
    }

    pub fn text(&self, page: &Page) -> Vec<String> {
        let mut parts = Vec::new();
        if !self.other_versions.is_empty() {
            let items = list(self.skews().iter().map(|(_, line)| format!("- {line}")), "\n");
            let advice = format!(
                "That is normal during an upgrade. Afterwards, such a node was missed and can fail \
                 jobs: `doctor rules {VERSION_SKEW}`"
            );
            parts.push(
                page.heading("On another version of Slurm")
                    + &page.paragraph(&format!("{items}\n{advice}")),
            );
        }
        let item = |drain: &Drain| {
            let meaning = drain.explanation.as_ref();
            let meaning = meaning.map(|it| format!(". {}: `doctor rules {}`", it.title, it.id));
            format!("- {}{}", drain.line().replace('`', "'"), meaning.unwrap_or_default())
        };
        let shown = if page.all { self.drains.len() } else { MAX_NAMED };
        let mut items: Vec<_> = self.drains.iter().take(shown).map(item).collect();
        if self.drains.len() > shown {
            let more = count(self.drains.len() - shown, "more reason");
            items.push(format!("- and {more}; --all lists them"));
        }
        let out: usize = self.drains.iter().map(|drain| drain.nodes.len()).sum();
        if out > 0 {
            items.push("These take no new jobs, so you need not exclude them.".into());
            let heading = format!("Out of service ({out} of {})", count(self.size, "node"));
            parts.push(page.heading(&heading) + &page.paragraph(&items.join("\n")));
        } else if self.size > 0 {
            let same = self.controller_version.as_ref().filter(|_| self.other_versions.is_empty());
            let same = same.map(|it| format!(", and none reports a Slurm other than {it}"));
            let text = format!("No node is drained or down{}.", same.unwrap_or_default());
            parts.push(page.paragraph(&text));
        }
        parts
    }
}
