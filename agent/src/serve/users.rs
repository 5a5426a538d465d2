//! The users' socket: anyone on the node may connect, so all that it reads is untrusted.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use host::worker::lock;
use model::JobId;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::records::{Records, TOO_MANY};
use crate::isolation::Warden;
use crate::jobs::JobRecord;
use crate::protocol::{Response, UserRequest};

type UidAndKind = (u32, Discriminant<UserRequest>);

const MAX_REQUEST_BYTES: u64 = 256;
const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Users {
    records: Records,
    warden: Arc<Warden>,
    /// The users who have a slow request under way, each with its kind. Each may have one of a kind.
    served: Arc<Mutex<HashSet<UidAndKind>>>,
}

impl Users {
    pub fn new(records: Records, warden: Arc<Warden>) -> Self {
        Self { records, warden, served: Arc::default() }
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
            if self.records.admits(Some(uid)) {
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
        turn: UidAndKind,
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
        let record = self.records.find(job).await?.filter(is_theirs);
        let record =
            record.ok_or_else(|| format!("this node has no record of a job {job} of yours"))?;
        serde_json::to_value(record).map_err(|why| why.to_string())
    }
}
