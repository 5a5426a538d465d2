//! Deals with a scheduler that runs no hooks: fetches its news of jobs, shows it the node's health
//! and events, and has jobs evicted.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use cluster::{Error, Evictions, JobNews, Liaison, Notice, Verdict};
use jiff::Timestamp;
use model::Action;
use model::text::{count, list};
use tokio::sync::oneshot;

use super::Message;
use super::engine::Engine;
use super::errands::in_background;
use crate::checks::Health;
use crate::event::{Event, Kind};
use crate::ids;
use crate::protocol::Request;
use crate::report::Status;
use crate::serve::Query;

/// An unchanged verdict is shown again this often, so that a dead agent can be told by its age.
const HEARTBEAT: Duration = Duration::from_mins(5);
/// However fast things change, the scheduler is asked no more often.
const MIN_GAP: Duration = Duration::from_secs(1);
const MAX_WAITING_NOTICES: usize = 50;
const NOTICES_PER_ROUND: usize = 5;
/// The rest would only crowd the cluster's store.
const RELAYED: [Kind; 10] = [
    Kind::Found,
    Kind::Cleared,
    Kind::WouldDrain,
    Kind::Drained,
    Kind::OverBudget,
    Kind::Adopted,
    Kind::Returned,
    Kind::LeftAlone,
    Kind::Evicted,
    Kind::NotEvicted,
];

#[derive(Default)]
pub struct Relay {
    is_under_way: bool,
    ended: Option<Instant>,
    shown: Option<(Verdict, Instant)>,
    notices: VecDeque<Notice>,
    /// The jobs that the last round could not evict.
    kept: Vec<String>,
    pub error: Option<String>,
}

/// What one exchange with the scheduler came to.
#[derive(Default)]
pub struct Round {
    news: Vec<JobNews>,
    shown: Option<Verdict>,
    unsent: VecDeque<Notice>,
    evictions: Option<Evictions>,
    error: Option<Error>,
}

impl Relay {
    pub fn note(&mut self, events: &[Event]) {
        for event in events {
            if RELAYED.iter().any(|kind| kind.to_string() == event.kind) {
                let text = event.id.iter().map(|id| format!("{id}: ")).collect::<String>();
                self.notices.push_back(Notice {
                    time: event.time,
                    kind: event.kind.clone(),
                    text: text + &event.text,
                    is_warning: event.is_warning,
                });
            }
        }
        self.notices.drain(..self.notices.len().saturating_sub(MAX_WAITING_NOTICES));
    }
}

impl Round {
    /// A refusal of one part does not keep the others from being tried. Silence does.
    fn attempt<T>(&mut self, part: impl FnOnce() -> cluster::Result<T>) -> Option<T> {
        if matches!(self.error, Some(Error::Unreachable(_))) {
            return None;
        }
        part().map_err(|why| self.error = Some(why)).ok()
    }

    fn run(mut self, liaison: &dyn Liaison, verdict: Option<Verdict>, evict: bool) -> Self {
        self.news = self.attempt(|| liaison.news()).unwrap_or_default();
        self.shown = verdict.filter(|verdict| self.attempt(|| liaison.show(verdict)).is_some());
        self.evictions = evict.then(|| self.attempt(|| liaison.evict())).flatten();
        while let Some(notice) = self.unsent.pop_front() {
            self.attempt(|| liaison.record(&notice));
            if matches!(self.error, Some(Error::Unreachable(_))) {
                self.unsent.push_front(notice);
                break;
            }
        }
        self
    }
}

/// As `/healthz` has it: a node with only warnings is fit for jobs.
fn verdict(status: &Status) -> Verdict {
    let report = &status.report;
    let cause = report.findings.iter().find(|it| it.action == Some(Action::Drain));
    Verdict {
        is_unhealthy: (report.status != Health::Unknown)
            .then_some(report.status == Health::Unhealthy),
        reason: cause.map_or(report.status.to_string(), |finding| finding.id.to_string()),
        text: report.headline(),
    }
}

impl Engine {
    pub(super) fn start_relay(&mut self, status: &Status) {
        let Some(liaison) = self.link.iter().flatten().find_map(|it| it.liaison.clone()) else {
            return self.relay.notices.clear();
        };
        let evict = self.config.kubernetes.evict && self.with_policy(|it, cx| it.may_evict(cx));
        let relay = &mut self.relay;
        let is_shown = |verdict: &Verdict| {
            relay.shown.as_ref().is_some_and(|(it, at)| it == verdict && at.elapsed() < HEARTBEAT)
        };
        let verdict = Some(verdict(status)).filter(|verdict| !is_shown(verdict));
        let is_urgent = relay.error.is_none() && (verdict.is_some() || !relay.notices.is_empty());
        let gap = if is_urgent { MIN_GAP } else { self.config.kubernetes.interval.0 };
        if relay.is_under_way || relay.ended.is_some_and(|ended| ended.elapsed() < gap) {
            return;
        }
        relay.is_under_way = true;
        let unsent = relay.notices.drain(..relay.notices.len().min(NOTICES_PER_ROUND)).collect();
        let round = Round { unsent, ..Round::default() };
        in_background(&self.inbox, move || {
            Message::Relayed(Box::new(round.run(&*liaison, verdict, evict)))
        });
    }

    pub(super) fn relayed(&mut self, round: Round) {
        let (relay, now) = (&mut self.relay, Timestamp::now());
        (relay.is_under_way, relay.ended) = (false, Some(Instant::now()));
        relay.shown = round.shown.map(|verdict| (verdict, Instant::now())).or(relay.shown.take());
        round.unsent.into_iter().rev().for_each(|notice| relay.notices.push_front(notice));
        if let Some(why) = round.error.as_ref().filter(|_| relay.error.is_none()) {
            let event = Event::new(now, Kind::SchedulerError, "a scheduler command failed");
            self.events.push_mut(event).about(&ids::SCHEDULER_UNREACHABLE).detail(why);
        }
        relay.error = round.error.map(|why| why.to_string());

        if let Some(Evictions { evicted, kept }) = round.evictions {
            let mut tell = |kind, verb: &str, pods: &[String]| {
                let event = Event::new(now, kind, format!("{verb} {}", count(pods.len(), "pod")));
                self.events.push_mut(event).detail(list(pods, "; "));
            };
            if !evicted.is_empty() {
                tell(Kind::Evicted, "evicted", &evicted);
            }
            if kept.iter().any(|pod| !relay.kept.contains(pod)) {
                tell(Kind::NotEvicted, "did not evict", &kept);
            }
            relay.kept = kept;
        }
        round.news.into_iter().for_each(|news| self.hear(news));
    }

    fn hear(&mut self, news: JobNews) {
        let request = match news {
            // After a restart, every running job is news again.
            JobNews::Started(start) if self.tenants.get(start.job).is_some() => return,
            JobNews::Started(start) => Request::JobStarted(start),
            JobNews::Lived { has_gpus } => return self.policy.job_lived(has_gpus),
            JobNews::Ended { end, failure } => {
                failure.inspect(|failure| tracing::info!("{failure}"));
                Request::JobEnded(end)
            }
        };
        self.handle(Message::Asked(Query::Request(request, oneshot::channel().0)));
    }
}
