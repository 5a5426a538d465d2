//! The child that holds NVML, and what it can be asked.

use std::path::PathBuf;
use std::sync::Mutex;

use host::nvml::{Failure, Library};
use host::worker::lock;
use serde::{Deserialize, Serialize};
use serde_json::to_value;

/// The hidden command that starts it.
pub const COMMAND: &str = "probe-nvml";

/// Answered with a `Result` whose error is a [`Failure`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub library: Option<PathBuf>,
    #[serde(default)]
    pub task: Task,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Task {
    #[default]
    Sample,
    Occupancy,
    Limit {
        uuid: String,
        cgroup: PathBuf,
        bytes: Option<u64>,
    },
}

pub fn serve() {
    let loaded: Mutex<Option<Library>> = Mutex::default();
    host::worker::serve(move |question: Question| {
        let mut loaded = lock(&loaded);
        let library = match &mut *loaded {
            Some(library) => Ok(&*library),
            none => Library::load(question.library.as_deref()).map(|it| &*none.insert(it)),
        };
        let answer = match (library, question.task) {
            (Err(failure), _) => to_value(Err::<(), Failure>(failure)),
            (Ok(library), Task::Sample) => to_value(library.sample()),
            (Ok(library), Task::Occupancy) => to_value(library.occupancy()),
            (Ok(library), Task::Limit { uuid, cgroup, bytes }) => {
                to_value(library.limit_memory(&uuid, &cgroup, bytes))
            }
        };
        answer.map_err(|why| why.to_string())
    });
}
