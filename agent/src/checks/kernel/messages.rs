//! The kernel's messages that bear on a node's health.
//!
//! Some of the kernel's lines begin with a process's name, which is 15 bytes of a user's choosing,
//! and some end with a file's name. So each shape is matched from the start of the line, with no
//! gap that could span words. A fatal one must also need more than a name and the kernel's next words.

use model::{Action, RuleId};

use super::{Effect, Event, xid};
use crate::ids::*;
use crate::world::OomKill;

const DRAIN: Effect = Effect::Raise(Action::Drain);
const WARN: Effect = Effect::Raise(Action::Warn);
const COUNT: Effect = Effect::Raise(Action::None);
/// A corrected error is harmless alone, and a sign of wear in numbers.
const IF_FREQUENT: Effect =
    Effect::Escalate { times: 20, before: Action::None, after: Action::Warn };

/// In a shape, `#` is a number in decimal or hex, `*` is one word or its part up to the next
/// character of the shape, and `@` is such a word that names the subject.
type Shapes = &'static [(&'static str, RuleId, Effect)];

#[rustfmt::skip]
const WHOLE_LINES: Shapes = &[
    ("NVRM: GPU @: GPU has fallen off the bus", FELL_OFF_BUS, DRAIN),
    ("NVRM: GPU at @ has fallen off the bus", FELL_OFF_BUS, DRAIN),
    ("NVRM: The NVIDIA GPU @\\x0aNVRM: (PCI ID: *) installed in this system has\\x0aNVRM: fallen off the bus", FELL_OFF_BUS, DRAIN),
    // These can pass, or come from a user's container. The GPU check sees it if they last.
    ("NVRM: GPU @: RmInitAdapter failed!", NEEDS_RESET, WARN),
    ("NVRM: API mismatch: the client ", NVIDIA_MISMATCH, COUNT),
    ("NVRM: loading NVIDIA UNIX ", NEEDS_RESET, Effect::DriverLoaded),
    ("[drm] amdgpu kernel modesetting enabled", AMD_FAILED, Effect::DriverLoaded),
    // Older drivers do not say which GPU, so a later reset could not clear these. One that fails does.
    ("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring * timeout, signaled", AMD_RESET, WARN),
    ("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring * timeout, but soft", AMD_RESET, COUNT),
    ("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* GPU Recovery Failed", AMD_FAILED, DRAIN),
    ("amdgpu: The cp might be in an unrecoverable state", AMD_FAILED, WARN),
    ("amdgpu: MES might be in unrecoverable state", AMD_FAILED, WARN),
    ("amdgpu: HIQ MQD's queue_doorbell_id0 is not 0", AMD_FAILED, WARN),

    ("mce: [Hardware Error]: Machine check events logged", CORRECTED_ERRORS, IF_FREQUENT),
    ("mce: [Hardware Error]: CPU #: Machine Check Exception", MACHINE_CHECK, DRAIN),
    ("mce: [Hardware Error]: CPU #: Machine Check: ", CORRECTED_ERRORS, IF_FREQUENT),
    ("mce: Uncorrected hardware memory error in user-access", MEMORY_ERROR, DRAIN),
    ("{#}[Hardware Error]: event severity: fatal", MACHINE_CHECK, DRAIN),
    ("{#}[Hardware Error]: event severity: recoverable", MACHINE_CHECK, WARN),
    ("{#}[Hardware Error]: event severity: corrected", CORRECTED_ERRORS, IF_FREQUENT),
    ("[Hardware Error]: Uncorrected, software ", MACHINE_CHECK, WARN),
    ("[Hardware Error]: System Fatal error", MACHINE_CHECK, DRAIN),
    ("Memory failure: 0x#: recovery action for ", MEMORY_ERROR, DRAIN),
    ("Memory failure: 0x#: Sending SIGBUS to ", MEMORY_ERROR, DRAIN),

    ("nvme @: Disabling device after reset failure", NVME_ERROR, DRAIN),
    ("nvme @: Removing after probe failure", NVME_ERROR, DRAIN),
    ("nvme @: controller is down; will reset", NVME_ERROR, DRAIN),
    // Paths are lost in an outage of a fabric. A local drive that fails has the lines above.
    ("block @: no available path - failing I/O", NVME_ERROR, WARN),
    ("nvme @: I/O # QID # timeout", NVME_ERROR, WARN),
    ("nvme @: I/O # (* QID # timeout", NVME_ERROR, WARN),
    ("nvme @: I/O # (* * QID # timeout", NVME_ERROR, WARN),
    ("nvme @: I/O tag # (#) ", NVME_ERROR, WARN),

    ("EXT4-fs (@): Remounting filesystem read-only", FILE_SYSTEM_STOPPED, DRAIN),
    ("XFS (@): Please unmount the filesystem and rectify", FILE_SYSTEM_STOPPED, DRAIN),
    ("BTRFS info (device @: state *): forced readonly", FILE_SYSTEM_STOPPED, DRAIN),
    ("BTRFS info (device @ state *): forced readonly", FILE_SYSTEM_STOPPED, DRAIN),
    ("BTRFS info (device @): forced readonly", FILE_SYSTEM_STOPPED, DRAIN),
    ("EXT4-fs error (device @)", FILE_SYSTEM_ERROR, WARN),
    ("XFS (@): Metadata corruption detected", FILE_SYSTEM_ERROR, WARN),
    ("XFS (@): Metadata CRC error detected", FILE_SYSTEM_ERROR, WARN),
    ("Buffer I/O error on dev @, ", FILE_SYSTEM_ERROR, WARN),
    ("Buffer I/O error on device @, ", FILE_SYSTEM_ERROR, WARN),

    // A server's trouble strikes every node at once, so it only warns. The mounts check decides.
    ("LustreError: #:#:(*) LBUG", LUSTRE_BUG, DRAIN),
    ("LustreError: 167-0: @-*: This client was evicted by ", LUSTRE_EVICTED, WARN),
    ("LustreError: @-*: This client was evicted by ", LUSTRE_EVICTED, WARN),
    ("Lustre: @-*: Connection to * (at *) was lost", SERVER_SILENT, WARN),
    ("Lustre: @-*: Connection restored to ", SERVER_SILENT, Effect::Clear),
    ("nfs: server @ not responding, ", SERVER_SILENT, WARN),
    ("nfs: server @ OK", SERVER_SILENT, Effect::Clear),

    ("watchdog: Watchdog detected hard LOCKUP on cpu", LOCKUP, DRAIN),
    ("NMI watchdog: Watchdog detected hard LOCKUP on cpu", LOCKUP, DRAIN),
    ("Watchdog detected hard LOCKUP on cpu", LOCKUP, DRAIN),
    ("watchdog: CPU#: Watchdog detected hard LOCKUP on cpu", LOCKUP, DRAIN),
    ("watchdog: CPU # self-detected hard LOCKUP", LOCKUP, DRAIN),
    ("watchdog: CPU # detected hard LOCKUP on other CPUs", LOCKUP, DRAIN),
    ("watchdog: BUG: soft lockup - CPU", LOCKUP, WARN),
    ("rcu: INFO: * self-detected stall on CPU", LOCKUP, WARN),
    ("rcu: INFO: * detected stalls on CPUs", LOCKUP, WARN),
    ("BUG: kernel NULL pointer dereference", OOPS, WARN),
    ("BUG: unable to handle ", OOPS, WARN),
    ("Unable to handle kernel ", OOPS, WARN),
    ("general protection fault, probably for non-canonical address", OOPS, WARN),
    ("Oops: general protection fault", OOPS, WARN),
    ("kernel BUG at *:#!", OOPS, WARN),

    ("NETDEV WATCHDOG: @ (*): transmit queue # timed out", ADAPTER_ERRORS, WARN),
    ("* #:#:#.# @: NETDEV WATCHDOG: CPU: #: transmit queue # timed out", ADAPTER_ERRORS, WARN),
];

