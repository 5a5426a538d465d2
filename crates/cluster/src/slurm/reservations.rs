//! Reads `scontrol --oneliner show reservation`.

use std::time::Duration;

use jiff::Timestamp;
use model::NodeName;

use super::command::{field, unreadable};
use super::marks;
use crate::units::timestamp;
use crate::{Fence, Result, hostlist};

pub const HOLD_MINUTES: u64 = 5;
const NONE: &str = "No reservations";

#[derive(Debug)]
pub struct Reservation {
    name: String,
    nodes: String,
    start: Timestamp,
    end: Timestamp,
    maintenance: bool,
}

pub fn parse(listing: &str) -> Result<Vec<Reservation>> {
    let read = |line: &str| {
        Some(Reservation {
            name: field(line, "ReservationName")?.into(),
            nodes: field(line, "Nodes")?.into(),
            start: timestamp(field(line, "StartTime")?)?,
            end: timestamp(field(line, "EndTime")?).unwrap_or(Timestamp::MAX),
            maintenance: field(line, "Flags")?.split(',').any(|flag| flag == "MAINT"),
        })
    };
    // Taken for an empty list, any other answer would hide a maintenance window.
    let is_known = |line: &str| line.starts_with("ReservationName=") || line.starts_with(NONE);
    if !listing.trim().is_empty() && !listing.lines().any(is_known) {
        return Err(unreadable("scontrol", listing));
    }
    let lines = listing.lines().filter(|line| line.starts_with("ReservationName="));
    lines.map(|line| read(line).ok_or_else(|| unreadable("scontrol", line))).collect()
}

impl Reservation {
    /// Slurm lists a reservation for a while after it has lapsed.
    pub fn as_fence(&self, now: Timestamp) -> Option<(NodeName, Fence)> {
        marks::read_fence(&self.name).filter(|_| self.end > now)
    }

    pub fn is_lock_of(&self, node: &NodeName) -> bool {
        self.name == marks::LOCK && self.nodes == node.as_str()
    }

    /// The node's own MAINT flag lags by seconds, and our fences set it too.
    pub fn is_maintenance_of(&self, node: &NodeName, now: Timestamp) -> bool {
        let ours = self.name == marks::LOCK || marks::read_fence(&self.name).is_some();
        let soon = self.start <= now + Duration::from_mins(HOLD_MINUTES) && self.end > now;
        // A list that cannot be read might name this node.
        let covers = || match hostlist::expand(&self.nodes) {
            Ok(nodes) => nodes.contains(node),
            Err(_) => self.nodes != "(null)",
        };
        self.maintenance && !ours && soon && covers()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_window(name: &str, start: i64, nodes: &str, flags: &str) -> bool {
        let line = format!(
            "ReservationName={name} StartTime={start} EndTime={} Duration=01:00:00 Nodes={nodes} \
             NodeCnt=1 CoreCnt=8 Features=(null) PartitionName=(null) Flags={flags} TRES=cpu=8",
            start + 3600
        );
        let now = Timestamp::from_second(10_000).unwrap();
        parse(&line).unwrap()[0].is_maintenance_of(&"gpu030".parse().unwrap(), now)
    }

    #[test]
    fn a_window_counts_if_it_is_theirs_near_and_on_this_node() {
        assert!(is_window("pm", 9_000, "gpu[028-030]", "MAINT,SPEC_NODES"));
        assert!(is_window("pm", 10_200, "gpu030", "MAINT"));
        assert!(!is_window("pm", 11_000, "gpu030", "MAINT"));
        assert!(!is_window("pm", 1_000, "gpu030", "MAINT"));
        assert!(!is_window("pm", 9_000, "gpu[028-029]", "MAINT"));
        assert!(!is_window("licences", 9_000, "(null)", "MAINT"));
        assert!(!is_window("course", 9_000, "gpu030", ""));
        assert!(!is_window(marks::LOCK, 9_000, "gpu030", "MAINT"));
    }

    #[test]
    fn none_is_not_an_error_and_a_strange_line_is() {
        assert!(parse("No reservations in the system\n").unwrap().is_empty());
        assert!(parse("ReservationName=pm StartTime=soon\n").is_err());
        assert!(parse("<html>Bad Gateway</html>\n").is_err());
    }
}
