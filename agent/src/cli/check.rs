//! The checks without the service: `check` and `await-ready`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use host::Root;
use sd_notify::NotifyState;

use super::{Session, exit_code, render};
use crate::checks::{self, Board, Health, Shared};
use crate::config::Config;
use crate::report::Report;
use crate::schedulers;
use crate::world::World;

const RETRY: Duration = Duration::from_secs(5);

/// Asks the scheduler, if there is one, what it expects of this node.
pub(super) fn live_world(config: &Config) -> Arc<World> {
    let world = World::new(Root::default(), config);
    if let Ok(Some(connection)) = schedulers::connect(config) {
        let mut scene = world.scene();
        // A login node has Slurm's commands, and is none of its nodes.
        match connection.registry.describe() {
            Err(cluster::Error::Refused(_)) => {}
            described => {
                (scene.description, scene.registry) = (described.ok(), Some(connection.registry))
            }
        }
    }
    world
}

pub(super) fn report(config: &Config, world: &Arc<World>, shared: &Arc<Shared>) -> Result<Report> {
    let plans = checks::plans(config);
    let terms: Vec<_> = plans.iter().map(|plan| plan.terms.clone()).collect();
    let board = Board::undamped(terms, checks::single_pass(plans, world, shared));
    let (mut node, mut summary) = (schedulers::provisional_name(config)?, host::Summary::read());
    if !world.root.is_live() {
        summary = world.root.summary();
        let saved = summary.hostname.as_ref().and_then(|name| name.split('.').next()?.parse().ok());
        node = config.node_name.clone().or(saved).map_or_else(|| "saved-tree".parse(), Ok)?;
    }
    Ok(Report::new(&node, &summary, &board, None, Vec::new()))
}

impl Session {
    pub(super) fn check(&self, root: Option<PathBuf>) -> Result<u8> {
        let config = self.source.load()?;
        let world = match root.map(Root::new).filter(|root| !root.is_live()) {
            Some(root) => {
                let has_any = ["proc", "sys"].iter().any(|dir| root.path(dir).is_dir());
                ensure!(
                    has_any,
                    "{} has neither a proc nor a sys directory",
                    root.path("").display()
                );
                World::new(root, &config)
            }
            None => live_world(&config),
        };
        let (mut report, mut notes) = (report(&config, &world, &Arc::default())?, Vec::new());
        if report.checks.iter().all(|check| check.status == Health::NotApplicable) {
            report.status = Health::Unknown;
            notes.push(
                "No check ran. The black-hole check needs the service: see `nodemedic status`."
                    .into(),
            );
        }
        self.print(&report, |report| render::report(report, &notes))?;
        world.dismiss_children();
        Ok(exit_code(report.status))
    }

    pub(super) fn await_ready(&self, timeout: Option<Duration>) -> Result<u8> {
        let mut config = self.source.load()?;
        let required =
            config.checks.required_at_boot.iter().copied().filter(|it| config.checks.has(*it));
        config.checks.only = Some(required.collect());
        let (began, world, mut told) = (Instant::now(), live_world(&config), String::new());
        let shared = Arc::default();
        loop {
            world.forget_pci_bus();
            let report = report(&config, &world, &shared)?;
            // A warning beside an unanswered question is not a pass.
            let is_ready = report.status != Health::Unhealthy
                && report.checks.iter().all(|check| check.is_complete);
            if is_ready || timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
                self.print(&report, |report| render::report(report, &[]))?;
                world.dismiss_children();
                return Ok(if is_ready { 0 } else { exit_code(report.status) });
            }
            let waiting = format!("waiting, since the node is {}", report.headline());
            if waiting != told {
                eprintln!("{waiting}");
                let _ = sd_notify::notify(&[NotifyState::Status(&waiting)]);
                told = waiting;
            }
            std::thread::sleep(RETRY.min(timeout.unwrap_or(RETRY)));
        }
    }
}
