//! The configuration and its defaults. `docs/configuration-keys.md` describes each key.

mod announce;
mod checks;
mod hints;
mod isolation;
mod kubernetes;
mod load;
mod paths;
mod pattern;
#[cfg(test)]
mod reference;
mod repair;
mod secrets;
mod values;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

pub use announce::{Announce, Url};
pub use checks::*;
pub use isolation::{Gpu, Isolation, MIN_MEMORY, Share};
pub use kubernetes::Kubernetes;
pub use load::{Layers, Source, find_socket, read_text};
use model::NodeName;
pub use paths::{check_trusted, names_a_program, user_socket};
pub use pattern::{HostPattern, Pattern};
pub use repair::Repair;
pub use secrets::{read_certificates, read_secret};
use serde::{Deserialize, Serialize};
pub use values::{AbsolutePath, Amount, FileMode, MAX_TIME, Name, Size, Time, Within};
use values::{Address, LongOption};

use crate::checks::{Check, Checks};
use crate::schedulers::SchedulerKind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub node_name: Option<NodeName>,
    pub state_dir: AbsolutePath,
    pub socket: AbsolutePath,
    pub http: Http,
    pub scheduler: Scheduler,
    pub kubernetes: Kubernetes,
    pub checks: Checks,
    pub canary: Canary,
    pub drain: Drain,
    pub repair: Repair,
    pub announce: Announce,
    pub jobs: Jobs,
    pub isolation: Isolation,
    pub gpu: Gpu,
    pub plugins: BTreeMap<Name, Plugin>,
    /// Only while a file is being validated: loading merges in the blocks that apply.
    #[serde(skip_serializing)]
    hosts: Vec<HostBlock>,
}

/// Settings for some of the hosts that share a file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct HostBlock {
    #[serde(rename = "match")]
    pattern: HostPattern,
    http: Option<Http>,
    scheduler: Option<Scheduler>,
    kubernetes: Option<Kubernetes>,
    checks: Option<Checks>,
    canary: Option<Canary>,
    drain: Option<Drain>,
    repair: Option<Repair>,
    announce: Option<Announce>,
    jobs: Option<Jobs>,
    isolation: Option<Isolation>,
    gpu: Option<Gpu>,
    plugins: Option<BTreeMap<Name, Plugin>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node_name: None,
            state_dir: AbsolutePath(paths::state_dir()),
            socket: AbsolutePath(paths::socket()),
            http: Http::default(),
            scheduler: Scheduler::default(),
            kubernetes: Kubernetes::default(),
            checks: Checks::default(),
            canary: Canary::default(),
            drain: Drain::default(),
            repair: Repair::default(),
            announce: Announce::default(),
            jobs: Jobs::default(),
            isolation: Isolation::default(),
            gpu: Gpu::default(),
            plugins: BTreeMap::new(),
            hosts: Vec::new(),
        }
    }
}

/// Declares a section whose keys all have defaults.
macro_rules! section {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a [section] of keys")]
        pub struct $name {
            $($(#[$attribute])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

pub(crate) use section;

section!(Http {
    listen: Address = Address(SocketAddr::from((Ipv4Addr::LOCALHOST, 9732))),
    details: bool = false,
    tls_cert: Option<AbsolutePath> = None,
    tls_key: Option<AbsolutePath> = None,
    token_file: Option<AbsolutePath> = None,
    max_connections: Within<1, 255> = Within(128),
    timeout: Time = Time::seconds(10),
});

section!(Scheduler {
    kind: SchedulerKind = SchedulerKind::Auto,
    user: String = "slurm".into(),
    bin_dir: Option<AbsolutePath> = None,
    conf: Option<AbsolutePath> = None,
    timeout: Time = Time::seconds(15),
});

impl Scheduler {
    pub fn whereabouts(&self) -> cluster::Whereabouts {
        let path = |path: &Option<AbsolutePath>| path.clone().map(|it| it.0);
        let (bin_dir, conf) = (path(&self.bin_dir), path(&self.conf));
        cluster::Whereabouts { bin_dir, conf, deadline: self.timeout.0 }
    }
}

section!(Canary {
    user: Option<String> = None,
    account: Option<String> = None,
    partition: Option<String> = None,
    qos: Option<String> = None,
    extra_args: Vec<LongOption> = Vec::new(),
    start_timeout: Time = Time::seconds(45),
    control_timeout: Time = Time::seconds(30),
});

section!(Drain {
    mode: Mode = Mode::Observe,
    requeue: bool = false,
    requeue_plain_jobs: bool = false,
    budget_percent: Within<0, 100> = Within(10),
    budget_exempt: Vec<Check> = Vec::new(),
    retest_after: Time = Time::seconds(60),
    retest_max: Time = Time::seconds(6 * 3600),
    adopt_nhc: bool = false,
});

section!(Jobs { publish: bool = false, admin_comment: bool = false });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Observe,
    Enforce,
}

impl Config {
    /// Keeps the keys that only a restart can change, and names those that differed.
    pub fn keep_fixed_keys(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(new: &mut T, running: &T) -> bool {
            std::mem::replace(new, running.clone()) != *running
        }
        let changes = [
            ("node_name", keep(&mut self.node_name, &running.node_name)),
            ("state_dir", keep(&mut self.state_dir, &running.state_dir)),
            ("socket", keep(&mut self.socket, &running.socket)),
            ("http.listen", keep(&mut self.http.listen, &running.http.listen)),
            ("scheduler.kind", keep(&mut self.scheduler.kind, &running.scheduler.kind)),
            ("scheduler.user", keep(&mut self.scheduler.user, &running.scheduler.user)),
        ];
        changes.into_iter().filter_map(|(key, changed)| changed.then_some(key)).collect()
    }

    /// What no single key shows to be wrong.
    fn conflict(&self) -> Option<String> {
        let has_program = |it: &Plugin| it.command.first().is_some_and(|it| names_a_program(it));
        if let Some((name, _)) = self.plugins.iter().find(|(_, it)| it.enabled && !has_program(it))
        {
            return Some(format!(
                r#"[plugins.{name}] needs a command that starts with a program's name or full path, such as command = ["/usr/bin/test", "-d", "/scratch"]"#
            ));
        }
        // Both waits and the canary's own minute have to fit into a hold of five.
        let waits = self.canary.start_timeout.0 + self.canary.control_timeout.0;
        let conflict = if waits.as_secs() > 180 {
            "start_timeout and control_timeout under [canary] add up to more than 3 minutes"
        } else if self.drain.requeue_plain_jobs && !self.drain.requeue {
            "requeue_plain_jobs under [drain] needs requeue = true"
        } else if self.http.tls_cert.is_some() != self.http.tls_key.is_some() {
            "tls_cert and tls_key under [http] need each other"
        } else if let Some(conflict) = self.announce.conflict() {
            conflict
        } else if self.drain.retest_after.0 > self.drain.retest_max.0 {
            "retest_after under [drain] is longer than retest_max"
        } else if self.isolation.leases && self.scheduler.kind != SchedulerKind::None {
            r#"leases under [isolation] are for a machine with no scheduler; set kind = "none" under [scheduler]"#
        } else if self.socket.0.as_os_str().len() > 107 {
            "the path of the socket is longer than Linux's limit of 107 bytes"
        } else {
            return None;
        };
        Some(conflict.into())
    }
}
