//! Keeps each job, lease and login inside its own GPUs and memory.
//!
//! The [`Ledger`] says who has what. The [`Warden`] keeps it true, and makes the kernel agree with
//! it: through the `gate` for GPUs, and through systemd for `memory`. In `observe` it keeps the
//! ledger and changes nothing.

mod account;
mod allotment;
mod features;
mod fences;
mod inventory;
mod jobs;
mod leases;
mod ledger;
mod leftovers;
mod memory;
mod overview;
mod plan;
pub mod readings;
mod release;
mod sweep;
mod vram;
mod warden;

pub use features::{Feature, FeatureStatus, State};
pub use fences::{DECISIONS, decision_file};
pub use inventory::Inventory;
pub use leases::{LeaseAnswer, LeaseGrant, LeaseRequest, Occupant};
pub use ledger::{Claim, Ledger, Tenant};
pub use leftovers::{User, describe, subject};
pub use overview::{Gpu as GpuView, Overview, Summary};
pub use plan::{Plan, plan};
pub use release::{Released, release};
pub use sweep::users;
pub use warden::{Published, Warden};
