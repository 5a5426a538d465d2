//! The audit: whether isolation really holds, whoever is meant to provide it. It only warns, and
//! each finding gives the line of configuration that mends it.

use std::collections::BTreeSet;
use std::path::Path;

use host::cgroup::Place;
use host::holders::Search;
use model::JobId;
use model::text::{count, list, one_line};

use super::probe::Question;
use super::{Examine, Fault, Habits, Judgement, Visit};
use crate::config::{Config, check};
use crate::ids::{JOB_UNFENCED, findings};
use crate::isolation::{self, Claim, Feature, Inventory, Ledger, State, Tenant, User, readings};
use crate::world::access::Inspected;

findings! {
    STRAY_USE = "isolation/stray-use",
    NO_MEMORY_LIMIT = "isolation/no-memory-limit",
    FENCE_HIDDEN = "isolation/fence-hidden",
    PAM_SYSTEMD = "isolation/pam-systemd",
}

check!(Settings {});

const MAX_NAMED: usize = 3;
const PAM_DIR: &str = "/etc/pam.d";
const MAX_PAM_FILES: usize = 16;

pub struct Audit(pub Config);

impl Examine for Audit {
    fn habits(&self) -> Habits {
        Habits {
            deadline_seconds: 20,
            at_most: model::Action::Warn,
            reads_description: true,
            follows_isolation: true,
            ..Habits::USUAL
        }
    }

    fn examine(&mut self, visit: &Visit) -> Judgement {
        let (world, config) = (visit.world, &self.0);
        if !world.root.is_live() {
            return Judgement::not_applicable("it needs a live node");
        }
        let published = visit.waker.and_then(|_| visit.shared.isolation(visit.deadline));
        let inventory = match &published {
            Some(published) => published.ledger.inventory.clone(),
            None => match Inventory::take(world, &config.gpu, visit.deadline) {
                Ok(inventory) => inventory,
                Err(why) => return Judgement::unanswered("isolation", &why),
            },
        };
        let own_faults = published.iter().flat_map(|it| it.faults.clone());
        let (registry, confines_nothing) = {
            let scene = world.scene();
            (
                scene.registry.clone(),
                scene.description.as_ref().is_some_and(|it| it.confines_nothing),
            )
        };
        let tenants: Vec<Inspected> =
            match world.probes.ask(&Question::Tenants(inventory.nodes()), visit.deadline) {
                Ok(tenants) => tenants,
                Err(why) => return Judgement::unanswered("isolation", &why).with(own_faults),
            };
        let claims = match &published {
            Some(published) => published.ledger.claims(),
            None => claims_without_service(visit, config, &inventory, &tenants),
        };
        let hands_out_gpus = !inventory.gpus.is_empty()
            && (registry.is_some() || config.isolation.leases || !tenants.is_empty());
        let mut judgement = Judgement::new(format!(
            "{}, {}",
            count(inventory.gpus.len(), "GPU"),
            count(tenants.len(), "job or pod").replace("job or pods", "jobs or pods")
        ))
        .with(own_faults);
        if !hands_out_gpus && tenants.is_empty() && judgement.faults.is_empty() {
            return Judgement::not_applicable("no job runs, and nothing hands out GPUs");
        }

        let mut users = Vec::new();
        if hands_out_gpus {
            let readings = readings::read(world, config, &inventory, visit.deadline);
            // Where the driver says who has memory, a program that only looks at a GPU is no user.
            let unread = inventory.gpus.iter().filter(|gpu| !readings.contains_key(&gpu.name));
            let search = Search {
                nodes: unread.flat_map(|gpu| gpu.own_nodes()).collect(),
                ..Search::default()
            };
            match isolation::users(world, config, (&inventory, &readings), search, visit.deadline) {
                Ok(found) => users = found,
                Err(_) => judgement.could_not_read("the processes"),
            }
            let exempt = config
                .isolation
                .exempt_users
                .iter()
                .filter_map(|it| world.uid(it, visit.deadline).ok()?);
            let exempt: Vec<_> = exempt.chain([0]).collect();
            users.retain(|it| !(it.is_login && exempt.contains(&it.uid)));
            judgement.faults.extend(stray_use(
                &users,
                &claims,
                registry.is_some() || config.isolation.leases,
            ));
        }
        judgement
            .faults
            .extend(tenants.iter().flat_map(|it| confinement(it, &inventory, &claims, &users)));
        if hands_out_gpus && confines_nothing {
            let seen = "Slurm puts no limits on jobs; slurm.conf needs `TaskPlugin=task/cgroup`";
            judgement.faults.push(Fault::warn(NO_MEMORY_LIMIT, "", seen));
        }

        let has_gate = match &published {
            Some(it) => it
                .summary
                .features
                .iter()
                .any(|it| it.name == Feature::Logins && it.state == State::Enforced),
            None => {
                crate::gate::Gate::is_attached()
                    && Feature::Logins.mode(config) == crate::config::Mode::Enforce
            }
        };
        if hands_out_gpus && registry.is_some() && !has_gate {
            let read =
                |path: &Path| world.probes.ask(&Question::Text(path.into()), visit.deadline).ok();
            judgement.faults.extend(pam_hole(&read));
        }
        judgement
    }
}

