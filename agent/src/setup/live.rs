//! `config check --live`: whether the service, the hooks and the canary are set up. It changes
//! nothing, and runs no job.

use std::time::Duration;

use cluster::{GpuRequest, Node, Scheduler};

use crate::config::Config;
use crate::protocol::{self, History, NoAnswer, Request};
use crate::report::Status;
use crate::schedulers::{self, Item, Outcome, SchedulerKind};

const PATIENCE: Duration = Duration::from_secs(10);

pub fn verify(config: &Config) -> Vec<Item> {
    let status = protocol::ask::<Status>(&config.socket.0, &Request::Status, PATIENCE);
    let connection = schedulers::connect(config);
    let found = connection.as_ref().ok().and_then(Option::as_ref);
    let mut items = vec![service(config, status, found.map(|it| it.executor.scheduler.name()))];
    let connection = match connection {
        Ok(Some(connection)) => connection,
        Ok(None) => {
            items.push(no_scheduler(config));
            return items;
        }
        Err(why) => {
            items.push(Item::new("scheduler", Outcome::Failed, why));
            return items;
        }
    };
    let (scheduler, name) = (&*connection.executor.scheduler, &connection.executor.node);
    let node = match scheduler.node() {
        Ok(node) => node,
        Err(why) => {
            let item = Item::new("scheduler", Outcome::Failed, &why);
            items.push(match why {
                cluster::Error::Unreachable(_) => item,
                _ => item.fix(format!(
                    "If this is a compute node, and {name} is not its name there, set node_name."
                )),
            });
            return items;
        }
    };
    items.push(Item::new(
        "scheduler",
        Outcome::Ok,
        format!("{} knows this node as {name}", scheduler.name()),
    ));
    let hooks = connection.hooks.verify(&|| has_heard_of_a_job(config));
    items.extend(hooks.unwrap_or_else(|why| vec![Item::new("hooks", Outcome::Failed, why)]));
    if scheduler.capabilities().canary {
        items.push(canary(scheduler, &node));
    }
    items
}

fn service(config: &Config, status: anyhow::Result<Status>, scheduler: Option<&str>) -> Item {
    let item = |outcome, detail: String| Item::new("service", outcome, detail);
    match status {
        Err(why) if why.is::<NoAnswer>() => {
            item(Outcome::Failed, format!("no service answers at {}", config.socket.0.display()))
                .fix("Run `systemctl enable --now nodemedic`.")
        }
        Err(why) => item(Outcome::Failed, format!("{why:#}")),
        Ok(status) if status.mode != config.drain.mode => {
            item(Outcome::Warning, format!("it still runs in {} mode", status.mode)).fix("Run `systemctl reload nodemedic`.")
        }
        Ok(Status { scheduler: None, .. }) if scheduler.is_some() => {
            item(Outcome::Warning, "it has not found the scheduler that this shell finds".into())
                .fix("It looks every 30 s, with systemd's PATH. If this stays, set bin_dir and conf under [scheduler].")
        }
        Ok(status) => item(Outcome::Ok, format!("it runs in {} mode", status.mode)),
    }
}

fn no_scheduler(config: &Config) -> Item {
    match config.scheduler.kind {
        SchedulerKind::None => Item::new("scheduler", Outcome::Ok, "none, as configured"),
        _ => Item::new(
            "scheduler",
            Outcome::Failed,
            "none was found, so nothing can drain this node",
        )
        .fix(r#"Under [scheduler], set bin_dir and conf, or kind = "none"."#),
    }
}

fn has_heard_of_a_job(config: &Config) -> bool {
    let history =
        protocol::ask::<History>(&config.socket.0, &Request::History { limit: 1 }, PATIENCE);
    history.is_ok_and(|it| !it.jobs.is_empty())
}

fn canary(scheduler: &dyn Scheduler, node: &Node) -> Item {
    // The largest that the agent submits: a retest takes every GPU.
    let gpus = GpuRequest::for_all(None, &node.gpus);
    match scheduler.rehearse_canary(gpus.as_ref()) {
        Ok(()) => Item::new("canary", Outcome::Ok, "the scheduler would accept one"),
        Err(why @ cluster::Error::Unreachable(_)) => Item::new("canary", Outcome::Failed, why),
        // Slurm refuses in the same words when no node is in service as when none would fit.
        Err(why) if node.drain != cluster::Drain::No || node.hands_off.is_some() => {
            Item::new("canary", Outcome::Warning, why).fix("This node is out of service, which may be why. Check again once it is back.")
        }
        Err(why) => Item::new("canary", Outcome::Failed, why)
            .fix("Under [canary], set the user, account, qos, partition or extra_args that your site's rules need."),
    }
}
