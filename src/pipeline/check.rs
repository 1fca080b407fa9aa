//! What each stage reads, the order that follows, and the mistakes that only these show.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::empty::EmptyTable;
use flowsieve_udfs::suggest;

use super::definition::Definition;
use super::source::BUILT_IN;
use crate::error::{Error, Result};
use crate::lake::manifest::PUBLIC;
use crate::lake::provider::Files;
use crate::lake::{Lake, system};
use crate::sql::diagnose::{self, Finding};
use crate::sql::{Scope, Session};
use crate::stages::{Flaw, Place, Read};

/// A name that a stage reads, and what it means.
#[derive(Clone, Debug)]
pub struct Link {
    pub read: Read,
    /// The stage that makes it, if this pipeline does.
    pub step: Option<usize>,
    pub schema: String,
    pub name: String,
}

/// A pipeline without mistakes.
pub struct Checked {
    pub definition: Definition,
    /// By step.
    pub links: Vec<Vec<Link>>,
    /// Each step comes after those that it reads.
    pub order: Vec<usize>,
}

/// With `until`, the files and columns of the stages that it does not need go unchecked.
pub fn check(mut definition: Definition, lake: &Lake, until: Option<&str>) -> Result<Checked> {
    let last = |name: &str| {
        let names = definition.steps.iter().map(|step| &step.name);
        names.clone().position(|known| known == name).ok_or_else(|| {
            Error::Usage(format!("--until {name}: there is no such stage; {}", suggest::hint(name, names)))
        })
    };
    let wanted: Vec<usize> =
        until.map_or_else(|| Ok((0..definition.steps.len()).collect()), |name| last(name).map(|step| vec![step]))?;
    check_owner(&mut definition, lake);
    let session = Session::new(lake, Scope::Pipeline(&definition.name))?;
    let links: Vec<Option<Vec<Link>>> =
        (0..definition.steps.len()).map(|step| link(&mut definition, step, lake, &session)).collect();
    let order = order(&mut definition, &links, &wanted);

    // A stage can be checked only against tables whose columns are known.
    let mut is_known = vec![false; links.len()];
    for &index in &order {
        let step = &mut definition.steps[index];
        let (Some(stage), Some(links)) = (&mut step.stage, &links[index]) else { continue };
        if links.iter().any(|link| !link.read.is_model && link.step.is_some_and(|step| !is_known[step])) {
            continue;
        }
        bind_stored(&session, lake, links.iter().filter(|link| link.step.is_none()))?;
        match stage.check(&Place { lake, session: &session, schema: &definition.name, name: &step.name }) {
            Ok(Some(columns)) => {
                session.bind(&TableReference::bare(step.name.as_str()), Arc::new(EmptyTable::new(columns)))?;
                is_known[index] = true;
            }
            Ok(None) => is_known[index] = true,
            Err(flaws) => {
                definition.mistakes.extend(flaws.into_iter().map(|flaw| step.mistake(&definition.source, flaw)))
            }
        }
    }
    if definition.mistakes.is_empty() {
        return Ok(Checked { definition, links: links.into_iter().flatten().collect(), order });
    }
    definition.mistakes.sort();
    definition.mistakes.dedup();
    Err(Error::Mistakes(definition.mistakes))
}

/// Makes each name mean its linked table, even where a stage that has since been removed left one of that name.
pub fn bind_stored<'a>(session: &Session, lake: &Lake, links: impl Iterator<Item = &'a Link>) -> Result<()> {
    for link in links.filter(|link| !link.read.is_model) {
        if let Some(table) = lake.manifest.table(&link.schema, &link.name) {
            session.bind(
                &link.read.name.as_str().into(),
                Arc::new(Files::named(&lake.store, &link.schema, &link.name, table)),
            )?;
        }
    }
    Ok(())
}

/// Two files of one name must not share a schema by chance. A file that has moved keeps its own.
fn check_owner(definition: &mut Definition, lake: &Lake) {
    let owner = lake.manifest.schemas.get(&definition.name).and_then(|namespace| namespace.owner.as_ref());
    let own = definition.source.owner();
    let is_other = |owner: &&String| {
        **owner != own
            && (*owner == BUILT_IN || own == BUILT_IN || (!definition.is_named && std::path::Path::new(owner).exists()))
    };
    if let Some(owner) = owner.filter(is_other) {
        let message = format!("in this lake, the schema `{}` belongs to another pipeline ({owner})", definition.name);
        definition.mistakes.push(definition.source.mistake(
            1,
            message,
            Some("give this one another `name`, or use another --lake".to_owned()),
        ));
    }
}

