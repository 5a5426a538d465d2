//! The manual, for the tests that follow it.

/// The blocks in one language, exactly as they are written.
pub fn blocks(text: &str, language: &str) -> Vec<String> {
    let unindented = |block: &str| {
        let block = block.split("```").next().unwrap();
        let indent = &block[..block.len() - block.trim_start().len()];
        block
            .lines()
            .map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line)))
            .collect()
    };
    text.split(&format!("```{language}\n")).skip(1).map(unindented).collect()
}

/// The `sh` blocks under a page's heading. With "", those above the first heading.
#[track_caller]
pub fn commands<const N: usize>(page: &str, heading: &str) -> [String; N] {
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
    blocks(section, "sh").try_into().unwrap()
}
