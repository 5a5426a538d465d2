//! What is asked of the machine through a child, since it could block in the kernel.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use host::accelerators::{Accelerator, Node};
use host::cgroup::Membership;
use host::holders::Search;
use host::worker::lock;
use host::{Bystanders, DiskUsage, Executable, FileFacts, Process, Root, Writability};
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::access::Inspector;

/// The hidden command that answers them.
pub const COMMAND: &str = "probe";
const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_STUCK: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// Answered with a [`DiskUsage`].
    Usage(PathBuf),
    /// Answered with the path as resolved, and its [`Writability`].
    Mount(PathBuf),
    /// Answered with [`FileFacts`], if it is there.
    File(PathBuf),
    Text(PathBuf),
    /// Answered with its full path. As root, fails if others could change it.
    Program {
        name: PathBuf,
        search_path: String,
    },
    /// Answered with a uid, if there is such a user.
    User(String),
    /// Answered with a [`Census`] of the processes that are stuck or have one of these names.
    Processes(BTreeSet<String>),
    /// Real ports, and those with these names.
    Ports(Vec<String>),
    AmdGpu(String),
    KfdLinks,
    Accelerators,
    /// Answered with the [`Node`] of each that is a character device.
    Nodes(Vec<PathBuf>),
    AmdVram(Accelerator),
    Holders(Search),
    /// Answered with each job and pod, and which of these nodes it can open.
    Tenants(BTreeSet<Node>),
    /// Answered with those of the nodes that the cgroup's own programs deny.
    OwnFence {
        cgroup: String,
        nodes: BTreeSet<Node>,
    },
    Access {
        cgroups: Membership,
        uid: u32,
        nodes: BTreeSet<Node>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Census {
    pub count: usize,
    /// False in a saved tree without them, and for a user from whom others' are hidden.
    pub is_whole: bool,
    pub stuck: Vec<Seen>,
    /// The oldest of each name and user.
    pub named: Vec<Seen>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub process: Process,
    pub uid: u32,
    pub switches: u64,
    pub executable: Option<Executable>,
}

impl Census {
    pub fn find(&self, name: &str, uid: Option<u32>) -> Option<&Seen> {
        self.named.iter().find(|it| {
            it.process.name == as_the_kernel_keeps(name) && uid.is_none_or(|uid| it.uid == uid)
        })
    }
}

fn as_the_kernel_keeps(name: &str) -> &str {
    &name[..name.floor_char_boundary(15)]
}

pub fn serve(root: Root) {
    host::worker::serve(move |question| answer(&root, question).map_err(|why| format!("{why:#}")));
}

fn answer(root: &Root, question: Question) -> Result<Value> {
    Ok(match question {
        Question::Usage(path) => to_value(DiskUsage::read(&path)?),
        Question::Mount(path) => {
            // This goes to a network file system's server, and mounts an automount.
            DiskUsage::read(&path)?;
            to_value((path.canonicalize()?, Writability::probe(&path)?))
        }
        Question::File(path) => to_value(FileFacts::read(&root.path(path))?),
        Question::Text(path) => to_value(text(&root.path(path))?),
        Question::Program { name, search_path } => to_value(program(&name, &search_path)?),
        Question::User(name) => {
            to_value(nix::unistd::User::from_name(&name)?.map(|it| it.uid.as_raw()))
        }
        Question::Processes(names) => to_value(census(root, &names)?),
        Question::Ports(also) => to_value(root.ports(&also)),
        Question::AmdGpu(address) => to_value(root.amd_gpu(&address)),
        Question::KfdLinks => to_value(root.kfd_links()),
        Question::Accelerators => to_value(root.accelerators()),
        Question::Nodes(files) => to_value(Vec::from_iter(files.iter().map(|it| Node::at(it)))),
        Question::AmdVram(gpu) => to_value(root.amd_vram(&gpu)),
        Question::Holders(search) if search.mappings_outside.is_some() => {
            // Each differs from the last, and all would stop at the same stuck process.
            static TURNS: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];
            let turn = TURNS.iter().find_map(|turn| turn.try_lock().ok());
            let _turn = turn.context("earlier searches of processes' mappings have not ended")?;
            to_value(root.holders(&search)?)
        }
        Question::Holders(search) => to_value(root.holders(&search)?),
        Question::Tenants(nodes) => {
            to_value(Inspector::new(root, &nodes).map(|it| it.tenants()).unwrap_or_default())
        }
        Question::OwnFence { cgroup, nodes } => to_value(
            Inspector::new(root, &nodes).map(|it| it.own_fence(&cgroup)).unwrap_or_default(),
        ),
        Question::Access { cgroups, uid, nodes } => {
            to_value(Inspector::new(root, &nodes).map(|it| it.access(&cgroups, uid)))
        }
    }?)
}

