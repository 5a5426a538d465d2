//! Runs each check on a thread of its own, so that a slow one delays no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::{Judgement, Plan, Shared, Terms, Visit, World};

/// However often a check is woken, it runs no more often than this.
const MIN_GAP: Duration = Duration::from_millis(50);
/// What a check may take beyond its deadline, to wind up.
pub const LEEWAY: Duration = Duration::from_secs(5);

pub struct Reading {
    pub name: String,
    pub judgement: Judgement,
    pub took: Duration,
    pub is_recheck: bool,
    /// Stopped if a reload has overtaken the reading.
    pub waker: Waker,
}

#[derive(Default)]
struct Flags {
    recheck: AtomicBool,
    stopped: AtomicBool,
}

#[derive(Clone)]
pub struct Waker(SyncSender<()>, Arc<Flags>);

impl Waker {
    pub fn wake(&self) {
        let _ = self.0.try_send(());
    }

    pub fn is_stopped(&self) -> bool {
        self.1.stopped.load(Ordering::SeqCst)
    }
}

/// The checks stop when this is dropped.
#[derive(Default)]
pub struct Monitor(Vec<(Terms, Waker)>);

impl Monitor {
    pub fn start(
        plans: Vec<Plan>,
        world: &Arc<World>,
        shared: &Arc<Shared>,
        report: impl Fn(Reading) + Clone + Send + 'static,
    ) -> Self {
        let start = |Plan { terms, mut examine }| {
            let (sender, woken) = mpsc::sync_channel(1);
            let waker = Waker(sender, Arc::default());
            let entry = (terms.clone(), waker.clone());
            let (world, shared, report) = (world.clone(), shared.clone(), report.clone());
            std::thread::spawn(move || {
                while !waker.is_stopped() {
                    let (began, is_recheck) =
                        (Instant::now(), waker.1.recheck.swap(false, Ordering::SeqCst));
                    let deadline = began + terms.deadline;
                    let judgement = examine.examine(&Visit {
                        world: &world,
                        shared: &shared,
                        deadline,
                        is_recheck,
                        waker: Some(&waker),
                    });
                    let (name, took) = (terms.name.clone(), began.elapsed());
                    report(Reading { name, judgement, took, is_recheck, waker: waker.clone() });
                    if woken.recv_timeout(terms.interval) != Err(RecvTimeoutError::Timeout) {
                        std::thread::sleep(MIN_GAP.saturating_sub(began.elapsed()));
                    }
                }
            });
            entry
        };
        Self(plans.into_iter().map(start).collect())
    }

    pub fn reads_description(&self) -> bool {
        self.0.iter().any(|(terms, _)| terms.habits.reads_description)
    }

    pub fn wake(&self, is_wanted: impl Fn(&Terms) -> bool) {
        self.0.iter().filter(|(terms, _)| is_wanted(terms)).for_each(|(_, waker)| waker.wake());
    }

    pub fn recheck(&self) {
        for (_, waker) in &self.0 {
            waker.1.recheck.store(true, Ordering::SeqCst);
            waker.wake();
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        for (_, waker) in &self.0 {
            waker.1.stopped.store(true, Ordering::SeqCst);
            waker.wake();
        }
    }
}

/// Runs each check once, side by side. One that overruns its deadline is left out.
pub fn single_pass(
    plans: Vec<Plan>,
    world: &Arc<World>,
    shared: &Arc<Shared>,
) -> Vec<(String, Judgement, Duration)> {
    let (began, (sender, results)) = (Instant::now(), mpsc::channel());
    let end =
        began + plans.iter().map(|plan| plan.terms.deadline).max().unwrap_or_default() + LEEWAY;
    for Plan { terms, mut examine } in plans {
        let (world, shared, sender) = (world.clone(), shared.clone(), sender.clone());
        std::thread::spawn(move || {
            let visit = Visit {
                world: &world,
                shared: &shared,
                deadline: began + terms.deadline,
                is_recheck: false,
                waker: None,
            };
            let _ = sender.send((terms.name, examine.examine(&visit), began.elapsed()));
        });
    }
    drop(sender);
    std::iter::from_fn(|| results.recv_timeout(end.saturating_duration_since(Instant::now())).ok())
        .collect()
}
