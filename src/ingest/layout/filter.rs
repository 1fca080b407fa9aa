//! The rows that a layout skips.

use flowsieve_udfs::scalar::label::snake_case;

use super::Layout;

#[derive(Clone, Debug, Default)]
pub struct Filter(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    name: String,
    column: usize,
    values: Vec<String>,
    keeps: bool,
}

impl Filter {
    /// The layout's rules, for the columns that a table has.
    pub fn new(layout: &Layout, names: &[String]) -> Self {
        let rules = layout.keep.iter().map(|rule| (rule, true)).chain(layout.skip.iter().map(|rule| (rule, false)));
        let rule = |((name, values), keeps): ((&String, &Vec<String>), bool)| {
            let column = names.iter().position(|own| snake_case(own) == snake_case(name))?;
            Some(Rule { name: snake_case(name), column, values: values.clone(), keeps })
        };
        Self(rules.filter_map(rule).collect())
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|rule| rule.column)
    }

    /// What a row is skipped as, given its cells. A row that lacks the cell is read.
    #[inline]
    pub fn skips<C: AsRef<[u8]>>(&self, cell: impl Fn(usize) -> C) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let cell = cell(rule.column);
            let cell = cell.as_ref();
            let is_listed = rule.values.iter().any(|value| cell.eq_ignore_ascii_case(value.as_bytes()));
            (is_listed != rule.keeps && !cell.is_empty())
                .then(|| format!("{} {:.40}", rule.name, String::from_utf8_lossy(cell)))
        })
    }
}
