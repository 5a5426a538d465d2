//! No answer to a user's question, however damaged, makes a reader panic or invent a job.

use lab::fuzz;

use super::Run;
use super::limits::Limits;
use super::pbs::Pbs;
use super::slurm_rows::{SEPARATOR, accounted, queued, rows};

#[test]
fn the_queue_and_the_accounts() {
    let fields = "JobID,ArrayJobID,ArrayTaskID,State,ExitCode,exit_code,NodeList,Start,TimeUsed,\
        ElapsedRaw,TimelimitRaw,AllocTRES,TotalCPU,TRESUsageInTot,JobIDRaw";
    let row = |id: &str, tasks: &str| {
        let rest =
            "FAILED 1:0 256 n[1-2] 1700000000 1-02:03:04 5 60 cpu=2,mem=4G 01:40.500 mem=2G 7";
        format!("{id} 7 {tasks} {rest}\n")
    };
    let tables =
        [row("7", "N/A") + &row("7.batch", "N/A"), row("7_[2-6:2%3]", "2-6"), row("7", "1-9%2")];
    fuzz(&tables.each_ref().map(String::as_str), 3000, |text| {
        let text = text.replace(' ', SEPARATOR);
        let mut runs = accounted(rows(&text, fields));
        runs.extend(rows(&text, fields).filter_map(|row| queued(&row)));
        assert!(runs.len() <= 2 * text.lines().count());
        runs.iter().for_each(|run| _ = (run.memory_bytes(), run.node_count()));
        !runs.is_empty()
    });
}

#[test]
fn limits() {
    let listing = "ClusterName=lab Account=a UserName= Partition= ID=2\n    ParentAccount=a(2)\n    \
        GrpTRES=cpu=1(1)\nQOS=small(2)\n    MaxWallPJ=10\n    User Limits\n      5001\n        MaxJobsPU=1(1)\n";
    let mut run = Run { time_limit_seconds: Some(3600), ..Run::default() };
    (run.submission.account, run.submission.uid) = (Some("a".into()), Some(5001));
    fuzz(&[listing], 3000, |text| {
        let reasons =
            ["AssocGrpCpuLimit", "QOSMaxJobsPerUserLimit", "QOSMaxWallDurationPerJobLimit"];
        let hits = reasons.map(|reason| {
            Limits::read(text)
                .hit_by(&Run { reason: Some(reason.into()), ..run.clone() }, &["small"])
        });
        hits[2].is_some()
    });
}

#[test]
fn a_listing_of_qstat() {
    let listing = "Job Id: 7[2].server\n    job_state = F\n    ctime = Mon Mar  2 09:00:00 2020\n    \
        exec_host = n1/0-3+n2/0*2\n    Exit_status = 271\n    job_array_request = 1-9%2\n    \
        Resource_List.mem = 4gb\n    resources_used.walltime = 01:00:00\n    Variable_List = A=b,PBS_O_\n\tWORKDIR=/a\n";
    fuzz(&[listing], 3000, |text| {
        let answer = text.to_owned();
        let runs = Pbs::new(Box::new(move |_| Ok(answer.clone()))).jobs(&["7"]).unwrap();
        assert!(runs.len() <= text.matches("Job Id:").count());
        !runs.is_empty()
    });
}
