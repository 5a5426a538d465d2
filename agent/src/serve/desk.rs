//! Where the servers hand in what only the engine can answer.

use std::sync::Arc;

use model::JobId;
use tokio::sync::oneshot;

use crate::jobs::JobRecord;
use crate::protocol::{Request, Response};

pub enum Query {
    Request(Request, oneshot::Sender<Response>),
    Lookup(JobId, oneshot::Sender<Result<Option<JobRecord>, String>>),
}

#[derive(Clone)]
pub struct Desk(Arc<dyn Fn(Query) -> bool + Send + Sync>);

impl Desk {
    /// `accept` must not block. It returns false if there is no room.
    pub fn new(accept: impl Fn(Query) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(accept))
    }

    pub(super) async fn ask<T>(
        &self,
        query: impl FnOnce(oneshot::Sender<Result<T, String>>) -> Query,
    ) -> Result<T, String> {
        let (reply, answer) = oneshot::channel();
        self.0(query(reply)).then_some(()).ok_or("the service is not keeping up")?;
        answer.await.map_err(|_| "the service is stopping")?
    }
}
