//! The agent's state, events and job outcomes, in one SQLite file of bounded size.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use model::JobId;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::event::Event;
use crate::jobs::JobRecord;
use crate::policy::Policy;

/// Entry N takes the schema from version N to N + 1. A released entry never changes.
const MIGRATIONS: [&str; 2] = [include_str!("schema-1.sql"), include_str!("schema-2.sql")];
/// Of events, and of outcomes.
pub const MAX_ROWS: u32 = 10_000;
const FILE: &str = "state.db";
const LATEST_RUN: &str = "SELECT max(id) FROM outcomes WHERE json_extract(json, '$.job') = ?1";

pub struct Store {
    db: Connection,
    /// The JSON of each piece of state, as last written.
    saved: BTreeMap<&'static str, String>,
    /// Keeps a second agent out of the directory.
    _lock: File,
    /// Why the file could not be opened, if this is only a stand-in for it.
    pub unwritable: Option<String>,
}

impl Store {
    /// A damaged file is set aside, since the scheduler has what matters most. If the disk is full
    /// or read-only, the agent still has to guard the node, and works on what it can read.
    pub fn open(dir: &Path) -> Result<(Self, Policy)> {
        let lock = File::open(dir)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another nodemedic is using it"),
            locked => locked?,
        }
        let (path, mut unwritable) = (dir.join(FILE), None);
        let (db, policy) = match load(&path) {
            Err(why) if is_damage(&why) => {
                tracing::warn!(
                    "{} is damaged ({why:#}); keeping it as {FILE}.damaged",
                    path.display()
                );
                for suffix in ["-wal", ""] {
                    let moved = fs::rename(
                        dir.join(format!("{FILE}{suffix}")),
                        dir.join(format!("{FILE}.damaged{suffix}")),
                    );
                    moved.or_else(|why| if suffix.is_empty() { Err(why) } else { Ok(()) })?;
                }
                load(&path)?
            }
            Err(why) if is_unwritable(&why) => {
                unwritable = Some(format!("{why:#}; restart nodemedic once that is mended"));
                stand_in(&path)?
            }
            loaded => loaded?,
        };
        Ok((Self { db, saved: BTreeMap::new(), _lock: lock, unwritable }, policy))
    }

    /// A piece of state other than the policy. One that cannot be read starts afresh.
    pub fn state<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let json = self.db.query_row("SELECT json FROM state WHERE name = ?1", [name], |row| {
            row.get::<_, String>(0)
        });
        json.ok().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
    }

    /// Writes all of it or none. Each piece of state is JSON, under its name.
    pub fn save(
        &mut self,
        state: &BTreeMap<&'static str, String>,
        events: &[Event],
        outcomes: &[JobRecord],
    ) -> Result<()> {
        let changed: Vec<_> =
            state.iter().filter(|(name, json)| self.saved.get(*name) != Some(json)).collect();
        if changed.is_empty() && events.is_empty() && outcomes.is_empty() {
            return Ok(());
        }
        let transaction = self.db.transaction()?;
        for (name, json) in &changed {
            transaction.execute("INSERT OR REPLACE INTO state VALUES (?1, ?2)", (name, json))?;
        }
        append(&transaction, "events", events)?;
        append(&transaction, "outcomes", outcomes)?;
        transaction.commit()?;
        self.saved.extend(changed.into_iter().map(|(name, json)| (*name, json.clone())));
        Ok(())
    }

    /// Of the job's latest run here.
    pub fn outcome(&self, job: JobId) -> Result<Option<JobRecord>> {
        let Ok(job) = i64::try_from(job.0) else { return Ok(None) };
        let query = format!("SELECT json FROM outcomes WHERE id = ({LATEST_RUN})");
        let json = self.db.query_row(&query, [job], |row| row.get::<_, String>(0)).optional()?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// Replaces the record of the job's latest run.
    pub fn amend(&self, record: &JobRecord) -> Result<()> {
        let values = (i64::try_from(record.job.0)?, serde_json::to_string(record)?);
        self.db
            .execute(&format!("UPDATE outcomes SET json = ?2 WHERE id = ({LATEST_RUN})"), values)?;
        Ok(())
    }

    pub fn events(&self, limit: u32) -> Result<Vec<Event>> {
        self.latest("events", limit)
    }

    pub fn outcomes(&self, limit: u32) -> Result<Vec<JobRecord>> {
        self.latest("outcomes", limit)
    }

    /// Oldest first.
    fn latest<T: DeserializeOwned>(&self, table: &str, limit: u32) -> Result<Vec<T>> {
        let query = format!(
            "SELECT json FROM (SELECT * FROM {table} ORDER BY id DESC LIMIT ?1) ORDER BY id"
        );
        let mut statement = self.db.prepare(&query)?;
        let rows = statement.query_map([limit], |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }
}

fn load(path: &Path) -> Result<(Connection, Policy)> {
    // Unlike SQLite, this says why it cannot write.
    File::options().append(true).create(true).mode(0o600).open(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    prepare(Connection::open(path)?)
}

/// In memory, with the state as of the file's last checkpoint. The scheduler corrects that.
fn stand_in(path: &Path) -> Result<(Connection, Policy)> {
    let saved = || -> Option<Vec<(String, String)>> {
        let address = format!("file:{}?immutable=1", path.to_str()?);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let file = Connection::open_with_flags(address, flags).ok()?;
        let mut query = file.prepare("SELECT name, json FROM state").ok()?;
        query.query_map([], |row| row.try_into()).ok()?.map(Result::ok).collect()
    };
    let (db, _) = prepare(Connection::open_in_memory()?)?;
    for row in saved().unwrap_or_default() {
        db.execute("INSERT INTO state VALUES (?1, ?2)", row)?;
    }
    let policy = policy(&db).unwrap_or_default();
    Ok((db, policy))
}

fn prepare(mut db: Connection) -> Result<(Connection, Policy)> {
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version as usize <= MIGRATIONS.len(),
        "{FILE} has format {version}, from a newer nodemedic; install that one, or move the file away"
    );
    // An exclusive lock spares the shared-memory file, which network file systems lack.
    db.execute_batch(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
         PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576; PRAGMA cache_size = -512;",
    )?;
    for (to, migration) in (1u32..).zip(MIGRATIONS).skip(version as usize) {
        let transaction = db.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", to)?;
        transaction.commit()?;
    }
    let policy = policy(&db)?;
    Ok((db, policy))
}

fn policy(db: &Connection) -> Result<Policy> {
    let json = db.query_row("SELECT json FROM state WHERE name = 'policy'", [], |row| {
        row.get::<_, String>(0)
    });
    let policy = json.optional()?.map(|json| serde_json::from_str(&json)).transpose();
    Ok(policy.context("cannot read the saved policy")?.unwrap_or_default())
}

fn is_unwritable(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
        || matches!(kind, Some(ErrorKind::ReadOnlyFilesystem | ErrorKind::StorageFull))
}

fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || error.is::<serde_json::Error>()
}

