//! The limits of accounts and QOS and their use, from `scontrol show assoc_mgr`.

use super::Run;

/// The words in a pending reason that name a resource, and how its name begins in a listing.
const RESOURCES: [(&str, &str); 8] = [
    ("cpu", "cpu"),
    ("gres", "gres/"),
    ("mem", "mem"),
    ("node", "node"),
    ("billing", "billing"),
    ("license", "license/"),
    ("energy", "energy"),
    ("bb", "bb/"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Holder {
    Qos(String),
    /// With no user, the account as a whole.
    Account {
        name: String,
        user: String,
        parent: String,
    },
}

#[derive(Debug)]
struct Record {
    holder: Holder,
    /// Each `Key=Value`, after the user or account that it is listed under.
    values: Vec<(String, String, String)>,
}

#[derive(Debug, Default)]
pub struct Limits(Vec<Record>);

/// A limit that a pending reason names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    /// Such as "QOS normal".
    pub holder: String,
    /// Such as `MaxTRESPU`.
    pub key: &'static str,
    /// Such as `gres/gpu`, `jobs` or `minutes`.
    pub resource: String,
    pub allowed: u64,
    /// By running jobs, where the limit is on their sum.
    pub used: Option<u64>,
    pub asked: Option<u64>,
}

impl Limit {
    /// No job's end would make room for this one.
    pub fn is_never_met(&self) -> bool {
        let is_minimum = self.key.starts_with("Min");
        self.asked.is_some_and(
            |asked| if is_minimum { asked < self.allowed } else { asked > self.allowed },
        )
    }

    fn is_reached(&self) -> bool {
        let sum = self.used.unwrap_or(0).saturating_add(self.asked.unwrap_or(1));
        self.is_never_met() || !self.key.starts_with("Min") && sum > self.allowed
    }
}

/// The listing's key for a reason, and the resource that it counts.
fn key(reason: &str) -> Option<(&'static str, &'static str)> {
    let reason = reason.to_lowercase();
    let rest = reason.trim_start_matches("qos").trim_start_matches("assoc");
    let (kind, rest) =
        rest.split_at_checked(3).filter(|it| ["max", "grp", "min"].contains(&it.0))?;
    let has = |word| rest.contains(word);
    let key = match kind {
        "grp" if has("wall") => return Some(("GrpWall", "minutes")),
        "max" if has("wall") => return Some(("MaxWallPJ", "minutes")),
        "grp" if rest.starts_with("job") => return Some(("GrpJobs", "jobs")),
        _ if has("jobsperuser") => return Some(("MaxJobsPU", "jobs")),
        _ if has("jobsperaccount") => return Some(("MaxJobsPA", "jobs")),
        _ if rest.starts_with("jobs") => return Some(("MaxJobs", "jobs")),
        "min" => "MinTRESPJ",
        "grp" if has("runmin") => "GrpTRESRunMins",
        "grp" if has("minutes") => "GrpTRESMins",
        "grp" => "GrpTRES",
        _ if has("runminsperuser") => "MaxTRESRunMinsPU",
        _ if has("runminsperaccount") => "MaxTRESRunMinsPA",
        _ if has("minutes") => "MaxTRESMinsPJ",
        _ if has("peruser") => "MaxTRESPU",
        _ if has("peraccount") => "MaxTRESPA",
        _ if has("pernode") => "MaxTRESPN",
        _ => "MaxTRESPJ",
    };
    Some((key, RESOURCES.iter().find(|it| rest.starts_with(it.0))?.1))
}

pub fn names_a_limit(reason: &str) -> bool {
    key(reason).is_some()
}

/// "alice(5001)" without its number.
fn bare(name: &str) -> &str {
    name.split('(').next().unwrap_or_default()
}

/// From `4(2)` or `4`. An `N` is no limit.
fn amounts(text: &str) -> Option<(u64, Option<u64>)> {
    let used = text.split_once('(').and_then(|it| it.1.trim_end_matches(')').parse::<f64>().ok());
    Some((bare(text).parse().ok()?, used.map(|used| used as u64)))
}

impl Limits {
    pub fn read(text: &str) -> Self {
        let (mut records, mut under) = (Vec::<Record>::new(), "");
        for line in text.lines() {
            let pairs: Vec<_> =
                line.split_whitespace().filter_map(|word| word.split_once('=')).collect();
            let get = |key| pairs.iter().find(|it| it.0 == key).map(|it| bare(it.1).to_owned());
            let holder = match pairs.first() {
                Some(("QOS", name)) => Some(Holder::Qos(bare(name).into())),
                Some(("ClusterName", _)) => get("Account")
                    .zip(get("UserName"))
                    .map(|(name, user)| Holder::Account { name, user, parent: String::new() }),
                Some(_) => None,
                None => {
                    under = line.trim();
                    continue;
                }
            };
            if let Some(holder) = holder {
                records.push(Record { holder, values: Vec::new() });
                under = "";
            } else if let Some(record) = records.last_mut() {
                if let (Holder::Account { parent, .. }, Some(name)) =
                    (&mut record.holder, get("ParentAccount"))
                {
                    *parent = name;
                }
                record
                    .values
                    .extend(pairs.iter().map(|it| (under.into(), it.0.into(), it.1.into())));
            }
        }
        Self(records)
    }

    /// The job's account and those above it.
    fn accounts(&self, run: &Run) -> Vec<&str> {
        let parent_of = |child: &&str| {
            self.0.iter().find_map(|record| match &record.holder {
                Holder::Account { name, parent, .. } if name == child && !parent.is_empty() => {
                    Some(parent.as_str())
                }
                _ => None,
            })
        };
        let own = self.0.iter().find_map(|record| match &record.holder {
            Holder::Account { name, .. } if Some(name) == run.submission.account.as_ref() => {
                Some(name.as_str())
            }
            _ => None,
        });
        std::iter::successors(own, parent_of).take(self.0.len()).collect()
    }

    /// The limit that the job's reason names, if the numbers bear it out. That of the first of
    /// `qos` which sets one stands.
    pub fn hit_by(&self, run: &Run, qos: &[&str]) -> Option<Limit> {
        let reason = run.reason.as_deref()?;
        let ((key, counted), accounts) = (key(reason)?, self.accounts(run));
        let job = &run.submission;
        let is_the_jobs = |under: &str| match key.ends_with("PU") {
            true => {
                job.user.as_deref() == Some(bare(under))
                    || job.uid.is_some_and(|uid| under.parse() == Ok(uid))
            }
            false => under.is_empty() || job.account.as_deref() == Some(under),
        };
        let mut found = Vec::new();
        for Record { holder, values } in &self.0 {
            let (rank, holder) = match (holder, reason.starts_with("Assoc")) {
                (Holder::Qos(name), false) => {
                    (qos.iter().position(|it| it == name), format!("QOS {name}"))
                }
                (Holder::Account { name, user, .. }, true) => {
                    let is_ours = user.is_empty()
                        || Some(user) == job.user.as_ref() && Some(name) == job.account.as_ref();
                    let holder = if user.is_empty() {
                        format!("account {name}")
                    } else {
                        format!("account {name} for {user}")
                    };
                    (accounts.iter().position(|it| it == name).filter(|_| is_ours), holder)
                }
                _ => continue,
            };
            let Some(rank) = rank else { continue };
            let lists = values.iter().filter(|it| it.1 == key && is_the_jobs(&it.0));
            for item in lists.flat_map(|it| it.2.split(',')) {
                let (resource, text) = item.split_once('=').unwrap_or((counted, item));
                if let Some((allowed, used)) =
                    amounts(text).filter(|_| resource.starts_with(counted))
                {
                    let (holder, asked) = (holder.clone(), asked(run, key, resource));
                    found.push((
                        rank,
                        Limit { holder, key, resource: resource.into(), allowed, used, asked },
                    ));
                }
            }
        }
        found.retain(|(_, limit)| limit.is_reached());
        found.into_iter().min_by_key(|(rank, limit)| (*rank, !limit.is_never_met())).map(|it| it.1)
    }
}

fn asked(run: &Run, key: &str, resource: &str) -> Option<u64> {
    let minutes = run.time_limit_seconds.map(|seconds| seconds / 60);
    match resource {
        "jobs" => Some(1),
        "minutes" => minutes,
        _ if key.starts_with("Min") => Some(run.resource(resource).unwrap_or(0)),
        _ if key.contains("Mins") => run.resource(resource)?.checked_mul(minutes?),
        _ if key.ends_with("PN") => Some(run.resource(resource)?.div_ceil(run.node_count())),
        _ => run.resource(resource),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Submission;
    use super::*;
    use crate::units;

    const LISTING: &str = "\
ClusterName=lab Account=science UserName= Partition= Priority=0 ID=2
    ParentAccount=root(1) Lft=2 DefAssoc=No
    GrpTRES=cpu=100(99),mem=N(0)
ClusterName=lab Account=other UserName= Partition= Priority=0 ID=5
    GrpTRES=cpu=1(1),mem=N(0)
ClusterName=lab Account=physics UserName= Partition= Priority=0 ID=3
    ParentAccount=science(2) Lft=2 DefAssoc=No
    GrpTRES=cpu=500(20),mem=N(0)
QOS=small(2)
    MaxWallPJ=10
    User Limits
      bob(5002)
        MaxTRESPU=cpu=N(0),gres/gpu=4(0)
      5001
        MaxJobsPU=1(1) MaxJobsAccruePU=N(1)
        MaxTRESPU=cpu=N(0),gres/gpu=4(3)
";

    fn hit(reason: &str) -> Option<(String, u64, Option<u64>, bool)> {
        let (user, account) = (Some("alice".into()), Some("physics".into()));
        let run = Run {
            reason: Some(reason.into()),
            time_limit_seconds: Some(3600),
            resources: units::resources("cpu=2,gres/gpu=2"),
            submission: Submission { user, account, uid: Some(5001), ..Submission::default() },
            ..Run::default()
        };
        let limit = Limits::read(LISTING).hit_by(&run, &["small"])?;
        Some((limit.holder.clone(), limit.allowed, limit.used, limit.is_never_met()))
    }

    #[test]
    fn a_reason_leads_to_the_limit_that_was_reached() {
        assert_eq!(hit("AssocGrpCpuLimit"), Some(("account science".into(), 100, Some(99), false)));
        assert_eq!(hit("QOSMaxGRESPerUser"), Some(("QOS small".into(), 4, Some(3), false)));
        assert_eq!(hit("QOSMaxJobsPerUserLimit"), Some(("QOS small".into(), 1, Some(1), false)));
        assert_eq!(
            hit("QOSMaxWallDurationPerJobLimit"),
            Some(("QOS small".into(), 10, None, true))
        );
        assert_eq!(["QOSMaxCpuPerUserLimit", "Priority", "é"].map(hit), [None, None, None]);
    }
}
