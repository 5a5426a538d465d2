//! Tells a webhook and a command of the events that the site wants to hear of.
//!
//! The engine only queues and looks in. Each try runs on a thread of its own, one at a time for
//! each channel, so a dead receiver delays neither the agent nor the other channel.

mod command;
mod queue;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use host::child::Runner;
use jiff::Timestamp;
use model::{Document, NodeName, RuleId};
use queue::{Fate, Queue};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::clock::Jump;
use crate::condition::Condition;
use crate::config::Announce;
use crate::event::{Event, Kind};
use crate::ids;

/// A node over budget tries again every few minutes, and a shared cause puts many there.
const OVER_BUDGET_QUIET: Duration = Duration::from_hours(6);

/// The names are public.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Channel {
    Webhook,
    Command,
}

impl Channel {
    fn is_on(self, config: &Announce) -> bool {
        match self {
            Self::Webhook => config.webhook.is_some() || config.webhook_file.is_some(),
            Self::Command => !config.command.is_empty(),
        }
    }

    /// One try, which blocks for up to the timeout.
    fn send(self, notice: &Notice, config: &Announce, runner: &Runner) -> Result<(), Failure> {
        match self {
            Self::Webhook => webhook::post(notice, config),
            Self::Command => command::run(notice, config, runner),
        }
    }
}

/// Sends a notice of the kind `test` once to each channel that is on. Gives the error of each.
pub fn rehearse(node: NodeName, config: &Announce) -> BTreeMap<Channel, Option<String>> {
    let (kind, message) = ("test".into(), "this is a test of nodemedic's announcements".into());
    let notice = Notice { node, kind, id: None, time: Timestamp::now(), message };
    let error = |channel: Channel| channel.send(&notice, config, &Runner::default()).err();
    let on = Channel::iter().filter(|channel| channel.is_on(config));
    on.map(|channel| (channel, error(channel).map(|it| it.why().into()))).collect()
}

/// How many announcements of each channel have met each fate.
pub type Counts = Vec<(Channel, Fate, u64)>;

/// An event without its detail, which may name jobs and users. The JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Notice {
    node: NodeName,
    kind: String,
    id: Option<RuleId>,
    time: Timestamp,
    message: String,
}

impl Notice {
    fn line(&self) -> String {
        let id = self.id.as_ref().map(|id| format!(" [{id}]")).unwrap_or_default();
        format!("{}: {}{id}", self.node, self.message)
    }

    fn json(&self) -> String {
        #[derive(Serialize)]
        struct Payload<'a> {
            text: String,
            #[serde(flatten)]
            notice: &'a Notice,
        }
        // Chat services show `text`, and would take <!channel> in it for a mention.
        let text = self.line().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        serde_json::to_string(&Document::new(&Payload { text, notice: self })).unwrap_or_default()
    }
}

/// Why a try failed.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Failure {
    /// With the least wait that the receiver asked for.
    Passing(String, Duration),
    /// The same again would get the same answer.
    Final(String),
}

impl Failure {
    fn why(&self) -> &str {
        let (Self::Passing(why, _) | Self::Final(why)) = self;
        why
    }
}

impl From<anyhow::Error> for Failure {
    fn from(why: anyhow::Error) -> Self {
        Self::Passing(format!("{why:#}"), Duration::ZERO)
    }
}

/// Stored as JSON, so that a restart or a reboot loses nothing. A field may be added, with a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Announcer {
    queues: BTreeMap<Channel, Queue>,
    told_over_budget: Option<Timestamp>,
    #[serde(skip)]
    tries: BTreeMap<Channel, JoinHandle<Result<(), Failure>>>,
    #[serde(skip)]
    runner: Arc<Runner>,
}

