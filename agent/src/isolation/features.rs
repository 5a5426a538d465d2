//! The parts of isolation, and whether each is in force on this machine.

use host::cgroup::Version;
use host::systemd::Systemd;
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::config::{Config, Mode};
use crate::gate::Gate;
use crate::schedulers::SchedulerKind;

/// The names are public.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Feature {
    Logins,
    Jobs,
    Memory,
    Leases,
    GpuMemory,
    Leftovers,
}

/// The names are public.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// It is not asked for, or there is nothing to apply it to.
    Off,
    Observing,
    Enforced,
    /// It is asked for, and cannot be had.
    NotEnforced,
    Released,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeatureStatus {
    pub name: Feature,
    pub state: State,
    pub detail: String,
}

impl Feature {
    pub fn mode(self, config: &Config) -> Mode {
        let all = &config.isolation;
        let own = match self {
            Self::Logins => all.logins.mode,
            Self::Jobs => all.jobs.mode,
            Self::Memory => all.memory.mode,
            Self::Leases => all.lease.mode,
            Self::GpuMemory => all.gpu_memory.mode,
            Self::Leftovers => all.leftovers.mode,
        };
        own.unwrap_or(all.mode)
    }
}

/// What decides whether a feature can be had.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub cgroups: Option<Version>,
    pub is_root: bool,
    pub has_systemd: bool,
    pub has_memory_controller: bool,
    pub has_gpus: bool,
    /// Why the kernel refuses the gate. It is only tried where there are GPUs.
    pub gate_refused: Option<String>,
}

impl Machine {
    pub fn probe(root: &host::Root, has_gpus: bool) -> Self {
        let (tree, is_root) = (root.cgroups(), Uid::effective().is_root());
        let cgroups = tree.as_ref().map(|tree| tree.version);
        let is_worth_a_try = has_gpus && is_root && cgroups.is_some_and(|it| it != Version::V1);
        Self {
            cgroups,
            is_root,
            has_systemd: Systemd::is_running(),
            has_memory_controller: tree.is_some_and(|it| it.has_memory_controller()),
            has_gpus,
            gate_refused: is_worth_a_try
                .then(|| Gate::probe().err())
                .flatten()
                .map(|it| it.to_string()),
        }
    }

    /// Why there can be no gate.
    pub fn lacks_gate(&self) -> Option<String> {
        Some(match (self.cgroups, &self.gate_refused) {
            (None, _) => "no cgroups are mounted".into(),
            (Some(Version::V1), _) => {
                "the gate needs a cgroup v2 tree; boot with systemd.unified_cgroup_hierarchy=1"
                    .into()
            }
            (_, Some(why)) => {
                format!("the gate needs Linux 6.1, and this kernel refuses it: {why}")
            }
            _ => return None,
        })
    }

    fn lacks_limits(&self) -> Option<String> {
        let why = match (self.has_systemd, self.has_memory_controller) {
            (false, _) => "systemd does not run this machine",
            (_, false) => "the kernel's memory controller is off",
            _ => return None,
        };
        Some(why.into())
    }

    /// Why a lease cannot be kept from the other GPUs. Without the gate, v1's controller serves.
    pub fn lacks_lease_fence(&self) -> Option<String> {
        self.lacks_gate()
            .filter(|_| self.has_gpus && self.cgroups.is_none_or(|it| it == Version::V2))
    }

    pub fn obstacle(&self, feature: Feature) -> Option<String> {
        match feature {
            _ if !self.is_root => Some("nodemedic does not run as root".into()),
            Feature::Logins | Feature::Jobs => self.lacks_gate(),
            Feature::Memory | Feature::Leases => self.lacks_limits(),
            Feature::GpuMemory | Feature::Leftovers => {
                self.cgroups.is_none().then(|| "no cgroups are mounted".into())
            }
        }
    }

