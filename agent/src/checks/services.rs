//! The daemons that jobs need are running.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use model::text::list;

use super::{Examine, Fault, Habits, Judgement, Visit};
use crate::config::{Name, Program, check};
use crate::ids::findings;
use crate::world::DAEMONS;

findings! {
    SERVICE_DOWN = "host/service-down",
}

check!(Settings {
    required: BTreeMap<Name, Program> = BTreeMap::new(),
});

/// A user could start a process of the same name, to end it later and so raise an alarm.
const FIRST_USER: u32 = 1000;

pub struct Services {
    config: Settings,
    known: BTreeSet<&'static str>,
}

impl Services {
    pub fn new(config: &Settings) -> Self {
        Self { config: config.clone(), known: BTreeSet::new() }
    }
}

impl Examine for Services {
    fn habits(&self) -> Habits {
        Habits { deadline_seconds: 10, reads_description: true, ..Habits::USUAL }
    }

    fn examine(&mut self, visit: &Visit) -> Judgement {
        let world = visit.world;
        let census = match world.census(visit.deadline) {
            Ok(census) if census.is_whole => census,
            Ok(_) => return Judgement::not_applicable("the processes cannot be seen"),
            Err(why) => return Judgement::unanswered("services", &why),
        };
        let runs = |name: &&str| {
            census.named.iter().any(|it| it.process.name == *name && it.uid < FIRST_USER)
        };
        self.known.extend(DAEMONS.into_iter().filter(runs));
        // With a description, the scheduler has this host down as one of its nodes.
        let mut scene = world.scene();
        self.known
            .extend(scene.description.as_ref().and(scene.registry.as_ref()).map(|it| it.daemon()));
        let is_unheard = scene.description.as_ref().is_some_and(|it| it.is_unheard);
        let unheard = scene.registry.as_ref().map(|it| it.daemon()).filter(|_| is_unheard);
        // Asked again each round, so that a passing silence is over before it is believed.
        scene.description_is_stale |= is_unheard;
        drop(scene);
        self.known.retain(|known| self.config.required.keys().all(|name| name.0 != *known));

        let required = self.config.required.keys().map(|name| name.0.as_str());
        let watched = list(required.chain(self.known.iter().copied()), ", ");
        if watched.is_empty() {
            return Judgement::not_applicable("no scheduler's daemon runs, and none is required");
        }
        let stopped = self.known.iter().filter(|name| !runs(name));
        let mut judgement = Judgement::new(watched).with(
            stopped.map(|name| Fault::warn(SERVICE_DOWN, name, format!("{name} is not running"))),
        );
        if let Some(name) = unheard.filter(runs) {
            let rule = self.config.required.iter().find(|(it, _)| it.0 == name);
            let action = rule.map_or(model::Action::Warn, |(_, rule)| rule.action);
            let seen = format!("{name} runs, but the scheduler does not hear from it");
            judgement.faults.push(Fault::new(SERVICE_DOWN, action, name, seen));
        }
        for (name, rule) in &self.config.required {
            let uid = match rule.user.as_ref().map(|user| world.uid(user, visit.deadline)) {
                None => None,
                Some(Ok(Some(uid))) => Some(uid),
                // The directory of users may be down, which says nothing of the daemon.
                Some(_) if census.find(&name.0, None).is_some() => {
                    judgement.could_not_read(&name.0);
                    continue;
                }
                Some(_) => None,
            };
            if census.find(&name.0, uid).is_none() {
                let user = rule.user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
                judgement.faults.push(Fault::new(
                    SERVICE_DOWN,
                    rule.action,
                    &name.0,
                    format!("{name} is not running{user}"),
                ));
            }
        }
        judgement
    }
}
