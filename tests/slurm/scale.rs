//! The simulated fleet's troubles, on as large a real Slurm as the machine holds.

use std::path::Path;
use std::time::Instant;

use lab::{BRISK, ENFORCE, Lab, Setup, linger, until};

use crate::{NONE, await_drain, await_service};

/// Every node, with an agent whose commands are written to `$RUN/calls`.
fn cluster(size: usize) -> Lab {
    let agent = std::env::var("NODEMEDIC_LAB_AGENT").expect("run this with benches/scale.sh");
    let setup = Setup { agent: Some(Path::new(&agent)), conf: &[BRISK], ..Setup::default() };
    let lab = Lab::start(Setup { more_nodes: size - lab::NODES.len(), ..setup });
    lab.sh(r#"mkdir $RUN/counted; cd $RUN/counted; ln -s /usr/bin/srun .; touch $RUN/data/needed
        for it in scontrol squeue sinfo sbatch scancel; do
            printf '#!/bin/bash\necho $EPOCHSECONDS >>%s\nexec %s "$@"\n' $RUN/calls /usr/bin/$it >$it
            chmod +x $it
        done"#);
    lab.start_agents(&format!(
        "{ENFORCE}scheduler.bin_dir = '{}'\nchecks.only = ['black-hole', 'files']\n\
         checks.files = {{ interval = '5s', required.'{}' = {{}} }}",
        lab.path("counted").display(),
        lab.path("data/needed").display(),
    ));
    lab
}

/// Prints a row of the table in `docs/measurements.md`.
fn measure(lab: &Lab, what: &str, episode: impl FnOnce()) {
    lab.sh(": >$RUN/calls");
    let began = Instant::now();
    episode();
    let times: Vec<u64> = lab.read("calls").lines().map(|it| it.parse().unwrap()).collect();
    let in_window = |from: &u64| times.iter().filter(|it| (*from..from + 10).contains(it)).count();
    println!(
        "| {} | {what} | {:.0} s | {} | {:.0} | {} |",
        lab.nodes.len(),
        began.elapsed().as_secs_f64(),
        times.len(),
        times.iter().map(in_window).max().unwrap_or(0) as f64 / 10.0,
        lab.drained().len(),
    );
}

#[test]
#[ignore = "a benchmark"]
fn benchmark() {
    println!("\n| Nodes | Trouble | Lasts | Commands | In the busiest 10 s, a second | Drained |");
    for size in std::env::var("SIZES").unwrap().split(' ').map(|it| it.parse().unwrap()) {
        let lab = cluster(size);
        measure(&lab, "A broken array", || {
            let array = lab.array("alice", 4 * size, "", "exit 1");
            until("it has failed", || lab.count(&array, "PD,R,CG") == 0);
            await_service(&lab);
        });
        assert_eq!(lab.ever_drained(), NONE);

        let is_faulty = |node: &&'static str| {
            lab.read(&format!("log/agent-{node}.log")).contains("over_budget")
        };
        measure(&lab, "A fault on every node", || {
            lab.sh("rm $RUN/data/needed");
            // A quarter at a time, since an overloaded machine takes longer than one wait allows.
            for settled in (1..=4).map(|quarters| size * quarters / 4) {
                until("they are drained or over the budget", || {
                    linger(1);
                    lab.nodes.iter().filter(|it| is_faulty(it)).count() + lab.drained().len()
                        >= settled
                });
            }
            until("no node is held", || lab.reservations().is_empty());
        });
        assert_eq!(lab.ever_drained().len(), size / 10);
        measure(&lab, "It is mended", || {
            lab.sh("touch $RUN/data/needed");
            await_service(&lab);
        });

        measure(&lab, "A black hole", || {
            lab.break_steps("gpu030");
            let array = lab.array("bob", 50, "--nodelist=gpu030", "srun sleep 600");
            await_drain(&lab);
            until("every task is saved", || lab.count(&array, "PD") == 50);
        });
    }
}
