//! Readers of the local machine, children with deadlines, and the calls that isolation acts
//! through. Nothing here judges or decides.

pub mod accelerators;
pub mod amdgpu;
mod block;
pub mod bpf;
pub mod cgroup;
pub mod child;
pub mod clock;
mod cpu;
mod disk;
mod file;
pub mod heap;
pub mod holders;
pub mod kmsg;
pub mod network;
pub mod nvml;
pub mod pci;
pub mod pidfd;
mod proc;
mod processes;
pub mod quota;
#[cfg(feature = "rocm-smi")]
mod rocm_smi;
mod root;
mod subuids;
mod summary;
pub mod systemd;
pub mod worker;

pub use cpu::Topology;
pub use disk::{DiskUsage, Writability};
pub use file::{FileFacts, open_input};
pub use proc::{Load, Memory, Mount};
pub use processes::{Bystanders, Executable, Process};
pub use root::{ReadError, Root};
pub use subuids::Subuids;
pub use summary::Summary;
