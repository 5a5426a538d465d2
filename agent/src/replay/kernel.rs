//! Replays a saved kernel log, which may span several boots and hosts.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Result, ensure};
use host::kmsg::Record;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use model::text::{count, one_line};
use model::{Action, Evidence, RuleId};
use serde::de::IgnoredAny;

use super::{Replay, Replayed};
use crate::checks::kernel::{Ledger, Recogniser};
use crate::checks::{Check, Terms, plans};
use crate::condition::Condition;
use crate::config::{Config, MAX_TIME};
use crate::fault::Fault;
use crate::ids::FILE_SYSTEM_STOPPED;

const BOOT_LINE: &str = "Linux version ";
const MAX_HOSTS: usize = 100_000;
const MAX_EVIDENCE: usize = 3;
/// Records from different CPUs can be slightly out of order.
const CLOCK_JITTER: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Host {
    ledger: Ledger,
    now: Timestamp,
    since_boot: Duration,
    tallies: BTreeMap<RuleId, Tally>,
}

struct Tally {
    action: Action,
    count: u64,
    /// The first lines that called for `action`.
    evidence: Vec<Evidence>,
}

impl Host {
    fn tally(&mut self, id: &RuleId) -> &mut Tally {
        self.tallies.entry(id.clone()).or_insert(Tally {
            action: Action::None,
            count: 0,
            evidence: Vec::new(),
        })
    }

    /// Takes note of all that stands now.
    fn review(&mut self, source: &str, terms: &Terms) {
        self.ledger.expire(self.now);
        let faults: Vec<Fault> = self.ledger.faults().map(|fault| terms.apply(fault)).collect();
        for Fault { id, action, seen, line, .. } in faults {
            let tally = self.tally(&id);
            if action > tally.action {
                (tally.action, tally.evidence) = (action, Vec::new());
            }
            let line = line.unwrap_or_default();
            if action == tally.action
                && tally.evidence.len() < MAX_EVIDENCE
                && tally.evidence.iter().all(|it| it.line != line)
            {
                tally.evidence.push(Evidence { source: source.into(), line, text: seen });
            }
        }
    }
}

/// Any text could be `dmesg -t`, so a file in the wrong form would pass for a healthy node's log.
#[derive(Default)]
struct Form {
    /// Some line has a time, a host or a message that is known.
    is_a_log: bool,
    /// As `journalctl -o verbose`, `export` and `json-pretty` write them.
    has_loose_fields: bool,
    /// The first line of JSON that does not parse, and how many there are.
    damaged: Option<(u64, usize)>,
}

impl Form {
    fn note(&mut self, number: u64, line: &str, record: Option<&Record>) {
        self.has_loose_fields |=
            line.trim_start_matches([' ', '\t', '"']).starts_with("_TRANSPORT");
        if let Some(record) = record {
            self.is_a_log = self.is_a_log
                || record.since_boot.is_some()
                || record.host.is_some()
                || record.text.starts_with(BOOT_LINE)
                || wall_clock(line).is_some();
        } else if line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_err() {
            self.damaged.get_or_insert((number, 0)).1 += 1;
        }
    }
}

