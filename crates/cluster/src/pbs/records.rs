//! Reads the blocks of `key = value` lines that pbsnodes and `qstat -f` print.

#[derive(Clone, Copy, Debug)]
pub struct Record<'a>(&'a str);

impl<'a> Record<'a> {
    /// Each starts with a line that is not indented.
    pub fn all(listing: &'a str) -> Vec<Self> {
        let blocks = listing.split("\n\n").map(|block| Self(block.trim_matches('\n')));
        blocks.filter(|it| it.0.starts_with(|c: char| !c.is_whitespace())).collect()
    }

    pub fn name(self) -> &'a str {
        self.0.lines().next().unwrap_or_default().trim()
    }

    /// The first line of the first such value: what users write comes later.
    pub fn get(self, key: &str) -> Option<&'a str> {
        let value =
            |line: &'a str| line.trim_start_matches(' ').strip_prefix(key)?.strip_prefix(" = ");
        self.0.lines().skip(1).find_map(value).map(str::trim).filter(|it| !it.is_empty())
    }

    pub fn list(self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.get(key).into_iter().flat_map(|it| it.split(',')).map(str::trim)
    }
}

/// The value for `key` in `a=1,b=2`.
pub fn resource<'a>(list: &'a str, key: &str) -> Option<&'a str> {
    list.split(',').find_map(|entry| entry.strip_prefix(key)?.strip_prefix('='))
}
