//! The agent's binary on this machine, with no real scheduler and no need for root.
#![allow(clippy::unwrap_used)]

mod access;
mod announcements;
mod commands;
mod hooks;
mod http;
mod kernel;
mod lifecycle;
mod manual;
mod nhc;
mod node;
mod nvidia;
mod observing;
mod overload;
mod pbs;
mod plugins;
mod replay;
mod trees;

use node::{BINARY, Node, outcome};
