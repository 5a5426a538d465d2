//! `nodemedic exec`, on cgroup v2 with no scheduler.

use lab::{Cgroups, linger, until};

use super::*;

pub const LEASES: &str = "isolation.leases = true\nisolation.mode = 'enforce'\n";
/// Fails if another lease has the same GPU at the same time.
const CONTEND: &str = r#"#!/bin/bash
case $(try-gpus) in 'open EPERM') gpu=0 ;; 'EPERM open') gpu=1 ;; *) echo unfenced; exit ;; esac
mkdir /tmp/held/$gpu || echo shared
sleep 1; rmdir /tmp/held/$gpu; echo alone
"#;

#[test]
fn a_lease_has_its_own_gpus_memory_and_time() {
    let rig = Rig::boot(Cgroups::V2, "scheduler.kind = 'none'");
    rig.configure("", &[("leases", "off")]);
    let (alice, bob) = (rig.login("alice"), rig.login("bob"));
    assert_has(
        &alice.run("nodemedic exec -- true; echo $?"),
        "leases = true under [isolation]\n125",
    );

    rig.configure("isolation.leases = true", &[("leases", "observing")]);
    let observed = alice.run(&format!("nodemedic exec --memory 100M -- bash -c 'try-gpus; {HOG}'"));
    assert!(
        observed.contains("nothing holds the command") && observed.ends_with("open open\n0"),
        "{observed}"
    );
    assert_eq!(rig.traces(), "");

    rig.sh("systemctl set-property --runtime user-1001.slice MemoryMax=900M");
    rig.configure(
        LEASES,
        &[("leases", "enforced"), ("logins", "enforced"), ("memory", "enforced")],
    );
    each_is_kept_to_its_own(&rig, &alice, &bob);
    the_command_keeps_its_terminal_signals_and_status(&rig, &alice);
    it_ends_with_its_command_or_its_time(&rig, &alice);
    no_gpu_is_shared_under_contention_or_across_a_crash(&rig, [&alice, &bob]);
    the_driver_caps_gpu_memory_where_it_can(&rig, &alice);
    a_mapping_alone_makes_a_leftover(&rig, &alice);

    let (shell, subuid) = (alice.run("echo $PPID"), "setpriv --reuid 700001");
    let enter = format!("echo 0 >/sys/fs/cgroup$(cut -d: -f3 /proc/{shell}/cgroup)/cgroup.procs");
    rig.sh("echo alice:700000:65536 >>/etc/subuid");
    let refusal = rig.sh(&format!("({enter}; {subuid} nodemedic exec -- true 2>&1) || :"));
    assert_has(&refusal, "under your own uid");

    rig.sh("cp /bin/sleep /run/slurmd; systemd-run -q --unit scheduler /run/slurmd 600; sleep 2");
    assert_has(&alice.run("nodemedic exec -- true"), "slurmd hands out the GPUs");
    rig.sh("systemctl stop scheduler; sleep 1");

    let lease = alice.lease("lease", "--memory 100M");
    assert_has(&rig.sh("nodemedic isolation release"), "the limits of 1 lease");
    assert_eq!([lease.gpus(), lease.run(HOG)], [BOTH, "0"]);
    let site = "/run/systemd/system.control/user-1001.slice.d\nMemoryMax=943718400";
    until("only the site's own limit is left", || rig.traces() == site);
}

