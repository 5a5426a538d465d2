//! Finds a scheduler's commands, and runs them with a clean environment and a deadline.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use host::child::{Output, Runner};
use model::text::one_line;

use crate::{Error, Result};

/// What the site has said of where its scheduler is, and how long a command may take.
#[derive(Clone, Debug)]
pub struct Whereabouts {
    pub bin_dir: Option<PathBuf>,
    pub conf: Option<PathBuf>,
    pub deadline: Duration,
}

/// What differs between one scheduler's commands and another's.
#[derive(Debug)]
pub struct Family {
    /// The one to search for.
    pub program: &'static str,
    pub conf_variable: &'static str,
    /// Beside the usual ones. Any other could change a command's output or leak into a canary.
    pub kept_variables: &'static [&'static str],
    /// Makes times come in the form that we read.
    pub time_variable: (&'static str, &'static str),
    /// In lower case. No answer, as opposed to a refusal.
    pub no_answer: &'static [&'static str],
}

#[derive(Debug)]
pub struct Programs {
    family: &'static Family,
    pub bin_dir: PathBuf,
    pub conf: Option<PathBuf>,
    deadline: Duration,
    runner: Runner,
}

impl Programs {
    /// Looks in the site's `bin_dir`, or else where `usual` says for its `conf`, and on the PATH.
    pub fn find(
        family: &'static Family,
        site: Whereabouts,
        usual: fn(Option<&Path>) -> Option<PathBuf>,
    ) -> Option<Self> {
        let Whereabouts { bin_dir, conf, deadline } = site;
        let conf = conf.or(env::var_os(family.conf_variable).map(PathBuf::from));
        let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin".into());
        let dirs = match bin_dir {
            Some(dir) => vec![dir],
            None => usual(conf.as_deref()).into_iter().chain(env::split_paths(&path)).collect(),
        };
        // A relative one could be anyone's.
        let bin_dir = dirs.into_iter().filter(|dir| dir.is_absolute()).find(|dir| {
            dir.join(family.program).metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0)
        })?;
        Some(Self { family, bin_dir, conf, deadline, runner: Runner::default() })
    }

    pub fn command(&self, program: &str) -> Command {
        let Family { conf_variable, kept_variables, time_variable, .. } = *self.family;
        let mut command = Command::new(self.bin_dir.join(program));
        let kept = ["PATH", "LD_LIBRARY_PATH"].iter().chain(kept_variables);
        command.env_clear().envs(kept.filter_map(|name| Some((name, env::var_os(name)?))));
        command.envs(self.conf.iter().map(|conf| (conf_variable, conf)));
        command.envs([time_variable]).current_dir("/");
        command
    }

    /// Whatever its exit status.
    pub fn output(&self, program: &str, command: &mut Command) -> Result<Output> {
        let output = self.runner.run(command, self.deadline);
        output.map_err(|why| Error::Unreachable(format!("{program} {why}")))
    }

    pub fn failure(&self, program: &str, status: ExitStatus, said: &str) -> Error {
        let (message, said) = (complaint(program, status, said), said.to_lowercase());
        if status.code().is_none() || self.family.no_answer.iter().any(|it| said.contains(it)) {
            Error::Unreachable(message)
        } else {
            Error::Refused(message)
        }
    }
}

/// One line on a command that has failed, which begins with its name.
pub fn complaint(program: &str, status: ExitStatus, said: &str) -> String {
    match one_line(said, 400) {
        said if said.is_empty() => format!("{program} ended with {status}"),
        said if said.starts_with(program) => said,
        said => format!("{program}: {said}"),
    }
}
