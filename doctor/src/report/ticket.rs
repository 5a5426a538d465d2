//! The text of a support request.

use std::collections::BTreeSet;

use cluster::inquiry::Run;
use model::Finding;
use model::text::{count, duration, list, one_line};

use super::redact::Redactor;
use super::replay::{self, DIAGNOSIS, MARGIN, OUTPUT};
use crate::job::{Case, words};

const MAX_LINE_CHARS: usize = 400;
const MAX_SCRIPT_LINES: usize = 150;
const LAST_LINES: usize = 25;
const LINES_BEFORE: usize = 8;
const LINES_AFTER: usize = 2;
const MAX_FINDINGS: usize = 5;
const MAX_NODES: usize = 8;

pub struct Ticket {
    pub text: String,
    pub redactor: Redactor,
}

/// Keeps the indentation, which a traceback needs.
fn in_margin(line: &str) -> String {
    let line = line.trim_end().rsplit('\r').next().unwrap_or_default();
    let indent = line.chars().take_while(|c| [' ', '\t'].contains(c)).take(40).count();
    format!("{MARGIN} {}{}", " ".repeat(indent), one_line(line, MAX_LINE_CHARS)).trim_end().into()
}

/// The end, and what is around each line of evidence.
fn excerpt(text: &str, evidence: impl Iterator<Item = usize>) -> String {
    let total = text.lines().count();
    let around = evidence.flat_map(|line| line.saturating_sub(LINES_BEFORE)..=line + LINES_AFTER);
    let wanted: BTreeSet<usize> =
        around.chain(total.saturating_sub(LAST_LINES - 1)..=total).collect();
    let mut kept = String::new();
    for (number, line) in (1..).zip(text.lines()).filter(|it| wanted.contains(&it.0)) {
        if number > 1 && !wanted.contains(&(number - 1)) {
            kept += &format!("[... to line {number}]\n");
        }
        kept.extend([line, "\n"]);
    }
    kept
}

fn particulars(run: &Run) -> Vec<String> {
    let job = &run.submission;
    let resources = run
        .resources
        .iter()
        .map(|(name, number)| format!("{name}={number}{}", if name == "mem" { "M" } else { "" }));
    let fields = [
        ("Job", Some(format!("{} {}", run.id, words::fate(run)))),
        ("Name", job.name.clone()),
        ("User", job.user.clone()),
        ("Account", job.account.clone()),
        ("Partition", job.partition.clone()),
        ("QOS", job.qos.clone()),
        ("Resources", Some(list(resources, ","))),
        ("Time limit", run.time_limit_seconds.map(duration)),
        ("Nodes", Some(list(&run.nodes, ","))),
        ("Submitted", run.submitted.map(words::time)),
        ("Started", run.started.map(words::time)),
        ("Ended", run.ended.map(words::time)),
        ("Folder", job.work_dir.clone()),
        ("Command", job.line.clone()),
    ];
    fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}: {}", value.filter(|it| !it.is_empty())?)))
        .collect()
}

impl Ticket {
    pub fn section(&mut self, heading: &str, lines: impl IntoIterator<Item = String>) {
        let clean = |line: String| one_line(&self.redactor.clean(&line), usize::MAX);
        let body = list(lines.into_iter().map(clean), "\n");
        if !body.is_empty() {
            self.text += &format!("\n{heading}\n{body}\n");
        }
    }

    /// Secrets go first, since a line that has been cut may no longer show what it is.
    fn quotation(&mut self, heading: &str, text: &str) {
        let heading = one_line(&self.redactor.clean(heading), usize::MAX);
        let body = list(self.redactor.clean(text).lines().map(in_margin), "\n");
        self.text += &format!("\n{heading}\n{}\n", if body.is_empty() { "(empty)" } else { &body });
    }

    pub fn diagnosis(&mut self, findings: &[Finding]) {
        let mut lines: Vec<_> = findings
            .iter()
            .take(MAX_FINDINGS)
            .flat_map(|it| [replay::lines(it), vec![String::new()]].concat())
            .collect();
        lines.pop();
        lines.extend(
            findings.is_empty().then(|| "The doctor found no problem that it knows.".into()),
        );
        self.section(DIAGNOSIS, lines);
    }

    pub fn learn(&mut self, case: &Case) {
        let line = case.facts.job.iter().filter_map(|it| it.submission.line.as_ref());
        line.chain(case.script.iter().map(|it| &it.text))
            .for_each(|text| self.redactor.learn(text));
        case.logs
            .iter()
            .for_each(|it| self.redactor.learn(&String::from_utf8_lossy(&it.content.bytes)));
    }

    pub fn case(&mut self, case: &Case) {
        self.section("== Job ==", case.facts.job.iter().flat_map(particulars));
        let nodes = &case.facts.surroundings.nodes;
        let node = |it: &cluster::inquiry::NodeState| {
            let version =
                it.version.as_ref().map(|it| format!(", version {it}")).unwrap_or_default();
            format!(
                "{}: {}{version}{}",
                it.name,
                it.state,
                it.reason.as_ref().map(|it| format!(", {it}")).unwrap_or_default()
            )
        };
        self.section("== Nodes, as they are now ==", nodes.iter().take(MAX_NODES).map(node));
        if let Some(script) = &case.script {
            let source = script
                .path
                .as_ref()
                .map_or("as submitted".into(), |it| format!("{}, as it is now", it.display()));
            let mut text = list(script.text.lines().take(MAX_SCRIPT_LINES), "\n");
            let more = script.text.lines().skip(MAX_SCRIPT_LINES).count();
            text.extend((more > 0).then(|| format!("\n[... {}]", count(more, "more line"))));
            self.quotation(&format!("== Script: {source} =="), &text);
        }
        for log in &case.logs {
            let path = log.path.to_string_lossy();
            let evidence =
                case.findings.iter().take(MAX_FINDINGS).flat_map(|it| it.evidence.first());
            let lines =
                evidence.filter(|it| it.source.ends_with(&*path)).map(|it| it.line as usize);
            let text = excerpt(&String::from_utf8_lossy(&log.content.bytes), lines);
            self.quotation(&format!("{OUTPUT} {path} =="), &text);
        }
    }
}
