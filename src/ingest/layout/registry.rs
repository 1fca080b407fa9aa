//! Which layout a file has.

use std::sync::{Arc, LazyLock};

use flowsieve_udfs::scalar::label::snake_case;
use flowsieve_udfs::suggest;
use include_dir::{Dir, include_dir};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Layout, public};
use crate::ingest::Options;
use crate::ingest::options::parse_zone;
use crate::ingest::reader::OTHER_LAYOUT;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/layouts");

/// Of two that fit a file, the first has the longer signature.
static BUILT_IN: LazyLock<Vec<Arc<Layout>>> = LazyLock::new(|| {
    let read = |file: &include_dir::File| {
        let layout = parse(file.contents_utf8().unwrap_or_default()).expect("the built-in layouts are valid");
        Layout { name: file.path().file_stem().unwrap_or_default().to_string_lossy().into_owned(), ..layout }
    };
    let own: Vec<Layout> = FILES.files().map(read).collect();
    let whole = |layout: &Layout| match own.iter().find(|base| layout.extends.as_ref() == Some(&base.name)) {
        Some(base) => Arc::new(layout.clone().on_top_of(base)),
        None => Arc::new(layout.clone()),
    };
    let mut layouts: Vec<Arc<Layout>> = own.iter().map(whole).collect();
    layouts.sort_by_key(|layout| (std::cmp::Reverse(layout.signature.len()), layout.name.clone()));
    layouts
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Choice {
    Named(String),
    Declared(Box<Layout>),
}

fn parse(yaml: &str) -> Result<Layout, String> {
    serde_saphyr::from_str_with_options(yaml, serde_saphyr::options! { strict_booleans: true })
        .map_err(|error| error.without_snippet().to_string())
}

pub fn built_in(name: &str) -> Result<Arc<Layout>, String> {
    let names = || BUILT_IN.iter().map(|layout| &layout.name);
    let found = BUILT_IN.iter().find(|layout| layout.name == name).cloned();
    found.ok_or_else(|| format!("there is no layout `{name}`; {}", suggest::hint(name, names())))
}

impl Choice {
    /// From the command line: a built-in layout's name, or a YAML file.
    pub fn from_argument(given: &str) -> Result<Self, String> {
        if !given.ends_with(".yaml") && !given.ends_with(".yml") {
            return Ok(Self::Named(given.to_owned()));
        }
        let yaml = std::fs::read_to_string(given).map_err(|error| error.to_string())?;
        parse(&yaml).map(|layout| Self::Declared(Box::new(layout)))
    }

    pub fn resolve(&self) -> Result<Arc<Layout>, String> {
        let declared = match self {
            Self::Named(name) => return built_in(name),
            Self::Declared(declared) => Layout { name: "declared".to_owned(), ..*declared.clone() },
        };
        declared.clock.iter().flat_map(|clock| &clock.timezone).try_for_each(|zone| parse_zone(zone).map(drop))?;
        Ok(Arc::new(match declared.extends.as_deref().map(built_in).transpose()? {
            Some(base) => declared.on_top_of(&base),
            None => declared,
        }))
    }
}

/// The layout of a table with these columns: the user's if it fits, and else a built-in one or none.
pub fn choose<'a>(names: impl IntoIterator<Item = &'a String>, options: &Options) -> Result<Arc<Layout>, String> {
    let names: Vec<String> = names.into_iter().map(|name| snake_case(name)).collect();
    let fitting = || BUILT_IN.iter().filter(|layout| layout.lacking(&names).is_none());
    let known = || fitting().find(|layout| layout.holds_flows()).cloned();
    let Some(given) = options.layout.as_ref().map(Choice::resolve).transpose()? else {
        let is_measured = public::among(&names)
            .any(|name| name == "duration" || name.ends_with("_bytes") || name.ends_with("_packets"));
        return Ok(known().or_else(|| fitting().next().filter(|_| !is_measured).cloned()).unwrap_or_default());
    };
    let Some(lacking) = given.lacking(&names) else { return Ok(given) };
    // A model that was trained on one layout may score any other.
    let other = known().or_else(|| options.label_is_optional.then(Arc::default)).filter(|_| given.holds_flows());
    other.ok_or_else(|| {
        let (first, either) = (lacking.split('|').next().unwrap_or_default(), lacking.replace('|', "` or `"));
        format!("{OTHER_LAYOUT}: it has no column `{either}`; {}", suggest::hint(&snake_case(first), &names))
    })
}

/// The names of a table without a header, from some of its rows.
pub fn names_for(width: usize, rows: &[&[String]], options: &Options) -> Vec<String> {
    let fits = |layout: &Arc<Layout>| {
        (layout.fewest_columns.unwrap_or(layout.header.len())..=layout.header.len()).contains(&width)
    };
    // Many tables are as wide by chance, but have no protocol in the same place.
    let has_protocol = |layout: &Arc<Layout>| {
        let place = layout.header.iter().position(|name| public::name_of(name) == Some("protocol"));
        let mut cells = rows.iter().filter_map(|row| row.get(place?));
        cells.any(|cell| ["tcp", "udp", "icmp", "arp"].contains(&cell.to_lowercase().as_str()))
    };
    let given = options.layout.as_ref().and_then(|choice| choice.resolve().ok()).filter(fits);
    match given.or_else(|| BUILT_IN.iter().find(|layout| fits(layout) && has_protocol(layout)).cloned()) {
        Some(layout) => layout.header[..width].to_vec(),
        None => (1..=width).map(|position| format!("column_{position}")).collect(),
    }
}
