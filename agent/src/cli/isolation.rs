//! `isolation plan`, `status` and `release`.

use anyhow::{Result, ensure};
use model::account::{Account, AccountRequest};
use model::text::{count, list, one_line, size};
use nix::unistd::{Uid, User};

use super::check::live_world;
use super::{PATIENCE, Session, render};
use crate::config::{self, Config};
use crate::gate::Gate;
use crate::isolation::{self, FeatureStatus, Overview, Plan, Released};
use crate::protocol::{self, Request, UserRequest};
use crate::world::World;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what mode = "enforce" would change here, and change nothing
    Plan,
    /// Show what is in force, or what applies to one process and why
    Status {
        /// For a user other than root, the default is this shell
        pid: Option<u32>,
    },
    /// Lift every fence and limit until a reload or a reboot; works with the service dead
    Release,
}

pub(super) fn user_name(uid: u32) -> String {
    let user = User::from_uid(Uid::from_raw(uid)).ok().flatten();
    user.map_or_else(|| format!("uid {uid}"), |user| one_line(&user.name, 64))
}

impl Session {
    pub(super) fn isolation(&self, command: Command) -> Result<()> {
        match command {
            Command::Plan => {
                let config = self.source.load()?;
                let world = live_world(&config);
                let planned = isolation::plan(&world, config);
                world.dismiss_children();
                self.print(&planned?, plan)
            }
            Command::Status { pid: None } if Uid::effective().is_root() => {
                let asked = self.ask(&Request::Isolation);
                let overview = asked.map_err(|why| match Gate::is_attached() {
                    true => anyhow::anyhow!("{why:#}. Its gate is still in force; `nodemedic isolation release` lifts it"),
                    false => why,
                });
                self.print(&overview?, status)
            }
            Command::Status { pid } => {
                let socket = config::user_socket(&config::find_socket(&self.source)?);
                self.print(
                    &protocol::ask(
                        &socket,
                        &UserRequest::Account(AccountRequest { pid }),
                        PATIENCE,
                    )?,
                    account,
                )
            }
            Command::Release => {
                ensure!(Uid::effective().is_root(), "only root may release isolation");
                // A broken configuration must not stand in the way.
                let config: Config = self.source.load().unwrap_or_default();
                let world = World::new(host::Root::default(), &config);
                let released =
                    isolation::release(&world, &config, || _ = self.ask::<()>(&Request::Release));
                world.dismiss_children();
                self.print(&released?, release)
            }
        }
    }
}

fn features(cgroups: Option<host::cgroup::Version>, features: &[FeatureStatus]) -> Vec<String> {
    let line = |it: &FeatureStatus| format!("  {:<12}{:<14}{}", it.name, it.state, it.detail);
    let head = cgroups.map_or("No cgroups".into(), |version| format!("Cgroups: {version}"));
    [head].into_iter().chain(features.iter().map(line)).collect()
}

fn section(lines: &mut Vec<String>, heading: &str, items: impl IntoIterator<Item = String>) {
    let items: Vec<_> = items.into_iter().map(|item| format!("  {item}")).collect();
    lines.extend((!items.is_empty()).then(|| format!("\n{heading}")).into_iter().chain(items));
}

fn gpu(gpu: &isolation::GpuView) -> String {
    let names = [Some(&gpu.name).filter(|it| **it != gpu.file), Some(&gpu.file), gpu.uuid.as_ref()];
    format!("{} ({})", list(names.into_iter().flatten(), "  "), list(&gpu.nodes, " "))
}

fn limit(bytes: Option<u64>) -> String {
    bytes.map_or("no limit".into(), size)
}

fn plan(plan: &Plan) -> String {
    let mut lines = vec![r#"With mode = "enforce" under [isolation]:"#.into(), String::new()];
    lines.extend(features(plan.cgroups, &plan.features));
    section(&mut lines, "GPUs", plan.gpus.iter().map(gpu));
    section(&mut lines, "Would be closed to the GPUs", plan.fenced.clone());
    let slices = plan.slices.iter().map(|it| {
        format!(
            "{}: from {} to {} ({} in use)",
            it.unit,
            limit(it.limit_bytes),
            size(it.next_limit_bytes),
            size(it.used_bytes)
        )
    });
    let later =
        plan.each_user_bytes.map(|bytes| format!("each user who logs in later: {}", size(bytes)));
    section(&mut lines, "Memory limits", slices.chain(later));
    section(&mut lines, "Notes", plan.notes.clone());
    lines.join("\n")
}

fn status(overview: &Overview) -> String {
    let mut lines = features(overview.summary.cgroups, &overview.summary.features);
    let gpus = overview.gpus.iter().map(|it| {
        let refusals = overview.summary.refusals.get(isolation::subject(&it.name));
        gpu(it)
            + &refusals
                .map(|number| format!(", {}", count(*number as usize, "refusal")))
                .unwrap_or_default()
    });
    section(&mut lines, "GPUs", gpus);
    let tenants = overview.tenants.iter().map(|it| {
        let gpus = match it.gpus.as_deref() {
            None => "GPUs not known".into(),
            Some([]) => "no GPU".into(),
            Some(gpus) => list(gpus, " "),
        };
        let parts = [
            Some(gpus),
            it.is_fenced.then(|| "fenced by nodemedic".into()),
            it.memory_bytes.map(size),
            it.until.map(|time| format!("until {}", render::local(time))),
            it.gpu_memory.clone(),
        ];
        format!("{} of {}: {}", it.name, user_name(it.uid), list(parts.into_iter().flatten(), ", "))
    });
    section(&mut lines, "Jobs and leases", tenants);
    let slices = overview
        .slices
        .iter()
        .map(|it| format!("{}: {} of {}", it.unit, size(it.used_bytes), limit(it.limit_bytes)));
    section(&mut lines, "Memory of logins", slices);
    lines.join("\n")
}

fn account(account: &Account) -> String {
    let Account { pid, place, cgroup, .. } = account;
    let mut lines =
        vec![format!("Process {pid} of {} is in {place} ({cgroup}).", user_name(account.uid))];
    lines.extend(account.facts().into_iter().map(|fact| format!("  {fact}")));
    let mishaps = account.mishaps.iter().map(|it| format!("{it}; see `doctor rules {}`", it.id));
    section(&mut lines, "What has befallen this user's processes", mishaps);
    lines.join("\n")
}

fn release(released: &Released) -> String {
    let lifted = [
        released.gate.then(|| "the gate".into()),
        released.memory_limits.then(|| "the limits on logins".into()),
        (released.leases > 0).then(|| format!("the limits of {}", count(released.leases, "lease"))),
    ];
    let mut text = match list(lifted.into_iter().flatten(), ", ") {
        nothing if nothing.is_empty() => "Nothing was in place.".into(),
        lifted => format!("Lifted {lifted}."),
    };
    text += " Nothing is enforced until the service is reloaded or the node boots.";
    if released.renumbered > 0 {
        text += &format!(
            "\nFenced jobs and leases still running: {}. They number their GPUs from 0, so a program that they start from now on may take another's GPU.",
            released.renumbered
        );
    }
    text
}
