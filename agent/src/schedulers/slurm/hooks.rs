//! Puts our hooks beside those that the site has in slurm.conf.

use std::path::Path;

use cluster::slurm::{Slurm, Wiring};
use model::text::{list, shell_word};

use super::trace::{self, EPILOG, HEALTH, Hook, PROLOG, TASK_PROLOG, Trace};
use crate::schedulers::hooks::call_first;
use crate::schedulers::{Advice, Hooks, Item, Outcome};

/// Slurm runs the files of a pattern from z to a, and ours should not wait behind a slow one.
const DROP_IN: &str = "zz-nodemedic";

impl Hooks for Slurm {
    fn advise(&self) -> cluster::Result<Option<Advice>> {
        Ok(Some(advice_for(&[PROLOG, EPILOG], &self.wiring()?)))
    }

    fn verify(&self, has_heard_of_a_job: &dyn Fn() -> bool) -> cluster::Result<Vec<Item>> {
        Ok(judge_all(&self.wiring()?, has_heard_of_a_job))
    }
}

fn advice_for(hooks: &[Hook], wiring: &Wiring) -> Advice {
    let lines_heading =
        "Add to slurm.conf on every node and the controller, then run `scontrol reconfigure`:";
    let mut advice = Advice { lines_heading, ..Advice::default() };
    hooks.iter().for_each(|hook| add(&mut advice, *hook, wiring));
    advice
}

/// For a Prolog or an Epilog: the other hooks take neither a pattern nor a second line.
fn add(advice: &mut Advice, hook: Hook, wiring: &Wiring) {
    let (key, script) = (hook.key, hook.script());
    match hook.trace(wiring) {
        Trace::Called(_) => {
            return advice.notes.push(format!("The {key} calls nodemedic already."));
        }
        Trace::Broken(why) => return advice.notes.push(format!("Mend the {key} first: {why}.")),
        Trace::Absent => {}
    }
    let programs = hook.programs(wiring);
    if let Some(link) = programs.iter().find_map(|it| drop_in(it)) {
        advice.commands.push(format!("ln -s {script} {}", shell_word(&link)));
    } else if programs.is_empty() {
        advice.lines.push(format!("{key}={script}"));
    } else if wiring.takes_several {
        advice.lines.push(format!("{key}={script}"));
        advice.notes.push(format!("Keep your own {key} line, and put ours above it."));
    } else if let Some(command) = call_first(programs[0], &script) {
        advice.commands.push(command);
    } else {
        advice
            .notes
            .push(format!("Have {} run {script}, before anything slow.", programs[0].display()));
    }
}

/// A name for our link that the pattern matches.
fn drop_in(pattern: &Path) -> Option<String> {
    let name = pattern.file_name()?.to_str()?;
    let link = pattern.with_file_name(name.replacen('*', DROP_IN, 1));
    (name.contains('*') && !trace::is_pattern(&link)).then(|| link.to_string_lossy().into_owned())
}

fn judge_all(wiring: &Wiring, has_heard_of_a_job: &dyn Fn() -> bool) -> Vec<Item> {
    let judge = |hook: Hook, is_needed: bool| {
        let item = |outcome, detail: String| Some(Item::new(hook.key, outcome, detail));
        if let Some((file, _)) = wiring.stale.as_ref().filter(|(_, keys)| keys.contains(&hook.key))
        {
            let item = item(
                Outcome::Failed,
                format!("the controller has it, and {} here does not", file.display()),
            );
            return item
                .map(|it| it.fix("Copy slurm.conf to this node, and run `scontrol reconfigure`."));
        }
        match hook.trace(wiring) {
            Trace::Called(file) => item(Outcome::Ok, format!("{} calls nodemedic", file.display())),
            Trace::Broken(why) => item(Outcome::Failed, why),
            Trace::Absent if !is_needed => None,
            Trace::Absent => {
                let programs = list(hook.programs(wiring).iter().map(|it| it.display()), ", ");
                let absent = if programs.is_empty() {
                    item(Outcome::Failed, "slurm.conf sets none".into())
                } else if has_heard_of_a_job() {
                    // The site's script may build the name as it runs.
                    item(
                        Outcome::Warning,
                        format!(
                            "no call of nodemedic was found in {programs}, though jobs have been reported"
                        ),
                    )
                } else {
                    item(Outcome::Failed, format!("no call of nodemedic was found in {programs}"))
                };
                absent.map(|it| it.fix(advice_for(&[hook], wiring).text()))
            }
        }
    };
    let all = [(PROLOG, true), (EPILOG, true), (TASK_PROLOG, false), (HEALTH, false)];
    all.into_iter().filter_map(|(hook, is_needed)| judge(hook, is_needed)).collect()
}

#[cfg(test)]
#[test]
fn a_link_is_named_so_that_the_pattern_takes_it() {
    let patterns = ["/p.d/*", "/p.d/*.sh", "/p.d/[0-9]*", "/*/run", "/prolog"];
    let links = [Some("/p.d/zz-nodemedic"), Some("/p.d/zz-nodemedic.sh"), None, None, None];
    assert_eq!(patterns.map(|it| drop_in(Path::new(it))), links.map(|it| it.map(String::from)));
    assert_eq!(shell_word("/it's $(here)"), r"'/it'\''s $(here)'");
}