fn append<T: Serialize>(db: &Connection, table: &str, rows: &[T]) -> Result<()> {
    for row in rows {
        db.execute(
            &format!("INSERT INTO {table} (json) VALUES (?1)"),
            [serde_json::to_string(row)?],
        )?;
        db.execute(
            &format!("DELETE FROM {table} WHERE id <= last_insert_rowid() - ?1"),
            [MAX_ROWS],
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::Value;

    use super::*;
    use crate::event::Kind;

    fn events(numbers: std::ops::Range<u32>) -> Vec<Event> {
        numbers
            .map(|number| Event::new(Timestamp::UNIX_EPOCH, Kind::Held, number.to_string()))
            .collect()
    }

    #[test]
    fn old_rows_make_room_for_new_ones() {
        let dir = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(dir.path()).unwrap();
        store.save(&BTreeMap::new(), &events(0..MAX_ROWS + 5), &[]).unwrap();
        drop(store);
        let kept = Store::open(dir.path()).unwrap().0.events(u32::MAX).unwrap();
        assert_eq!(kept, events(5..MAX_ROWS + 5));
    }

    /// `format-1.sql` is a dump of a file in the first released format, and never changes.
    #[test]
    fn the_first_format_opens_whole() {
        let dir = tempfile::tempdir().unwrap();
        let old = Connection::open(dir.path().join(FILE)).unwrap();
        old.execute_batch(include_str!("format-1.sql")).unwrap();
        let stored: String = old.query_row("SELECT json FROM state", [], |row| row.get(0)).unwrap();
        drop(old);

        let (store, policy) = Store::open(dir.path()).unwrap();
        assert!(holds(&serde_json::to_value(policy).unwrap(), &stored.parse().unwrap()));
        assert!(store.events(100).unwrap().iter().any(|event| event.kind == "drained"));
        let outcomes = store.outcomes(100).unwrap();
        let failed =
            outcomes.iter().rfind(|job| job.ending == Some(cluster::Ending::Failed)).unwrap();
        assert_eq!(store.outcome(failed.job).unwrap().as_ref(), Some(failed));
    }

    /// Whether `new` has all that `old` has.
    fn holds(new: &Value, old: &Value) -> bool {
        match old.as_object() {
            Some(old) => {
                old.iter().all(|(key, old)| new.get(key).is_some_and(|new| holds(new, old)))
            }
            None => new == old,
        }
    }

    #[test]
    fn a_stand_in_has_every_piece_of_state() {
        let dir = tempfile::tempdir().unwrap();
        let state = [("kernel", "[1]".to_owned()), ("faults", "[2]".to_owned())].into();
        let (mut store, _) = Store::open(dir.path()).unwrap();
        store.save(&state, &[], &[]).unwrap();
        store.db = Connection::open_in_memory().unwrap();
        store.db = stand_in(&dir.path().join(FILE)).unwrap().0;
        assert_eq!(["kernel", "faults"].map(|name| store.state::<Vec<u8>>(name)), [[1], [2]]);
    }

    #[test]
    fn a_damaged_file_is_kept_aside() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), [b'x'; 4096]).unwrap();
        Store::open(dir.path()).unwrap();
        assert_eq!(fs::read(dir.path().join("state.db.damaged")).unwrap(), [b'x'; 4096]);
    }

    #[test]
    fn a_newer_format_and_a_second_agent_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        let error = || Store::open(dir.path()).err().unwrap().to_string();
        let (store, _) = Store::open(dir.path()).unwrap();
        assert!(error().contains("another nodemedic"));
        store.db.pragma_update(None, "user_version", 99).unwrap();
        drop(store);
        assert!(error().contains("format 99"));
    }
}
