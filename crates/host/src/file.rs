//! What kind of file a path names.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use nix::sys::stat::{major, minor};
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

const WRITER_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileFacts {
    /// With the bits of its type.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub bytes: u64,
    pub major: u64,
    pub minor: u64,
    /// By this process.
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
}

impl FileFacts {
    /// `None` if nothing is there. Blocks for as long as the file system does.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let file = match path.metadata() {
            Err(why) if matches!(why.kind(), NotFound | NotADirectory) => return Ok(None),
            file => file?,
        };
        Ok(Some(Self {
            mode: file.mode(),
            uid: file.uid(),
            gid: file.gid(),
            bytes: file.len(),
            major: major(file.rdev()),
            minor: minor(file.rdev()),
            readable: access(path, AccessFlags::R_OK).is_ok(),
            writable: access(path, AccessFlags::W_OK).is_ok(),
            executable: access(path, AccessFlags::X_OK).is_ok(),
        }))
    }

    /// `kind` is one of the `S_IF` constants.
    pub fn is(&self, kind: u32) -> bool {
        self.mode & nix::libc::S_IFMT == kind
    }
}

/// For a file that a person has named. Opening a named pipe would last until something wrote to it.
pub fn open_input(path: &Path) -> io::Result<File> {
    if !path.metadata()?.file_type().is_fifo() {
        return File::open(path);
    }
    let (path, (sender, opened)) = (path.to_owned(), std::sync::mpsc::channel());
    std::thread::Builder::new().spawn(move || sender.send(File::open(path)))?;
    let silent = |_| io::Error::other("it is a named pipe, and nothing writes to it");
    opened.recv_timeout(WRITER_WAIT).map_err(silent)?
}
