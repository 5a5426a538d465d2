//! `test-announcement`: tries the webhook and the command, with no service and no retry.

use anyhow::{Result, ensure};
use model::text::list;

use super::Session;
use crate::announce;
use crate::schedulers;

impl Session {
    pub(super) fn test_announcement(&self) -> Result<u8> {
        let config = self.source.load()?;
        let errors = announce::rehearse(schedulers::provisional_name(&config)?, &config.announce);
        ensure!(!errors.is_empty(), "set webhook, webhook_file or command under [announce] first");
        let lines = errors.iter().map(|(channel, error)| match error {
            None => format!("The {channel} took it."),
            Some(why) => format!("The {channel} failed: {why}"),
        });
        self.print(&serde_json::json!({ "errors": errors }), |_| list(lines, "\n"))?;
        Ok(errors.values().any(Option::is_some).into())
    }
}