/// What follows `amdgpu ADDRESS: `. A job can hang a ring, so a reset that works only warns.
#[rustfmt::skip]
const OF_AMDGPU: Shapes = &[
    ("[*] retry page fault ", AMD_PAGE_FAULT, COUNT),
    ("[*] no-retry page fault ", AMD_PAGE_FAULT, COUNT),
    ("[*] page fault ", AMD_PAGE_FAULT, COUNT),
    ("ring * timeout, but soft recovered", AMD_RESET, COUNT),
    ("ring * timeout, signaled ", AMD_RESET, WARN),
    ("GPU reset begin!", AMD_RESET, WARN),
    ("GPU reset(#) succeeded", AMD_FAILED, Effect::Clear),
    ("GPU reset(#) failed", AMD_FAILED, DRAIN),
    ("ASIC reset failed with error", AMD_FAILED, DRAIN),
    ("GPU Recovery Failed", AMD_FAILED, DRAIN),
    ("device lost from bus", AMD_FAILED, DRAIN),
    ("Fatal error during GPU init", AMD_FAILED, DRAIN),
    ("Queue preemption failed", AMD_FAILED, Effect::DrainUnlessCleared),
    ("The cp might be in an unrecoverable state", AMD_FAILED, Effect::DrainUnlessCleared),
    ("MES might be in unrecoverable state", AMD_FAILED, Effect::DrainUnlessCleared),
    ("SMU: I'm not done with your previous command", AMD_FAILED, Effect::Escalate { times: 5, before: Action::Warn, after: Action::Drain }),
    ("uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected", AMD_ECC, DRAIN),
    ("poison is consumed by client", AMD_ECC, DRAIN),
    ("RAS poison consumption, fall back to gpu reset", AMD_ECC, DRAIN),
    ("This GPU is in BAD status", AMD_MEMORY_FAILED, DRAIN),
    ("0 ", AMD_WEAR, Effect::Ignore),
    ("# uncorrectable hardware errors detected", AMD_ECC, DRAIN),
    ("# new uncorrectable hardware errors detected", AMD_ECC, DRAIN),
    ("# deferred hardware errors detected", AMD_WEAR, WARN),
    ("# new deferred hardware errors detected", AMD_WEAR, WARN),
    ("# correctable hardware errors detected", AMD_WEAR, IF_FREQUENT),
    ("# new correctable hardware errors detected", AMD_WEAR, IF_FREQUENT),
    ("RAS records:# exceeds 90% of threshold", AMD_WEAR, WARN),
    ("RAS records:# exceed threshold", AMD_MEMORY_FAILED, DRAIN),
    ("Saved bad pages # reaches threshold value", AMD_MEMORY_FAILED, DRAIN),
    ("ERROR: GPU HW Critical Temperature Fault(aka CTF) detected", AMD_OVERHEATING, DRAIN),
    ("ERROR: GPU over temperature range(SW CTF) detected", AMD_OVERHEATING, DRAIN),
];

