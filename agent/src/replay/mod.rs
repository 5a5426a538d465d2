//! `nodemedic replay`: saved history, through the same checks and policy. The JSON form is public.

mod jobs;
mod kernel;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use model::Finding;
use model::text::one_line;
use serde::Serialize;

use crate::checks::Health;
use crate::config::Config;

#[derive(Debug, Serialize)]
pub struct Replay {
    /// The worst that any node came to.
    pub status: Health,
    pub notes: Vec<String>,
    pub findings: Vec<Replayed>,
}

#[derive(Debug, Serialize)]
pub struct Replayed {
    #[serde(flatten)]
    pub finding: Finding,
    /// If the input names it.
    pub node: Option<String>,
    /// Of lines, or of failed jobs.
    pub count: u64,
    /// What the agent would have done.
    pub outcome: String,
}

pub fn run(config: &Config, kmsg: Option<&Path>, sacct: Option<&Path>) -> Result<Replay> {
    let mut replay = Replay { status: Health::Healthy, notes: Vec::new(), findings: Vec::new() };
    type Player = fn(&Config, &str, Box<dyn Read>, &mut Replay) -> Result<()>;
    for (path, play) in [(kmsg, kernel::play as Player), (sacct, jobs::play)] {
        let Some(path) = path else { continue };
        let name = if path == Path::new("-") {
            "stdin".into()
        } else {
            one_line(&path.to_string_lossy(), 200)
        };
        open(path)
            .and_then(|input| play(config, &name, input, &mut replay))
            .with_context(|| format!("cannot replay {name}"))?;
    }
    replay.findings.sort_by_key(|it| std::cmp::Reverse(it.finding.action));
    replay.status = replay
        .findings
        .first()
        .and_then(|it| it.finding.action)
        .map_or(Health::Healthy, Health::from);
    Ok(replay)
}

fn open(path: &Path) -> Result<Box<dyn Read>> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(host::open_input(path)?)
    };
    let mut input = BufReader::new(input);
    match input.fill_buf()? {
        [] => bail!("it is empty"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] => {
            bail!("it is compressed; unpack it into a pipe, and give - as the file")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {}
        start if start.starts_with(b"LPKSHHRH") => {
            bail!("it is a binary journal; use `journalctl -k --file` on it")
        }
        start
            if start.iter().filter(|byte| **byte == 0).count() * 1000 > start.len()
                && std::str::from_utf8(start).is_err() =>
        {
            bail!("it is not text")
        }
        _ => {}
    }
    Ok(Box::new(input))
}
