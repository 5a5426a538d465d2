//! No answer of Slurm's, however damaged, makes a reader panic or claim more than the text says.

use lab::fuzz;

use super::{allocation, gres_conf, jobs, marks, nodes, reservations, sacct};
use crate::{Drain, hostlist};

const REASON: &str = "nodemedic: node/canary-failed: fails [drains=2 gpus=a100:1] : reboots a/b=1";

#[test]
fn a_list_of_hosts() {
    fuzz(&["gpu[020,028-030],cpu1", "r[1-2]n[08-11]-ib", "n1"], 3000, |text| {
        let Ok(names) = hostlist::expand(text) else { return false };
        assert!(names.len() <= hostlist::MAX_NAMES);
        assert_eq!(hostlist::expand(&model::text::list(&names, ",")), Ok(names));
        true
    });
    assert_eq!(hostlist::expand("n[1-999999999]"), Err(hostlist::Error::TooMany));
}

#[test]
fn a_nodes_record() {
    let record = format!(
        "NodeName=n1\n   Gres=gpu:a100:4(S:0-1),gpu:t4:2\n   GresUsed=gpu:a100:1(IDX:0),gpu:t4:1(IDX:4)\n   \
         State=MIXED+DRAIN\n   Reason={REASON} [root@1700000000]\n   \
         Comment=nodemedic: returned at 2026-01-01T00:00:00Z after drain 2\n"
    );
    fuzz(&[&record], 5000, |text| {
        let Ok(node) = nodes::parse(text, false) else { return false };
        crate::GpuRequest::for_all(None, &node.gpus);
        if let Drain::Ours(claim) = node.drain {
            assert!(text.contains("DRAIN") && text.contains("Reason=nodemedic: "));
            assert_eq!(marks::read_reason(&marks::reason(&claim, text)), Some(claim));
        }
        true
    });
}

#[test]
fn the_fleet() {
    let listing = format!("n1|a|idle+drain|{REASON}\nn1|b|idle+drain|{REASON}\nn2|a|mixed|none");
    fuzz(&[&listing], 3000, |text| {
        let fleet = nodes::parse_fleet(text, false).unwrap_or_default();
        assert!(fleet.iter().all(|it| text.contains(it.name.as_str())));
        !fleet.is_empty()
    });
}

#[test]
fn reservations() {
    let listing = "ReservationName=nodemedic:hold:n1:1700000000:1:a/b:gpus+a100:1 StartTime=1700000000 \
        EndTime=1700000300 Nodes=n1 Flags=MAINT\nReservationName=pm StartTime=1 EndTime=9 Nodes=n[1-4] Flags=MAINT";
    let (node, now) = ("n1".parse().unwrap(), jiff::Timestamp::UNIX_EPOCH);
    fuzz(&[listing], 3000, |text| {
        let Ok(all) = reservations::parse(text) else { return false };
        for reservation in all {
            assert!(
                reservation.as_fence(now).is_none() || !reservation.is_maintenance_of(&node, now)
            );
        }
        true
    });
}

#[test]
fn the_queue() {
    let rows = [
        "14|9|5|FAILED|5001|1|1|0|1|N/A|256|1700000000|1-02:03:04|n1||gres:gpu:a100:1|N/A|N/A|N/A|NonZeroExitCode|",
        "15|15|N/A|COMPLETING|0|1|0|0|1|N/A|1:0|1700000000|0:01|n1|n1|N/A|gres/gpu=2|N/A|N/A|None|",
    ];
    fuzz(&rows, 5000, |text| {
        let Ok(rows) = jobs::parse(text) else { return false };
        assert!(
            rows.iter().all(|it| !it.job.failed() || ["FAILED", "COMPLETING"].contains(&it.state))
        );
        true
    });
}

#[test]
fn a_jobs_gpus() {
    let record =
        "JobId=7\n     Nodes=n[1-2] CPU_IDs=0-3 Mem=4000 GRES=gpu:a100:3(IDX:0-1,3),nic:1(IDX:0)";
    let node = "n1".parse().unwrap();
    fuzz(&[record], 3000, |text| {
        // As the job's comment, no text may add a GPU or hide which it has.
        let forged = allocation::gpus(&format!("{record}\n   Comment=\n{text}"), &node).unwrap();
        assert!(forged.iter().all(|it| [0, 1, 3].contains(it)));
        allocation::gpus(text, &node).is_some()
    });
}

#[test]
fn gres_conf() {
    let conf = "AutoDetect=off\nNodeName=n[1-4] Name=gpu Type=a100 File=/dev/nvidia[0-3] \\\n Cores=0-7\nInclude gres.conf\n";
    let node = "n1".parse().unwrap();
    fuzz(&[conf], 500, |text| {
        let files = gres_conf::device_files("/gres.conf".as_ref(), &node, &|_| Some(text.into()));
        assert!(files.len() <= 1024);
        !files.is_empty()
    });
}

#[test]
fn a_table_of_sacct() {
    let tables = [
        "JobID|User|State|Elapsed|Start|NodeList\n7_1|al|FAILED|00:00:01|2026-01-02T03:04:05|n1\n\
         7_1.batch||FAILED|1-00:00:01|2026-01-02T03:04:05|n1\n8|bo|CANCELLED by 5|12:00|Unknown|n[1-2]",
        "JobID           State    Elapsed  NodeList\n---------- ---------- ---------- ---------\n\
         7_1            FAILED   00:00:01        n1\n7_[2-9%4]  OUT_OF_ME+   00:10:01        n2",
        "\"JobID\",\"JobName\",\"State\",\"End\",\"NodeList\"\n7,\"a,\"\"b\",FAILED,1/2/2026 3:04 PM,n1",
    ];
    fuzz(&tables, 5000, |text| {
        let mut reader = sacct::Reader::default();
        (1..).zip(text.lines()).for_each(|(number, line)| reader.read_line(number, line));
        let Ok(table) = reader.finish() else { return false };
        assert!(table.runs.iter().all(|run| run.line <= text.lines().count() as u64));
        true
    });
}

#[test]
fn sacct_as_json() {
    let document = r#"{"meta":{"v":[1]},"jobs":[{"job_id":8,"state":{"current":["FAILED"]},"nodes":"n1",
        "array":{"job_id":7,"task_id":{"set":true,"number":1}},"time":{"start":1700000000,"elapsed":5}},
        {"job_id":9,"state":{"current":"COMPLETED"},"nodes":"n[1-2]","user":"al","name":"a|b"}]}"#;
    fuzz(&[document], 5000, |text| {
        let mut runs = 0;
        let mut stream = sacct::Stream::new(None, |_| runs += 1);
        let is_read = stream.read_json(text.as_bytes()).is_ok() && stream.finish().is_ok();
        assert!(runs <= text.matches("job_id").count());
        is_read
    });
}
