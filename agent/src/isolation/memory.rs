//! Limits the memory of each user's slice and of `user.slice`, through systemd.
//!
//! A drop-in covers slices that start later, and `set-property` those that run. Nothing calls for a
//! `daemon-reload`, which has been known to take GPUs from containers. For each slice a marker keeps
//! what it had before, so that all can be undone with no service and no configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use host::cgroup::{Allowance, Tree, Version};
use host::systemd::Systemd;
use host::worker::lock;
use serde::{Deserialize, Serialize};

use super::{Feature, Ledger, Warden};
use crate::config::Config;
use crate::event::Kind;

const MARKERS: &str = "/run/nodemedic-limits";
const UNITS: &str = "/run/systemd/system";
/// Where `set-property --runtime` writes.
const CONTROL: &str = "/run/systemd/system.control";
/// It sorts first, so that a site's own drop-in wins.
const DROP_IN: &str = "00-nodemedic.conf";
const EVERY_USER: &str = "user-.slice";
const ALL_USERS: &str = "user.slice";
const PROPERTIES: [&str; 2] = ["MemoryMax", "MemorySwapMax"];
const MIN_HEADROOM: u64 = 32 << 20;

/// What is known of one property of a slice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Mark {
    /// The site's own limit.
    theirs: Option<u64>,
    /// The site had set it with `set-property --runtime`, whose file is then not ours to remove.
    had_file: bool,
    /// The last values that we set. A crash may have come before the latest took effect.
    ours: Vec<u64>,
}

/// The limits that are wanted, in the order of [`PROPERTIES`].
pub struct Wanted {
    each_user: [u64; 2],
    slices: BTreeMap<String, [u64; 2]>,
    exempt: BTreeSet<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub unit: String,
    pub used_bytes: u64,
    pub limit_bytes: Option<u64>,
    /// It is higher than configured while more than that is in use.
    pub next_limit_bytes: u64,
}

fn slice_of(uid: u32) -> String {
    format!("user-{uid}.slice")
}

fn path_of(unit: &str) -> String {
    if unit == ALL_USERS { format!("/{unit}") } else { format!("/{ALL_USERS}/{unit}") }
}

fn drop_in(unit: &str) -> PathBuf {
    Path::new(UNITS).join(format!("{unit}.d")).join(DROP_IN)
}

fn control_file(unit: &str, property: &str) -> PathBuf {
    Path::new(CONTROL).join(format!("{unit}.d/50-{property}.conf"))
}

fn marks(unit: &str) -> Option<[Mark; 2]> {
    serde_json::from_slice(&fs::read(Path::new(MARKERS).join(unit)).ok()?).ok()
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(file).is_ok_and(|old| old == text) {
        return Ok(());
    }
    fs::create_dir_all(file.with_file_name(""))?;
    let draft = file.with_file_name(".nodemedic-draft");
    fs::write(&draft, text)?;
    fs::rename(draft, file)
}

/// With its directory, if that is then empty.
fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(why) if why.kind() != io::ErrorKind::NotFound => return Err(why),
        _ => _ = file.parent().map(fs::remove_dir),
    }
    Ok(())
}

/// Never below use, which would kill at once, and never raised because of use.
fn next_limit(wanted: u64, now: Allowance) -> u64 {
    let headroom = if now.used == 0 { 0 } else { (now.used / 10).max(MIN_HEADROOM) };
    let floor = (now.used + headroom).next_multiple_of(1 << 20);
    match now.limit {
        Some(limit) if limit <= wanted => wanted,
        _ if floor <= wanted => wanted,
        // Small steps are not worth a call to systemd.
        Some(limit) if floor > limit - limit / 20 => limit,
        _ => floor,
    }
}

impl Wanted {
    /// A lease lies inside its user's slice, so each slice above it grows by as much.
    pub fn new(config: &Config, ledger: &Ledger, tree: &Tree, total: u64) -> Self {
        let settings = &config.isolation.memory;
        let exempt: BTreeSet<u32> = ledger.exempt.iter().copied().chain([0]).collect();
        let leased = |uid: Option<u32>| -> u64 {
            let leases = ledger.leases.values().filter(|it| uid.is_none_or(|uid| it.uid == uid));
            leases.filter(|it| it.cgroup.is_some()).map(|it| it.memory).sum()
        };
        let (each, swap) = (settings.each_user.of(total), settings.swap.0 >> 20 << 20);
        let users = tree.users().into_iter().filter(|uid| !exempt.contains(uid));
        let mut slices: BTreeMap<_, _> =
            users.map(|uid| (slice_of(uid), [each + leased(Some(uid)), swap])).collect();
        slices.insert(ALL_USERS.into(), [settings.all_users.of(total) + leased(None), swap]);
        Self { each_user: [each, swap], slices, exempt }
    }