pub fn play(
    config: &Config,
    source: &str,
    input: Box<dyn Read>,
    replay: &mut Replay,
) -> Result<()> {
    let Some(terms) =
        plans(config).into_iter().map(|plan| plan.terms).find(|it| it.check == Check::Kernel)
    else {
        anyhow::bail!("the configuration turns the kernel check off");
    };
    let recogniser = Recogniser::new(&config.checks.kernel);
    let (mut hosts, mut records) = (BTreeMap::<Option<String>, Host>::new(), 0);
    let (mut indent, mut form) = (None, Form::default());
    catalog::lines::for_each(input, |number, line| {
        let line = model::text::unquoted(line);
        if line.trim().is_empty() || hosts.len() > MAX_HOSTS {
            return;
        }
        // A paste may be indented as a whole. Any more marks the rest of a message.
        let blanks = line.len() - line.trim_start().len();
        let line = if blanks <= *indent.get_or_insert(blanks) { line.trim_start() } else { line };
        let line = line.replace('\u{a0}', " ");
        let record = Record::parse(&line);
        form.note(number, &line, record.as_ref());
        let Some(record) = record else { return };
        records += 1;
        let host = hosts.entry(record.host.map(|name| one_line(&name, 253))).or_default();
        let has_booted =
            record.since_boot.is_some_and(|it| it.saturating_add(CLOCK_JITTER) < host.since_boot);
        if has_booted || record.text.starts_with(BOOT_LINE) {
            host.review(source, &terms);
            host.ledger = Ledger::default();
        }
        host.since_boot = record.since_boot.unwrap_or(host.since_boot);
        let Some(event) = recogniser.recognise(&record.text) else { return };
        form.is_a_log = true;
        let elapsed = record.since_boot.map(|it| Timestamp::UNIX_EPOCH + it.min(MAX_TIME * 10));
        host.now = elapsed.or_else(|| wall_clock(&line)).unwrap_or(host.now);
        host.review(source, &terms);
        host.ledger.record(&event, &record.text, number, host.now, Action::Drain);
        if event.action().is_some() {
            let tally = host.tally(&event.id);
            tally.count += 1;
            if tally.evidence.is_empty() {
                tally.evidence.push(Evidence {
                    source: source.into(),
                    line: number,
                    text: one_line(&record.text, 300),
                });
            }
        }
        host.review(source, &terms);
    })?;
    ensure!(hosts.len() <= MAX_HOSTS, "it names more than {MAX_HOSTS} hosts");
    ensure!(
        !form.has_loose_fields || hosts.keys().any(Option::is_some),
        "it has each of the journal's fields on a line of its own; save it with `journalctl -k`, \
         plain or with `-o json`"
    );
    ensure!(
        records > 0 && form.is_a_log,
        "it has no line of the kernel's; save it with `dmesg` or `journalctl -k`"
    );
    replay.notes.push(format!(
        "{source}: {} of the kernel's, from {}.",
        count(records, "line"),
        count(hosts.len(), "host")
    ));
    if let Some((first, lines)) = form.damaged {
        let lines = count(lines, "line");
        replay.notes.push(format!("{lines} of JSON could not be read, from line {first} on."));
    }
    for (name, mut host) in hosts {
        // A recovery that the log does not show did not come.
        host.now += Duration::from_mins(10);
        host.review(source, &terms);
        let node =
            name.as_ref().and_then(|it| it.parse().ok()).map_or_else(|| "NODE".parse(), Ok)?;
        for (id, Tally { action, count: lines, evidence }) in host.tallies {
            let verb = match action {
                Action::Drain if id == FILE_SYSTEM_STOPPED => {
                    "Would drain the node, unless the disk is remote or a pod's"
                }
                Action::Drain => "Would drain the node",
                Action::Warn => "Would warn",
                Action::None => "Would only count it",
            };
            let outcome = format!("{verb} ({}).", count(lines as usize, "line"));
            let finding = Condition { id, action, evidence }.into_finding(&node);
            replay.findings.push(Replayed { finding, node: name.clone(), count: lines, outcome });
        }
    }
    Ok(())
}

/// Only the gaps between lines matter, so the zone is ignored, and a missing year is a leap year.
fn wall_clock(line: &str) -> Option<Timestamp> {
    let line = line.trim_start_matches('[');
    let dated = format!("2000 {}", line.get(..15)?);
    let forms = [
        ("%Y-%m-%dT%H:%M:%S", line),
        ("%a %b %e %H:%M:%S %Y", line),
        ("%a %Y-%m-%d %H:%M:%S", line),
        ("%Y %b %e %H:%M:%S", &dated),
    ];
    let parse = |(form, text)| {
        jiff::fmt::strtime::BrokenDownTime::parse_prefix(form, text).ok()?.0.to_datetime().ok()
    };
    let time: DateTime =
        forms.into_iter().find_map(parse).filter(|it: &DateTime| it.year() < 9000)?;
    TimeZone::UTC.to_timestamp(time).ok()
}
