//! `config check`: offline for configuration management, or with `--live` against the scheduler.

use std::path::PathBuf;

use anyhow::{Context, Result};
use model::NodeName;
use model::text::{count, list, one_line};
use serde_json::json;

use super::Session;
use crate::config::{self, Config};
use crate::schedulers::Outcome;
use crate::setup;

#[derive(clap::Args)]
pub struct Options {
    /// Check these drafts, in this order and whoever owns them, in place of the installed files
    #[arg(value_name = "FILE", conflicts_with = "config")]
    drafts: Vec<PathBuf>,
    /// Check the settings that each of these nodes would get, such as 'gpu[001-064],login1'
    #[arg(long, value_name = "NODES", value_parser = nodes)]
    hosts: Option<Nodes>,
    /// Also verify that the service runs, the hooks are wired and a canary would be accepted
    #[arg(long, conflicts_with = "hosts")]
    live: bool,
}

#[derive(Clone)]
struct Nodes(Vec<NodeName>);

fn nodes(text: &str) -> Result<Nodes, String> {
    match cluster::hostlist::expand(text) {
        Ok(nodes) if !nodes.is_empty() => Ok(Nodes(nodes)),
        _ => Err("give a list of nodes with no wildcard, such as 'gpu[001-064],login1'".into()),
    }
}

impl Session {
    pub(super) fn check_config(&self, options: Options) -> Result<u8> {
        let is_installed = options.drafts.is_empty();
        let files = if is_installed { self.source.files()? } else { options.drafts };
        // Root acts on what `--live` reads: it runs the programs in `bin_dir`.
        let layers = config::Layers::read(&files, is_installed || options.live)?;
        let hosts = options.hosts.map(|it| it.0).unwrap_or_default();
        let for_host = |host: &NodeName| {
            layers.for_host(&[host.to_string()]).with_context(|| format!("on {host}"))
        };
        hosts.iter().skip(1).try_for_each(|host| for_host(host).map(drop))?;
        let config: Config = hosts.first().map_or_else(|| layers.for_this_host(), for_host)?;

        let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        let mut text = match (files.is_empty(), hosts.len()) {
            (true, _) => "There is no file, so the defaults apply.".into(),
            (_, 0) => format!("Valid: {}.", files.join(", ")),
            (_, nodes) => format!("Valid for {}: {}.", count(nodes, "node"), files.join(", ")),
        };
        let place = hosts.first().map(|host| format!(" on {host}")).unwrap_or_default();
        text += &format!(" The mode{place} is {}.", config.drain.mode);
        let mut report = json!({ "files": files, "config": config });
        let items = if options.live { setup::verify(&config) } else { Vec::new() };
        if options.live {
            report["live"] = serde_json::to_value(&items)?;
            let lines = items.iter().map(|it| {
                let fix = it
                    .fix
                    .iter()
                    .flat_map(|fix| fix.lines())
                    .map(|line| format!("\n{:11}{line}", ""));
                format!(
                    "  {:<9}{}: {}{}",
                    it.outcome,
                    it.name,
                    one_line(&it.detail, 500),
                    list(fix, "")
                )
            });
            text += &format!("\n{}", list(lines, "\n"));
        }
        self.print(&report, |_| text)?;
        Ok(items.iter().any(|it| it.outcome == Outcome::Failed).into())
    }
}
