//! What is in the packages, by each format's own tools. No guest is needed.

use super::{INSTALLING, assert_has, commands, here, package};

#[test]
fn the_packages_hold_what_each_kind_of_node_needs() {
    let packages = package("deb,rpm,tar", 1);
    let sh = |script: &str| here(packages.path(), script);
    let rpm = "rpm --dbpath $PWD/db";

    assert_eq!(sh(&format!("{rpm} -K *.rpm | grep -c 'digests OK'")), "2");
    assert_eq!(sh(&format!("{rpm} -qpc nodemedic-[0-9]*.rpm")), "/etc/nodemedic/config.toml");
    assert_has(&sh(&format!("{rpm} -qpR nodemedic-[0-9]*.rpm")), "libc.so.6(GLIBC_2.");
    assert_eq!(sh(&format!("{rpm} -qp --qf '[%{{FILEUSERNAME}}\\n]' *.rpm | sort -u")), "root");
    assert_eq!(sh(&format!("{rpm} -qp --scripts nodemedic-doctor-*.rpm")), "");
    for listing in
        [format!("{rpm} -qpl nodemedic-doctor-*.rpm"), "dpkg -c nodemedic-doctor_*.deb".into()]
    {
        let files = sh(&listing);
        ["bin/doctor", "man1/doctor-rules.1.gz", "LICENSE-MIT", "doctor.md"]
            .iter()
            .for_each(|it| assert_has(&files, it));
        assert!(
            !["systemd", "/etc", "bin/nodemedic"].iter().any(|it| files.contains(it)),
            "{files}"
        );
    }

    sh("for deb in *.deb; do dpkg -x $deb root; done");
    assert_eq!(sh("grep -rIl /usr/local/bin root/lib root/usr/share/nodemedic/hooks || :"), "");
    assert_eq!(
        sh("find root -perm /022; find root/usr/share/nodemedic/hooks/slurm-* ! -perm 755"),
        ""
    );
    assert_has(&sh("cat root/usr/share/doc/nodemedic/THIRD-PARTY"), "Permission is hereby granted");

    assert_eq!(
        sh("for page in root/usr/share/man/man1/*; do zcat $page | mandoc -T lint -W error; done"),
        ""
    );
    assert_has(&sh("zcat root/usr/share/man/man1/nodemedic-config-check.1.gz"), "live");
    assert_eq!(sh("grep -rl probe-nvml root/usr/share/{bash-completion,zsh,fish} || :"), "");
    sh("for file in root/usr/share/zsh/*/*; do zsh -n $file; done");
    let complete = "set +e; . root/usr/share/bash-completion/completions/nodemedic
        COMP_WORDS=(nodemedic config check --li) COMP_CWORD=3; _nodemedic nodemedic --li check; echo $COMPREPLY";
    assert_eq!(sh(complete), "--live");

    let [unpack, _] = commands(INSTALLING, "Without root");
    std::fs::write(packages.path().join("unpack"), unpack).unwrap();
    let as_nobody = "chmod 755 .; install -d -o nobody home; HOME=$PWD/home setpriv --reuid nobody bash -e unpack";
    assert_eq!(sh(as_nobody), concat!("doctor ", env!("CARGO_PKG_VERSION")));
}
