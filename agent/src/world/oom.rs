//! The line in which the kernel says whom it has killed for memory, and at whose limit.

use host::cgroup::Place;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OomKill {
    pub program: String,
    /// With its uid, unless the line was cut short.
    pub victim: Option<(u32, u32)>,
    pub place: Place,
    /// The cgroup that reached its limit, if one did.
    pub limited: Option<String>,
    /// The victim's own limit was not the cause.
    pub is_node_wide: bool,
}

impl OomKill {
    /// `oom-kill:constraint=CONSTRAINT_MEMCG,...,oom_memcg=/a,task_memcg=/a/b,task=name,pid=7,uid=5`
    pub fn parse(line: &str) -> Option<Self> {
        let rest = line.strip_prefix("oom-kill:constraint=CONSTRAINT_")?;
        let value = |key: &str| rest.split_once(key).and_then(|(_, rest)| rest.split(',').next());
        let place = Place::of(value(",task_memcg=").unwrap_or_default());
        let limited = value(",oom_memcg=").filter(|_| rest.starts_with("MEMCG"));
        // The name comes before these, so it cannot pass for them.
        let (head, numbers) = rest.rsplit_once(",pid=").unwrap_or((rest, ""));
        let victim = numbers
            .split_once(",uid=")
            .and_then(|(pid, uid)| pid.parse().ok().zip(uid.trim().parse().ok()));
        // A limit above a job is the one for all jobs. Its own NUMA nodes or policy count as its own.
        let is_jobs = matches!(place, Place::SlurmJob(_));
        let is_above_job = is_jobs && limited.is_some_and(|it| Place::of(it) != place);
        Some(Self {
            program: head.split_once(",task=").map_or("a process", |it| it.1).into(),
            is_node_wide: rest.starts_with("NONE") || is_above_job,
            limited: limited.map(String::from),
            victim,
            place,
        })
    }
}

#[cfg(test)]
#[test]
fn a_jobs_own_limit_is_told_from_the_nodes_and_a_name_cannot_blame_another_user() {
    let job = "/system.slice/slurmstepd.scope/job_7";
    let kill = |cause: &str| {
        let tail =
            format!("task_memcg={job}/step_0/user/task_0,task=a,pid=1,uid=2,pid=30,uid=1000");
        let kill =
            OomKill::parse(&format!("oom-kill:constraint=CONSTRAINT_{cause},{tail}")).unwrap();
        assert_eq!((kill.victim, kill.place.job_number()), (Some((30, 1000)), Some(7)));
        kill.is_node_wide
    };
    assert!(!kill(&format!("MEMCG,nodemask=(null),oom_memcg={job}/step_0/user")));
    assert!(kill("MEMCG,nodemask=(null),oom_memcg=/system.slice/slurmstepd.scope"));
    assert!(kill("NONE,nodemask=(null),global_oom"));
}
