//! The jobs' records, for HTTP and the users' socket. Each source has a ration, so that none can
//! keep the engine from the hooks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use host::worker::lock;
use model::JobId;

use super::{Desk, Query};
use crate::jobs::JobRecord;

const PER_SECOND_EACH: u32 = 20;
const PER_SECOND_IN_ALL: u32 = 200;
pub const TOO_MANY: &str = "too many requests; try again in a second";

/// Requests by uid. HTTP has none.
type Spent = HashMap<Option<u32>, u32>;

#[derive(Clone)]
pub struct Records {
    desk: Desk,
    /// When this second began, and the requests in it.
    rations: Arc<Mutex<(Instant, Spent)>>,
    subuids: Arc<host::Subuids>,
}

impl Records {
    pub fn new(desk: Desk) -> Self {
        let rations = Arc::new(Mutex::new((Instant::now(), HashMap::new())));
        let subuids = Arc::new(host::Root::default().subuids());
        Self { desk, rations, subuids }
    }

    pub fn admits(&self, uid: Option<u32>) -> bool {
        let uid = uid.map(|uid| self.subuids.range_of(uid).unwrap_or(uid));
        let (since, counts) = &mut *lock(&self.rations);
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *counts) = (Instant::now(), HashMap::new());
        }
        let has_room = counts.values().sum::<u32>() < PER_SECOND_IN_ALL;
        let is_admitted = has_room && counts.get(&uid).is_none_or(|count| *count < PER_SECOND_EACH);
        if is_admitted {
            *counts.entry(uid).or_default() += 1;
        }
        is_admitted
    }

    pub async fn find(&self, job: JobId) -> Result<Option<JobRecord>, String> {
        self.desk.ask(|reply| Query::Lookup(job, reply)).await
    }
}
