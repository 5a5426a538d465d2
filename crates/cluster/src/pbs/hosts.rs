//! How a host stands, from the records of its vnodes. Torque has one record for each host.

use std::collections::BTreeMap;

use jiff::Timestamp;
use model::NodeName;

use super::marks;
use super::records::{Record, resource};
use crate::slurm::marks::read_probation;
use crate::units::bytes;
use crate::{Description, Drain, GpuPool, Member, Node};

/// The server sets these when pbs_mom falls silent, and clears them itself. Being offline is apart
/// from them, so they do not keep our hands off.
const UNHEARD: [&str; 2] = ["down", "state-unknown"];
/// Any other state, one that a later release adds included, means that we keep our hands off.
const AT_WORK: [&str; 10] = [
    "free",
    "offline",
    "busy",
    "job-busy",
    "job-exclusive",
    "job-sharing",
    "resv-exclusive",
    "reserve",
    "time-shared",
    "maintenance",
];

/// Never empty.
pub struct Host<'a>(Vec<Record<'a>>);

fn comment<'a>(vnode: &Record<'a>) -> Option<&'a str> {
    vnode.get("comment").or(vnode.get("note"))
}

fn is_offline(vnode: &Record) -> bool {
    vnode.list("state").any(|state| state.starts_with("offline"))
}

impl<'a> Host<'a> {
    pub fn parse(listing: &'a str) -> Option<Self> {
        let vnodes = Record::all(listing);
        (!vnodes.is_empty() && vnodes.iter().all(|it| it.get("state").is_some()))
            .then_some(Self(vnodes))
    }

    pub fn all(listing: &'a str) -> BTreeMap<NodeName, Self> {
        let mut hosts = BTreeMap::new();
        for vnode in Record::all(listing).into_iter().filter(|it| it.get("state").is_some()) {
            if let Ok(name) = vnode.get("resources_available.host").unwrap_or(vnode.name()).parse()
            {
                hosts.entry(name).or_insert(Self(Vec::new())).0.push(vnode);
            }
        }
        hosts
    }

    fn states(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(|vnode| vnode.list("state"))
    }

    fn sum(&self, keys: [&str; 2]) -> u32 {
        let number = |vnode: &Record| keys.iter().find_map(|key| vnode.get(key)?.parse().ok());
        self.0.iter().filter_map(number).fold(0, u32::saturating_add)
    }

    /// The comment, if every vnode has the same. Ours always go on the whole host.
    fn common_comment(&self) -> Option<&'a str> {
        let first = comment(self.0.first()?);
        first.filter(|_| self.0.iter().all(|vnode| comment(vnode) == first))
    }

    pub fn drain(&self) -> Drain {
        let claim = self.common_comment().and_then(marks::read_reason);
        let is_by_hook = self.states().any(|state| state == "offline_by_mom");
        match claim.filter(|_| self.0.iter().all(is_offline) && !is_by_hook) {
            Some(claim) => Drain::Ours(claim),
            None if self.0.iter().any(is_offline) => Drain::Theirs,
            None => Drain::No,
        }
    }

    pub fn locked_at(&self) -> Option<Timestamp> {
        self.common_comment().and_then(marks::read_lock)
    }

    pub fn standing(&self) -> Node {
        let (drain, ours) = (self.drain(), self.common_comment());
        // Left there, it would make the next `pbsnodes -o` with no comment look like ours.
        let is_spent = drain == Drain::No && ours.and_then(marks::read_reason).is_some();
        let probation = ours.and_then(read_probation);
        let count = self.sum(["resources_available.ngpus", "gpus"]);
        let is_odd = |state: &&str| !AT_WORK.contains(state) && !UNHEARD.contains(state);
        Node {
            hands_off: self.states().find(is_odd).map(String::from),
            in_maintenance: self.states().any(|state| state == "maintenance"),
            locked: is_spent || self.locked_at().is_some(),
            probation,
            note_taken: drain != Drain::No
                || probation.is_none() && self.0.iter().any(|it| comment(it).is_some()),
            gpus: (count > 0).then_some(GpuPool { model: None, count }).into_iter().collect(),
            drain,
            ..Node::default()
        }
    }

    pub fn member(&self, name: NodeName) -> Member {
        let groups =
            |vnode: &Record<'a>| ["queue", "partition", "properties"].map(|key| vnode.list(key));
        let mut partitions: Vec<_> =
            self.0.iter().flat_map(groups).flatten().map(String::from).collect();
        partitions.sort();
        partitions.dedup();
        Member { name, partitions, taken_out: matches!(self.drain(), Drain::Ours(_)) }
    }

    pub fn is_idle(&self) -> bool {
        self.0.iter().all(|vnode| vnode.get("jobs").is_none())
    }

    pub fn description(&self) -> Description {
        let memory = |vnode: &Record| bytes(vnode.get("resources_available.mem")?, 1);
        let version = |vnode: &Record<'a>| {
            vnode.get("pbs_version").or_else(|| resource(vnode.get("status")?, "version"))
        };
        Description {
            cpus: self.sum(["resources_available.ncpus", "np"]) as usize,
            memory_bytes: self.0.iter().filter_map(memory).fold(0, u64::saturating_add),
            gpus: self.sum(["resources_available.ngpus", "gpus"]) as usize,
            version: self.0.iter().find_map(version).map(|it| model::text::one_line(it, 40)),
            is_unheard: self.states().any(|state| UNHEARD.contains(&state)),
            ..Description::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "nodemedic: host/disk-full: full [drains=1]";

    fn node(vnodes: &[(&str, &str)]) -> Node {
        let record = |(state, comment): &(&str, &str)| {
            format!("n1[0]\n     state = {state}\n     comment = {comment}\n\n")
        };
        Host::parse(&vnodes.iter().map(record).collect::<String>()).unwrap().standing()
    }

    #[test]
    fn a_host_is_ours_only_if_every_vnode_is() {
        let ours = ("offline", OURS);
        assert!(matches!(node(&[ours, ("down,offline", OURS)]).drain, Drain::Ours(_)));
        for other in
            [("offline", "bad DIMM"), ("offline", ""), ("free", OURS), ("offline_by_mom", OURS)]
        {
            assert_eq!(node(&[ours, other]).drain, Drain::Theirs, "{other:?}");
        }
        assert_eq!(node(&[("free", ""), ("offline", "bad DIMM")]).drain, Drain::Theirs);
        assert_eq!(node(&[("free", ""), ("job-busy", "")]).drain, Drain::No);
    }

    #[test]
    fn a_host_that_is_down_is_unheard() {
        let is_unheard = |state| {
            Host::parse(&format!("n1\n     state = {state}\n")).unwrap().description().is_unheard
        };
        assert_eq!(
            ["down", "state-unknown,offline", "offline"].map(is_unheard),
            [true, true, false]
        );
    }

    #[test]
    fn only_known_states_leave_the_host_to_us() {
        for state in ["job-exclusive,busy", "state-unknown,down"] {
            assert!(node(&[(state, "")]).is_left_to_us(), "{state}");
        }
        for state in ["maintenance", "provisioning", "sleep", "Stale", "free,not-yet-invented"] {
            assert!(!node(&[(state, "")]).is_left_to_us(), "{state}");
        }
    }
}
