//! What the agent needs of a scheduler, the clients that provide it, and readers of Slurm's output.

pub mod hostlist;
pub mod inquiry;
pub mod kubectl;
pub mod kubernetes;
pub mod pbs;
mod programs;
mod scheduler;
pub mod slurm;
pub mod tls;
pub mod units;

pub use programs::{Whereabouts, complaint};
pub use scheduler::*;
