//! Slurm's records of the node and its jobs.

use std::path::{Path, PathBuf};

use model::text::one_line;
use model::{JobId, JobRef, Uid};

use super::command::{field, unreadable};
use super::{Slurm, allocation, gres, gres_conf};
use crate::units::timestamp;
use crate::{Allocation, Description, Error, Registry, Result, Scheduler, Tenancy};

impl Slurm {
    fn gres_conf(&self, read: &dyn Fn(&Path) -> Option<String>) -> Option<PathBuf> {
        let conf = self.commands.conf_files().into_iter().find(|conf| read(conf).is_some());
        conf.map(|conf| conf.with_file_name("gres.conf"))
    }

    /// Names that job alone. The id of an array's last task would stand for the whole array.
    fn reference(&self, job: JobId) -> Result<Option<JobRef>> {
        let found = self.jobs(JobRef { id: job, task: None })?.into_iter().find(|it| it.id == job);
        Ok(found.map(|it| it.reference))
    }
}

impl Registry for Slurm {
    fn daemon(&self) -> &'static str {
        "slurmd"
    }

    fn describe(&self) -> Result<Description> {
        let record = self.node_record()?;
        let number = |key| {
            let number = field(&record, key).and_then(|text| text.parse::<u64>().ok());
            number.ok_or_else(|| unreadable("scontrol", &record))
        };
        let config = self.commands.run("scontrol", &["show", "config"])?;
        let version = config.lines().find_map(|line| line.strip_prefix("SLURM_VERSION"));
        let pools = gres::pools(field(&record, "Gres").unwrap_or_default());
        Ok(Description {
            cpus: number("CPUTot")? as usize,
            memory_bytes: number("RealMemory")?.saturating_mul(1 << 20),
            gpus: pools.iter().map(|pool| pool.count as usize).sum(),
            version: field(&record, "Version").filter(|it| *it != "(null)").map(String::from),
            controller_version: version.map(|it| it.trim_start_matches([' ', '=']).trim().into()),
            confines_nothing: config
                .lines()
                .any(|line| line.starts_with("TaskPlugin ") && !line.contains("cgroup")),
            // Slurm shows NOT_RESPONDING after every undrain, and sets a silent node down itself.
            is_unheard: false,
        })
    }

    fn is_idle(&self) -> Result<bool> {
        let record = self.node_record()?;
        let state = field(&record, "State").ok_or_else(|| unreadable("scontrol", &record))?;
        Ok(field(&record, "CPUAlloc") == Some("0") && !state.contains("COMPLETING"))
    }

    fn tenancy(&self, job: JobId) -> Result<Tenancy> {
        let format = "--Format=JobID:|,State:|,EndTime:";
        let listing = self.squeue(&["--states=all", &format!("--jobs={job}"), format])?;
        let row =
            listing.lines().find_map(|it| it.strip_prefix(&format!("{job}|"))?.split_once('|'));
        Ok(match row {
            Some(("RUNNING" | "COMPLETING", end)) => {
                Tenancy::Here { due_to_end: timestamp(end.trim()) }
            }
            Some(("CONFIGURING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING", _)) => {
                Tenancy::Here { due_to_end: None }
            }
            _ => Tenancy::Over,
        })
    }

    fn device_files(&self, read: &dyn Fn(&Path) -> Option<String>) -> Vec<PathBuf> {
        let files = |conf: PathBuf| gres_conf::device_files(&conf, &self.node, read);
        self.gres_conf(read).map(files).unwrap_or_default()
    }

    fn gpu_files(&self, read: &dyn Fn(&Path) -> Option<String>) -> Vec<Vec<PathBuf>> {
        let files = |conf: PathBuf| gres_conf::gpu_files(&conf, &self.node, read);
        self.gres_conf(read).map(files).unwrap_or_default()
    }

    fn allocation(&self, job: JobId) -> Result<Option<Allocation>> {
        let (states, format) = ("--states=RUNNING,SUSPENDED,STOPPED", "--Format=JobID:|,UserID:");
        let listing = self.squeue(&[states, &format!("--jobs={job}"), format])?;
        let user = |line: &str| line.strip_prefix(&format!("{job}|"))?.trim().parse().ok();
        let Some(user) = listing.lines().find_map(user) else { return Ok(None) };
        let Some(reference) = self.reference(job)? else { return Ok(None) };
        let record =
            self.commands.run("scontrol", &["--details", "show", "job", &reference.to_string()])?;
        Ok(Some(Allocation { user: Uid(user), gpus: allocation::gpus(&record, &self.node) }))
    }

    fn cancel(&self, job: JobId) -> Result<()> {
        let Some(reference) = self.reference(job)? else { return Ok(()) };
        self.commands.run("scancel", &[&reference.to_string()]).map(drop)
    }

    /// Slurm cannot append, so this reads the comment and writes it back.
    fn annotate(&self, job: JobId, note: &str) -> Result<()> {
        let note = one_line(note, 200);
        let joined = |old: &str| match old.trim() {
            "" | "(null)" => format!("AdminComment={note}"),
            old if old.contains(&note) => format!("AdminComment={old}"),
            old => format!("AdminComment={old}; {note}"),
        };
        if let Some(reference) = self.reference(job)? {
            let old = self.squeue(&[
                "--states=all",
                &format!("--jobs={reference}"),
                "--Format=admin_comment:",
            ])?;
            match self.update(&format!("JobId={reference}"), &[&joined(&old)]) {
                Err(Error::Refused(why)) if why.contains("already finished") => {}
                updated => return updated.map(drop),
            }
        }
        // Only the accounting database can change a job that has ended. The controller tells it of
        // the end some seconds later, and that would overwrite the note.
        let jobs = format!("--jobs={job}");
        let listing =
            self.commands.run("sacct", &["-XnP", &jobs, "--format=JobIDRaw,End,AdminComment"])?;
        let row = listing.lines().find_map(|line| line.strip_prefix(&format!("{job}|")));
        let Some((_, old)) = row.and_then(|it| it.split_once('|')).filter(|it| it.0 != "Unknown")
        else {
            return Err(Error::Unreachable("accounting has not heard of its end".into()));
        };
        // sacctmgr turns quotes into backticks, and on 22.05 lowers capitals.
        let lowers = || self.commands.run("sacctmgr", &["-V"]).map(|it| it.contains(" 22.05"));
        if old.contains(['"', '\'']) || old.contains(char::is_uppercase) && lowers()? {
            return Err(Error::Refused("sacctmgr would alter the comment that it has".into()));
        }
        let change = joined(old);
        self.commands
            .run(
                "sacctmgr",
                &["-i", "modify", "job", "where", &format!("JobId={job}"), "set", &change],
            )
            .map(drop)
    }
}
