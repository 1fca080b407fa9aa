//! From the paths that a user gives to the files that they mean.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::{ObjectMeta, ObjectStoreExt};
use regex::Regex;
use url::Url;

use super::Options;
use super::input::Input;
use crate::error::{Error, Result};
use crate::lake::manifest::Stamp;
use crate::lake::store::{connect, local, remote};
use crate::resources::wait;

/// The files under each path, in the order of the paths and then by name. In a folder, only names
/// that match one of `only` count, if there are any. The folder `lake` is never entered.
pub fn find(paths: &[String], only: &[String], lake: Option<&Path>) -> Result<Vec<Input>> {
    let patterns = only
        .iter()
        .map(|name| Pattern::new(name).map_err(|error| Error::input(name, error)))
        .collect::<Result<Vec<_>>>()?;
    let wanted = |name: &str| {
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        !name.starts_with(['.', '_'])
            && (patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches_with(name, any_case)))
    };
    let mut inputs = Vec::new();
    for given in paths {
        let found = match remote(given) {
            Some(url) => in_store(&url, &wanted).map_err(|error| Error::input(public(&url), error))?,
            None => on_disk(given, &wanted, lake)?,
        };
        if found.is_empty() {
            let named = if only.is_empty() { String::new() } else { format!(" named {}", only.join(" or ")) };
            return Err(Error::input(given, format!("there is no file{named} here")));
        }
        inputs.extend(found);
    }
    let mut seen = HashSet::new();
    inputs.retain(|input| seen.insert(input.stamp.location.clone()));
    Ok(inputs)
}

fn on_disk(given: &str, wanted: &dyn Fn(&str) -> bool, lake: Option<&Path>) -> Result<Vec<Input>> {
    let path = local(given);
    let is_pattern = !path.exists() && given.contains(['*', '?', '[']);
    let folder = path.canonicalize().unwrap_or_default().display().to_string();
    let roots = if is_pattern {
        let visible = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let matches = glob::glob_with(&path.to_string_lossy(), visible).map_err(|error| Error::input(given, error))?;
        matches.collect::<Result<_, _>>().map_err(|error| Error::input(given, error))?
    } else {
        vec![path]
    };
    let mut inputs = Vec::new();
    for root in roots {
        let enter = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            match entry.file_type().is_dir() {
                true => {
                    (entry.depth() == 0 || !name.starts_with('.'))
                        && entry.path().canonicalize().ok().as_deref() != lake
                }
                false => entry.depth() == 0 || wanted(&name),
            }
        };
        for entry in walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(enter)
        {
            let entry = entry.map_err(|error| {
                let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                Error::input(error.path().unwrap_or(given.as_ref()).display(), cause)
            })?;
            let name = entry.path().display().to_string();
            if entry.file_type().is_file() {
                let stamp = stamp(entry.path()).map_err(|error| Error::input(&name, error))?;
                let sensor = given.trim_end_matches('/').to_owned();
                inputs.push(Input {
                    name,
                    sensor,
                    series: series(&stamp.location, &folder),
                    stamp,
                    named: entry.depth() == 0 && !is_pattern,
                    remote: None,
                });
            } else if entry.depth() == 0 && !entry.file_type().is_dir() {
                return Err(Error::input(name, "it is a pipe or a device; save it to a file first"));
            }
        }
    }
    Ok(inputs)
}

/// A file's folder. Below the folder `given`, it leaves out the last parts that are dates and hours, as rotation makes them.
fn series(location: &str, given: &str) -> String {
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"/(\w+=)?(\d\d|\d{4}[-_.T\d]*)$").expect("the pattern is valid"));
    let mut folder = location.rsplit_once('/').map_or("", |(folder, _)| folder);
    while let Some(date) = DATE.find(folder).filter(|_| folder != given) {
        folder = &folder[..date.start()];
    }
    folder.to_owned()
}

/// Gives the files the sensors that the user has named.
pub fn name_sensors(inputs: &mut [Input], options: &Options) -> Result<()> {
    let (Some(given), pattern) = (&options.sensor, options.sensor_pattern().map_err(Error::Usage)?) else {
        return Ok(());
    };
    let mut unnamed = Vec::new();
    for input in inputs {
        let found = pattern
            .as_ref()
            .map_or(Some(given.as_str()), |pattern| Some(pattern.captures(&input.name)?.get(1)?.as_str()));
        match found {
            Some(sensor) => (input.sensor, input.series) = (sensor.to_owned(), format!("sensor {sensor}")),
            None => unnamed.push(&input.name),
        }
    }
    if let Some(first) = unnamed.first() {
        tracing::warn!(
            "`{given}` finds no sensor in {} paths, such as {first}; theirs is the path that was given",
            unnamed.len()
        );
    }
    Ok(())
}

fn stamp(path: &Path) -> std::io::Result<Stamp> {
    let metadata = path.metadata()?;
    Ok(Stamp {
        location: path.canonicalize()?.display().to_string(),
        bytes: metadata.len(),
        modified: metadata.modified()?.into(),
    })
}

/// Whether a local file is still as it was.
pub fn is_in_place(known: &Stamp) -> bool {
    stamp(known.location.as_ref()).is_ok_and(|now| now == *known)
}

/// A URL without what may be secret.
fn public(url: &Url) -> Url {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url
}

fn in_store(url: &Url, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Input>, Box<dyn std::error::Error>> {
    let (store, path) = connect(url)?;
    let is_pattern = |part: &str| part.contains(['*', '[']);
    let (files, named): (Vec<ObjectMeta>, bool) = if is_pattern(path.as_ref()) {
        let pattern = Pattern::new(path.as_ref())?;
        let folder = path.parts().take_while(|part| !is_pattern(part.as_ref())).collect();
        let files: Vec<ObjectMeta> = wait(store.list(Some(&folder)).try_collect())?;
        let within_folders = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        (files.into_iter().filter(|file| pattern.matches_with(file.location.as_ref(), within_folders)).collect(), false)
    } else {
        match wait(store.head(&path)) {
            Err(object_store::Error::NotFound { .. }) if !url.scheme().starts_with("http") => {
                let files: Vec<ObjectMeta> = wait(store.list(Some(&path)).try_collect())?;
                (files.into_iter().filter(|file| file.location.filename().is_some_and(wanted)).collect(), false)
            }
            file => (vec![file?], true),
        }
    };
    let input = |file: ObjectMeta| {
        let mut location = public(url);
        if !named {
            location.set_path(file.location.as_ref());
        }
        let stamp = Stamp { location: location.to_string(), bytes: file.size, modified: file.last_modified };
        Input {
            name: location.into(),
            sensor: public(url).into(),
            series: series(&stamp.location, public(url).as_str().trim_end_matches('/')),
            stamp,
            named,
            remote: Some((store.clone(), file.location)),
        }
    };
    let mut inputs: Vec<Input> = files.into_iter().map(input).collect();
    inputs.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(inputs)
}
