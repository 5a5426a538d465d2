//! Drives the policy and the real executor against a model of a scheduler, in simulated time.

mod faults;
mod fleet;
mod jobs;
mod pacing;
mod properties;
mod repair;
mod world;

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use cluster::{Ending, JobEnd};
use world::{Model, World};

use super::*;
use crate::actions::{Budget, Executor};

struct Simulation {
    model: Arc<Model>,
    settings: Settings,
    fitness: Fitness,
    policy: Policy,
    saved: String,
    /// Decided, and not carried out yet.
    pending: Vec<Action>,
}

impl Simulation {
    fn new() -> Self {
        Self::with(Model::default())
    }

    fn without_canary() -> Self {
        let model = Model::default();
        model.world().lacks_canary = true;
        Self::with(model)
    }

    fn with(model: Model) -> Self {
        let config =
            toml::from_str("drain = { mode = 'enforce', requeue = true, retest_max = '1h' }");
        let can = cluster::Scheduler::capabilities(&model);
        let settings = Settings::new(world::here(), &config.unwrap(), can);
        Self {
            model: Arc::new(model),
            settings,
            fitness: Fitness::default(),
            policy: Policy::default(),
            saved: "{}".into(),
            pending: Vec::new(),
        }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.model.world()
    }

    fn with_policy<T>(&mut self, work: impl FnOnce(&mut Policy, &mut Context) -> T) -> T {
        let now = self.world().now;
        let mut cx = Context {
            now,
            settings: &self.settings,
            set_up: &SetUp::new(),
            fitness: &self.fitness,
            events: &mut Vec::new(),
        };
        work(&mut self.policy, &mut cx)
    }

    fn report(&mut self, job: model::JobId, ending: Ending, seconds: u64) {
        let end = JobEnd {
            job,
            user: None,
            ending,
            ran: Some(Duration::from_secs(seconds)),
            wait_status: None,
        };
        self.with_policy(|policy, cx| policy.job_ended(&end, cx));
    }

    /// Only as many as the node lets in.
    fn fail_jobs(&mut self, number: usize, user: u32, array: Option<u64>) {
        let admitted = if self.world().takes_jobs() { number } else { 0 };
        for _ in 0..admitted {
            let job = self.world().fail_job(user, array);
            self.report(job, Ending::Failed, 0);
        }
    }

    fn restart(&mut self, wiped: bool) {
        self.world().calls_left = None;
        self.world().was_wiped |= wiped;
        self.pending.clear();
        self.policy = serde_json::from_str(if wiped { "{}" } else { &self.saved }).unwrap();
    }

    /// Carries out what was decided a moment ago, and decides again.
    fn tick(&mut self, time: Duration) {
        let executor = Executor {
            scheduler: self.model.clone(),
            node: world::here(),
            budget: Budget { percent: 10 },
            canary_dir: "/dev/null/canary".into(),
        };
        for action in std::mem::take(&mut self.pending) {
            let outcome = executor.perform(action);
            if self.world().calls_left == Some(0) {
                return;
            }
            self.with_policy(|policy, cx| policy.finished(outcome, cx));
        }
        self.world().advance(time);
        self.pending = self.with_policy(Policy::actions);
        if !self.pending.is_empty() {
            self.saved = serde_json::to_string(&self.policy).unwrap();
        }
    }

    fn run(&mut self, time: Duration) {
        let end = self.world().now + time;
        while self.world().now < end {
            let busy = self.policy.is_busy() || !self.pending.is_empty();
            self.tick(Duration::from_secs(if busy { 1 } else { 5 }));
        }
    }
}
