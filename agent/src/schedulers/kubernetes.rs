//! Kubernetes.

use std::sync::Arc;

use anyhow::Result;
use cluster::kubernetes::Kubernetes;

use super::{Connection, HookCall, Hooks, Search, provisional_name};
use crate::config::Config;
use crate::protocol::Request;

/// The DaemonSet sets it. Without it, the agent in a pod is not taken for the agent of a node.
pub const NODE_VARIABLE: &str = "NODEMEDIC_KUBERNETES_NODE";

pub(super) fn connect(config: &Config, search: Search) -> Result<Option<Connection>> {
    if search == Search::Guessed && std::env::var_os(NODE_VARIABLE).is_none() {
        return Ok(None);
    }
    let node = provisional_name(config)?;
    let client = Arc::new(Kubernetes::new(node.clone(), config.kubernetes.options(config)?));
    Ok(Some(Connection { liaison: Some(client.clone()), ..Connection::new(client, node, config) }))
}

pub fn read_hook(_: HookCall) -> Result<Option<Request>> {
    Ok(None)
}

impl Hooks for Kubernetes {}
