//! HTTP and the local socket. HTTP answers from the last snapshot, and so waits for nothing
//! but a job's record.

mod access;
mod desk;
mod http;
pub mod listener;
mod metrics;
pub mod records;
#[cfg(test)]
mod reference;
pub mod socket;
mod status_page;
pub mod users;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use access::Access;
pub use desk::{Desk, Query};

use crate::event::Event;
use crate::report::Status;

/// After a failed accept, such as when out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub events: BTreeMap<String, u64>,
    pub job_ends: BTreeMap<cluster::Ending, u64>,
    pub jobs_saved: u64,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub status: Status,
    pub events: Arc<Vec<Event>>,
    pub counters: Counters,
    pub announcements: crate::announce::Counts,
    pub kernel: crate::checks::kernel::Counts,
    /// The site lets HTTP carry the records of jobs.
    pub publishes_jobs: bool,
    /// The site lets HTTP carry evidence, job ids and paths.
    pub details: bool,
    pub taken: Instant,
}

/// For an answer that may take a while.
async fn off_thread<T: serde::Serialize>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> crate::protocol::Response {
    let answer = move || {
        serde_json::to_value(work().map_err(|why| format!("{why:#}"))?)
            .map_err(|why| why.to_string())
    };
    tokio::task::spawn_blocking(answer).await.map_err(|_| "the service is stopping")?
}
