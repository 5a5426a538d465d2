//! A node's life with the packages, by the commands in the manual.

use std::path::Path;

use lab::{Cgroups, Vm, until};
use serde_json::Value;

use super::{ENFORCING, INSTALLING, assert_has, commands, here, package};
use crate::Node;

/// A Slurm that has never heard of us, and a GPU that can be opened.
const SITE: &str = "
ip addr add 127.0.0.2/8 dev lo; sed -i /nodemedic/d /etc/slurm/slurm.conf
echo CgroupPlugin=cgroup/v2 >/etc/slurm/cgroup.conf
systemd-run -q lab-guest device nvidia0 195 0; until chmod 666 /dev/nvidia0 2>/dev/null; do sleep 0.2; done
systemctl start munge slurmctld slurmd";
/// The guest has no time daemon, an emulator's load says nothing, and the GPU has no driver.
const GUEST: &str = "checks.skip = ['clock', 'load', 'nvidia']\ngpu.devices = ['/dev/nvidia0']\n";
const LOGIN_OPENS_GPU: &str = "systemd-run -q --scope --slice=user-1000.slice \
    setpriv --reuid alice --regid alice --init-groups sh -c ': </dev/nvidia0'";
/// Each file, unit, BPF program, limit and mark in Slurm.
const TRACES: &str = "
find /etc /usr /var /run /sys/fs/bpf \\( -name '*nodemedic*' -o -name '*doctor*' \\) -prune ! -path '/run/systemd/units/*' -print
systemctl list-units --all --no-legend 'nodemedic*'; bpftool prog show | grep nodemedic || :
systemctl show 'user*.slice' -p MemoryMax | grep '=[0-9]' || :
(scontrol show node; scontrol show reservation) | grep nodemedic || :";

impl Node {
    /// Puts these files, and no others, where [`Node::follow`] runs.
    fn deliver(&self, dir: &Path) {
        self.sh("rm -rf /root/packages; mkdir /root/packages");
        for file in dir.read_dir().unwrap().map(Result::unwrap) {
            self.copy(file.path(), &format!("/root/packages/{}", file.file_name().display()));
        }
    }

    /// Returns all that the commands print.
    #[track_caller]
    fn follow(&self, commands: &str) -> String {
        let said = self.sh(&format!("cd /root/packages; exec 2>&1 </dev/null\n{commands}"));
        eprintln!("$ {}\n{said}", commands.trim_end());
        said
    }

    fn service(&self, property: &str) -> String {
        self.sh(&format!("systemctl show nodemedic --value -p {property}"))
    }

    fn state(&self) -> String {
        self.output("sinfo -h -o '%T %E'").stdout
    }

    fn history(&self) -> Value {
        self.sh("nodemedic history --json -n 1000").parse().unwrap()
    }

    #[track_caller]
    fn await_idle(&self) {
        until("the node is idle", || self.state() == "idle none");
    }

    #[track_caller]
    fn assert_no_traces(&self) {
        assert_eq!(self.sh(TRACES), "");
    }
}

#[test]
fn the_manual_takes_a_node_from_a_package_to_a_purge() {
    let (first, second) = (package("deb,rpm,tar", 1), package("deb,rpm", 2));
    let node = Node(Vm::boot(Cgroups::V2));
    node.copy(lab::build("lab-guest"), "/usr/local/bin/lab-guest");
    node.write("/etc/slurm/slurm.conf", include_str!("../slurm.conf"));
    node.sh(SITE);
    node.await_idle();

    node.deliver(first.path());
    install(&node);
    drain_and_resume(&node);
    isolate(&node);
    the_watchdog_restarts_a_stopped_agent(&node);
    node.deliver(second.path());
    an_upgrade_keeps_the_state_the_drain_and_the_gate(&node);

    let [purge] = commands(INSTALLING, "Removing");
    assert_has(&node.follow(&purge), "Resumed this node");
    node.assert_no_traces();
    node.sh(LOGIN_OPENS_GPU);
    node.sh("srun --mem=100M true");
    node.await_idle();

    lend_rpm(&node);
    the_rpm_goes_without_breaking_a_prolog_that_still_names_it(&node, first.path(), second.path());
    node.deliver(first.path());
    let [_, from_tarball] = commands(INSTALLING, "Without root");
    node.follow(&format!("{from_tarball}nodemedic config check --live"));
    a_service_that_cannot_start_keeps_no_user_out(&node);
}

fn install(node: &Node) {
    let [install, record, wire, verify] = commands(INSTALLING, "On a compute node");
    node.follow(&install);
    assert_eq!(
        (node.service("ActiveState"), node.service("MemoryMax")),
        ("active".into(), (1 << 30).to_string())
    );
    assert_has(&node.service("Before"), "systemd-user-sessions.service");
    node.write("/etc/nodemedic/conf.d/guest.toml", GUEST);

    let advice = node.follow(&record);
    let lines: Vec<_> = wire.lines().filter(|line| line.contains("log=")).collect();
    assert!(lines.len() == 2 && lines.iter().all(|line| advice.contains(line)), "{advice}");
    assert!(!node.succeeds("nodemedic config check --live"));
    node.follow(&wire);
    let verified = node.follow(&verify);
    assert_eq!(verified.matches("\n  ok ").count(), 5, "{verified}");
    until("the job is listed", || node.history()["jobs"][0].is_object());
}

fn drain_and_resume(node: &Node) {
    let ([look], [enforce]) = (commands(ENFORCING, "1."), commands(ENFORCING, "2."));
    node.follow(&look);
    assert_has(&node.follow(&enforce), "passed");

    let [fault, repair] = commands(ENFORCING, "3.");
    node.follow(&fault);
    assert_has(&node.state(), "nodemedic: host/file-");
    node.follow(&repair);
    node.await_idle();
}

