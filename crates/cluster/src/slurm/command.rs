//! Runs Slurm's commands.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use host::child::Output;
use model::text::one_line;

use crate::programs::{Family, Programs};
use crate::{Error, Result, Whereabouts};

const SLURM: Family = Family {
    program: "scontrol",
    conf_variable: "SLURM_CONF",
    kept_variables: &["SLURM_CONF_SERVER", "SLURM_SACK_SOCKET"],
    time_variable: ("SLURM_TIME_FORMAT", "%s"),
    // From src/common/slurm_errno.c.
    no_answer: &[
        "unable to contact slurm controller",
        "socket timed out",
        "zero bytes were transmitted",
        "protocol authentication error",
        "communication connection failure",
        "message send failure",
        "message receive failure",
        "unexpected message received",
        "standby mode",
        "could not establish a configuration source",
    ],
};

#[derive(Debug)]
pub struct Commands(Programs);

impl Commands {
    pub fn find(site: Whereabouts) -> Option<Self> {
        Programs::find(&SLURM, site, |_| None).map(Self)
    }

    /// Whether there is a slurm.conf to be had. Without one, each command searches for a minute.
    pub fn is_configured(&self) -> bool {
        self.0.conf.is_some()
            || env::var_os("SLURM_CONF_SERVER").is_some()
            || self.conf_files().iter().any(|path| path.exists())
    }

    /// Where slurm.conf may be, in the order in which Slurm looks.
    pub(super) fn conf_files(&self) -> Vec<PathBuf> {
        if let Some(named) = self.0.conf.clone() {
            return vec![named];
        }
        let prefixed = self.0.bin_dir.with_file_name("etc").join("slurm.conf");
        let usual =
            ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"];
        [prefixed].into_iter().chain(usual.map(PathBuf::from)).collect()
    }

    /// The name that slurm.conf gives the host, if it gives exactly one.
    pub fn node_name(&self, hostname: &str) -> Result<Option<model::NodeName>> {
        Ok(self.run("scontrol", &["show", "aliases", hostname])?.trim().parse().ok())
    }

    pub(super) fn path(&self, program: &str) -> PathBuf {
        self.0.bin_dir.join(program)
    }

    pub(super) fn command(&self, program: &str) -> Command {
        self.0.command(program)
    }

    pub(super) fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.output(program, self.command(program).args(arguments))
    }

    pub(super) fn output(&self, program: &str, command: &mut Command) -> Result<String> {
        let Output { status, stdout, stderr } = self.0.output(program, command)?;
        if status.success() {
            return Ok(stdout);
        }
        // scontrol prints some of its errors on standard output.
        Err(self.0.failure(program, status, &format!("{stderr} {stdout}")))
    }
}

/// Takes a refusal with one of these texts for an empty answer.
pub(super) fn allowing(texts: &[&str], result: Result<String>) -> Result<String> {
    match result {
        Err(Error::Refused(why)) if texts.iter().any(|text| why.contains(text)) => {
            Ok(String::new())
        }
        other => other,
    }
}

pub(super) fn unreadable(program: &str, text: &str) -> Error {
    Error::Refused(format!("cannot read this answer of {program}: {}", one_line(text, 200)))
}

/// The value of the first `key=value` word.
pub(super) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

#[cfg(test)]
#[test]
fn a_controller_that_does_not_answer_is_told_from_one_that_refuses() {
    const SHELL: Family = Family { program: "sh", ..SLURM };
    let (bin_dir, deadline) = (Some("/bin".into()), std::time::Duration::from_mins(1));
    let site = Whereabouts { bin_dir, conf: None, deadline };
    let commands = Commands(Programs::find(&SHELL, site, |_| None).unwrap());
    for (script, is_refusal) in [
        ("echo 'slurm_load_node error: Unexpected message received' >&2; exit 1", false),
        ("echo 'slurm_load_jobs error: Socket timed out on send/recv operation'; exit 1", false),
        ("kill -KILL $$", false),
        ("echo 'slurm_update error: Invalid user id' >&2; exit 1", true),
        ("exit 1", true),
    ] {
        let error = commands.run("sh", &["-c", script]).unwrap_err();
        assert_eq!(matches!(error, Error::Refused(_)), is_refusal, "{error}");
    }
}
