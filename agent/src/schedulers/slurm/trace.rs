//! Looks for a call of one of our hooks in what the scheduler runs. It only reads: a site's Prolog
//! is not safe to run.

use std::collections::VecDeque;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cluster::slurm::Wiring;

use crate::config::read_text;

const MAX_FILES: usize = 500;

#[derive(Clone, Copy, Debug)]
pub struct Hook {
    /// In slurm.conf.
    pub key: &'static str,
    /// After `nodemedic hook`.
    name: &'static str,
}

pub const PROLOG: Hook = Hook { key: "Prolog", name: "prolog" };
pub const EPILOG: Hook = Hook { key: "Epilog", name: "epilog" };
pub const TASK_PROLOG: Hook = Hook { key: "TaskProlog", name: "task-prolog" };
pub const HEALTH: Hook = Hook { key: "HealthCheckProgram", name: "health" };

#[derive(Debug, PartialEq, Eq)]
pub enum Trace {
    /// By this file.
    Called(PathBuf),
    /// With what is wrong.
    Broken(String),
    Absent,
}

impl Hook {
    pub fn script(self) -> String {
        format!("/etc/nodemedic/slurm-{}", self.name)
    }

    pub fn programs(self, wiring: &Wiring) -> Vec<&Path> {
        let own = wiring.programs.iter().filter(|(key, _)| *key == self.key);
        own.map(|(_, program)| program.as_path()).collect()
    }

    pub fn trace(self, wiring: &Wiring) -> Trace {
        let mut queue = VecDeque::new();
        for program in self.programs(wiring) {
            let files = expand(program);
            let unfit = files.iter().find_map(|file| unrunnable(file));
            let empty = files.is_empty().then(|| format!("nothing matches {}", program.display()));
            if let Some(why) = unfit.or(empty) {
                return Trace::Broken(why);
            }
            queue.extend(files);
        }
        let mut seen = Vec::new();
        while let Some(file) = queue.pop_front().filter(|_| seen.len() < MAX_FILES) {
            if seen.contains(&file) {
                continue;
            }
            let text = read_text(&file).unwrap_or_default();
            let words = words(&text);
            let is_call =
                |it: &&[&str]| it[0].ends_with("nodemedic") && it[1..] == ["hook", self.name];
            if let Some(call) = words.windows(3).find(is_call) {
                // A name that starts with a variable cannot be looked up.
                let program = Some(Path::new(call[0])).filter(|it| it.is_absolute());
                return match unrunnable(&file).or_else(|| unrunnable(program?)) {
                    Some(why) => Trace::Broken(why),
                    None => Trace::Called(file),
                };
            }
            for path in words.into_iter().map(Path::new).filter(|it| may_be_script(it, &file)) {
                if path == Path::new(&self.script()) && !path.exists() {
                    return Trace::Broken(format!("{} is missing", path.display()));
                }
                queue.extend(expand(&if path.is_dir() { path.join("*") } else { path.into() }));
            }
            seen.push(file);
        }
        Trace::Absent
    }
}

fn words(script: &str) -> Vec<&str> {
    let code = script.lines().map(|line| line.split(" #").next().unwrap_or(line).trim_start());
    let is_break = |c: char| c.is_whitespace() || "\"'`;|&()<>=,[]".contains(c);
    let words = code.filter(|line| !line.starts_with('#')).flat_map(|line| line.split(is_break));
    words.filter(|word| !word.is_empty()).collect()
}

/// Other paths in a Prolog are users' directories, which may hang.
fn may_be_script(path: &Path, caller: &Path) -> bool {
    let is_beside = caller.parent().is_some_and(|dir| path.starts_with(dir));
    let is_drop_in = path.ancestors().any(|it| it.extension().is_some_and(|it| it == "d"));
    path.is_absolute() && (is_beside || is_drop_in || path.starts_with("/etc/nodemedic"))
}

pub fn is_pattern(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    if !is_pattern(pattern) {
        return vec![pattern.into()];
    }
    let as_libc =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(&pattern.to_string_lossy(), as_libc).into_iter().flatten().flatten().collect()
}

fn unrunnable(file: &Path) -> Option<String> {
    let fault = match file.metadata() {
        Ok(it) if it.is_file() && it.permissions().mode() & 0o111 != 0 => return None,
        Ok(_) => "is not executable".into(),
        Err(why) if why.kind() == std::io::ErrorKind::NotFound => "is missing".into(),
        Err(why) => format!("cannot be read: {why}"),
    };
    Some(format!("{} {fault}", file.display()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// `@` stands for the directory. A file whose name ends in `.txt` is not executable.
    fn trace(prolog: &str, files: &[(&str, &str)]) -> String {
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().to_str().unwrap();
        fs::create_dir(dir.path().join("p.d")).unwrap();
        for (name, text) in [("nodemedic", "")].iter().chain(files) {
            let (path, mode) =
                (dir.path().join(name), if name.ends_with(".txt") { 0o644 } else { 0o755 });
            fs::write(&path, text.replace('@', base)).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        let programs = vec![("Prolog", prolog.replace('@', base).into())];
        format!("{:?}", PROLOG.trace(&Wiring { programs, ..Wiring::default() })).replace(base, "@")
    }

    const OURS: (&str, &str) = ("p.d/zz", "@/nodemedic hook prolog\n");

    #[test]
    fn a_call_is_found_through_patterns_and_a_sites_scripts() {
        for (prolog, site) in [
            ("@/p.d/zz", ""),
            ("@/p.d/*", ""),
            ("@/p.d/[a-z]?", ""),
            ("@/site", "@/site\n\"@/p.d/zz\" || :"),
            ("@/site", "for it in @/p.d/*; do $it; done"),
            ("@/site", "run-parts @/p.d"),
            ("@/site", "subprocess.run(['@/p.d/zz'])"),
        ] {
            assert_eq!(trace(prolog, &[OURS, ("site", site)]), r#"Called("@/p.d/zz")"#, "{site}");
        }
    }

    #[test]
    fn a_comment_or_another_hook_is_no_call() {
        for site in ["# @/p.d/zz", "true # @/nodemedic hook prolog", "@/nodemedic hook task-prolog"]
        {
            assert_eq!(trace("@/site", &[OURS, ("site", site)]), "Absent", "{site}");
        }
    }

    #[test]
    fn what_slurm_could_not_run_is_named() {
        for (prolog, file, why) in [
            ("@/gone", OURS, "@/gone is missing"),
            ("@/p.d/*.sh", OURS, "nothing matches @/p.d/*.sh"),
            ("@/p.d/*", ("p.d/notes.txt", ""), "@/p.d/notes.txt is not executable"),
            ("@/site", ("site", "@/old/nodemedic hook prolog"), "@/old/nodemedic is missing"),
        ] {
            assert_eq!(trace(prolog, &[OURS, file]), format!("Broken({why:?})"));
        }
    }
}
