//! The users' socket, and the jobs' records that it shares with HTTP. Each source has a
//! ration, so that none can keep the engine from the hooks.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use host::worker::lock;
use model::JobId;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::{Desk, Query};
use crate::isolation::Warden;
use crate::jobs::JobRecord;
use crate::protocol::{Response, UserRequest};

type UidAndKind = (u32, Discriminant<UserRequest>);

const PER_SECOND_EACH: u32 = 20;
const PER_SECOND_IN_ALL: u32 = 200;
const MAX_REQUEST_BYTES: u64 = 256;
const DEADLINE: Duration = Duration::from_secs(2);
pub const TOO_MANY: &str = "too many requests; try again in a second";

/// Requests by uid. HTTP has none.
type Spent = HashMap<Option<u32>, u32>;

#[derive(Clone)]
pub struct Records {
    desk: Desk,
    /// When this second began, and the requests in it.
    rations: Arc<Mutex<(Instant, Spent)>>,
    subuids: Arc<host::Subuids>,
    warden: Arc<Warden>,
    /// The users who have a slow request under way, each with its kind. Each may have one of a kind.
    served: Arc<Mutex<HashSet<UidAndKind>>>,
}

impl Records {
    pub fn new(desk: Desk, warden: Arc<Warden>) -> Self {
        let rations = Arc::new(Mutex::new((Instant::now(), HashMap::new())));
        let subuids = Arc::new(host::Root::default().subuids());
        Self { desk, rations, subuids, warden, served: Arc::default() }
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

    /// The rations and the deadline together bound the number of open connections.
    pub async fn serve(self, listener: UnixListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(super::ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(peer) = stream.peer_cred() else { continue };
            let (uid, pid) = (peer.uid(), peer.pid().unwrap_or(0).cast_unsigned());
            if self.admits(Some(uid)) {
                tokio::spawn(self.clone().converse(stream, uid, pid));
            } else if let Ok(mut stream) = stream.into_std() {
                let refusal = serde_json::json!({ "Err": TOO_MANY }).to_string() + "\n";
                let _ = std::io::Write::write_all(&mut stream, refusal.as_bytes());
            }
        }
    }

    async fn converse(self, mut stream: UnixStream, uid: u32, pid: u32) -> Result<()> {
        let (mut line, mut reader) =
            (String::new(), BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)));
        timeout(DEADLINE, reader.read_line(&mut line)).await??;
        let response = serde_json::to_string(&self.answer(&line, uid, pid).await)? + "\n";
        Ok(timeout(DEADLINE, stream.write_all(response.as_bytes())).await??)
    }

    async fn answer(&self, line: &str, uid: u32, pid: u32) -> Response {
        let request = serde_json::from_str(line)
            .map_err(|why| format!("the service cannot read the request: {why}"))?;
        let (turn, warden) = ((uid, discriminant(&request)), self.warden.clone());
        match request {
            UserRequest::Job(job) => timeout(DEADLINE, self.record(job, uid))
                .await
                .map_err(|_| "the service is not keeping up")?,
            UserRequest::Account(about) => {
                self.in_turn(turn, move || warden.account(about.pid.unwrap_or(pid), uid)).await
            }
            UserRequest::Lease(asked) => {
                self.in_turn(turn, move || warden.lease(pid, uid, &asked)).await
            }
            UserRequest::Bind { until } => {
                self.in_turn(turn, move || warden.bind(pid, until)).await
            }
        }
    }

    async fn in_turn<T: serde::Serialize>(
        &self,
        turn: (u32, Discriminant<UserRequest>),
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Response {
        if !lock(&self.served).insert(turn) {
            return Err(TOO_MANY.into());
        }
        let response = super::off_thread(work).await;
        lock(&self.served).remove(&turn);
        response
    }

    async fn record(&self, job: JobId, uid: u32) -> Response {
        let is_theirs = |record: &JobRecord| uid == 0 || record.uid == Some(model::Uid(uid));
        // The same answer for another's job as for none.
        let record = self.find(job).await?.filter(is_theirs);
        let record =
            record.ok_or_else(|| format!("this node has no record of a job {job} of yours"))?;
        serde_json::to_value(record).map_err(|why| why.to_string())
    }
}
