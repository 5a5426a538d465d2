//! `doctor quota`, as an ordinary user, on real quotas and mounts.

use lab::{Cgroups, Vm};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;
/// An emulated guest on a busy machine is slow.
const PATIENT: &str = "--timeout 60 --budget 100";

/// A boot is slow, so each serves several scenes. Each scene gets a new /home on ext4 with quotas.
fn in_one_guest(scenes: &[fn(&Vm)]) {
    let vm = Vm::boot(Cgroups::V2);
    vm.copy(env!("CARGO_BIN_EXE_doctor"), "/usr/local/bin/doctor");
    vm.sh("modprobe quota_v2");
    for scene in scenes {
        vm.sh("if mountpoint -q /home; then umount /home; fi
            mkfs.ext4 -qF -b 4096 -O quota /dev/vdb
            mount -o usrquota,grpquota /dev/vdb /home; install -d -o alice -g alice /home/alice");
        scene(&vm);
    }
}

#[test]
fn on_local_disks() {
    in_one_guest(&[
        full_quotas_of_blocks_and_of_inodes_are_told_apart_and_the_fix_works,
        a_soft_limit_is_a_warning_until_its_grace_ends_and_none_if_it_is_not_enforced,
        a_project_directory_on_xfs_is_found_with_its_quota,
    ]);
}

#[test]
fn on_shared_file_systems() {
    in_one_guest(&[
        parallel_file_systems_are_asked_through_their_tools,
        a_hung_mount_is_named_and_the_rest_go_on,
        nfs_gives_its_servers_quota_and_a_dead_server_is_named,
    ]);
}

fn as_alice(script: &str) -> String {
    let script = script.replace('\'', r"'\''");
    format!(
        "setpriv --reuid alice --regid alice --init-groups env HOME=/home/alice bash -ec '{script}'"
    )
}

fn ask(vm: &Vm, script: &str) -> (i32, Value) {
    let outcome = vm.output(script);
    let answer = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    (outcome.code, answer)
}

fn quota(vm: &Vm, arguments: &str) -> (i32, Value) {
    ask(vm, &as_alice(&format!("doctor quota --json {arguments}")))
}

fn text(vm: &Vm, arguments: &str) -> String {
    let text = vm.output(&as_alice(&format!("doctor quota {arguments}"))).stdout;
    println!("{text}\n");
    text
}

fn ids(answer: &Value) -> Vec<&str> {
    answer["findings"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()).collect()
}

#[track_caller]
fn is_refused(vm: &Vm, script: &str, words: &str) {
    let outcome = vm.output(&as_alice(script));
    assert!(outcome.code != 0 && outcome.stderr.contains(words), "{outcome:?}");
}

fn full_quotas_of_blocks_and_of_inodes_are_told_apart_and_the_fix_works(vm: &Vm) {
    vm.sh("setquota -u alice 0 20480 0 300 /home");
    let (status, answer) = quota(vm, PATIENT);
    assert_eq!((status, ids(&answer)), (0, vec![]), "{answer}");

    vm.sh(&as_alice(
        "cd; mkdir -p .local/share/Trash/files .cache/pip/http thesis
        head -c 12M /dev/zero >.local/share/Trash/files/old.ckpt
        head -c 3M /dev/zero >.cache/pip/http/wheel
        (ulimit -c unlimited; sh -c 'kill -SEGV $$' || true; true) 2>/dev/null
        head -c 1M /dev/zero >>core*",
    ));
    is_refused(vm, "head -c 30M /dev/zero >~/thesis/data", "Disk quota exceeded");
    let listing = || vm.sh("find /home/alice -printf '%p %s %T@\\n' | sort");
    let before = listing();
    let (status, answer) = quota(vm, PATIENT);
    assert_eq!(
        (status, ids(&answer)),
        (1, vec!["storage/quota-exceeded", "jupyter/trash-fills-quota"])
    );
    let home = &answer["places"][0];
    assert_eq!(
        home["limits"][0]["bytes"],
        json!({"used": 20 * MIB, "soft": null, "hard": 20 * MIB, "grace": null})
    );
    let kinds: Vec<_> =
        home["usage"]["hogs"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert_eq!(kinds, ["trash", "pip", "core-files"]);
    assert!(text(vm, PATIENT).contains("20 MiB of 20 MiB (100%)"));
    assert_eq!(listing(), before);

    let first_step = answer["findings"][0]["fix"][0].as_str().unwrap();
    vm.sh(&as_alice(first_step.split('`').nth(1).unwrap()));
    vm.sh(&as_alice("head -c 1M /dev/zero >~/thesis/more"));
    assert_eq!(quota(vm, PATIENT).0, 0);

    is_refused(vm, "mkdir ~/frames; cd ~/frames; touch {1..400}", "Disk quota exceeded");
    let (_, answer) = quota(vm, PATIENT);
    assert_eq!(ids(&answer), ["storage/file-count-quota"]);
    let home = &answer["places"][0];
    assert_eq!(home["limits"][0]["files"]["used"], 300);
    assert_eq!(home["usage"]["largest"][0]["path"], "/home/alice/frames");
    text(vm, PATIENT);
}

fn a_soft_limit_is_a_warning_until_its_grace_ends_and_none_if_it_is_not_enforced(vm: &Vm) {
    vm.sh("setquota -g alice 4096 20480 0 0 /home");
    vm.sh(&as_alice("head -c 6M /dev/zero >~/data"));
    // Within the same second, all seven days would be left.
    vm.sh("date -s '+1 hour'");
    let (_, answer) = quota(vm, PATIENT);
    assert_eq!(ids(&answer), ["storage/quota-grace"]);
    assert!(text(vm, PATIENT).contains("for 6 days"));

    vm.sh("date -s '+8 days'");
    is_refused(vm, "head -c 1M /dev/zero >~/more", "Disk quota exceeded");
    let (_, answer) = quota(vm, PATIENT);
    assert_eq!(ids(&answer), ["storage/quota-exceeded"]);
    assert_eq!(answer["places"][0]["limits"][0]["scope"], "group");

    vm.sh("quotaoff -ug /home");
    vm.sh(&as_alice("head -c 1M /dev/zero >~/more"));
    assert_eq!(quota(vm, PATIENT).0, 0);

    is_refused(vm, "head -c 99M /dev/zero >~/more", "No space left");
    assert_eq!(ids(&quota(vm, PATIENT).1), ["storage/disk-full"]);
}

fn a_project_directory_on_xfs_is_found_with_its_quota(vm: &Vm) {
    vm.sh("truncate -s 320M /xfs.img; mkfs.xfs -q /xfs.img; mkdir /project
        mount -o loop,prjquota,usrquota /xfs.img /project
        groupadd genomics; usermod -aG genomics alice; install -d -m 2770 -g genomics /project/genomics
        install -d -o bob /project/bob; setquota -u alice 0 102400 0 0 /project
        xfs_quota -x -c 'project -s -p /project/genomics 7' -c 'limit -p bhard=8m 7' /project");
    is_refused(vm, "head -c 30M /dev/zero >/project/genomics/reads", "No space left");
    let (_, answer) = quota(vm, PATIENT);
    text(vm, PATIENT);
    assert_eq!(ids(&answer), ["storage/quota-exceeded"], "{answer}");
    let [_home, project] = &answer["places"].as_array().unwrap()[..] else { panic!("{answer}") };
    let [user, shared] = &project["limits"].as_array().unwrap()[..] else { panic!("{answer}") };
    assert_eq!((&user["scope"], &user["bytes"]["hard"]), (&json!("user"), &json!(100 * MIB)));
    assert_eq!((&shared["name"], &shared["bytes"]["hard"]), (&json!("7"), &json!(8 * MIB)));
    assert_eq!(shared["files"]["hard"], Value::Null);
    assert_eq!(project["usage"]["largest"][0]["path"], "/project/genomics/reads");
}

fn nfs_gives_its_servers_quota_and_a_dead_server_is_named(vm: &Vm) {
    vm.sh("setquota -u alice 0 4096 0 0 /home; ip link set lo up
        echo '/home 127.0.0.1(rw,no_subtree_check)' >/etc/exports
        systemctl start rpcbind nfs-server; mkdir /nfs
        mount -t nfs -o vers=3,nolock,noac 127.0.0.1:/home /nfs");
    is_refused(
        vm,
        "dd if=/dev/zero of=/nfs/alice/data bs=64k count=99 conv=fsync",
        "Disk quota exceeded",
    );
    let arguments = format!("/nfs/alice {PATIENT}");
    let (_, answer) = quota(vm, &arguments);
    assert_eq!(answer["places"][0]["quotas_known"], false, "{answer}");
    assert!(text(vm, &arguments).contains("quota unknown"));

    vm.sh("rpc.rquotad; until rpcinfo -u 127.0.0.1 rquotad; do sleep 1; done");
    let (_, answer) = quota(vm, &arguments);
    assert_eq!(ids(&answer), ["storage/quota-exceeded"], "{answer}");
    assert_eq!(answer["places"][0]["limits"][0]["bytes"]["hard"], 4 * MIB);
    vm.sh("setquota -u alice 0 0 0 0 /home");
    let (status, answer) = quota(vm, &arguments);
    assert_eq!((status, &answer["unchecked"]), (0, &json!([])));

    vm.sh("rpc.nfsd 0");
    let (status, answer) = quota(vm, "/nfs/alice --timeout 3");
    assert_eq!((status, ids(&answer)), (1, vec!["storage/file-system-hangs"]));
}

fn a_hung_mount_is_named_and_the_rest_go_on(vm: &Vm) {
    vm.sh("setquota -u alice 0 1024 0 0 /home; mkdir -p /srv/real /scratch /home/alice/remote
        install -d -o alice /srv/real/alice
        bindfs -f /srv/real /scratch & echo $! >/run/scratch.pid
        bindfs -f /srv/real /home/alice/remote & echo $! >/run/remote.pid
        until mountpoint -q /scratch && mountpoint -q /home/alice/remote; do sleep 0.2; done
        kill -STOP $(cat /run/scratch.pid /run/remote.pid)");
    is_refused(vm, "head -c 2M /dev/zero >~/data", "Disk quota exceeded");
    let script = "SCRATCH=/scratch/alice doctor quota --timeout 10 --budget 100";
    let (status, answer) =
        ask(vm, &as_alice(&format!("{script} --json | cat; exit ${{PIPESTATUS[0]}}")));
    assert_eq!(
        (status, ids(&answer)),
        (1, vec!["storage/file-system-hangs", "storage/quota-exceeded"])
    );
    assert_eq!(answer["findings"][0]["evidence"][0]["text"], "/scratch/alice: no answer in 10 s");
    assert_eq!(answer["places"][0]["usage"]["complete"], true);
    println!("{}", vm.output(&as_alice(script)).stdout);

    vm.sh("kill -KILL $(cat /run/scratch.pid)");
    assert_eq!(ids(&quota(vm, &format!("/scratch/alice {PATIENT}")).1), ["storage/mount-lost"]);
    vm.sh("kill -KILL $(cat /run/remote.pid); umount -l /scratch /home/alice/remote");
}

/// Their tools are scripts that print the documented forms, and the list of mounts is made up.
fn parallel_file_systems_are_asked_through_their_tools(vm: &Vm) {
    let on = |kind: &str, tools: &[&str]| {
        vm.sh("rm -rf /opt/tools; mkdir -p /opt/tools /mnt/lab");
        for tool in tools {
            vm.copy(
                format!("{}/tests/quota-tools/{tool}", env!("CARGO_MANIFEST_DIR")),
                &format!("/opt/tools/{tool}"),
            );
        }
        let doctor =
            as_alice("PATH=$PATH:/opt/tools doctor quota /mnt/lab --json --budget 0 --timeout 60");
        vm.write(
            "/run/ask",
            &format!(
                "mount -t tmpfs none /proc; mkdir /proc/self
            echo '30 1 0:50 / /mnt rw - {kind} fs1 rw' >/proc/self/mountinfo; {doctor}"
            ),
        );
        ask(vm, "unshare --mount bash -e /run/ask").1
    };
    let evidence = |answer: &Value| answer["findings"][0]["evidence"][0]["text"].clone();
    for (kind, tools, id, seen) in [
        (
            "lustre",
            &["lfs"][..],
            "storage/quota-grace",
            "project 4711: 100,400 of 100,000 files; the hard limit is 110,000 files",
        ),
        (
            "gpfs",
            &["mmlsattr", "mmlsquota"],
            "storage/quota-exceeded",
            "fileset genomics: 11 GiB of 10 GiB; the hard limit is 12 GiB; the grace period is over",
        ),
        (
            "beegfs",
            &["beegfs-ctl"],
            "storage/quota-exceeded",
            "your quota in Default: 100 GiB of 100 GiB",
        ),
        ("beegfs", &["beegfs"], "storage/nearly-full", "your quota in fast: 950 of 1,000 files"),
    ] {
        let answer = on(kind, tools);
        assert_eq!(
            (ids(&answer), evidence(&answer)),
            (vec![id], json!(format!("/mnt/lab, {seen}"))),
            "{answer}"
        );
        assert_eq!(answer["unchecked"], json!([]));
    }
    for kind in ["lustre", "gpfs", "beegfs"] {
        let answer = on(kind, &[]);
        assert_eq!(answer["places"][0]["quotas_known"], false);
        assert!(answer["unchecked"][0]["why"].as_str().unwrap().contains("is not on the PATH"));
    }
}
