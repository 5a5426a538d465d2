//! The real policy and executor on each node, driven as the service's engine drives them.

use std::collections::VecDeque;
use std::time::Duration;

use cluster::{Capabilities, Ending, JobEnd};
use model::{JobId, RuleId};

use super::controller::Controller;
use super::scenario::*;
use super::site::{Run, timestamp};
use super::{Event, Fleet};
use crate::actions::{Budget, Executor};
use crate::checks::BOOT;
use crate::config::Config;
use crate::policy::*;

const BUSY_TICK: u64 = 200;
/// The engine's is a second. A node with nothing to wait for gets no ticks at all.
const WATCHFUL_TICK: u64 = 5 * SECOND;
const HOOK_WAIT: u64 = 1500;
const STORY_LENGTH: usize = 40;
const XID: RuleId = RuleId::known("nvidia/fell-off-bus");
const POLLED: RuleId = RuleId::known("host/mount-missing");

pub struct Agent {
    policy: Policy,
    settings: Settings,
    executor: Executor,
    fitness: Fitness,
    set_up: SetUp,
    /// An answer to an action from before a boot is dropped.
    boots: u32,
    next_tick: u64,
    hook_waits_until: Option<u64>,
    /// In a row that disagree with what is believed.
    readings: u8,
    is_reading: bool,
    /// The latest that the policy has told, which is printed after a false drain.
    story: VecDeque<crate::event::Event>,
}

impl Fleet {
    pub fn install_agents(&mut self) {
        let config: Config =
            toml::from_str("drain = { mode = 'enforce', requeue = true }").unwrap();
        let names = self.site().names.clone();
        for (node, name) in names.into_iter().enumerate() {
            let can = Capabilities { requeue: true, ..Capabilities::CANARY };
            self.agents.push(Agent {
                policy: Policy::default(),
                settings: Settings::new(name.clone(), &config, can),
                executor: Executor {
                    scheduler: std::sync::Arc::new(Controller { site: self.site.clone(), node }),
                    node: name,
                    budget: Budget { percent: 10 },
                    canary_dir: "/dev/null/canary".into(),
                },
                fitness: Fitness::default(),
                set_up: SetUp::new(),
                boots: 0,
                next_tick: 0,
                hook_waits_until: None,
                readings: 0,
                is_reading: false,
                story: VecDeque::new(),
            });
        }
    }

    fn with_policy<T>(
        &mut self,
        node: usize,
        work: impl FnOnce(&mut Policy, &mut Context) -> T,
    ) -> T {
        let Agent { policy, settings, fitness, set_up, story, .. } = &mut self.agents[node];
        let (now, events) = (timestamp(self.now), &mut Vec::new());
        let result = work(policy, &mut Context { now, settings, set_up, fitness, events });
        story.extend(events.drain(..));
        story.drain(..story.len().saturating_sub(STORY_LENGTH));
        result
    }

    fn tell_story(&self, node: usize) {
        println!("n{node} is falsely drained at {}, after:", timestamp(self.now));
        for it in &self.agents[node].story {
            println!("  {} {} {}", it.time, it.text, it.detail.as_deref().unwrap_or_default());
        }
    }

    pub fn start_agent(&mut self, node: usize, has_disk: bool) {
        let agent = &mut self.agents[node];
        let saved =
            if has_disk { serde_json::to_string(&agent.policy).unwrap() } else { "{}".into() };
        agent.policy = serde_json::from_str(&saved).unwrap();
        agent.boots += 1;
        let boot = agent.boots.to_string();
        agent.set_up = SetUp::from([boot.clone()]);
        agent.fitness.launch.insert(BOOT.into(), boot.clone());
        agent.fitness.boot_id = boot;
        agent.fitness.impairments.clear();
        // The node's name, its description and the size of the fleet.
        self.site().tally.note_calls(self.now, 4, 0);
        self.tell_agent_of_change(node);
    }

    pub fn tell_agent_of_driver(&mut self, node: usize) {
        self.agents[node].fitness.launch.insert("a new driver".into(), self.now.to_string());
        self.act(node);
    }

    /// The kernel's line is read at once, and the rest at the node's next reading.
    pub fn tell_agent_of_change(&mut self, node: usize) {
        let has_xid = self.site().machines[node].defect == Some(Defect::FatalXid);
        self.believe(node, XID, has_xid);
        if !std::mem::replace(&mut self.agents[node].is_reading, true) {
            self.at(self.next_turn(node, CHECK_INTERVAL), Event::Reading(node));
        }
        self.act(node);
    }

