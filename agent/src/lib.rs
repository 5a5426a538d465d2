//! The node agent. Data flows one way: sample, finding, decision, action.
//!
//! `checks` and the hooks supply what is seen, `policy` decides, `actions` carries that out, and
//! `service` runs them all. `docs/architecture.md` has the map.

mod actions;
mod announce;
mod checks;
mod cli;
mod clock;
mod condition;
mod config;
mod event;
mod fault;
mod gate;
mod ids;
mod isolation;
mod jobs;
mod nhc;
mod policy;
mod protocol;
mod replay;
mod report;
mod schedulers;
mod serve;
mod service;
mod setup;
mod store;
mod world;

pub use cli::main;