/// What follows `mlx5_core ADDRESS: ` and the name of the function that printed it.
#[rustfmt::skip]
const OF_MLX5: Shapes = &[
    ("device's health compromised", ADAPTER_FAILED, Effect::DrainUnlessCleared),
    ("Fatal error # detected", ADAPTER_FAILED, Effect::DrainUnlessCleared),
    ("health recovery succeeded", ADAPTER_FAILED, Effect::Clear),
    ("health recovery failed", ADAPTER_FAILED, DRAIN),
    ("health recovery flow aborted", ADAPTER_FAILED, DRAIN),
    ("Port module event[error]", ADAPTER_ERRORS, WARN),
    ("Detected insufficient power on the PCIe slot", ADAPTER_ERRORS, COUNT),
];

/// What follows `DRIVER ADDRESS: ` for any device on the bus.
#[rustfmt::skip]
const OF_PCIE: Shapes = &[
    ("PCIe Bus Error: severity=* (Fatal)", PCIE_ERROR, DRAIN),
    ("PCIe Bus Error: severity=* (Non-Fatal)", PCIE_ERROR, WARN),
    ("PCIe Bus Error: severity=Correct", CORRECTED_ERRORS, IF_FREQUENT),
    ("DPC: containment event", PCIE_ERROR, WARN),
    ("device recovery failed", PCIE_ERROR, WARN),
];

/// The devices that jobs depend on.
const VITAL_DRIVERS: [&str; 7] =
    ["nvidia", "nvidia-nvswitch", "amdgpu", "mlx5_core", "hfi1", "cxi_core", "nvme"];
/// Users mount images of their own, and those are on such devices.
const USERS_DEVICES: [&str; 3] = ["loop", "nbd", "rbd"];

/// A name of 15 bytes, a bracket and a pid.
const MAX_CRASH_PREFIX: usize = 23;

pub fn recognise(line: &str) -> Option<Event> {
    // A user chooses both ends of this line: the name of the process, and that of its file.
    if line.find("]: segfault at ").is_some_and(|at| at <= MAX_CRASH_PREFIX) {
        return None;
    }
    let event = xid::read_xid(line)
        .or_else(|| xid::read_sxid(line))
        .or_else(|| first_match(WHOLE_LINES, line))
        .or_else(|| of_a_device(line))
        .or_else(|| edac(line))
        .or_else(|| oom_kill(line))
        .or_else(|| hung_task(line))?;
    let is_users = USERS_DEVICES.iter().any(|device| event.subject.starts_with(device));
    let event = Event { part: lustre_target(line).map(String::from), ..event };
    (!is_users && event.effect != Effect::Ignore).then_some(event)
}

/// `scratch-OST0004` of `Lustre: scratch-OST0004-osc-ffff9a1c4b2e8000: text`
fn lustre_target(line: &str) -> Option<&str> {
    let (client, _) = line.strip_prefix("Lustre: ")?.split_once(": ")?;
    Some(client.rsplitn(3, '-').nth(2).unwrap_or(client))
}