    /// Each slice as it is, and as the next round would leave it.
    pub fn outlook(&self, tree: &Tree) -> Vec<Slice> {
        let slice = |(unit, wanted): (&String, &[u64; 2])| {
            let now = tree.memory(&path_of(unit))?;
            let mut mark = marks(unit).unwrap_or_default()[0].clone();
            let next_limit_bytes = mark.next(wanted[0], now, inherited()[0]);
            Some(Slice {
                unit: unit.clone(),
                used_bytes: now.used,
                limit_bytes: now.limit,
                next_limit_bytes,
            })
        };
        self.slices.iter().filter_map(slice).collect()
    }

    fn apply(&self, tree: &Tree, systemd: &Systemd) -> io::Result<()> {
        // Running slices come first: any reload would hold them to the drop-in, whatever they use.
        self.slices.iter().try_for_each(|(unit, wanted)| limit(unit, *wanted, tree, systemd))?;
        for uid in &self.exempt {
            // A drop-in of the same name hides the general one.
            write(&drop_in(&slice_of(*uid)), "# nodemedic leaves this user unlimited.\n")?;
            restore(&slice_of(*uid), systemd)?;
        }
        let is_stale = |unit: &String| {
            unit != EVERY_USER && self.exempt.iter().all(|uid| slice_of(*uid) != *unit)
        };
        units_with_drop_in()
            .iter()
            .filter(|it| is_stale(it))
            .try_for_each(|unit| remove(&drop_in(unit)))?;
        let count = if tree.version == Version::V2 { 2 } else { 1 };
        let lines = PROPERTIES
            .iter()
            .zip(self.each_user)
            .take(count)
            .map(|(key, bytes)| format!("{key}={bytes}\n"));
        write(&drop_in(EVERY_USER), &format!("[Slice]\n{}", lines.collect::<String>()))
    }
}

impl Mark {
    /// Takes a limit that we did not set for the site's, which is never loosened.
    fn next(&mut self, wanted: u64, now: Allowance, inherited: Option<u64>) -> u64 {
        if now.limit.is_some_and(|it| !self.ours.contains(&it) && Some(it) != inherited) {
            self.theirs = now.limit;
        }
        next_limit(wanted.min(self.theirs.unwrap_or(u64::MAX)), now)
    }
}

/// What our drop-in gives to a new slice.
fn inherited() -> [Option<u64>; 2] {
    let text = fs::read_to_string(drop_in(EVERY_USER)).unwrap_or_default();
    PROPERTIES.map(|key| {
        text.lines().find_map(|it| it.strip_prefix(key)?.strip_prefix('=')?.parse().ok())
    })
}

fn limit(unit: &str, wanted: [u64; 2], tree: &Tree, systemd: &Systemd) -> io::Result<()> {
    let (path, known) = (path_of(unit), marks(unit));
    // A slice that has only just started may not have its controller yet.
    let unaccounted = Allowance { limit: None, used: 0 };
    let now =
        [tree.memory(&path).or(tree.unit(&path).exists().then_some(unaccounted)), tree.swap(&path)];
    let (mut marks, mut settings) = (known.clone().unwrap_or_default(), Vec::new());
    if known.is_none() {
        // systemd ignores this older spelling once our drop-in has set the newer.
        marks[0].theirs = systemd.number(unit, "MemoryLimit")?;
    }
    for (at, (mark, key)) in marks.iter_mut().zip(PROPERTIES).enumerate() {
        let Some(now) = now[at] else { continue };
        let has_file = control_file(unit, key).exists();
        mark.had_file |= has_file && mark.ours.is_empty();
        let next = mark.next(
            wanted[at],
            now,
            inherited()[at].filter(|_| unit != ALL_USERS && !mark.had_file),
        );
        if now.limit != Some(next) || !has_file && mark.theirs != Some(next) {
            mark.ours =
                now.limit.filter(|_| now.limit != mark.theirs).into_iter().chain([next]).collect();
            settings.push(format!("{key}={next}"));
        }
    }
    if known.as_ref() != Some(&marks) {
        write(&Path::new(MARKERS).join(unit), &serde_json::to_string(&marks)?)?;
    }
    if settings.is_empty() { Ok(()) } else { systemd.set(unit, &settings) }
}

fn restore(unit: &str, systemd: &Systemd) -> io::Result<()> {
    let Some(marks) = marks(unit) else { return Ok(()) };
    let changed = || marks.iter().zip(PROPERTIES).filter(|(mark, _)| !mark.ours.is_empty());
    let value = |mark: &Mark| mark.theirs.map_or("infinity".into(), |bytes| bytes.to_string());
    let settings: Vec<_> = changed().map(|(mark, key)| format!("{key}={}", value(mark))).collect();
    if !settings.is_empty() {
        systemd.set(unit, &settings)?;
    }
    changed()
        .filter(|it| !it.0.had_file)
        .try_for_each(|(_, key)| remove(&control_file(unit, key)))?;
    remove(&Path::new(MARKERS).join(unit))
}

