use super::*;

/// Each row is an id, an effect, a subject, and a message as its source prints it.
fn rows() -> impl Iterator<Item = [&'static str; 4]> {
    include_str!("lines.tsv")
        .lines()
        .map(|row| row.splitn(4, '\t').collect::<Vec<_>>().try_into().unwrap())
}

#[test]
fn each_message_has_its_id_effect_and_subject() {
    let read = |line| match messages::recognise(line) {
        Some(event) => {
            let effect = event.action().map_or("clear".into(), |action| action.to_string());
            [event.id.to_string(), effect, event.subject]
        }
        None => ["-"; 3].map(String::from),
    };
    let wrong: Vec<_> =
        rows().filter(|row| read(row[3]) != row[..3]).map(|row| (row, read(row[3]))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// A process's name starts some of the kernel's lines, and a file's name ends one of them.
#[test]
fn no_name_of_a_process_or_file_can_drain_the_node_or_clear_a_fault() {
    let weighty = || rows().filter(|row| ["drain", "clear"].contains(&row[1])).map(|row| row[3]);
    for line in weighty() {
        // Each word as short as it can be, too.
        let squeezed = line
            .replace("MC0", "a")
            .replace("MC1", "a")
            .replace("nvme0", "a")
            .replace("0000:", "0:");
        for name in [line, &squeezed].into_iter().flat_map(|line| (1..=15).map(|end| &line[..end]))
        {
            for forged in [
                format!("{name}[77]: segfault at 0 ip 0 sp 0 error 4 in {line}[400000+1000]"),
                format!(
                    "{name}[77]: segfault at 0 ip 0 sp 0 error 4 in {line}[400000+1000] likely on CPU 1 (core 1, socket 0)"
                ),
                format!(
                    "{name} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0"
                ),
                format!(
                    "{name}: page allocation failure: order:5, mode:0x40cc0(GFP_KERNEL|__GFP_COMP), nodemask=(null)"
                ),
                format!("NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name={name}, Ch 00000008"),
                format!("INFO: task {name}:7 blocked for more than 120 seconds."),
            ] {
                let event = messages::recognise(&forged);
                let is_harmless =
                    |it: &Event| matches!(it.effect, Effect::Raise(Action::None | Action::Warn));
                assert!(event.as_ref().is_none_or(is_harmless), "{forged}");
            }
        }
    }
    // The two names together may spell what neither does alone.
    for line in weighty() {
        for (head, tail) in (1..=12).flat_map(|head| (head..line.len()).map(move |it| (head, it))) {
            let (name, file) = (&line[..head], &line[tail..]);
            let forged = format!("{name}:: [77]: segfault at 0 ip 0 sp 0 error 4 in {file}[4+1]");
            assert!(messages::recognise(&forged).is_none(), "{forged}");
        }
    }
    let hidden = "NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=]: segfault at , GPU has fallen off";
    assert_eq!(messages::recognise(hidden).unwrap().action(), Some(Action::Drain));
    let named = "NVRM: Xid (PCI:0000:3b:00): 149, pid=7, name=a Fatal XC0, NETIR Nonfatal XC0 i0 Link 00 (0x0)";
    assert_eq!(messages::recognise(named).unwrap().action(), Some(Action::None));
}

/// What stands after these lines, each at its minute, and five minutes more.
fn standing(lines: &[(u64, &str)]) -> String {
    let (mut ledger, mut now) = (Ledger::default(), Timestamp::UNIX_EPOCH);
    for (sequence, (minute, line)) in (1..).zip(lines) {
        now = Timestamp::UNIX_EPOCH + Duration::from_mins(*minute);
        ledger.expire(now);
        messages::recognise(line)
            .inspect(|event| ledger.record(event, line, sequence, now, Action::Drain));
    }
    ledger.expire(now + Duration::from_mins(5));
    Judgement::new("").with(ledger.faults()).outline().join(", ")
}

const GSP: &str =
    "NVRM: Xid (PCI:0000:3b:00): 119, Timeout after 6s of waiting for RPC response from GPU0 GSP!";

#[test]
fn a_fatal_line_stands_until_its_own_gpu_is_reset_and_a_warning_for_an_hour() {
    let recovered = |slot| {
        format!(
            "NVRM: Xid (PCI:{slot}): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
        )
    };
    assert_eq!(standing(&[(0, GSP), (9000, &recovered("0000:5e:00"))]), "nvidia/needs-reset drain");
    assert_eq!(standing(&[(0, GSP), (1, &recovered("0000:3b:00"))]), "");
    let remap_failed = "NVRM: Xid (PCI:0000:3b:00): 64, Row Remapper Error";
    let loaded = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15";
    assert_eq!(standing(&[(0, GSP), (0, remap_failed), (1, loaded)]), "nvidia/memory-failed drain");
    let worn = "NVRM: Xid (PCI:0000:3b:00): 63, Row Remapper: New row marked for remapping";
    assert_eq!(
        [50, 60].map(|minute| standing(&[(0, worn), (minute, "")])),
        ["nvidia/memory-wear warn", ""]
    );
}

#[test]
fn a_driver_gets_a_moment_to_recover() {
    let stuck =
        "amdgpu 0000:c1:00.0: amdgpu: Queue preemption failed for queue with doorbell_id: 80004008";
    assert_eq!(standing(&[(0, stuck)]), "amd/gpu-failed drain");
    assert_eq!(
        standing(&[(0, stuck), (1, "amdgpu 0000:c1:00.0: amdgpu: GPU reset(2) succeeded!")]),
        ""
    );
}

#[test]
fn repeats_count_only_within_an_hour() {
    let line = "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error";
    assert_eq!(standing(&[(0, line), (1, line), (2, line)]), "nvidia/nvswitch-error drain");
    assert_eq!(standing(&[(0, line), (40, line), (80, line)]), "nvidia/nvswitch-error warn");
}

#[test]
fn the_ledger_is_bounded_and_a_fatal_line_always_finds_room() {
    let warnings: Vec<_> =
        (0..1000).map(|code| format!("NVRM: Xid (PCI:{code:04x}:3b:00): 999, new")).collect();
    let lines: Vec<_> =
        warnings.iter().map(String::as_str).chain([GSP]).map(|line| (0, line)).collect();
    let standing = standing(&lines);
    assert!(standing.split(", ").count() == 256 && standing.ends_with("nvidia/needs-reset drain"));
}

#[test]
fn a_stopped_file_system_drains_only_if_it_is_the_nodes_own() {
    let dir = tempfile::tempdir().unwrap();
    let root = host::Root::new(dir.path());
    let action = |device: &str| {
        let line = format!("XFS ({device}): Please unmount the filesystem and rectify the problem");
        storage::weigh(messages::recognise(&line).unwrap(), &root).action().unwrap().to_string()
    };
    assert_eq!(action("sdc"), "drain", "with no table of mounts");
    let mounts = [
        ("259:1", "/", "nvme1n1"),
        ("8:16", "/var/lib/kubelet", "sdb"),
        ("8:16", "/var/lib/kubelet/pods/7/volume-subpaths/a/b/0", "sdb"),
        ("8:32", "/var/lib/kubelet/plugins/kubernetes.io/csi/disk/9/globalmount", "sdc"),
        ("8:32", "/var/lib/kubelet/pods/7/volumes/kubernetes.io~csi/pvc-1/mount", "sdc"),
        ("259:2", "/shared", "nvme2n1"),
        ("253:0", "/scratch", "mapper/vg-scratch"),
    ]
    .map(|(number, point, name)| format!("1 1 {number} / {point} rw - xfs /dev/{name} rw\n"));
    for (file, text) in
        [("proc/self/mountinfo", mounts.concat()), ("sys/class/block/dm-0/dev", "253:0\n".into())]
    {
        std::fs::create_dir_all(root.path(file).parent().unwrap()).unwrap();
        std::fs::write(root.path(file), text).unwrap();
    }
    assert_eq!(["nvme1n1", "sdb", "dm-0"].map(action), ["drain"; 3]);
    assert_eq!(["sdc", "nvme2n1", "sdz"].map(action), ["warn"; 3]);
}

#[test]
fn a_lustre_file_system_is_silent_until_each_lost_target_is_restored() {
    let line = |target, what| format!("Lustre: scratch-{target}-osc-ffff9a1c: Connection {what}");
    let [lost, also_lost] = ["OST0001", "OST0002"]
        .map(|it| line(it, format!("to scratch-{it} (at 10.0.0.5@o2ib) was lost; in progress")));
    let [back, also_back] =
        ["OST0001", "OST0002"].map(|it| line(it, "restored to 10.0.0.5@o2ib".into()));
    let after =
        |lines: &[&String]| standing(&lines.iter().map(|it| (0, &***it)).collect::<Vec<_>>());
    assert_eq!(after(&[&lost, &also_back]), "storage/file-system-hangs warn");
    assert_eq!(after(&[&lost, &also_lost, &back]), "storage/file-system-hangs warn");
    assert_eq!(after(&[&lost, &also_lost, &back, &also_back]), "");
}

#[test]
fn no_damage_to_a_line_makes_a_programs_record_the_kernels() {
    let heads = ["3,7,29118444,-;", "[   12.5] ", "Dec 25 10:00:00 n1 kernel: ", "12,7,1,-;"];
    let texts = include_str!("lines.tsv").lines().filter_map(|row| row.split('\t').nth(3));
    let lines: Vec<_> = texts.flat_map(|text| heads.map(|head| format!("{head}{text}"))).collect();
    lab::fuzz(&Vec::from_iter(lines.iter().map(String::as_str)), 10_000, |line| {
        let record = host::kmsg::Record::parse(line);
        assert!(record.is_none() || !line.starts_with("12,7,1,-;"));
        let event = record.and_then(|record| super::messages::recognise(&record.text));
        event.inspect(|it| assert!(catalog::Catalog::shared().rule(&it.id).is_some())).is_some()
    });
}

#[test]
fn no_damage_to_the_journals_json_makes_a_programs_record_the_kernels() {
    let entry = |transport| {
        format!(
            r#"{{"_TRANSPORT":"{transport}","_SOURCE_MONOTONIC_TIMESTAMP":"29","MESSAGE":"a"}}"#
        )
    };
    lab::fuzz(&[&entry("kernel"), &entry("syslog")], 3000, |line| {
        let is_read = line.starts_with('{') && host::kmsg::Record::parse(line).is_some();
        assert!(!is_read || line.contains(r#""kernel""#));
        is_read
    });
}

#[test]
fn setting_the_clock_changes_no_devices_time_to_recover() {
    let line = rows().map(|row| row[3]).find(|it| it.contains("Queue preemption failed")).unwrap();
    for hours in [-24, 24] {
        let (mut ledger, start) = (Ledger::default(), Timestamp::UNIX_EPOCH);
        ledger.record(&messages::recognise(line).unwrap(), line, 1, start, Action::Drain);
        let jump = jiff::SignedDuration::from_hours(hours);
        ledger.clock_jumped(crate::clock::Jump(jump));
        for (minutes, action) in [(1, Action::Warn), (3, Action::Drain)] {
            ledger.expire(start + jump + Duration::from_mins(minutes));
            assert_eq!(Vec::from_iter(ledger.faults().map(|it| it.action)), [action], "{hours}");
        }
    }
}

#[test]
fn an_old_line_that_never_recovered_counts_once_our_drain_is_found_to_name_it() {
    let line = rows().map(|row| row[3]).find(|it| it.contains("Queue preemption failed")).unwrap();
    let (event, mut ledger) = (messages::recognise(line).unwrap(), Ledger::default());
    let now = Timestamp::UNIX_EPOCH + Duration::from_hours(5);
    ledger.record(&event, line, 1, Timestamp::UNIX_EPOCH, Action::Warn);
    ledger.renew_doubted(now);
    ledger.expire(now);
    for (first, action) in [(None, Action::Warn), (Some(&event.id), Action::Drain)] {
        let mut ledger = ledger.clone();
        ledger.settle_doubts(first);
        assert!(!ledger.settle_doubts(Some(&event.id)), "a later drain is for a later line");
        assert_eq!(Vec::from_iter(ledger.faults().map(|it| it.action)), [action]);
    }
}
