//! What `config init` says to add to the scheduler's set-up.

use crate::config::Config;
use crate::schedulers::{self, Advice};

pub fn advise(config: &Config) -> Advice {
    let note = |note: String| Advice { notes: vec![note], ..Advice::default() };
    let unknown = |why: String| note(format!("Cannot tell which hooks to add: {why}"));
    let connection = match schedulers::connect(config) {
        Ok(Some(connection)) => connection,
        Ok(None) => return note("No scheduler was found, so there are no hooks to add.".into()),
        Err(why) => return unknown(why),
    };
    let name = connection.executor.scheduler.name();
    let advice = match connection.hooks.advise() {
        Ok(Some(advice)) => advice,
        Ok(None) => note(format!("The scheduler is {name}, which needs no hooks.")),
        Err(why) => unknown(why.to_string()),
    };
    Advice { scheduler: Some(name), ..advice }
}
