//! A real etcd, kube-apiserver, scheduler and three controllers on loopback. There is no kubelet:
//! tests write the status that one would, and `openssl s_server` serves containers' logs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::until;

/// Names the directory that `kube-install.sh` has printed.
pub const KUBE_VARIABLE: &str = "NODEMEDIC_LAB_KUBE";
/// With no kubelet, new nodes would stay tainted and pods would wait for a service account.
const API_SERVER: &str = "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
    --endpoint-reconciler-type=none --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
    --token-auth-file=tokens --anonymous-auth=false --authorization-mode=RBAC \
    --disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
    --allow-privileged --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --service-account-issuer=lab --service-cluster-ip-range=10.0.0.0/24";
const CONTROLLER: &str = "--kubeconfig=admin --leader-elect=false --secure-port=0";

pub struct Kube {
    dir: TempDir,
    servers: Vec<(&'static str, Child)>,
    kubelet_port: u16,
    pub api_port: u16,
}

/// Below those that the kernel hands out, so that no other test's socket takes it meanwhile.
fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || std::process::id().wrapping_mul(200).wrapping_add(TRIED.fetch_add(1, Relaxed));
    let mut ports = std::iter::repeat_with(|| 12_000 + (next() % 20_000) as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl Kube {
    /// Where alice may read pods, logs, events and Jobs. She may not read nodes.
    pub const NAMESPACE: &str = "class";

    pub fn start() -> Self {
        let dir = tempfile::Builder::new().prefix("kube").tempdir().unwrap();
        let [etcd, peer, api, kubelet_port] = [(); 4].map(|()| free_port());
        let mut kube = Self { dir, servers: Vec::new(), kubelet_port, api_port: api };
        kube.write_credentials(api);
        let (etcd, peer) = (format!("http://127.0.0.1:{etcd}"), format!("http://127.0.0.1:{peer}"));
        let urls = format!(
            "--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        kube.serve("etcd", &urls);
        kube.serve(
            "openssl",
            &format!("s_server -WWW -cert tls.crt -key tls.key -accept 127.0.0.1:{kubelet_port}"),
        );
        kube.serve(
            "kube-apiserver",
            &format!("{API_SERVER} --etcd-servers={etcd} --secure-port={api}"),
        );
        until("the API server is ready", || {
            for (name, server) in &mut kube.servers {
                assert!(server.try_wait().unwrap().is_none(), "{name} did not start");
            }
            let mut ask = kube.command("admin", "kubectl");
            ask.args(["get", "--raw=/readyz"]).output().unwrap().status.success()
        });
        kube.serve("kube-scheduler", CONTROLLER);
        kube.serve(
            "kube-controller-manager",
            &format!("{CONTROLLER} --controllers=job,daemonset,disruption"),
        );
        kube.kubectl(&format!("create namespace {}", Self::NAMESPACE));
        kube.kubectl("create role reader --verb=get,list --resource=pods,pods/log,events,jobs");
        kube.kubectl("create rolebinding alice --role=reader --user=alice");
        kube
    }

    fn write_credentials(&self, port: u16) {
        crate::certify(self.dir.path());
        let made =
            self.command("admin", "openssl").args(["genrsa", "-out", "accounts.key"]).output();
        assert!(made.unwrap().status.success());
        let mut tokens = String::new();
        for (user, group) in [("admin", "system:masters"), ("alice", "students")] {
            let mut random = [0; 16];
            File::open("/dev/urandom").unwrap().read_exact(&mut random).unwrap();
            let token = format!("{:x}", u128::from_ne_bytes(random));
            tokens += &format!("{token},{user},{user},{group}\n");
            let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "ca.crt"});
            let context = json!({"cluster": "lab", "user": user, "namespace": Self::NAMESPACE});
            let config = json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "lab",
                "clusters": [{"name": "lab", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": context}],
            });
            fs::write(self.path(user), config.to_string()).unwrap();
        }
        fs::write(self.path("tokens"), tokens).unwrap();
    }

    fn serve(&mut self, program: &'static str, arguments: &str) {
        let log = File::create(self.path(&format!("{program}.log"))).unwrap();
        // It ends with the test, even if that is killed.
        let mut command = self.command("admin", "setpriv");
        command.args(["--pdeathsig", "KILL", program]).args(arguments.split(' '));
        command.stdout(log.try_clone().unwrap()).stderr(log);
        self.servers.push((program, command.spawn().unwrap()));
    }

    /// `admin` and `alice` are their kubeconfigs.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A program that knows of no cluster but this one.
    pub fn command(&self, user: &str, program: impl AsRef<Path>) -> Command {
        let programs = std::env::var(KUBE_VARIABLE).expect("run this with `cargo xtask test`");
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", format!("{programs}:/usr/bin:/bin"));
        command.env("HOME", self.dir.path()).env("KUBECONFIG", self.path(user));
        command.current_dir(&self.dir).stdin(Stdio::null());
        command
    }

    /// As the administrator. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.kubectl_with(words, "")
    }

    #[track_caller]
    pub fn kubectl_with(&self, words: &str, input: &str) -> String {
        let mut command = self.command("admin", "kubectl");
        command.arg("--kubeconfig=admin").args(words.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the object as the server has it.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        serde_json::from_str(&self.kubectl_with("create -o json -f -", &object.to_string()))
            .unwrap()
    }

    pub fn add_node(&self, name: &str, labels: Value, spec: Value, mut allocatable: Value) {
        allocatable["pods"] = json!("100");
        self.create(&json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": spec,
            "status": {
                "capacity": allocatable, "allocatable": allocatable,
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet_port}},
            },
        }));
    }

    /// What the pod's kubelet would report.
    #[track_caller]
    pub fn set_status(&self, pod: &str, status: Value) {
        let words =
            format!("patch pod {pod} --subresource=status --type=merge --patch-file=/dev/stdin");
        self.kubectl_with(&words, &json!({"status": status}).to_string());
    }

    /// `query` is what the API server asks the kubelet, such as `previous=true&tailLines=10`.
    pub fn set_log(&self, pod: &str, container: &str, query: &str, text: &str) {
        let dir = self.path(&format!("containerLogs/{}/{pod}", Self::NAMESPACE));
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join(format!("{container}?{query}")), text).unwrap();
    }

    /// Sends `STOP` or `CONT` to the API server.
    pub fn signal_api_server(&self, signal: &str) {
        let (_, server) = self.servers.iter().find(|it| it.0 == "kube-apiserver").unwrap();
        let sent = Command::new("kill").args(["-s", signal, &server.id().to_string()]).status();
        assert!(sent.unwrap().success());
    }
}

impl Drop for Kube {
    fn drop(&mut self) {
        for (name, server) in self.servers.iter_mut().rev() {
            let _ = server.kill();
            let _ = server.wait();
            if std::thread::panicking() {
                let text = fs::read_to_string(self.dir.path().join(format!("{name}.log")));
                let text = text.unwrap_or_default();
                let lines: Vec<&str> = text.lines().collect();
                eprintln!("--- {name}\n{}", lines[lines.len().saturating_sub(8)..].join("\n"));
            }
        }
    }
}
