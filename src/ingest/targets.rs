//! What each of a source's columns becomes: its name, type, role and unit in the lake.

use std::collections::HashSet;

use flowsieve_udfs::roles::{BOOKKEEPING, Role};
use flowsieve_udfs::scalar::label::snake_case;
use flowsieve_udfs::suggest;

use super::Options;
use super::layout::{Layout, Type, Unit, public};

/// What a column must hold. A row with anything else there is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    Anything,
    Text,
    Number,
    Port,
    Time,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub want: Want,
    pub role: Role,
    pub unit: Option<Unit>,
    /// Its header cell is blank.
    pub unnamed: bool,
    /// A date without a time means the end of that day.
    pub is_end: bool,
}

impl Target {
    fn named(name: &str) -> Self {
        let want = match name {
            "ts" => Want::Time,
            "src_port" | "dst_port" => Want::Port,
            "src_ip" | "dst_ip" | "protocol" | "label" => Want::Text,
            name if is_public(name) => Want::Number,
            _ => Want::Anything,
        };
        Self { name: name.to_owned(), want, role: Role::Feature, unit: None, unnamed: false, is_end: false }
    }
}

fn is_public(name: &str) -> bool {
    public::COLUMNS.iter().any(|names| names[0] == name)
}

fn is_ours(name: &str) -> bool {
    BOOKKEEPING.contains(&name) && name != "split"
}

/// A target for each of the names `own`, which are in lower snake case.
pub fn assign(
    own: &[String],
    layout: &Layout,
    options: &Options,
    suits: impl Fn(usize, Want) -> bool,
) -> Result<Vec<Target>, String> {
    let position = |name: &str| own.iter().position(|own| own == name);
    let mut labels = layout.labels();
    labels.splice(..0, layout.columns().filter(|(_, name, _)| name == "label").map(|(own, ..)| snake_case(own)));
    let label = match &options.label {
        Some(name) if position(&snake_case(name)).is_none() && !options.label_is_optional => {
            return Err(format!("it has no column `{name}` to take labels from; {}", suggest::hint(name, own)));
        }
        Some(name) => position(&snake_case(name)),
        None => labels.iter().find_map(|name| position(name)),
    };

    let (mut settled, mut taken): (Vec<Option<Target>>, _) = (vec![None; own.len()], HashSet::new());
    let mut settle = |i: usize, target: Target| {
        let is_free = settled[i].is_none() && taken.insert(target.name.clone());
        is_free.then(|| settled[i] = Some(target)).is_some()
    };
    label.map(|label| settle(label, Target::named("label")));
    for (source, name, column) in layout.columns().filter(|(_, name, _)| name != "label" && !is_ours(name)) {
        let plain = Target::named(&name);
        let want = match column.kind {
            None if column.unit.is_some() && plain.want == Want::Anything => Want::Number,
            None => plain.want,
            Some(Type::Text) => Want::Text,
            Some(Type::Number) => Want::Number,
            Some(Type::Port) => Want::Port,
            Some(Type::Time | Type::EndTime) => Want::Time,
        };
        let is_end = column.kind == Some(Type::EndTime);
        let target = Target { want, role: column.role(), unit: column.unit, is_end, ..plain };
        position(&snake_case(source)).map(|i| settle(i, target));
    }
    for names in public::COLUMNS {
        let plain = Target::named(names[0]);
        let unit = |i: usize| own[i].ends_with("milliseconds").then_some(Unit::Milliseconds);
        let mut found = names.iter().filter_map(|name| position(name));
        found.any(|i| suits(i, plain.want) && settle(i, Target { unit: unit(i), ..plain.clone() }));
    }

    let reserved = |name: &str| name == "label" || is_public(name) || is_ours(name);
    let target = |(i, (name, settled)): (usize, (&String, Option<Target>))| {
        let first = position(name).unwrap_or(i);
        let target = settled.unwrap_or_else(|| {
            let base = match name.as_str() {
                "" => "unnamed".to_owned(),
                name if reserved(name) && first == i => format!("source_{name}"),
                name => name.to_owned(),
            };
            let numbered = (1..).map(|nth| format!("{base}_{nth}")).filter(|name| !own.contains(name));
            let plain = (first == i && !reserved(&base)).then(|| base.clone());
            let unique = plain.into_iter().chain(numbered).find(|name| taken.insert(name.clone()));
            Target { unnamed: name.is_empty(), ..Target::named(&unique.unwrap_or_default()) }
        });
        let is_label = label == Some(first) || labels.contains(name);
        Target { role: if is_label { Role::Label } else { target.role }, ..target }
    };
    Ok(own.iter().zip(settled).enumerate().map(target).collect())
}
