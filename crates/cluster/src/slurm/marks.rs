//! The texts by which an agent knows its own work in Slurm. Released agents have left these in
//! real clusters, so every form here must stay readable.
//!
//! ```text
//! drain reason   nodemedic: <cause>: <text> [drains=2 gpus=ampere:1]
//! with a reboot  <drain reason> : reboots <cause>=1,<cause>=2
//! reservation    nodemedic:<hold|retest>:<node>:<time>:<drains>:<cause>:gpus+ampere:1
//! node comment   nodemedic: returned at <time> after drain 2
//! ```

use jiff::Timestamp;
use model::NodeName;
use model::text::{list, one_line};

use crate::units::timestamp;
use crate::{Claim, Fence, FenceKind, GpuRequest, Probation, Reboots};

pub const LOCK: &str = "nodemedic:lock";
const NO_GPUS: &str = "gpus=0";

fn gpus(claim: &Claim) -> String {
    claim.gpus.as_ref().map_or(NO_GPUS.into(), GpuRequest::to_string)
}

fn claim(cause: &str, drains: &str, gpus: &str) -> Option<Claim> {
    let gpus = if gpus == NO_GPUS { None } else { Some(GpuRequest::parse(gpus)?) };
    Some(Claim { cause: cause.parse().ok()?, drains: drains.parse().ok()?, gpus })
}

pub fn reason(claim: &Claim, text: &str) -> String {
    let text = one_line(&text.replace(['"', '[', ']', '|'], " "), 100);
    format!("nodemedic: {}: {text} [drains={} {}]", claim.cause, claim.drains, gpus(claim))
}

/// `None` if a person wrote or added to the reason. Slurm itself adds ` : Reboot issued`.
pub fn read_reason(reason: &str) -> Option<Claim> {
    let (cause, rest) = reason.strip_prefix("nodemedic: ")?.split_once(": ")?;
    let (tag, after) = rest.split_once(" [drains=")?.1.split_once(']')?;
    let (drains, gpus) = tag.split_once(' ')?;
    claim(cause, drains, gpus).filter(|_| after.is_empty() || after.starts_with(" : "))
}

pub fn reboot_reason(claim: &Claim, text: &str, reboots: &Reboots) -> String {
    let counts = reboots.iter().map(|(id, count)| format!("{id}={count}"));
    format!("{} : reboots {}", reason(claim, text), list(counts, ","))
}

pub fn read_reboots(reason: &str) -> Option<Reboots> {
    let counts = reason.split_once("] : reboots ")?.1.split(' ').next()?;
    let read = |entry: &str| {
        let (id, count) = entry.split_once('=')?;
        Some((id.parse().ok()?, count.parse().ok()?))
    };
    counts.split(',').map(read).collect()
}

pub fn fence(kind: FenceKind, node: &NodeName, since: Timestamp, claim: &Claim) -> String {
    let kind = if kind == FenceKind::Hold { "hold" } else { "retest" };
    let (since, gpus) = (since.as_second(), gpus(claim).replacen('=', "+", 1));
    format!("nodemedic:{kind}:{node}:{since}:{}:{}:{gpus}", claim.drains, claim.cause)
}

pub fn read_fence(name: &str) -> Option<(NodeName, Fence)> {
    let parts: Vec<&str> = name.splitn(7, ':').collect();
    let ["nodemedic", kind, node, since, drains, cause, gpus] = parts[..] else { return None };
    let kind = match kind {
        "hold" => FenceKind::Hold,
        "retest" => FenceKind::Guard,
        _ => return None,
    };
    let claim = claim(cause, drains, &gpus.replacen('+', "=", 1))?;
    Some((node.parse().ok()?, Fence { name: name.into(), kind, since: timestamp(since)?, claim }))
}

pub fn probation(probation: Probation) -> String {
    format!("nodemedic: returned at {:.0} after drain {}", probation.since, probation.drains)
}

pub fn read_probation(comment: &str) -> Option<Probation> {
    let (since, drains) =
        comment.strip_prefix("nodemedic: returned at ")?.split_once(" after drain ")?;
    Some(Probation { drains: drains.parse().ok()?, since: since.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const REASON: &str = "nodemedic: node/canary-failed: fails [drains=2 gpus=1g.10gb+me:1]";

    fn example() -> Claim {
        claim("node/canary-failed", "2", "gpus=1g.10gb+me:1").unwrap()
    }

    #[test]
    fn each_mark_has_its_released_form_and_reads_back() {
        assert_eq!(reason(&example(), "\"fails\"\n"), REASON);
        assert_eq!(read_reason(REASON), Some(example()));

        let (node, since) = ("gpu030".parse().unwrap(), timestamp("1700000000").unwrap());
        let name = fence(FenceKind::Guard, &node, since, &example());
        assert_eq!(
            name,
            "nodemedic:retest:gpu030:1700000000:2:node/canary-failed:gpus+1g.10gb+me:1"
        );
        let expected =
            Fence { name: name.clone(), kind: FenceKind::Guard, since, claim: example() };
        assert_eq!(read_fence(&name), Some((node, expected)));

        let comment = probation(Probation { drains: 2, since });
        assert_eq!(comment, "nodemedic: returned at 2023-11-14T22:13:20Z after drain 2");
        assert_eq!(read_probation(&comment), Some(Probation { drains: 2, since }));
    }

    #[test]
    fn the_count_of_reboots_outlasts_what_slurm_adds() {
        let reboots = [("amd/gpu-failed", 1), ("kernel/lockup", 2)];
        let reboots = Reboots::from(reboots.map(|(id, count)| (id.parse().unwrap(), count)));
        let asked = reboot_reason(&example(), "fails", &reboots);
        assert_eq!(asked, format!("{REASON} : reboots amd/gpu-failed=1,kernel/lockup=2"));
        let issued = format!("{asked} : reboot issued");
        assert_eq!((read_reason(&issued), read_reboots(&issued)), (Some(example()), Some(reboots)));
        assert_eq!(read_reboots(REASON), None);
    }

    #[test]
    fn a_job_without_gpus_reads_back() {
        let claim = Claim { gpus: None, ..example() };
        assert_eq!(read_reason(&reason(&claim, "fails")), Some(claim));
    }

    #[test]
    fn a_reason_that_a_person_touched_is_theirs() {
        assert!(read_reason(&format!("{REASON} : Reboot issued")).is_some());
        for reason in
            [&format!("{REASON} keep out"), &format!("RMA {REASON}"), "nodemedic: testing it"]
        {
            assert_eq!(read_reason(reason), None, "{reason}");
        }
    }
}