impl Announcer {
    /// Takes in `events`, and starts the tries that are due. Never blocks. Returns whether there
    /// is anything new to store.
    pub fn advance(&mut self, events: &[Event], node: &NodeName, config: &Announce) -> bool {
        let now = Timestamp::now();
        let notice = |Event { time, kind, id, text, .. }: Event| Notice {
            node: node.clone(),
            kind,
            id,
            time,
            message: text,
        };
        let news: Vec<_> =
            events.iter().filter(|it| self.is_news(it, config)).cloned().map(notice).collect();
        let mut has_changed = false;
        for channel in Channel::iter() {
            let queue = self.queues.entry(channel).or_default();
            let before = queue.progress();
            if self.tries.get(&channel).is_some_and(JoinHandle::is_finished)
                && let Some(Ok(outcome)) = self.tries.remove(&channel).map(JoinHandle::join)
            {
                if let Err(failure) = &outcome {
                    tracing::warn!("the {channel} did not take an announcement: {}", failure.why());
                }
                queue.tried(outcome, now, config.give_up_after.0);
            }
            let is_free = !self.tries.contains_key(&channel);
            if channel.is_on(config) {
                news.iter().for_each(|notice| queue.push(notice.clone()));
            } else if is_free {
                *queue = Queue::default();
            }
            if is_free && let Some(notice) = queue.due(now, config.give_up_after.0).cloned() {
                let (config, runner) = (config.clone(), self.runner.clone());
                let send = move || channel.send(&notice, &config, &runner);
                // With no thread to be had, it stays due.
                self.tries.extend(std::thread::Builder::new().spawn(send).map(|it| (channel, it)));
            }
            has_changed |= queue.progress() != before;
        }
        has_changed
    }

    pub fn clock_jumped(&mut self, jump: Jump) {
        jump.carry_all(&mut self.told_over_budget);
        self.queues.values_mut().for_each(|queue| queue.clock_jumped(jump));
    }

    fn is_news(&mut self, event: &Event, config: &Announce) -> bool {
        let is = |kind: Kind| event.kind == kind.to_string();
        if is(Kind::Reloaded) {
            // The site may have mended the address.
            self.queues.values_mut().for_each(Queue::start_afresh);
        } else if is(Kind::Drained) || is(Kind::Returned) {
            self.told_over_budget = None;
        }
        let is_wanted = config.events.iter().any(|kind| kind.0 == event.kind);
        if is_wanted && is(Kind::OverBudget) {
            if self.told_over_budget.is_some_and(|told| event.time < told + OVER_BUDGET_QUIET) {
                return false;
            }
            self.told_over_budget = Some(event.time);
        }
        is_wanted
    }

    pub fn condition(&self) -> Option<Condition> {
        let trouble = |(channel, queue): (&Channel, &Queue)| {
            Some(format!("the {channel}: {}", queue.trouble()?))
        };
        let troubles: Vec<_> = self.queues.iter().filter_map(trouble).collect();
        (!troubles.is_empty())
            .then(|| Condition::warning(ids::ANNOUNCEMENT_FAILING, troubles.join("; ")))
    }

    pub fn counts(&self, config: &Announce) -> Counts {
        let on = self.queues.iter().filter(|(channel, _)| channel.is_on(config));
        on.flat_map(|(channel, queue)| Fate::iter().map(|it| (*channel, it, queue.count(it))))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_is_told_once_until_something_changes() {
        let (mut announcer, config) = (Announcer::default(), Announce::default());
        let mut is_news = |(minutes, kind)| {
            let time = Timestamp::UNIX_EPOCH + Duration::from_mins(minutes);
            announcer.is_news(&Event::new(time, kind, ""), &config)
        };
        let (over, drained) = (Kind::OverBudget, Kind::Drained);
        let events =
            [(0, over), (15, over), (20, Kind::Held), (360, over), (361, drained), (362, over)];
        assert_eq!(events.map(&mut is_news), [true, false, false, true, true, true]);
    }

    #[test]
    fn a_chat_service_finds_no_mention_or_link_in_the_text() {
        let notice = Notice {
            node: "gpu030".parse().unwrap(),
            kind: "found".into(),
            id: None,
            time: Timestamp::UNIX_EPOCH,
            message: "<!channel> & \"so\"".into(),
        };
        let json: serde_json::Value = notice.json().parse().unwrap();
        assert_eq!(json["text"], "gpu030: &lt;!channel&gt; &amp; \"so\"");
        assert_eq!(json["message"], notice.message);
    }
}
