//! The doctor on a real kernel.
#![allow(clippy::unwrap_used)]

// Tests start in order of name, and the longest is in here.
mod disk_quota;
mod env;
mod job;
