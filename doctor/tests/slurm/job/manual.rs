//! The manual's commands for a user, exactly as they are written.

use lab::{BRISK, Setup, blocks};

use super::Site;

const PAGES: [&str; 6] = [
    include_str!("../../../../docs/doctor-env.md"),
    include_str!("../../../../docs/doctor-job.md"),
    include_str!("../../../../docs/doctor-nodes.md"),
    include_str!("../../../../docs/doctor-quota.md"),
    include_str!("../../../../docs/doctor-script.md"),
    include_str!("../../../../docs/site-packs.md"),
];
const FIRST_DAY: &str = include_str!("../../../../docs/doctor.md");
/// This lab has neither.
const ELSEWHERE: [&str; 2] = ["apptainer", "doctor pod"];

#[test]
fn each_command_in_the_manual_does_its_work() {
    let conf = [BRISK, "FirstJobId=1234"];
    let site = Site::start(Setup { conf: &conf, accounting: true, ..Setup::default() });
    site.script("job.sh", "#SBATCH -t 5\necho 'RuntimeError: CUDA out of memory.'; exit 1");
    site.await_end(&site.sbatch("--array=6-7 job.sh"));
    let files = "mkdir DIR; cp slurm-1234_7.out slurm-1234.out; sacct -P -o jobid,state,nodelist";
    site.lab.run(None, "alice", &format!("{files} | tr '|' , >jobs.csv"));

    let table = FIRST_DAY.split("\n## ").find(|it| it.starts_with("Your first day")).unwrap();
    let rows = table.lines().filter_map(|row| row.strip_prefix('|')?.split('`').nth(1));
    let blocks: Vec<_> = PAGES.iter().flat_map(|page| blocks(page, "sh")).collect();
    let lines: Vec<_> = blocks.iter().flat_map(|block| block.lines()).chain(rows).collect();
    assert!(lines.len() > 25);
    for line in lines.iter().filter(|line| !ELSEWHERE.iter().any(|it| line.contains(it))) {
        let (status, said) = site.say("alice", &format!("export HOME=$PWD; {line}"));
        println!("$ {line}\n{said}");
        assert!(status < 2, "{line}: {said}");
        assert!(!line.contains("1234") || line.contains('>') || said.contains("memory"), "{said}");
    }
    assert!(site.lab.read("work/ticket.txt").contains("CUDA out of memory"));
    assert_eq!(site.lab.read("work/mended.sh"), site.lab.read("work/job.sh"));
    assert!(site.lab.read("work/doctor.html").contains("jupyter/spawn-failed"));
}