    /// Why the feature has nothing to do here.
    fn idleness(&self, feature: Feature, config: &Config) -> Option<&'static str> {
        let (settings, has_no_scheduler) =
            (&config.isolation, config.scheduler.kind == SchedulerKind::None);
        Some(match feature {
            Feature::Memory => return None,
            Feature::Leases if settings.leases => return None,
            Feature::Leases => "leases is not set",
            _ if !self.has_gpus => "no GPU is found",
            Feature::Jobs if has_no_scheduler => "there is no scheduler",
            Feature::Jobs if self.cgroups.is_some_and(|it| it != Version::V2) => {
                "without pure cgroup v2, only Slurm's ConstrainDevices=yes can fence jobs"
            }
            Feature::GpuMemory if settings.gpu_memory.limit.is_none() && !settings.leases => {
                "no limit is set"
            }
            _ => return None,
        })
    }

    pub fn status(&self, name: Feature, config: &Config, is_released: bool) -> FeatureStatus {
        let (state, detail) =
            match (self.idleness(name, config), name.mode(config), self.obstacle(name)) {
                (Some(why), ..) => (State::Off, why.into()),
                (_, Mode::Observe, Some(why)) => {
                    (State::Observing, format!("could not be enforced, since {why}"))
                }
                (_, Mode::Observe, None) => (State::Observing, "nothing is changed".into()),
                _ if is_released => (State::Released, "until a reload or a reboot".into()),
                (.., Some(why)) => (State::NotEnforced, why),
                _ => (State::Enforced, self.promise(name, config)),
            };
        FeatureStatus { name, state, detail }
    }

    pub fn statuses(&self, config: &Config, is_released: bool) -> Vec<FeatureStatus> {
        Feature::iter().map(|feature| self.status(feature, config, is_released)).collect()
    }

    fn promise(&self, feature: Feature, config: &Config) -> String {
        let (settings, is_v2) = (&config.isolation, self.cgroups == Some(Version::V2));
        let text = match feature {
            Feature::Logins => "logins and cron get only the GPUs of their user's jobs and leases",
            Feature::Jobs => "a job that Slurm does not fence gets only its own GPUs",
            Feature::Memory if is_v2 => "the memory and swap of logins are limited",
            Feature::Memory => "the memory of logins is limited; their swap is not, on cgroup v1",
            Feature::Leases => "a lease gets only its own GPUs and memory",
            Feature::GpuMemory if settings.gpu_memory.kill => {
                "by the kernel or the driver where they can; else by polling, which kills and is no hard cap"
            }
            Feature::GpuMemory => {
                "by the kernel or the driver where they can; else by polling, which warns and is no hard cap"
            }
            Feature::Leftovers if settings.leftovers.kill => {
                "leftovers are killed; a GPU that stays held drains"
            }
            Feature::Leftovers => {
                "leftovers are reported and not killed; GPU memory that stays used drains"
            }
        };
        text.into()
    }
}

#[cfg(test)]
#[test]
fn what_a_machine_cannot_do_is_never_called_enforced() {
    let config: Config =
        toml::from_str("isolation.mode = 'enforce'\nisolation.leftovers.mode = 'observe'").unwrap();
    let states = |change: fn(&mut Machine)| {
        let mut machine = Machine {
            cgroups: Some(Version::V2),
            is_root: true,
            has_systemd: true,
            has_memory_controller: true,
            has_gpus: true,
            gate_refused: None,
        };
        change(&mut machine);
        let shown = [Feature::Logins, Feature::Jobs, Feature::Memory, Feature::Leftovers];
        model::text::list(shown.map(|it| machine.status(it, &config, false).state), " ")
    };
    assert_eq!(states(|_| ()), "enforced enforced enforced observing");
    assert_eq!(states(|it| it.cgroups = Some(Version::Hybrid)), "enforced off enforced observing");
    assert_eq!(states(|it| it.cgroups = Some(Version::V1)), "not_enforced off enforced observing");
    assert_eq!(
        states(|it| it.gate_refused = Some("no".into())),
        "not_enforced not_enforced enforced observing"
    );
    assert_eq!(states(|it| it.has_systemd = false), "enforced enforced not_enforced observing");
    assert_eq!(states(|it| it.is_root = false), "not_enforced not_enforced not_enforced observing");
}
