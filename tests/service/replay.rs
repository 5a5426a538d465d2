//! `nodemedic replay`.

use std::fs;

use crate::Node;

/// The exit status, and each finding's node, id and action.
fn replay(option: &str, bytes: impl AsRef<[u8]>, settings: &str) -> (i32, Vec<String>) {
    let node = Node::new(&format!("checks.only = ['kernel', 'black-hole']\n{settings}"));
    fs::write(node.path("saved"), bytes).unwrap();
    let command = format!("replay --{option} {}", node.path("saved").display());
    let (status, said) = node.run(&command);
    if status == 3 {
        return (status, vec![said]);
    }
    let outline = |it: &serde_json::Value| {
        ["node", "id", "action"].map(|key| it[key].as_str().unwrap_or("-")).join(" ")
    };
    (status, node.json(&command)["findings"].as_array().unwrap().iter().map(outline).collect())
}

const JOURNAL: &str = "\
Dec 24 23:58:00 gpu001 kernel: NVRM: Xid (PCI:0000:3b:00): 45, pid=9, name=python, Ch 00000010
Dec 24 23:58:10 gpu002 kernel: amdgpu 0000:c1:00.0: amdgpu: Queue preemption failed for queue with doorbell_id: 80004008
Dec 24 23:58:20 gpu003 kernel: amdgpu 0000:c1:00.0: amdgpu: Queue preemption failed for queue with doorbell_id: 80004008
Dec 24 23:58:30 gpu002 kernel: amdgpu 0000:c1:00.0: amdgpu: GPU reset(1) succeeded!
Dec 24 23:59:00 gpu001 alice[77]: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.
Dec 25 00:30:00 gpu003 kernel: amdgpu 0000:c1:00.0: amdgpu: GPU reset(1) succeeded!
";

#[test]
fn each_host_of_a_journal_gets_its_own_verdict_however_the_file_was_saved() {
    let expected = [
        "gpu003 amd/gpu-failed drain",
        "gpu002 amd/gpu-failed warn",
        "gpu001 nvidia/xid-cleanup none",
    ];
    let windows = format!("\u{feff}{}", JOURNAL.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let prefixed = |prefix| {
        JOURNAL.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>().into_bytes()
    };
    for bytes in [JOURNAL.into(), windows.into_bytes(), utf16, prefixed("> "), prefixed("    ")] {
        assert_eq!(replay("kmsg", bytes, ""), (2, expected.map(String::from).into()));
    }
    assert_eq!(replay("kmsg", JOURNAL, "checks.kernel.action = 'warn'").0, 1);
}

#[test]
fn a_real_gpus_log_with_two_faults_of_a_programs_own_drains_nothing() {
    let expected = vec!["- nvidia/xid-application none".to_owned()];
    assert_eq!(replay("kmsg", include_str!("../fake-nvml/h200-kmsg.txt"), ""), (0, expected));
}

#[test]
fn the_incident_is_drained_and_a_broken_array_is_not() {
    let incident = include_str!("../../doctor/tests/sacct/gpu030-elided.txt");
    assert_eq!(replay("sacct", incident, ""), (2, vec!["gpu030 node/black-hole drain".into()]));
    assert_eq!(
        replay("sacct", include_str!("../../doctor/tests/sacct/gpu030-after-reboot.txt"), ""),
        (0, vec![])
    );
    let rows: String =
        (0..100).map(|task| format!("5_{task}|FAILED|00:00:01|n{}\n", task % 2)).collect();
    let held = ["n0 node/quick-failures none", "n1 node/quick-failures none"].map(String::from);
    assert_eq!(
        replay("sacct", format!("JobID|State|Elapsed|NodeList\n{rows}"), ""),
        (0, held.into())
    );
}

#[test]
fn a_file_that_cannot_be_replayed_says_why() {
    for (option, bytes, why) in [
        ("kmsg", &b""[..], "it is empty"),
        ("kmsg", b"\x1f\x8b\x08", "it is compressed"),
        ("kmsg", b"\x7fELF\0\0\0\xff", "it is not text"),
        ("kmsg", b"Dec 24 23:59:00 gpu001 cron[1]: hello", "no line of the kernel's"),
        ("kmsg", b"root:x:0:0:root:/root:/bin/sh", "no line of the kernel's"),
        ("kmsg", br#"[{"_TRANSPORT":"kernel","MESSAGE":"a"}]"#, "no line of the kernel's"),
        ("kmsg", b"{\n\t\"_TRANSPORT\" : \"kernel\"\n}", "with `-o json`"),
        ("kmsg", b"Fri 2026-12-25 10:00:00.1 UTC [s=1]\n    _TRANSPORT=kernel", "with `-o json`"),
        ("sacct", b"JobID|State|NodeList\n", "no job that ran on one named node"),
        ("sacct", b"JobID|State|NodeList\n1|FAILED|a-long-nam+", "name cut short"),
        ("sacct", b"hello", "does not look like the output of sacct"),
    ] {
        let (status, said) = replay(option, bytes, "");
        assert!(status == 3 && said[0].contains(why), "{said:?}");
    }
}

#[test]
fn a_quiet_log_is_healthy_in_each_form_of_dmesg() {
    for line in [
        "[    5.100000] eth0: up",
        "[Thu Dec 24 10:00:00 2026] eth0: up",
        "2026-12-24T10:00:00,000000+00:00 eth0: up",
        "Linux version 6.1.0\neth0: up",
    ] {
        assert_eq!(replay("kmsg", line, ""), (0, vec![]), "{line}");
    }
}

#[test]
fn what_is_left_out_is_counted() {
    let entry = r#"{"_TRANSPORT":"kernel","_HOSTNAME":"n1","MESSAGE":"eth0: up"}"#;
    let cut_off = format!("{entry}\n{}", &entry[..40]);
    for (option, text, note) in [
        ("kmsg", cut_off.as_str(), "1 line of JSON could not be read, from line 2"),
        ("sacct", "1|FAILED|n1\n2|FAILED|n[1-2]", "1 job that ran on several nodes"),
    ] {
        let node = Node::new("checks.only = ['kernel', 'black-hole']");
        fs::write(node.path("saved"), text).unwrap();
        let said = node.run(&format!("replay --{option} {}", node.path("saved").display())).1;
        assert!(said.contains(note), "{said}");
    }
}

#[test]
fn a_pipe_that_nothing_writes_to_is_refused_by_each_reader() {
    let node = Node::new("checks.only = ['kernel', 'black-hole']");
    nix::unistd::mkfifo(&node.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (command, why) in [
        ("replay --kmsg", "nothing writes to it"),
        ("replay --sacct", "nothing writes to it"),
        ("import-nhc", "not a file"),
    ] {
        let (status, said) = node.run(&format!("{command} {}", node.path("pipe").display()));
        assert!(status != 0 && said.contains(why), "{command}: {said}");
    }
}
