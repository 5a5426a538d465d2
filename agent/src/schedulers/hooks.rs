//! What to add to a scheduler's set-up so that it tells us of its jobs, and whether that was done.

use std::path::Path;

use model::text::{one_line, shell_word};
use serde::Serialize;

use crate::config::read_text;

/// The defaults are those of a scheduler that needs none.
pub trait Hooks: Send + Sync {
    /// Given the hooks that the site has already. `None` if none is needed.
    fn advise(&self) -> cluster::Result<Option<Advice>> {
        Ok(None)
    }

    fn verify(&self, has_heard_of_a_job: &dyn Fn() -> bool) -> cluster::Result<Vec<Item>> {
        if has_heard_of_a_job() {
            let detail = "the service has heard of jobs that ended here";
            return Ok(vec![Item::new("jobs", Outcome::Ok, detail)]);
        }
        let advice = self.advise()?.filter(|it| !it.commands.is_empty()).map(|it| it.text());
        let item = Item::new("jobs", Outcome::Warning, "the service has heard of no job yet");
        Ok(vec![item.fix(advice.unwrap_or("Run one on this node, and check again.".into()))])
    }
}

/// The JSON form is public.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Advice {
    pub scheduler: Option<&'static str>,
    /// Says where `lines` go.
    #[serde(skip)]
    pub lines_heading: &'static str,
    /// For the scheduler's configuration.
    pub lines: Vec<String>,
    /// To run on each node.
    pub commands: Vec<String>,
    pub notes: Vec<String>,
}

impl Advice {
    pub fn text(&self) -> String {
        let block = |heading: &str, lines: &[String]| {
            let lines: String =
                lines.iter().map(|line| format!("\n  {}", one_line(line, 4096))).collect();
            (!lines.is_empty()).then(|| format!("{heading}{lines}"))
        };
        let blocks = [
            block(self.lines_heading, &self.lines),
            block("Run on every node, to put nodemedic beside your own hooks:", &self.commands),
        ];
        let notes = self.notes.iter().map(|note| one_line(note, 500));
        blocks.into_iter().flatten().chain(notes).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Ok,
    Warning,
    Failed,
}

/// The JSON form is public.
#[derive(Debug, Serialize)]
pub struct Item {
    pub name: &'static str,
    pub outcome: Outcome,
    pub detail: String,
    pub fix: Option<String>,
}

impl Item {
    pub fn new(name: &'static str, outcome: Outcome, detail: impl ToString) -> Self {
        Self { name, outcome, detail: detail.to_string(), fix: None }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// The command that makes `call` the first thing that the site's script does, if it is a shell's.
pub(super) fn call_first(file: &Path, call: &str) -> Option<String> {
    let shown = shell_word(&file.to_string_lossy());
    is_shell_script(file).then(|| format!("sed -i --follow-symlinks '1a {call} || :' {shown}"))
}

fn is_shell_script(file: &Path) -> bool {
    let text = read_text(file).unwrap_or_default();
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let mut words = interpreter.into_iter().flat_map(|it| it.split(['/', ' ']));
    words.any(|word| ["sh", "bash", "dash", "ksh", "zsh"].contains(&word))
}