    pub fn take_reading(&mut self, node: usize) {
        let is_seen = self.has_polled_fault(node);
        let agent = &mut self.agents[node];
        let is_believed = agent.fitness.impairments.iter().any(|it| it.occurrence.id == POLLED);
        agent.readings = if is_seen == is_believed { 0 } else { agent.readings + 1 };
        if agent.readings >= if is_seen { READINGS_TO_CONFIRM } else { READINGS_TO_CLEAR } {
            agent.readings = 0;
            self.believe(node, POLLED, is_seen);
        }
        let agent = &mut self.agents[node];
        agent.is_reading = agent.readings > 0;
        agent.fitness.is_undecided = agent.is_reading && is_seen;
        if agent.is_reading {
            self.at(self.now + CHECK_INTERVAL, Event::Reading(node));
        }
        self.act(node);
    }

    fn believe(&mut self, node: usize, id: RuleId, is_present: bool) {
        let Fitness { impairments, boot_id, .. } = &mut self.agents[node].fitness;
        impairments.retain(|it| it.occurrence.id != id);
        let line = (id == XID).then_some(1);
        impairments.extend(is_present.then(|| Impairment {
            occurrence: Occurrence { id, subject: String::new(), boot_id: boot_id.clone(), line },
            text: String::new(),
            seen: String::new(),
            is_exempt: false,
            is_of_return_test: false,
            is_doubted: false,
        }));
    }

    pub fn run_prolog(&mut self, node: usize) {
        self.with_policy(node, |policy, cx| policy.job_started(cx));
        self.act(node);
    }

    pub fn run_epilog(&mut self, id: u64, run: &Run) {
        let end = JobEnd {
            job: JobId(id),
            user: None,
            ending: if run.fails { Ending::Failed } else { Ending::Clean },
            ran: Some(Duration::from_millis(run.ends - run.started)),
            wait_status: None,
        };
        if self.with_policy(run.node, |policy, cx| policy.job_ended(&end, cx)) {
            self.agents[run.node].hook_waits_until = Some(self.now + HOOK_WAIT);
            self.site().change(run.node, |it| it.is_completing = true);
            self.at(self.now + HOOK_WAIT, Event::Tick(run.node));
        }
        self.act(run.node);
    }

    pub fn tick(&mut self, node: usize) {
        let agent = &self.agents[node];
        if agent.next_tick == self.now || agent.hook_waits_until == Some(self.now) {
            self.act(node);
        }
    }

    pub fn answer(&mut self, node: usize, boots: u32, outcome: Outcome) {
        if self.agents[node].boots == boots {
            self.with_policy(node, |policy, cx| policy.finished(outcome, cx));
            self.act(node);
        }
    }

    fn act(&mut self, node: usize) {
        let now = self.now;
        if self.site().machines[node].is_down {
            return;
        }
        for action in self.with_policy(node, Policy::actions) {
            self.site().step_ends = now;
            let false_drains = self.site().tally.false_drains.len();
            let outcome = Box::new(self.agents[node].executor.perform(action));
            if self.site().tally.false_drains.len() > false_drains {
                self.tell_story(node);
            }
            let (ends, boots) = (self.site().step_ends, self.agents[node].boots);
            self.at(ends, Event::Answer { node, boots, outcome });
            self.notice_drain(node);
        }
        if let Some(until) = self.agents[node].hook_waits_until
            && (until <= now || !self.with_policy(node, |policy, cx| policy.is_deciding(cx)))
        {
            self.agents[node].hook_waits_until = None;
            self.site().change(node, |it| it.is_completing = false);
        }
        let agent = &mut self.agents[node];
        let next = match &agent.policy {
            policy if policy.is_busy() => now + BUSY_TICK,
            policy if policy.is_following_jobs() => now + WATCHFUL_TICK,
            policy => {
                let alarms = policy.verdict.alarms().chain(policy.proof.alarm());
                let alarms = alarms.map(|it| it.as_millisecond().cast_unsigned());
                // One that is past is waiting for something else.
                let next = alarms.map(|it| if it > now { it } else { now + MINUTE }).min();
                let Some(next) = next else { return };
                next
            }
        };
        if agent.next_tick <= now || next < agent.next_tick {
            agent.next_tick = next;
            self.at(next, Event::Tick(node));
        }
    }
}

impl Policy {
    fn is_following_jobs(&self) -> bool {
        self.failures.may_trip(0) || self.reruns.inquiry(true, true, jiff::Timestamp::MAX).is_some()
    }
}