/// From the service's ledger if there is one, and from the scheduler for the rest.
fn claims_without_service(
    visit: &Visit,
    config: &Config,
    inventory: &Inventory,
    tenants: &[Inspected],
) -> Vec<Claim> {
    let ledger = Ledger::read(&config.state_dir.0, &visit.world.root.boot_id().unwrap_or_default());
    let (mut claims, registry) = (ledger.claims(), visit.world.scene().registry.clone());
    for job in
        tenants.iter().filter(|_| !inventory.gpus.is_empty()).filter_map(|it| it.job).map(JobId)
    {
        if claims.iter().all(|it| it.tenant != Tenant::Job(job))
            && let Some(Ok(Some(allocation))) = registry.as_ref().map(|it| it.allocation(job))
        {
            let gpus = allocation.gpus.and_then(|indices| inventory.numbered(&indices));
            claims.push(Claim {
                tenant: Tenant::Job(job),
                uid: allocation.user.0,
                gpus,
                cgroup: None,
                is_fenced: false,
            });
        }
    }
    claims
}

fn confinement(
    tenant: &Inspected,
    inventory: &Inventory,
    claims: &[Claim],
    users: &[User],
) -> Vec<Fault> {
    let last_part =
        one_line(tenant.place.path().and_then(|it| it.rsplit('/').next()).unwrap_or_default(), 100);
    let (name, fence, limit) = match (&tenant.place, tenant.job) {
        (Place::SlurmJob(_), job) => (
            format!("job {}", job.map_or(last_part, |job| job.to_string())),
            "cgroup.conf needs `ConstrainDevices=yes`",
            "cgroup.conf needs `ConstrainRAMSpace=yes`",
        ),
        (Place::PbsJob(_), _) => (
            format!("job {last_part}"),
            r#"the cgroups hook needs `"devices": {"enabled": true}`"#,
            r#"the cgroups hook needs `"memory": {"enabled": true}`"#,
        ),
        _ => (
            last_part,
            "its containers need `privileged: false`, and the NVIDIA runtime `accept-nvidia-visible-devices-envvar-when-unprivileged = false`",
            "its containers need `resources.limits.memory`",
        ),
    };
    let is_pod = matches!(tenant.place, Place::Pod(_));
    let uses_gpus =
        users.iter().any(|it| it.place == tenant.place && (it.has_memory || it.uid != 0));
    let mut faults = Vec::new();
    // The node's own pods, such as its device plugin, are privileged and unlimited on purpose.
    if is_pod && !uses_gpus {
        return faults;
    }
    if !tenant.has_memory_limit {
        faults.push(Fault::warn(
            NO_MEMORY_LIMIT,
            "",
            format!("{name} has no memory limit; {limit}"),
        ));
    }
    let open = tenant.open.as_ref().map(|nodes| inventory.behind(nodes)).unwrap_or_default();
    let claim =
        claims.iter().find(|it| Some(it.tenant) == tenant.job.map(|job| Tenant::Job(JobId(job))));
    let hidden = inventory.behind(&tenant.hidden);
    if !hidden.is_empty() {
        let seen = format!(
            "a device program below {name} hides the one that denies it {}; attach none there, as with `no-cgroups = true` for NVIDIA's container runtime",
            list(&hidden, ", ")
        );
        faults.push(Fault::warn(FENCE_HIDDEN, "", seen));
    } else if let Some(given) = claim.and_then(|it| it.gpus.as_ref()) {
        // By count, so that it holds however Slurm numbers them.
        if open.len() > given.len() {
            faults.push(Fault::warn(
                JOB_UNFENCED,
                "",
                format!(
                    "{name} has {} and can open {}; {fence}",
                    count(given.len(), "GPU"),
                    open.len()
                ),
            ));
        }
    } else if tenant.job.is_none() && open.len() == inventory.gpus.len() {
        // Their GPUs are not known, but all of them cannot be right while another has some.
        let used: BTreeSet<_> =
            users.iter().filter(|it| it.place == tenant.place).flat_map(|it| &it.gpus).collect();
        let is_rival = |it: &&User| {
            it.place != tenant.place && it.place.path().is_some() && (it.has_memory || it.uid != 0)
        };
        if let Some(gpu) =
            users.iter().filter(is_rival).flat_map(|it| &it.gpus).find(|gpu| !used.contains(gpu))
        {
            faults.push(Fault::warn(
                JOB_UNFENCED,
                "",
                format!("{name} can open every GPU, also {gpu}, which another uses; {fence}"),
            ));
        }
    }
    faults
}