fn each_is_kept_to_its_own(rig: &Rig, alice: &Puppet, bob: &Puppet) {
    let (first, second) =
        (alice.lease("first", "--memory 100M"), bob.lease("second", "--memory 400M --time 1h"));
    assert_eq!(
        [first.gpus(), alice.gpus(), second.gpus(), bob.gpus()],
        [FIRST, FIRST, SECOND, SECOND]
    );
    assert_eq!(second.run("echo $CUDA_VISIBLE_DEVICES"), "0");
    assert_has(
        &second.run("cat /proc/self/cgroup"),
        "/user.slice/user-1001.slice/nodemedic-lease-",
    );
    assert_has(&first.run("nodemedic exec --gpus 0 -- true"), "inside a lease already");

    assert_eq!(
        [first.run(HOG), second.run(HOG)],
        ["137", "0"],
        "a lease may exceed a login's limit"
    );
    assert_has(&alice.diagnosis("memory/lease-limit"), "dd (pid ");
    assert!(!bob.run("doctor env").contains("killed"));
    assert_has(
        &bob.run(&format!("nodemedic isolation status {}", alice.run("echo $PPID"))),
        "you have no process",
    );

    // Setting the clock neither ends a lease nor changes the time that it has left.
    rig.sh("date -s '+2 hours'");
    let refusal = alice.run("nodemedic exec -- true; echo $?");
    for part in [
        "no GPU is free",
        "/dev/nvidia0: alice, for ",
        "/dev/nvidia1: bob",
        "ends within 59m",
        "--wait",
        "\n125",
    ] {
        assert_has(&refusal, part);
    }
    assert_has(&alice.run("nodemedic exec --gpus 3 --wait -- true"), "at most 2 GPUs");
    // The manual's example asks for more than the guest has.
    let example = &lab::blocks(include_str!("../../../docs/isolation.md"), "console")[0];
    assert_has(&alice.run(&example.lines().next().unwrap()[2..]), "of memory here");

    // What bob's login still holds is not free, though his lease has ended.
    let holder = bob.spawn("exec sleep 600 <>/dev/nvidia1");
    alice.spawn("nodemedic exec --wait -- try-gpus >/tmp/waited");
    second.send("exit");
    rig.evidence("isolation/leftover");
    assert_has(&alice.run("nodemedic exec -- true"), "/dev/nvidia1: bob, with no lease");
    rig.sh(&format!("kill {holder}"));
    rig.await_output("cat /tmp/waited", SECOND);
    first.send("exit");
    await_no_leases(rig);
    assert_eq!([alice.gpus(), bob.gpus()], [NEITHER; 2]);
    rig.await_output(
        "systemctl show --value -p MemoryMax user-1001.slice",
        &(200 << 20).to_string(),
    );
}

pub fn await_no_leases(rig: &Rig) {
    until("no lease runs", || rig.json("/v1/status")["isolation"]["leases"] == 0);
}

fn the_command_keeps_its_terminal_signals_and_status(rig: &Rig, alice: &Puppet) {
    let exec = "nodemedic exec --gpus 0 --memory 100M --";
    let typed = rig.sh(&format!("{} -tt '{exec} tty; tty'", ssh("alice")));
    assert!(
        matches!(typed.split_whitespace().collect::<Vec<_>>()[..], [a, b] if a == b && a.starts_with("/dev/pts/")),
        "{typed}"
    );
    assert_eq!(alice.run(&format!("echo in | {exec} bash -c 'cat; exit 7'; echo $?")), "in\n7");
    assert_eq!(
        alice.run(&format!("{exec} bash -c 'kill $$' & wait $! 2>/dev/null; echo $?")),
        "143"
    );
    assert_has(
        &alice.run(&format!("{exec} no-such-program; echo $?")),
        "No such file or directory (os error 2)\n127",
    );
    // The same process asks twice, as it does when the service dies before it can answer.
    let with_gpu = "nodemedic exec --memory 100M --";
    assert_eq!(alice.run(&format!("{with_gpu} {with_gpu} try-gpus")), FIRST);
    assert_has(
        &rig.output(&by("alice", &format!("{exec} true"))).stderr,
        "lab.service cannot take leases",
    );
}