fn names(dir: &str) -> impl Iterator<Item = String> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| it.file_name().into_string().ok())
}

fn units_with_drop_in() -> Vec<String> {
    let units = names(UNITS).filter_map(|name| Some(name.strip_suffix(".d")?.to_owned()));
    units.filter(|unit| unit.starts_with("user-") && drop_in(unit).exists()).collect()
}

/// Gives each slice back what it had, and returns how many there were.
pub fn lift(tree: Option<&Tree>, systemd: &Systemd) -> io::Result<usize> {
    let inherited = inherited();
    // A slice that started while the agent was down has the drop-in's limits and no marker.
    for unit in tree.iter().flat_map(|it| it.users()).map(slice_of).filter(|it| marks(it).is_none())
    {
        let now = tree
            .map_or([None; 2], |tree| [tree.memory(&path_of(&unit)), tree.swap(&path_of(&unit))]);
        let ours =
            |at: usize| now[at].and_then(|it| it.limit).filter(|it| Some(*it) == inherited[at]);
        let marks =
            [0, 1].map(|at| Mark { ours: ours(at).into_iter().collect(), ..Mark::default() });
        if marks.iter().any(|mark| !mark.ours.is_empty()) {
            write(&Path::new(MARKERS).join(unit), &serde_json::to_string(&marks)?)?;
        }
    }
    units_with_drop_in().iter().try_for_each(|unit| remove(&drop_in(unit)))?;
    let units: Vec<_> = names(MARKERS).filter(|name| name.ends_with(".slice")).collect();
    units.iter().try_for_each(|unit| restore(unit, systemd))?;
    let _ = fs::remove_dir_all(MARKERS);
    Ok(units.len())
}

pub fn is_in_place() -> bool {
    Path::new(MARKERS).exists() || drop_in(EVERY_USER).exists()
}

impl Warden {
    pub(super) fn wanted_limits(&self, tree: &Tree) -> Option<Wanted> {
        let (total, state) = (self.world.root.memory().ok()?.total_bytes, self.state());
        Some(Wanted::new(&state.config, &state.ledger, tree, total))
    }

    pub(super) fn keep_limits(&self) {
        let (_limiting, tree) = (lock(&self.limiting), self.tree());
        let mut state = self.state();
        let (is_wanted, had) = (state.enforces(Feature::Memory), state.ledger.has_limits);
        state.ledger.has_limits |= is_wanted;
        drop(state);
        let done = match &tree {
            Some(tree) if is_wanted => {
                let _ = self.save();
                let wanted = self
                    .wanted_limits(tree)
                    .ok_or(io::Error::other("/proc/meminfo cannot be read"));
                wanted.and_then(|wanted| wanted.apply(tree, &self.systemd))
            }
            tree if had => lift(tree.as_ref(), &self.systemd).map(drop),
            _ => Ok(()),
        };
        let mut state = self.state();
        state.memory_trouble = done.as_ref().err().map(|why| format!("cannot set a limit: {why}"));
        if done.is_ok() && had != is_wanted {
            state.ledger.has_limits = is_wanted;
            state.tell(
                Kind::Isolation,
                format!(
                    "the memory of logins is {}limited",
                    if is_wanted { "" } else { "no longer " }
                ),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn at(limit: Option<u64>, used: u64) -> Allowance {
        Allowance { limit: limit.map(|it| it * MIB), used: used * MIB }
    }

    #[test]
    fn a_limit_follows_use_down_and_never_up() {
        let next = |limit, used| next_limit(1000 * MIB, at(limit, used)) / MIB;
        assert_eq!([next(None, 100), next(None, 3000), next(None, 990)], [1000, 3300, 1089]);
        assert_eq!(
            [next(Some(3300), 3290), next(Some(3300), 2000), next(Some(2200), 10)],
            [3300, 2200, 1000]
        );
        assert_eq!([next(Some(1000), 999), next(Some(500), 10)], [1000, 1000]);
        assert_eq!(next_limit(0, at(None, 0)), 0);
    }

    #[test]
    fn a_limit_of_the_sites_is_kept_in_mind_and_never_loosened() {
        let mut mark = Mark::default();
        assert_eq!(mark.next(1000 * MIB, at(Some(1500), 0), None), 1000 * MIB);
        mark.ours = vec![1000 * MIB];
        assert_eq!(mark.next(4000 * MIB, at(Some(1000), 0), None), 1500 * MIB);
        assert_eq!(
            Mark::default().next(4000 * MIB, at(Some(1000), 0), Some(1000 * MIB)),
            4000 * MIB
        );
    }
}
