//! `doctor rules check`: validates a site's pack.

use std::path::Path;

use anyhow::{Context, Result};
use catalog::site::{Pack, Problem};
use catalog::{Catalog, Rule, Scanner};
use model::text::{count, one_line};
use serde_json::json;

use crate::Answer;

pub fn check(dir: &Path) -> Result<Answer> {
    let name = one_line(&dir.to_string_lossy(), 200);
    let mut catalog = Catalog::built_in();
    let added =
        catalog.add(Pack::read(dir).with_context(|| format!("cannot read the site pack {name}"))?);
    let (scanner, mut problems) = (Scanner::new(&catalog), added.problems);
    let rules: Vec<&Rule> = added.rules.iter().filter_map(|id| catalog.rule(id)).collect();
    for rule in &rules {
        let found = catalog::check::problems(rule, &scanner).into_iter();
        problems
            .extend(found.map(|problem| Problem { file: format!("{}.toml", rule.id), problem }));
    }
    let examples: usize = rules
        .iter()
        .map(|it| it.examples.matching.len() + it.examples.not_matching.len() + it.symptoms.len())
        .sum();
    let lines: String = problems
        .iter()
        .map(|it| one_line(&format!("{}: {}", it.file, it.problem), 500) + "\n")
        .collect();
    let verdict =
        if problems.is_empty() { "no problems".into() } else { count(problems.len(), "problem") };
    let text = format!(
        "{lines}{name}: {}, {}, {verdict}.",
        count(rules.len(), "rule"),
        count(examples, "example")
    );
    Answer::new(
        text,
        &json!({ "checked": added.rules, "problems": problems }),
        !problems.is_empty(),
    )
}
