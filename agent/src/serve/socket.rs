//! The socket for hooks and commands, open to root and the scheduler's user.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::unistd::Uid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};

use super::{Desk, Query};
use crate::isolation::Warden;
use crate::protocol::{Request, Response};

const MAX_REQUEST_BYTES: u64 = 4096;
const MAX_CONNECTIONS: usize = 256;
const DEADLINE: Duration = Duration::from_secs(10);

/// What requests are passed on to.
#[derive(Clone)]
pub struct Backend {
    pub desk: Desk,
    pub warden: Arc<Warden>,
    /// Those that have begun, and have yet to reach the engine.
    pub reloads: watch::Receiver<usize>,
}

/// Replaces a socket that nothing listens on.
pub fn listen(path: &Path, mode: u32) -> Result<UnixListener> {
    if let Ok(file) = path.symlink_metadata() {
        ensure!(file.file_type().is_socket(), "something that is not a socket is there");
        ensure!(
            std::os::unix::net::UnixStream::connect(path).is_err(),
            "another nodemedic listens there"
        );
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(listener)
}

pub fn bind(path: &Path, scheduler_user: Option<Uid>) -> Result<UnixListener> {
    // Others cannot even connect, so they cannot crowd out the hooks.
    let listener = listen(path, 0o600)?;
    if Uid::effective().is_root() {
        chown(path, scheduler_user.map(Uid::as_raw), None)?;
    }
    Ok(listener)
}

pub async fn serve(listener: UnixListener, scheduler_user: Option<Uid>, backend: Backend) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(super::ACCEPT_PAUSE).await;
            continue;
        };
        let backend = backend.clone();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(DEADLINE, converse(stream, scheduler_user, backend)).await;
            drop(permit);
        });
    }
}

async fn converse(
    mut stream: UnixStream,
    scheduler_user: Option<Uid>,
    backend: Backend,
) -> Result<()> {
    let peer = Uid::from_raw(stream.peer_cred()?.uid());
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_line(&mut line).await?;
    let response = if peer.is_root() || peer == Uid::effective() || Some(peer) == scheduler_user {
        answer(&line, peer, backend).await
    } else {
        Err("only root and the scheduler's user may use this socket".into())
    };
    Ok(stream.write_all((serde_json::to_string(&response)? + "\n").as_bytes()).await?)
}

async fn answer(line: &str, peer: Uid, backend: Backend) -> Response {
    let Backend { desk, warden, mut reloads } = backend;
    let request = serde_json::from_str(line)
        .map_err(|why| format!("the service cannot read the request: {why}"))?;
    // The warden hears of a job at once, since its task prolog may be right behind.
    match &request {
        Request::JobStarted(start) => warden.job_started(start),
        Request::JobEnded(end) => warden.job_ended(end.job),
        Request::Recheck => {
            // `systemctl reload` returns before the files have been read.
            let _ = reloads.wait_for(|number| *number == 0).await;
            warden.take_stock_again();
        }
        Request::Isolation => return super::off_thread(move || Ok(warden.overview())).await,
        Request::Release if !peer.is_root() => return Err("only root may release isolation".into()),
        Request::Release => {
            return super::off_thread(move || {
                warden.stand_down();
                Ok(())
            })
            .await;
        }
        _ => {}
    }
    desk.ask(|reply| Query::Request(request, reply)).await
}
