//! Certificates and a browser, for tests of what speaks HTTP.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

/// Makes a new authority `ca.crt` in `dir`, and `tls.crt` with `tls.key` for this host and gpu030.
pub fn certify(dir: &Path) {
    let script =
        "umask 077; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=authority -keyout ca.key -out ca.crt
        $new -subj /CN=node -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1,DNS:gpu030 -addext basicConstraints=CA:FALSE";
    let output = Command::new("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The document that Chromium makes of `url`. Its profile goes in `dir`.
pub fn browse(dir: &Path, url: &str, more_options: &[&str]) -> String {
    let mut browser = Command::new("chromium");
    let options = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
        --disable-background-networking --disable-component-update --disable-sync --dump-dom";
    browser.args(options.split(' ')).arg(format!("--user-data-dir={}/profile", dir.display()));
    // Chromium does not start as root with its sandbox.
    if dir.metadata().unwrap().uid() == 0 {
        browser.arg("--no-sandbox");
    }
    String::from_utf8(browser.args(more_options).arg(url).output().unwrap().stdout).unwrap()
}
