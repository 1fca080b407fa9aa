//! Whether a stage's stored result still stands, and if not, why.

use std::collections::BTreeSet;

use super::check::Checked;
use crate::VERSION;
use crate::lake::manifest::{Manifest, Recipe};
use crate::stages::Read;

const PROGRAM: &str = "flowsieve's version";
const KIND: &str = "its kind";

impl Checked {
    /// Everything that a step's result depends on, as the lake now holds it.
    pub fn recipe(&self, index: usize, manifest: &Manifest) -> Recipe {
        let step = &self.definition.steps[index];
        let mut recipe = step.stage.as_ref().map(|stage| stage.recipe()).unwrap_or_default();
        recipe.insert(PROGRAM.to_owned(), VERSION.to_owned());
        recipe.extend(step.kind.map(|kind| (KIND.to_owned(), kind.name.to_owned())));
        for link in &self.links[index] {
            let fingerprint = match link.read.is_model {
                true => manifest
                    .find_model(&link.read.name, Some(&self.definition.name))
                    .ok()
                    .map(|found| format!("{} {}", found.version.number, found.version.fingerprint)),
                false => manifest.table(&link.schema, &link.name).map(|table| table.fingerprint()),
            };
            // The lake's own tables have no fingerprint, and change with every run.
            recipe.insert(
                Read::ingredient(&link.read.name, link.read.is_model),
                fingerprint.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            );
        }
        recipe
    }

    /// Why a step with this recipe must run; nothing if its stored result stands.
    pub fn reasons(&self, index: usize, recipe: &Recipe, manifest: &Manifest) -> Vec<String> {
        let (step, schema) = (&self.definition.steps[index], &self.definition.name);
        let stored = match step.kind.is_some_and(|kind| kind.yields_model()) {
            true => manifest
                .model(schema, &step.name)
                .and_then(|model| model.versions.last())
                .map(|version| &version.recipe),
            false => manifest.table(schema, &step.name).map(|table| &table.recipe),
        };
        let Some(stored) = stored else { return vec!["it has not run before".to_owned()] };
        let names: BTreeSet<&String> =
            stored.keys().chain(recipe.keys()).filter(|name| stored.get(*name) != recipe.get(*name)).collect();
        let mut reasons: Vec<String> = match names.iter().find(|name| **name == KIND) {
            Some(kind) => vec![format!("{kind} changed")],
            None => names.iter().map(|name| format!("{name} changed")).collect(),
        };
        reasons.extend(step.stage.as_ref().and_then(|stage| stage.changes()).into_iter().flatten());
        reasons
    }

    /// For each step in order, why it would run. One that waits on another may turn out unchanged.
    pub fn forecast(&self, manifest: &Manifest) -> Vec<(usize, Vec<String>)> {
        let mut forecast: Vec<(usize, Vec<String>)> = Vec::new();
        for &index in &self.order {
            let mut reasons = self.reasons(index, &self.recipe(index, manifest), manifest);
            if reasons.is_empty() {
                let would_run =
                    |step: &usize| forecast.iter().any(|(earlier, reasons)| earlier == step && !reasons.is_empty());
                let waited_on = self.links[index].iter().filter_map(|link| link.step).filter(would_run);
                reasons.extend(waited_on.map(|step| format!("`{}` may change", self.definition.steps[step].name)));
            }
            forecast.push((index, reasons));
        }
        forecast
    }
}
