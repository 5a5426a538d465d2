//! `doctor rules`: browses the catalog.

mod check;
mod web;

use anyhow::{Result, bail};
use catalog::{Catalog, Role, Rule, Text};
pub use check::check;
use model::text::{count, list, one_line};
use model::{Blame, Confidence, RuleId};
use serde::Serialize;
use serde_json::json;
pub use web::web_page;

use crate::Answer;
use crate::render::{self, Page};

const MAX_NEAREST: usize = 8;

/// A rule with its placeholders spelt out.
#[derive(Serialize)]
struct Shown<'a> {
    id: RuleId,
    title: String,
    cause: String,
    fix: Vec<String>,
    admin_fix: Vec<String>,
    blame: Blame,
    confidence: Confidence,
    role: Role,
    symptoms: &'a [Text],
    examples: &'a [Text],
    source: &'a str,
}

impl<'a> Shown<'a> {
    fn new(rule: &'a Rule) -> Self {
        let model::Finding { id, title, cause, fix, blame, confidence, .. } =
            rule.finding(|_| None);
        let (symptoms, examples, source) = (&rule.symptoms, &rule.examples.matching, &rule.source);
        Self {
            id,
            title,
            cause,
            fix,
            admin_fix: rule.admin_steps(|_| None),
            blame,
            confidence,
            role: rule.role,
            symptoms,
            examples,
            source,
        }
    }
}

pub fn run(words: &[String], page: &Page) -> Result<Answer> {
    let rules = find(&words.join(" ").to_lowercase(), page.catalog)?;
    let shown: Vec<Shown> = rules.iter().map(|rule| Shown::new(rule)).collect();
    let text = match rules[..] {
        [] => "No rule is near those words. `doctor rules` lists them all.".into(),
        [rule] => page.rule(rule),
        _ if page.all => list(rules.iter().map(|rule| page.rule(rule)), "\n"),
        _ if page.markdown => reference(&rules),
        _ => {
            let width = rules.iter().map(|rule| rule.id.as_str().len()).max().unwrap_or_default();
            shown
                .iter()
                .map(|rule| format!("{:<width$}  {}\n", rule.id, one_line(&rule.title, 100)))
                .collect()
        }
    };
    Answer::new(text, &json!({ "rules": shown }), false)
}

/// A table for each area. `docs/catalog.md` is this, for every rule.
fn reference(rules: &[&Rule]) -> String {
    let cell = |text: &str| render::escaped(&one_line(text, 110).replace('`', "'"));
    let row = |rule: &&Rule| {
        let shown = Shown::new(rule);
        let example = rule
            .examples
            .matching
            .iter()
            .filter(|it| it.trim().lines().count() == 1)
            .chain(&rule.symptoms)
            .next();
        format!(
            "| `{}` | {} | {} |\n",
            rule.id,
            cell(&shown.title),
            cell(example.map_or("", |text| text))
        )
    };
    let table = |rules: &[&Rule]| {
        format!(
            "\n## {}\n\n| Id | Problem | Looks like |\n|---|---|---|\n{}",
            rules[0].id.area(),
            rules.iter().map(row).collect::<String>()
        )
    };
    let tables: String = rules.chunk_by(|a, b| a.id.area() == b.id.area()).map(table).collect();
    format!(
        "# Catalog\n\n{}, as `doctor rules --markdown` lists them. `doctor rules ID` gives the cause and the fix.\n{tables}",
        count(rules.len(), "known problem")
    )
}

/// The rule with this id; or else those of this area; or those with all the words; or the nearest.
fn find<'a>(query: &str, catalog: &'a Catalog) -> Result<Vec<&'a Rule>> {
    // A drain reason has a colon after the id, and an answer brackets round it.
    let id = query.trim().trim_matches([':', '[', ']', '/']);
    let all = || catalog.rules().iter();
    let named: Vec<&Rule> = all()
        .filter(|rule| id.is_empty() || rule.id.as_str() == id || rule.id.area() == id)
        .collect();
    if !named.is_empty() {
        return Ok(named);
    }
    if id.parse::<RuleId>().is_ok_and(|_| all().any(|rule| id.starts_with(rule.id.area()))) {
        let distance = |rule: &&Rule| strsim::levenshtein(id, rule.id.as_str());
        let nearest = all().min_by_key(distance).filter(|rule| distance(rule) <= 5);
        let hint = nearest.map_or("`doctor rules` lists them".into(), |rule| {
            format!("did you mean {}?", rule.id)
        });
        bail!("there is no rule {}; {hint}", one_line(id, 80));
    }
    let has_every_word = |rule: &&Rule| {
        let text = format!("{} {}", rule.id, rule.title).to_lowercase();
        query.split_whitespace().all(|word| text.contains(word))
    };
    let mut found: Vec<&Rule> = all().filter(has_every_word).collect();
    for near in catalog::search::nearest(catalog, query) {
        if found.len() < MAX_NEAREST && found.iter().all(|rule| rule.id != near.rule.id) {
            found.push(near.rule);
        }
    }
    Ok(found)
}
