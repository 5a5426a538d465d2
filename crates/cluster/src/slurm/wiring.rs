//! Which programs Slurm runs around a job, from `scontrol show config` or from slurm.conf.

use std::path::PathBuf;

use super::Slurm;
use crate::Result;

/// The keys that can name a hook of ours.
const KEYS: [&str; 4] = ["Prolog", "Epilog", "TaskProlog", "HealthCheckProgram"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    /// Each key with a program or a pattern, as the controller has them.
    pub programs: Vec<(&'static str, PathBuf)>,
    /// A key may be given on several lines.
    pub takes_several: bool,
    /// This node's slurm.conf, with the keys that the controller has and it lacks.
    pub stale: Option<(PathBuf, Vec<&'static str>)>,
}

impl Slurm {
    pub fn wiring(&self) -> Result<Wiring> {
        let mut wiring = parse(&self.commands.run("scontrol", &["show", "config"])?);
        let read = |file: PathBuf| Some((std::fs::read(&file).ok()?, file));
        if let Some((text, file)) = self.commands.conf_files().into_iter().find_map(read) {
            for (_, program) in &mut wiring.programs {
                *program = file.with_file_name("").join(&*program);
            }
            let lacking = lacking(&wiring, &String::from_utf8_lossy(&text));
            wiring.stale = (!lacking.is_empty()).then_some((file, lacking));
        }
        Ok(wiring)
    }
}

fn parse(config: &str) -> Wiring {
    let mut wiring = Wiring::default();
    for (key, value) in config.lines().filter_map(|line| line.split_once('=')) {
        let (key, value) = (key.trim(), value.trim());
        // Releases that take several list them as `Prolog[0]`.
        let key = key.split('[').next().unwrap_or(key);
        if key == "SLURM_VERSION" {
            wiring.takes_several = value >= "24.05";
        } else if let Some(key) = KEYS.into_iter().find(|it| *it == key)
            && !["", "(null)"].contains(&value)
        {
            wiring.programs.push((key, value.into()));
        }
    }
    wiring
}

/// Says nothing of a file that includes others.
fn lacking(wiring: &Wiring, conf: &str) -> Vec<&'static str> {
    let words = conf
        .lines()
        .flat_map(|line| line.split('#').next().unwrap_or(line).split(['=', ' ', '\t']));
    let words: Vec<_> = words.collect();
    let has = |key: &str| words.iter().any(|word| word.eq_ignore_ascii_case(key));
    let is_set = |key: &&str| wiring.programs.iter().any(|(it, _)| it == key);
    KEYS.into_iter().filter(is_set).filter(|key| !has(key) && !has("include")).collect()
}

#[cfg(test)]
#[test]
fn a_node_lacks_what_only_the_controller_has() {
    let wiring = parse(
        "Epilog[0] = /a\nEpilog[1] = /b.d/*\nEpilogMsgTime = 2000 usec\nProlog = /c\n\
         TaskProlog = (null)\nSLURM_VERSION = 24.11.5\n",
    );
    let expected = [("Epilog", "/a"), ("Epilog", "/b.d/*"), ("Prolog", "/c")];
    assert_eq!(wiring.programs, expected.map(|(key, path)| (key, path.into())));
    assert!(wiring.takes_several);
    assert_eq!(lacking(&wiring, "epilog = /a\n#Prolog=/c\nPrologFlags=Alloc"), ["Prolog"]);
    assert!(lacking(&wiring, "Include hooks.conf").is_empty());
}