/// `None` if the stage has a mistake that hides what it reads.
fn link(definition: &mut Definition, index: usize, lake: &Lake, session: &Session) -> Option<Vec<Link>> {
    let step = &definition.steps[index];
    let (mut links, mut flaws) = (Vec::new(), Vec::new());
    for read in step.stage.as_ref()?.reads(session).unwrap_or_else(|found| {
        flaws = found;
        Vec::new()
    }) {
        match resolve(definition, index, &read, lake) {
            Ok(link) => links.push(link),
            Err(finding) => flaws.push(Flaw { key: read.key, finding }),
        }
    }
    let is_whole = flaws.is_empty();
    definition.mistakes.extend(flaws.into_iter().map(|flaw| step.mistake(&definition.source, flaw)));
    is_whole.then_some(links)
}

fn resolve(definition: &Definition, reader: usize, read: &Read, lake: &Lake) -> Result<Link, Finding> {
    let (reference, steps) = (TableReference::from(read.name.as_str()), &definition.steps);
    let link = |step, schema: &str, name: &str| Link {
        read: read.clone(),
        step,
        schema: schema.to_owned(),
        name: name.to_owned(),
    };
    let is_model = |step: usize| steps[step].kind.map_or(read.is_model, |kind| kind.yields_model());
    let own = steps
        .iter()
        .position(|step| step.name == reference.table())
        .filter(|_| reference.schema().is_none_or(|schema| schema == definition.name));
    let mut unknown = diagnose::unknown_table(&reference, &steps[reader].sql, &[]);
    let others = (0..steps.len())
        .filter(|&step| step != reader && is_model(step) == read.is_model)
        .map(|step| steps[step].name.clone());
    if let Some(step) = own {
        let (made, needed) = if read.is_model { ("table", "model") } else { ("model", "table") };
        let misfit = Finding {
            message: format!("`{reference}` is a {made}, and a {needed} is needed here"),
            suggestion: Some(suggest::hint("", others)),
            ..unknown
        };
        return if is_model(step) == read.is_model {
            Ok(link(Some(step), &definition.name, reference.table()))
        } else {
            Err(misfit)
        };
    }
    if read.is_model {
        unknown.message = format!("there is no model `{}`", read.name);
        if let Ok(found) = lake.manifest.find_model(&read.name, Some(&definition.name)) {
            return Ok(link(None, &found.schema, &found.name));
        }
    }
    let schema = reference.schema().unwrap_or(PUBLIC);
    if reference.table() == system::AUDIT && !read.is_model && lake.manifest.table(schema, system::AUDIT).is_none() {
        let schema = reference.schema().unwrap_or(&definition.name);
        let training = (0..steps.len()).rfind(|&step| schema == definition.name && is_model(step));
        if training.is_some() || lake.manifest.schemas.get(schema).is_some_and(|namespace| !namespace.models.is_empty())
        {
            return Ok(link(training, schema, system::AUDIT));
        }
    }
    let is_stored = lake.manifest.table(schema, reference.table()).is_some()
        || (schema == PUBLIC && system::NAMES.contains(&reference.table()));
    if is_stored && !read.is_model {
        return Ok(link(None, schema, reference.table()));
    }
    let ingested = lake
        .manifest
        .schemas
        .get(PUBLIC)
        .into_iter()
        .flat_map(|public| public.tables.keys().cloned())
        .filter(|_| !read.is_model);
    Err(Finding { suggestion: Some(suggest::hint(&read.name, others.chain(ingested))), ..unknown })
}

/// The wanted steps and those that they need, in the file's order as far as their reads allow.
fn order(definition: &mut Definition, links: &[Option<Vec<Link>>], wanted: &[usize]) -> Vec<usize> {
    fn visit(
        step: usize,
        links: &[Option<Vec<Link>>],
        path: &mut Vec<usize>,
        order: &mut Vec<usize>,
        circles: &mut Vec<Vec<usize>>,
    ) {
        if let Some(start) = path.iter().position(|&earlier| earlier == step) {
            circles.push([&path[start..], &[step]].concat());
        } else if !order.contains(&step) {
            path.push(step);
            links[step]
                .iter()
                .flatten()
                .filter_map(|link| link.step)
                .for_each(|needed| visit(needed, links, path, order, circles));
            order.extend(path.pop());
        }
    }
    let (mut order, mut circles) = (Vec::new(), Vec::new());
    wanted.iter().for_each(|&step| visit(step, links, &mut Vec::new(), &mut order, &mut circles));
    for circle in circles {
        let names: Vec<&str> = circle.iter().map(|&step| definition.steps[step].name.as_str()).collect();
        let hint = (circle.len() == 2).then(|| format!("an ingested table of that name is `{PUBLIC}.{}`", names[0]));
        let message = format!("the stages read each other in a circle: {}", names.join(" → "));
        definition.mistakes.push(definition.source.mistake(definition.steps[circle[0]].line, message, hint));
    }
    order
}
