//! The most time or memory that a job could be submitted with again.

use cluster::inquiry::Run;
use cluster::inquiry::limits::Limit;
use cluster::inquiry::slurm::Settings;
use cluster::units::whole_seconds;

use super::Inquest;
use super::pending::qos_of;

/// The reasons for which a larger job would wait for ever.
const OF_TIME: [&str; 2] = ["QOSMaxWallDurationPerJobLimit", "AssocMaxWallDurationPerJobLimit"];
const OF_MEMORY: [&str; 7] = [
    "QOSMaxMemoryPerJob",
    "QOSMaxMemoryPerNode",
    "QOSMaxMemoryPerUser",
    "QOSGrpMemLimit",
    "AssocMaxMemPerJob",
    "AssocMaxMemPerNode",
    "AssocGrpMemLimit",
];

pub struct Ceiling {
    pub most: u64,
    /// Such as "QOS normal". `None` for the partition.
    pub holder: Option<String>,
}

/// The limits of accounts and QOS that `larger` would never meet.
fn in_the_way(
    larger: Run,
    reasons: &[&str],
    partitions: &[Settings],
    inquest: &Inquest,
) -> Vec<Limit> {
    let qos = qos_of(&larger, partitions);
    let asked = inquest.scheduler.slurm().zip(larger.submission.user.as_ref());
    let asked = asked.filter(|_| !qos.is_empty() && inquest.controller_answered.get());
    let Some(Ok(limits)) = asked.map(|(slurm, user)| slurm.limits(user, &qos)) else {
        return Vec::new();
    };
    let hit = |reason: &&str| {
        limits.hit_by(&Run { reason: Some((*reason).into()), ..larger.clone() }, &qos)
    };
    reasons.iter().filter_map(hit).filter(Limit::is_never_met).collect()
}

/// A limit below what the job `had` is one that another overrides.
fn lowest(of_partition: Option<u64>, others: Vec<(u64, String)>, had: u64) -> Option<Ceiling> {
    let others = others.into_iter().filter(|(most, _)| *most >= had);
    let others = others.map(|(most, holder)| Ceiling { most, holder: Some(holder) });
    others.chain(of_partition.map(|most| Ceiling { most, holder: None })).min_by_key(|it| it.most)
}

/// In seconds. One above `wanted` may go unseen.
pub fn of_time(run: &Run, wanted: u64, inquest: &Inquest) -> Option<Ceiling> {
    let partitions = inquest.partitions(run);
    let larger = Run { time_limit_seconds: Some(wanted), ..run.clone() };
    let limits = in_the_way(larger, &OF_TIME, &partitions, inquest).into_iter();
    lowest(
        partitions.first().and_then(|it| whole_seconds(it.get("MaxTime")?)),
        limits.map(|it| (it.allowed.saturating_mul(60), it.holder)).collect(),
        run.time_limit_seconds?,
    )
}

/// In bytes on each node.
pub fn of_memory(run: &Run, wanted: u64, inquest: &Inquest) -> Option<Ceiling> {
    let (partitions, nodes) = (inquest.partitions(run), run.node_count());
    let named = inquest.scheduler.slurm().zip(run.submission.partition.as_ref());
    let members = named.and_then(|(slurm, name)| slurm.nodes_of(name).ok()).unwrap_or_default();
    let largest = members.iter().filter_map(|node| node.memory_bytes).max();
    let allowed = partitions.first().and_then(|it| it.get("MaxMemPerNode")?.parse::<u64>().ok());
    let bytes = |mebibytes: u64| mebibytes.saturating_mul(1 << 20);

    let mut larger = run.clone();
    larger.resources.insert("mem".into(), wanted.saturating_mul(nodes) >> 20);
    let each = |it: Limit| {
        (bytes(if it.key.ends_with("PN") { it.allowed } else { it.allowed / nodes }), it.holder)
    };
    lowest(
        largest.into_iter().chain(allowed.filter(|it| *it > 0).map(bytes)).min(),
        in_the_way(larger, &OF_MEMORY, &partitions, inquest).into_iter().map(each).collect(),
        run.memory_bytes()? / nodes,
    )
}