/// `knows_grants` is false where a scheduler that we do not speak to gives out the GPUs.
fn stray_use(users: &[User], claims: &[Claim], knows_grants: bool) -> Vec<Fault> {
    let stray = |user: &User| {
        let own = claims.iter().find(|it| Some(it.tenant) == user.tenant);
        let is_given = |gpu: &&String| match own {
            Some(own) => own.may_have(gpu),
            None => knows_grants && claims.iter().any(|it| it.uid == user.uid && it.may_have(gpu)),
        };
        let gpu = user
            .gpus
            .iter()
            .find(|gpu| !is_given(gpu))
            .filter(|_| user.uid != 0 && (user.is_login || own.is_some()))?;
        let (place, fix) = match own {
            Some(own) => (own.tenant.to_string(), "cgroup.conf needs `ConstrainDevices=yes`"),
            None => ("a login".into(), r#"set `mode = "enforce"` under [isolation.logins]"#),
        };
        let seen = format!(
            "{} of uid {}, in {place}, uses {gpu}, which was not given to it; {fix}",
            isolation::describe(&user.process),
            user.uid
        );
        Some(Fault::warn(STRAY_USE, "", seen).if_lasting())
    };
    // A container that only watches the GPUs has no memory on them.
    let intruder = |user: &User| {
        Some(user).filter(|it| it.place == Place::Container && it.has_memory)?;
        let given = |gpu| Some((gpu, claims.iter().find(|it| it.has(gpu) && it.uid != user.uid)?));
        let (gpu, claim) = user.gpus.iter().map(String::as_str).find_map(given)?;
        let seen = format!(
            "{} of uid {}, in a container, uses {gpu}, which was given to {}; start containers through the scheduler",
            isolation::describe(&user.process),
            user.uid,
            claim.tenant
        );
        Some(Fault::warn(STRAY_USE, "", seen).if_lasting())
    };
    users.iter().filter_map(|user| stray(user).or_else(|| intruder(user))).take(MAX_NAMED).collect()
}

/// pam_systemd takes a login out of the job that pam_slurm_adopt has just put it in.
fn pam_hole(read: &dyn Fn(&Path) -> Option<String>) -> Option<Fault> {
    let (mut files, mut adopts, mut hole) = (vec![Path::new(PAM_DIR).join("sshd")], false, None);
    for at in 0..MAX_PAM_FILES {
        let Some(file) = files.get(at).cloned() else { break };
        for line in read(&file)
            .unwrap_or_default()
            .lines()
            .map(|it| it.split('#').next().unwrap_or_default())
        {
            let words: Vec<_> = line.split_whitespace().collect();
            let has =
                |module: &str| words.iter().any(|word| word.rsplit('/').next() == Some(module));
            adopts |= has("pam_slurm_adopt.so");
            hole = hole.or(has("pam_systemd.so").then(|| (file.clone(), words.join(" "))));
            if let ["@include", name] | [_, "include" | "substack", name] = words[..] {
                let included = Path::new(PAM_DIR).join(name);
                files.extend((!files.contains(&included)).then_some(included));
            }
        }
    }
    let (file, line) = hole.filter(|_| adopts)?;
    let seen = format!(
        r#"ssh logins leave their job again; remove `{line}` from {}, or set `mode = "enforce"` under [isolation.logins]"#,
        file.display()
    );
    Some(Fault::warn(PAM_SYSTEMD, "", seen))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hole_needs_both_modules_in_sshs_own_stack() {
        let hole = |sshd: &str, session: &str| {
            let read = |path: &Path| match path.to_str()? {
                "/etc/pam.d/sshd" => Some(sshd.to_owned()),
                "/etc/pam.d/common" => Some(format!("{session}\n@include sshd")),
                _ => None,
            };
            pam_hole(&read).map(|fault| fault.seen)
        };
        let (adopts, systemd) =
            ("-account required pam_slurm_adopt.so\r\n", "-session\toptional  pam_systemd.so");
        let found = hole(&format!("{adopts}session substack common"), systemd).unwrap();
        assert!(
            found.contains("`-session optional pam_systemd.so` from /etc/pam.d/common"),
            "{found}"
        );
        assert_eq!(hole(&format!("{adopts}@include common"), &format!("# {systemd}")), None);
        assert_eq!([hole(adopts, systemd), hole("@include common", systemd)], [None, None]);
    }

    fn root_in(place: Place, gpu: &str) -> User {
        let name = "python".into();
        let process =
            host::Process { pid: 9, name, state: 'S', is_kernel_thread: false, started: 1 };
        let gpus = [gpu.into()].into();
        User { process, uid: 0, place, is_login: false, tenant: None, gpus, has_memory: true }
    }

    #[test]
    fn a_container_is_a_stray_only_with_memory_on_a_jobs_gpu() {
        let (tenant, gpus) = (isolation::Tenant::Job(model::JobId(7)), Some(["g0".into()].into()));
        let claims = [Claim { tenant, uid: 1000, gpus, cgroup: None, is_fenced: false }];
        let on = |gpu| root_in(Place::Container, gpu);
        let users = [on("g0"), on("g1"), User { has_memory: false, ..on("g0") }];
        assert_eq!(users.map(|user| stray_use(&[user], &claims, true).len()), [1, 0, 0]);
    }

    #[test]
    fn a_pod_is_judged_only_if_it_uses_a_gpu() {
        let (inventory, pod) =
            (Inventory::of(2), |name: &str| Place::Pod(format!("/kubepods/{name}")));
        let user = |name, gpu: &str| root_in(pod(name), gpu);
        let open = Inspected {
            place: pod("pod1"),
            job: None,
            open: Some(inventory.nodes()),
            hidden: BTreeSet::new(),
            has_memory_limit: false,
        };
        let found = |users: &[User]| {
            list(confinement(&open, &inventory, &[], users).iter().map(|it| &it.id), " ")
        };
        assert_eq!(found(&[user("pod2", "g1")]), "");
        assert_eq!(found(&[user("pod1", "g0")]), "isolation/no-memory-limit");
        assert_eq!(
            found(&[user("pod1", "g0"), user("pod2", "g1")]),
            "isolation/no-memory-limit isolation/job-unfenced"
        );
    }
}
