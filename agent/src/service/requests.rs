//! The engine's answers to hooks and to an administrator's commands.

use std::time::{Duration, Instant};

use cluster::JobEnd;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::oneshot;

use super::engine::Engine;
use super::health::Health;
use crate::checks::Check;
use crate::config::MAX_TIME;
use crate::protocol::{Request, Response};
use crate::report::Rechecking;

impl Engine {
    pub(super) fn job_ended(&mut self, mut end: JobEnd, reply: oneshot::Sender<Response>) {
        self.with_health(Health::pass_on_kernel_news);
        self.journal.note_outcome(self.tenants.ended(&mut end, Timestamp::now()));
        self.health.world.job_ended(end.job);
        self.executor().inspect(|executor| executor.scheduler.remember(&end));
        if self.with_policy(|policy, cx| policy.job_ended(&end, cx)) {
            self.waiting_hook = Some((reply, Instant::now()));
        } else {
            let _ = reply.send(Ok(Value::Null));
        }
    }

    pub(super) fn answer(&mut self, request: Request) -> Response {
        match request {
            Request::Check => {
                // Plugins keep their own time.
                self.health.monitor.wake(|terms| terms.check != Check::Plugins);
                return Ok(Value::Null);
            }
            Request::JobStarted(start) => {
                self.with_health(Health::pass_on_kernel_news);
                self.tenants.started(&start, &self.health.gpus, Timestamp::now());
                self.health.world.scene().running = self.tenants.ids().collect();
                self.with_policy(|policy, cx| policy.job_started(cx));
                return Ok(Value::Null);
            }
            Request::History { limit } => {
                self.save();
                let history = self
                    .journal
                    .history(limit)
                    .map_err(|why| format!("cannot read the history: {why:#}"))?;
                return serde_json::to_value(history).map_err(|why| why.to_string());
            }
            Request::Recheck => return self.recheck(),
            Request::Pause { seconds } => {
                let duration = Duration::from_secs(seconds).min(MAX_TIME);
                self.with_policy(|policy, cx| policy.pause(duration, cx));
            }
            Request::Status | Request::JobEnded(_) | Request::Isolation | Request::Release => {}
        }
        self.act();
        serde_json::to_value(self.snapshot().status).map_err(|why| why.to_string())
    }

    fn recheck(&mut self) -> Response {
        self.health.board.await_recheck();
        self.health.monitor.recheck();
        self.errands.survey.hasten();
        self.errands.describe.hasten();
        let no_canary_because = match &self.link {
            Err(why) => {
                return Err(format!(
                    "the checks run again, but no job can test the node, since {why}"
                ));
            }
            Ok(None) => Some("there is no scheduler".into()),
            Ok(Some(_)) => self.with_policy(|policy, cx| policy.recheck(cx)).err(),
        };
        self.act();
        let answer = Rechecking { status: self.snapshot().status, no_canary_because };
        serde_json::to_value(answer).map_err(|why| why.to_string())
    }
}
