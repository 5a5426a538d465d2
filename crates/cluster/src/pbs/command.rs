//! Runs PBS's commands.

use std::path::{Path, PathBuf};

use host::child::Output;
use model::text::one_line;

use crate::programs::{Family, Programs};
use crate::{Error, Result, Whereabouts};

const PBS: Family = Family {
    program: "pbsnodes",
    conf_variable: "PBS_CONF_FILE",
    kept_variables: &["PBS_DEFAULT", "PBS_SERVER"],
    // qstat prints local times, and names no zone.
    time_variable: ("TZ", "UTC0"),
    no_answer: &[
        "cannot connect to",
        "connection refused",
        "timed out",
        "end of file",
        "communication failure",
    ],
};
const PBS_CONF: &str = "/etc/pbs.conf";
const TORQUE_SERVER_NAME: &str = "/var/spool/torque/server_name";

/// The two families give the same letters different meanings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PBS Pro and OpenPBS.
    Pro,
    Torque,
}

#[derive(Debug)]
pub struct Commands(Programs);

impl Commands {
    /// Looks where pbs.conf says before the PATH.
    pub fn find(site: Whereabouts) -> Option<Self> {
        Programs::find(&PBS, site, |conf| Some(setting(conf, "PBS_EXEC")?.join("bin"))).map(Self)
    }

    /// Whether anything names a server.
    pub fn is_configured(&self) -> bool {
        self.0.conf.is_some()
            || [PBS_CONF, TORQUE_SERVER_NAME].iter().any(|it| Path::new(it).exists())
    }

    pub(super) fn mom_home(&self, dialect: Dialect) -> PathBuf {
        let named =
            ["PBS_MOM_HOME", "PBS_HOME"].iter().find_map(|it| setting(self.0.conf.as_deref(), it));
        match dialect {
            Dialect::Pro => named.unwrap_or("/var/spool/pbs".into()),
            Dialect::Torque => "/var/spool/torque".into(),
        }
    }

    /// Needs no server. Nothing is guessed, since a wrong flag would set the node down.
    pub(super) fn dialect(&self) -> Result<Dialect> {
        let Output { stdout, stderr, .. } = self.output("pbsnodes", &["--version"])?;
        if stdout.starts_with("pbs_version") {
            Ok(Dialect::Pro)
        } else if [&stdout, &stderr].iter().any(|it| it.to_lowercase().starts_with("version: ")) {
            Ok(Dialect::Torque)
        } else {
            let (dir, said) = (self.0.bin_dir.display(), one_line(&(stdout + &stderr), 200));
            Err(Error::Refused(format!(
                "{dir}/pbsnodes is not that of PBS Pro, OpenPBS or Torque; its version is \"{said}\""
            )))
        }
    }

    fn output(&self, program: &str, arguments: &[&str]) -> Result<Output> {
        self.0.output(program, self.0.command(program).args(arguments))
    }

    pub(super) fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let Output { status, stdout, stderr } = self.output(program, arguments)?;
        // Torque's pbsnodes exits 0 when the server refuses a change.
        if status.success()
            && !["Error setting", "Error marking"].iter().any(|it| stderr.contains(it))
        {
            return Ok(stdout);
        }
        let help = match stderr.contains("Unauthorized Request") {
            true => "; make root on this node an operator of the PBS server",
            false => "",
        };
        Err(self.0.failure(program, status, &format!("{}{help}", one_line(&stderr, 300))))
    }
}

/// A path from pbs.conf.
fn setting(conf: Option<&Path>, key: &str) -> Option<PathBuf> {
    let text = std::fs::read_to_string(conf.unwrap_or(Path::new(PBS_CONF))).ok()?;
    text.lines()
        .find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))
        .map(PathBuf::from)
}
