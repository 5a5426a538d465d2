//! Reads `/dev/kmsg`, or a file or pipe that stands in for it, as it grows.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};

/// `/dev/kmsg` refuses a buffer that cannot hold a whole record.
const MAX_RECORD_BYTES: usize = 16 << 10;
/// Nothing tells of a line added to an ordinary file.
const FILE_POLL: Duration = Duration::from_millis(50);

pub struct Follower {
    path: PathBuf,
    file: File,
    is_device: bool,
    position: u64,
    buffer: Vec<u8>,
    filled: usize,
}

impl Follower {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
        let is_device = file.metadata()?.file_type().is_char_device();
        let buffer = vec![0; 2 * MAX_RECORD_BYTES];
        Ok(Self { path: path.into(), file, is_device, position: 0, buffer, filled: 0 })
    }

    /// Passes on some of the lines that wait. False if there were none.
    pub fn read_some(&mut self, mut each: impl FnMut(&str)) -> io::Result<bool> {
        let read = match self.file.read(&mut self.buffer[self.filled..]) {
            Err(why) if why.kind() == ErrorKind::WouldBlock => 0,
            // The ring has overwritten records that we had not read; the next read goes on.
            Err(why) if matches!(why.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) => {
                return Ok(true);
            }
            read => read?,
        };
        self.position += read as u64;
        self.filled += read;
        let whole = self.buffer[..self.filled]
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |at| at + 1);
        String::from_utf8_lossy(&self.buffer[..whole]).lines().for_each(&mut each);
        self.buffer.copy_within(whole..self.filled, 0);
        self.filled -= whole;
        if self.filled > MAX_RECORD_BYTES {
            // No record is so long. A blank in front marks the rest of it as no record's start.
            (self.buffer[0], self.filled) = (b' ', 1);
        }
        Ok(read > 0)
    }

    /// Waits for more, for at most `patience`. False if the file was replaced or cut short.
    pub fn wait(&self, patience: Duration) -> bool {
        if self.is_device {
            let timeout = u16::try_from(patience.as_millis()).unwrap_or(u16::MAX);
            let _ = poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], timeout);
            return true;
        }
        std::thread::sleep(FILE_POLL.min(patience));
        let (Ok(named), Ok(open)) = (self.path.metadata(), self.file.metadata()) else {
            return true;
        };
        named.ino() == open.ino() && (!open.is_file() || open.len() >= self.position)
    }
}

#[cfg(test)]
#[test]
fn a_half_written_line_waits_and_an_endless_one_is_dropped() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut follower = Follower::open(file.path()).unwrap();
    let mut add = |text: &str| {
        io::Write::write_all(&mut file, text.as_bytes()).unwrap();
        let mut lines = Vec::new();
        let mut keep =
            |line: &str| lines.extend(super::Record::parse(line).map(|it| it.text.into_owned()));
        while follower.read_some(&mut keep).unwrap() {}
        lines
    };
    assert_eq!(add("one\ntw"), ["one"]);
    assert_eq!(add("o\n"), ["two"]);
    assert_eq!(add(&format!("{}\nthree\n", "x".repeat(100_000))), ["three"]);
}