fn program(name: &Path, search_path: &str) -> Result<PathBuf> {
    let dirs = std::env::split_paths(search_path).filter(|dir| dir.is_absolute());
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    let path = match name.is_absolute() {
        true => name.to_owned(),
        false => dirs
            .map(|dir| dir.join(name))
            .find(is_program)
            .with_context(|| format!("there is no {} in {search_path}", name.display()))?,
    };
    if nix::unistd::Uid::effective().is_root() {
        crate::config::check_trusted(&path)?;
    }
    Ok(path)
}

fn text(path: &Path) -> Result<String> {
    let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    catalog::lines::decoded(file).take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is larger than 1 MiB");
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn census(root: &Root, names: &BTreeSet<String>) -> Result<Census> {
    // With the names that were then wanted. Taken out, since a walk can hang.
    static LAST: Mutex<Option<(BTreeSet<String>, Bystanders)>> = Mutex::new(None);
    let last = lock(&LAST).take().filter(|(wanted, _)| wanted == names);
    let (wanted, mut bystanders) = last.unwrap_or_else(|| (names.clone(), Bystanders::default()));
    let names: BTreeSet<&str> = names.iter().map(|name| as_the_kernel_keeps(name)).collect();
    let is_wanted = |name: &str, state| state == 'D' || state != 'Z' && names.contains(name);
    let (count, mut found) = root.processes_but(&mut bystanders, is_wanted)?;
    *lock(&LAST) = Some((wanted, bystanders));
    found.sort_by_key(|process| process.started);
    let mut census =
        Census { count, is_whole: root.path("proc/1/stat").exists(), ..Census::default() };
    for process in found.into_iter().filter(|process| !process.is_kernel_thread) {
        let Some((uid, switches)) = root.user_and_switches(process.pid) else { continue };
        let mut seen = Seen { process, uid, switches, executable: None };
        if seen.process.state == 'D' && census.stuck.len() < MAX_STUCK {
            census.stuck.push(seen.clone());
        }
        if names.contains(seen.process.name.as_str())
            && census.find(&seen.process.name, Some(uid)).is_none()
        {
            // The path of any other user's program is of their choosing.
            seen.executable = (uid == 0).then(|| root.executable(seen.process.pid)).flatten();
            census.named.push(seen);
        }
    }
    Ok(census)
}

/// A FIFO stands in for the mappings of a process that is stuck with its memory locked.
#[cfg(test)]
#[test]
fn searches_of_mappings_do_not_pile_up_behind_a_stuck_process() {
    let tree = tempfile::tempdir().unwrap();
    let (root, process) = (Root::new(tree.path()), tree.path().join("proc/9"));
    std::fs::create_dir_all(&process).unwrap();
    std::fs::write(process.join("stat"), std::fs::read("/proc/self/stat").unwrap()).unwrap();
    std::fs::write(process.join("status"), "Uid: 1000\nvoluntary_ctxt_switches: 1\n").unwrap();
    std::fs::write(process.join("cgroup"), "0::/user.slice\n").unwrap();
    let maps = process.join("maps");
    nix::unistd::mkfifo(&maps, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let stuck = OpenOptions::new().read(true).write(true).open(&maps).unwrap();
    let search = |mappings_outside| {
        answer(&root, Question::Holders(Search { mappings_outside, ..Search::default() }))
    };
    std::thread::scope(|scope| {
        let searches = [(); 20].map(|()| scope.spawn(|| search(Some(BTreeSet::new()))));
        // Owned here, so that a failure frees the threads.
        let stuck = stuck;
        lab::until("all but four have given up", || {
            searches.iter().filter(|it| it.is_finished()).count() == 16
        });
        assert!(search(None).is_ok());
        std::fs::remove_file(&maps).unwrap();
        drop(stuck);
        assert_eq!(searches.into_iter().filter_map(|it| it.join().unwrap().ok()).count(), 4);
    });
    assert!(search(Some(BTreeSet::new())).is_ok());
}
