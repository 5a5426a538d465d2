//! `nodemedic run`: starts the engine and the servers, and passes signals on.

mod engine;
mod errands;
mod health;
mod journal;
mod logging;
mod relay;
mod requests;
mod snapshot;
mod tenants;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use engine::Engine;
use model::JobId;
use nix::unistd::{Uid, User};
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::checks::Reading;
use crate::config::{self, Config, Source};
use crate::event::Event;
use crate::policy::{Outcome, SetUp};
use crate::schedulers;
use crate::serve::{self, Access, Desk, Query, records::Records, users::Users};
use crate::store::Store;

const INBOX_SIZE: usize = 1024;
/// What systemd is asked to allow for a stop: twice what the engine takes at most.
const STOP_MICROS: u32 = 2 * engine::FENCED_STOP_WAIT.as_micros() as u32;

pub type Inbox = mpsc::SyncSender<Message>;

pub enum Message {
    Asked(Query),
    Finished(Box<Outcome>),
    Read(Box<Reading>),
    Surveyed(SetUp),
    Described(cluster::Result<cluster::Description>),
    Measured(Vec<(JobId, host::cgroup::Usage)>),
    Annotated(Vec<Event>),
    Relayed(Box<relay::Round>),
    /// The warden has news for the checks, and these events.
    Isolated(Vec<Event>),
    /// With the configuration that it was made from.
    Connected(schedulers::Link, Box<Config>),
    Reloaded(Result<Box<Config>, String>),
    Stop,
}

pub fn run(source: Source) -> Result<()> {
    let config = source.load()?;
    logging::start();
    // A thread that died would leave its work undone for ever. A restart recovers it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(source, config));
    runtime.shutdown_background();
    served
}

fn make_dir(dir: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    if Uid::effective().is_root() || dir.starts_with(std::env::temp_dir()) {
        config::check_trusted(dir)?;
    }
    Ok(())
}

/// A bad certificate or token rejects the whole configuration, as a bad key does.
fn reload(source: &Source, access: &watch::Sender<Arc<Access>>) -> Result<Box<Config>> {
    let config = source.load()?;
    access.send_replace(Arc::new(Access::load(&config.http)?));
    Ok(Box::new(config))
}

async fn serve(source: Source, config: Config) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (state_dir, socket, address) =
        (config.state_dir.0.clone(), config.socket.0.clone(), config.http.listen);
    let scheduler_user =
        User::from_name(&config.scheduler.user).ok().flatten().map(|user| user.uid);
    let node = schedulers::provisional_name(&config)?;

    let opened = make_dir(&state_dir).and_then(|()| Store::open(&state_dir));
    let (store, policy) =
        opened.with_context(|| format!("cannot use state_dir {}", state_dir.display()))?;
    let (renew_access, access) = watch::channel(Arc::new(Access::load(&config.http)?));
    let http = TcpListener::bind(address.0).await;
    let http =
        http.with_context(|| format!("cannot listen on {address} (set listen under [http])"))?;
    let (inbox, messages) = mpsc::sync_channel(INBOX_SIZE);
    let mut engine = Engine::new(config, node, store, policy, inbox.clone());
    engine.warm_up(&messages);
    // The socket's own mode protects it, so it may lie directly in /tmp.
    let made = socket.parent().filter(|dir| !dir.exists()).map_or(Ok(()), make_dir);
    let local = made.and_then(|()| serve::socket::bind(&socket, scheduler_user));
    let local = local.with_context(|| format!("cannot listen on socket {}", socket.display()))?;

    let first = engine.snapshot();
    for check in first
        .status
        .report
        .checks
        .iter()
        .filter(|it| it.status != crate::checks::Health::NotApplicable)
    {
        tracing::info!("{} is {}: {}", check.name, check.status, check.summary);
    }
    let scheme = access.borrow().scheme();
    tracing::info!("serving {scheme}://{}/ and {}", http.local_addr()?, socket.display());
    let (publish, snapshots) = watch::channel(Arc::new(first));
    let queries = inbox.clone();
    let desk = Desk::new(move |query| queries.try_send(Message::Asked(query)).is_ok());
    let (records, user_socket) = (Records::new(desk.clone()), config::user_socket(&socket));
    match serve::socket::listen(&user_socket, 0o666) {
        Ok(listener) => {
            _ = tokio::spawn(Users::new(records.clone(), engine.warden.clone()).serve(listener))
        }
        Err(why) => {
            tracing::warn!("users cannot reach the service at {}: {why:#}", user_socket.display())
        }
    }
    tokio::spawn(serve::listener::serve(http, access, snapshots, records));
    let (count_reloads, reloads) = watch::channel(0);
    let backend = serve::socket::Backend { desk, warden: engine.warden.clone(), reloads };
    tokio::spawn(serve::socket::serve(local, scheduler_user, backend));
    let mut engine = tokio::task::spawn_blocking(move || engine.run(&messages, &publish));
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let tell = |make: Box<dyn FnOnce() -> Message + Send>| {
        let inbox = inbox.clone();
        tokio::task::spawn_blocking(move || inbox.send(make()).is_ok())
    };
    loop {
        tokio::select! {
            stopped = &mut engine => break stopped?,
            _ = hangup.recv() => {
                let (source, access) = (source.clone(), renew_access.clone());
                count_reloads.send_modify(|number| *number += 1);
                let told = tell(Box::new(move || {
                    Message::Reloaded(reload(&source, &access).map_err(|why| format!("{why:#}")))
                }));
                let count_reloads = count_reloads.clone();
                tokio::spawn(async move {
                    let _ = told.await;
                    count_reloads.send_modify(|number| *number -= 1);
                });
                continue;
            }
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        let _ = sd_notify::notify(&[
            NotifyState::Stopping,
            NotifyState::ExtendTimeoutUsec(STOP_MICROS),
        ]);
        tell(Box::new(|| Message::Stop));
    }
    let _ = [socket, user_socket].map(std::fs::remove_file);
    tracing::info!("stopped");
    Ok(())
}
