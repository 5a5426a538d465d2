//! Works out whether the user gave files, a folder, a message or a pipe, and unpacks each.

mod folder;
mod notebook;
mod progress;
mod unpack;

use std::ffi::{OsStr, OsString};
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use folder::is_named_like_a_log;
use model::text::{list, one_line};
use progress::Progress;

const PEEKED_BYTES: u64 = 16 << 10;

/// Not opened until its turn, since a folder may have thousands.
pub enum Source {
    File(PathBuf),
    StandardInput,
    Open(Input),
}

pub struct Input {
    /// Safe to print.
    pub name: String,
    pub reader: Box<dyn Read + Send>,
}

fn shown(path: &Path) -> String {
    one_line(&path.to_string_lossy(), 300)
}

impl Source {
    /// A file, or standard input for `-` or nothing.
    pub fn named(path: Option<&OsStr>) -> Self {
        path.filter(|path| *path != "-").map_or(Self::StandardInput, |path| Self::File(path.into()))
    }

    pub fn from_arguments(arguments: &[OsString]) -> Result<Vec<Self>> {
        if arguments.is_empty() {
            return Ok(vec![Self::StandardInput]);
        }
        if !arguments.iter().all(|argument| is_meant_as_file(argument)) {
            return message(arguments).map(|input| vec![Self::Open(input)]);
        }
        let mut sources = Vec::new();
        for path in arguments.iter().map(Path::new) {
            if path != "-"
                && path.metadata().with_context(|| format!("cannot read {}", shown(path)))?.is_dir()
            {
                let logs = folder::logs(path)
                    .with_context(|| format!("cannot use the folder {}", shown(path)))?;
                sources.extend(logs.into_iter().map(Self::File));
            } else {
                sources.push(Self::named(Some(path.as_os_str())));
            }
        }
        Ok(sources)
    }

    pub fn open(self) -> Result<Input> {
        let (name, size, reader): (_, _, Box<dyn Read + Send>) = match self {
            Self::Open(input) => return Ok(input),
            Self::StandardInput => {
                if io::stdin().is_terminal() {
                    eprintln!(
                        "Paste the error or describe the problem, then press Enter and Ctrl-D."
                    );
                    return Ok(Input {
                        name: "your message".into(),
                        reader: Box::new(io::stdin()),
                    });
                }
                ("standard input".into(), 0, Box::new(io::stdin()))
            }
            Self::File(path) => {
                let name = shown(&path);
                ensure!(!path.is_dir(), "{name} is a directory; give a file in it");
                let file =
                    host::open_input(&path).with_context(|| format!("cannot read {name}"))?;
                (name, file.metadata().map_or(0, |about| about.len()), Box::new(file))
            }
        };
        Input { reader: Box::new(Progress::new(reader, &name, size)), name }.unpacked()
    }
}

fn message(words: &[OsString]) -> Result<Input> {
    let text = list(words.iter().map(|word| word.to_string_lossy()), " ");
    let is_job_id = text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || c == '_');
    if is_job_id {
        bail!(
            "{text} looks like a job id; run `doctor job {text}`, or give me its log, which is usually slurm-{text}.out"
        );
    }
    Ok(Input { name: "your message".into(), reader: Box::new(Cursor::new(text)) })
}

impl Input {
    /// The first bytes, which are left to be read again.
    pub fn peek(&mut self) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        let read = self.reader.by_ref().take(PEEKED_BYTES).read_to_end(&mut start);
        if start.is_empty() {
            read.with_context(|| format!("cannot read {}", self.name))?;
        } else if let Err(why) = read {
            crate::warn(&format!("read only part of {}: {why}", self.name));
        }
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        // A terminal would ask for a second Ctrl-D if it were read past its end.
        let rest = rest.take(if start.len() as u64 == PEEKED_BYTES { u64::MAX } else { 0 });
        self.reader = Box::new(Cursor::new(start.clone()).chain(rest));
        Ok(start)
    }

    /// By content, since a pipe has no file name.
    fn unpacked(mut self) -> Result<Self> {
        let start = self.peek()?;
        self.reader = unpack::if_packed(self.reader, &start)?;
        if notebook::starts_one(&self.peek()?) {
            self = Self {
                name: format!("the outputs of {}", self.name),
                reader: notebook::outputs(self.reader)?,
            };
        }
        Ok(self)
    }
}

/// A mistyped file name must not be read as a message in which nothing is wrong.
pub fn is_meant_as_file(argument: &OsStr) -> bool {
    let (path, text) = (Path::new(argument), argument.to_string_lossy());
    let named_like_one =
        text.contains('/') || path.extension().is_some() && folder::is_named_like_a_log(path);
    argument == "-" || path.exists() || named_like_one && !text.contains([' ', '\n', ':'])
}