fn isolate(node: &Node) {
    node.sh(LOGIN_OPENS_GPU);
    commands::<2>(ENFORCING, "4.").iter().for_each(|it| _ = node.follow(it));
    until("the GPU is closed to logins", || !node.succeeds(LOGIN_OPENS_GPU));
}

/// Beside a second drill, which the upgrade then finds under way.
fn the_watchdog_restarts_a_stopped_agent(node: &Node) {
    let [fault, _] = commands(ENFORCING, "3.");
    node.follow(&format!("rm /run/drill\n{fault}"));
    let pid = node.service("MainPID");
    node.sh(&format!("kill -STOP {pid}"));
    until("it runs again", || {
        node.service("NRestarts") == "1" && node.service("SubState") == "running"
    });
    assert_ne!(node.service("MainPID"), pid);
    assert_has(&node.sh("journalctl -u nodemedic"), "Watchdog timeout");
}

fn an_upgrade_keeps_the_state_the_drain_and_the_gate(node: &Node) {
    let (pid, before) = (node.service("MainPID"), node.history());
    // Tries the GPU all through the upgrade.
    let login = LOGIN_OPENS_GPU.replace(
        ": </dev/nvidia0",
        "while sleep 0.1; do (: </dev/nvidia0) && : >/tmp/opened; : >/tmp/tried; done",
    );
    let watcher = node.sh(&format!("{login} >/dev/null 2>&1 & echo $!"));
    until("the login tries", || node.succeeds("test -e /tmp/tried"));
    let [upgrade] = commands(INSTALLING, "Upgrading");
    node.follow(&upgrade);

    assert!(node.sh("dpkg-query -W nodemedic").ends_with("-2"));
    assert!(node.service("MainPID") != pid && node.service("UnitFileState") == "enabled");
    until("the new agent owns the drain", || node.json("/v1/status")["standing"] == "drained");
    assert_has(&node.state(), "drained nodemedic: host/file-");
    let after = node.history();
    for key in ["events", "jobs"] {
        let kept = after[key].as_array().unwrap();
        assert!(before[key].as_array().unwrap().iter().all(|it| kept.contains(it)), "{after}");
    }
    node.sh(&format!("kill {watcher}; test ! -e /tmp/opened"));
    assert!(!node.succeeds(LOGIN_OPENS_GPU));
}

/// The guest borrows this machine's rpm, which is of the same Debian.
fn lend_rpm(node: &Node) {
    let dir = tempfile::tempdir().unwrap();
    here(
        dir.path(),
        "tar -chf rpm.tar /usr/bin/rpm /usr/lib/rpm/{macros,rpmrc} $(ldd /usr/bin/rpm | grep -o '/lib/[^ ]*' | sed s,^,/usr,)",
    );
    node.copy(dir.path().join("rpm.tar"), "/root/rpm.tar");
    node.sh("tar -xf /root/rpm.tar -C / --skip-old-files");
}

fn the_rpm_goes_without_breaking_a_prolog_that_still_names_it(
    node: &Node,
    first: &Path,
    second: &Path,
) {
    // dpkg has the dependencies, so rpm does not know of them.
    node.deliver(first);
    node.follow("rpm -i --nodeps *.rpm; rpm -V --nodeps nodemedic nodemedic-doctor; systemctl enable --now nodemedic");
    node.sh("mkdir /etc/slurm/epilog.d; ln -s /etc/nodemedic/slurm-epilog /etc/slurm/epilog.d/zz-nodemedic
        printf '%s\n' Prolog=/etc/nodemedic/slurm-prolog 'Epilog=/etc/slurm/epilog.d/*' >>/etc/slurm/slurm.conf
        scontrol reconfigure");
    node.await_idle();

    node.deliver(second);
    let pid = node.service("MainPID");
    node.write("/etc/nodemedic/conf.d/typo.toml", "[drian]");
    assert_has(&node.follow("rpm -U --nodeps nodemedic-[0-9]*.rpm"), "the old version runs on");
    assert_eq!(node.service("MainPID"), pid);
    node.follow(
        "rm /etc/nodemedic/conf.d/typo.toml; rpm -U --nodeps --replacepkgs nodemedic-[0-9]*.rpm",
    );
    assert!(node.service("MainPID") != pid && node.service("ActiveState") == "active");

    node.sh("scontrol update NodeName=node1 State=DRAIN Reason=mine");
    assert_has(
        &node.follow("rpm -e nodemedic nodemedic-doctor"),
        "kept /etc/nodemedic/slurm-prolog",
    );
    assert_eq!(node.state(), "drained mine");
    assert_eq!(node.sh("ls /etc/nodemedic"), "slurm-epilog\nslurm-prolog");
    // Where Slurm is off the package's PATH, even a hook that nothing names must stay.
    node.follow("rpm -i --nodeps nodemedic-[0-9]*.rpm; mv /usr/bin/scontrol /opt");
    assert_has(&node.follow("rpm -e nodemedic; mv /opt/scontrol /usr/bin"), "kept the hooks");
    node.sh("test -x /etc/nodemedic/slurm-health");
    node.sh("scontrol update NodeName=node1 State=RESUME; srun --mem=100M true");
    node.await_idle();
}

/// The two units start together, as at boot.
fn a_service_that_cannot_start_keeps_no_user_out(node: &Node) {
    node.sh("systemctl stop nodemedic systemd-user-sessions; test -e /run/nologin
        echo '[drian]' >/etc/nodemedic/conf.d/typo.toml; systemctl --no-block start nodemedic systemd-user-sessions");
    until("users may log in", || node.succeeds("test ! -e /run/nologin"));
}