/// `amdgpu 0000:c1:00.0: amdgpu: text`
fn of_a_device(line: &str) -> Option<Event> {
    let (driver, rest) = line.split_once(' ')?;
    let (address, mut text) = rest.split_once(": ")?;
    let is_plain = driver.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    fits("#:#:#.#", address).filter(|(_, rest)| is_plain && rest.is_empty())?;
    let labels = [
        "amdgpu: ",
        "AER: ",
        "XCC #: ",
        "{#}",
        " ",
        "socket: #, die: #, ",
        "socket: #, die: # ",
        "*:#:(pid #): ",
    ];
    for label in labels {
        text = fits(label, text).map_or(text, |(_, rest)| rest);
    }
    let own = match driver {
        "amdgpu" => OF_AMDGPU,
        "mlx5_core" => OF_MLX5,
        _ => &[],
    };
    let mut event = first_match(own, text).or_else(|| first_match(OF_PCIE, text))?;
    if event.effect == DRAIN && !VITAL_DRIVERS.contains(&driver) {
        event.effect = WARN;
    }
    Some(Event { subject: host::pci::slot(address), ..event })
}

/// `EDAC MC0: 1 UE text on DIMM (channel:0 page:0x1 offset:0x0 grain:32 ...)`. Its start would fit
/// in a process's name, so its end has to be there too.
fn edac(line: &str) -> Option<Event> {
    let kinds =
        [("EDAC @: # UE ", MEMORY_ERROR, DRAIN), ("EDAC @: # CE ", CORRECTED_ERRORS, IF_FREQUENT)];
    kinds.into_iter().find_map(|(shape, id, effect)| {
        let (subject, rest) = fits(shape, line)?;
        let is_whole = rest.contains("page:0x") && rest.contains(" grain:") && rest.ends_with(')');
        (is_whole && !rest.contains("]: segfault ")).then(|| Event::new(id, subject.into(), effect))
    })
}

fn oom_kill(line: &str) -> Option<Event> {
    let kill = OomKill::parse(line)?;
    let (id, effect) = if kill.is_node_wide { (NODE_OOM, WARN) } else { (JOB_OOM, COUNT) };
    Some(Event { job: kill.place.job_number(), ..Event::new(id, String::new(), effect) })
}

/// `INFO: task NAME:PID blocked for more than 120 seconds.`
fn hung_task(line: &str) -> Option<Event> {
    let (task, _) = line.strip_prefix("INFO: task ")?.rsplit_once(" blocked for more than ")?;
    let pid = task.rsplit_once(':')?.1.parse().ok();
    Some(Event { pid, ..Event::new(HUNG_TASK, String::new(), WARN) })
}

fn first_match(shapes: Shapes, line: &str) -> Option<Event> {
    shapes.iter().find_map(|(shape, id, effect)| {
        let (subject, _) = fits(shape, line)?;
        let is_address = fits("#:#:#.#", subject).is_some();
        let subject = if is_address { host::pci::slot(subject) } else { subject.into() };
        Some(Event::new(id.clone(), subject, *effect))
    })
}

/// If the text starts with the shape: the subject, and the rest of the text.
fn fits<'a>(mut shape: &str, mut text: &'a str) -> Option<(&'a str, &'a str)> {
    // Nearly every line fits no shape, and its first letter tells.
    if let [first, ..] = shape.as_bytes()
        && !matches!(first, b'#' | b'*' | b'@')
        && text.as_bytes().first() != Some(first)
    {
        return None;
    }
    let mut subject = "";
    loop {
        // The DRM core's own marker, and no wildcard.
        let literal = if shape.starts_with("*ERROR*") {
            7
        } else {
            shape.bytes().position(|byte| matches!(byte, b'#' | b'*' | b'@')).unwrap_or(shape.len())
        };
        if literal > 0 {
            text = text.strip_prefix(&shape[..literal])?;
            shape = &shape[literal..];
            continue;
        }
        let Some((wildcard, after)) = shape.split_at_checked(1) else {
            return Some((subject, text));
        };
        let word = &text[..text.find(' ').unwrap_or(text.len())];
        let length = match wildcard {
            "#" => word.find(|c: char| !c.is_ascii_hexdigit()).unwrap_or(word.len()),
            // An address has colons of its own, so two characters tell where the word ends.
            _ => match after.get(..2).filter(|next| !next.ends_with(['#', '*'])).or(after.get(..1))
            {
                Some(next) => text.find(next).filter(|at| *at <= word.len())?,
                None => word.len(),
            },
        };
        // `name[pid]: ` starts the kernel's report of a user's crash.
        (length > 0 && !word[..length].contains('[')).then_some(())?;
        if wildcard == "@" {
            subject = &word[..length];
        }
        (shape, text) = (after, &text[length..]);
    }
}