fn it_ends_with_its_command_or_its_time(rig: &Rig, alice: &Puppet) {
    let orphan = alice.run(
        "nodemedic exec --memory 100M -- bash -c 'setsid sleep 600 >/dev/null 2>&1 & echo $!'",
    );
    until("what it left is ended", || !rig.succeeds(&format!("kill -0 {orphan}")));
    assert_eq!(
        alice.run(
            "nodemedic exec --memory 100M --time 2s -- sleep 600 & wait $! 2>/dev/null; echo $?"
        ),
        "143"
    );
    alice.diagnosis("isolation/lease-expired");

    rig.sh("nodemedic pause --for 1h");
    let overdue = alice.spawn("exec nodemedic exec --gpus 0 --memory 100M --time 1s -- sleep 600");
    rig.await_output(&format!("cat /proc/{overdue}/comm"), "sleep");
    rig.sh("sleep 2; systemctl restart nodemedic");
    rig.await_readings("isolation", 1);
    assert!(rig.succeeds(&format!("kill -0 {overdue}")), "a restart ended the pause");
    rig.sh("nodemedic pause --for 0");
    await_no_leases(rig);
}

fn no_gpu_is_shared_under_contention_or_across_a_crash(rig: &Rig, users: [&Puppet; 2]) {
    let kept = users[0].lease("first", "--memory 100M");
    rig.kill_agent();
    assert_eq!([kept.gpus(), users[1].gpus()], [FIRST, NEITHER]);
    rig.sh("systemctl start nodemedic");
    assert_eq!(users[1].run("nodemedic exec --memory 100M -- try-gpus"), SECOND);
    kept.send("exit");

    rig.write("/usr/local/bin/contend", CONTEND);
    rig.sh("chmod 755 /usr/local/bin/contend; mkdir -m 777 /tmp/held; install -m 666 /dev/null /run/turns");
    // One that asks while the service is down is told so, and asks again.
    let turn = "until nodemedic exec --wait --memory 50M -- contend >>/run/turns; do sleep 1; done";
    for user in users {
        user.spawn(&format!("for lane in 1 2 3; do (for round in 1 2; do {turn}; done) & done"));
    }
    let turns = || rig.sh("cat /run/turns").lines().count();
    for done in [2, 6] {
        until("some have had their turn", || turns() >= done);
        rig.sh("kill -9 $(systemctl show --value -p MainPID nodemedic); sleep 1; systemctl restart nodemedic");
    }
    until("all have had their turn", || turns() >= 12);
    assert_eq!(rig.sh("cat /run/turns"), ["alone"; 12].join("\n"));
    await_no_leases(rig);
}

fn the_driver_caps_gpu_memory_where_it_can(rig: &Rig, alice: &Puppet) {
    let exec = || alice.run("nodemedic exec --wait --memory 100M --gpu-memory 2G -- true");
    assert_has(&exec(), "GPU memory: 2 GiB of each GPU; not enforced");
    let mut report = rig.fake_nvml();
    assert_has(&exec(), "no hard cap: it is polled");
    report(&|state| state["has_limits"] = true.into());
    // The warden's own round may come at any moment of a lease's set-up.
    (0..5).for_each(|_| assert_has(&exec(), "a hard cap by the driver"));
    assert_has(&rig.sh("cat /opt/limits"), ".scope 2147483648");
    await_no_leases(rig);
}

fn a_mapping_alone_makes_a_leftover(rig: &Rig, alice: &Puppet) {
    let settings = format!(
        "{LEASES}isolation.leftovers.kill = true\ngpu.devices = ['/dev/dri/card0', '/dev/null']"
    );
    rig.configure(&settings, &[]);
    assert_has(&rig.sh("nodemedic isolation plan"), "/dev/null is left out");
    until("the card is guarded", || alice.run(": <>/dev/dri/card0").contains("not permitted"));
    let lease = alice.lease("first", "--memory 100M");
    let holder = alice.spawn("exec lab-guest map /dev/dri/card0 >/tmp/mapped");
    rig.await_output("cat /tmp/mapped", "mapped");
    linger(5);
    assert!(rig.succeeds(&format!("kill -0 {holder}")), "it is left alone while the lease runs");
    lease.send("exit");
    until("it is ended", || !rig.succeeds(&format!("kill -0 {holder}")));
    rig.configure(LEASES, &[]);
    rig.await_output("nodemedic isolation status | grep -c '^  /dev/nvidia'", "2");
}
