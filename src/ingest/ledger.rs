//! Whether a table has seen a file's content before.

use indicatif::ProgressBar;
use xxhash_rust::xxh3::xxh3_128;

use super::find::is_in_place;
use super::input::{HEAD_BYTES, Hashed, Input};
use crate::error::Result;
use crate::lake::manifest::{Source, hex};

/// What a file is, by the position of a source in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    New,
    /// The same place, size and time; it was not opened.
    Untouched(usize),
    /// The same content, perhaps renamed, copied or compressed.
    Same(usize),
    /// That content and more.
    Grown(usize),
}

/// Compares a touched file with the sources that begin as it does. With `mirror`, a source's rows go when its file does.
pub fn identify(input: &Input, sources: &[Source], mirror: bool) -> Result<Identity> {
    if sources.is_empty() {
        return Ok(Identity::New);
    }
    let head = input.head(HEAD_BYTES)?;
    let (whole_head, folder_values) = (hex(xxh3_128(&head)), input.folder_values());
    let begins_alike = |source: &Source| match head.get(..source.content.length as usize) {
        Some(shorter) => hex(xxh3_128(shorter)) == source.content.head,
        None => whole_head == source.content.head,
    };
    let mut alike: Vec<(usize, &Source)> = sources
        .iter()
        .enumerate()
        .filter(|(_, s)| s.unread.is_none() && s.folder_values == folder_values && begins_alike(s))
        .collect();
    alike.sort_by_key(|(_, source)| source.content.length);
    // A capture that is being written over again, and has not yet reached its old length.
    let rewritten =
        alike.iter().find(|(_, source)| source.metered.is_some() && source.is_at(&input.stamp.location)).copied();
    let Some((_, longest)) = alike.last() else { return Ok(Identity::New) };

    let mut reader = Hashed::new(input.open(&ProgressBar::hidden())?);
    let mut prefixes = Vec::new();
    for (position, source) in &alike {
        reader.skip_to(source.content.length).map_err(|error| input.unreadable(&error))?;
        if reader.content() == source.content {
            prefixes.push((*position, *source));
        }
    }
    reader.skip_to(longest.content.length + 1).map_err(|error| input.unreadable(&error))?;
    // A file that begins with all of another one is its later self only if the other has gone. Captures
    // have times in them, so there it is enough that they are of one series.
    let has_gone = |source: &Source| {
        source.metered.as_ref().is_some_and(|metered| metered.frames > 0 && metered.series == input.series)
            || !source.stamps.first().is_some_and(is_in_place)
    };
    Ok(match prefixes.last() {
        Some((position, source)) if source.content.length == reader.content().length => Identity::Same(*position),
        _ if let Some((position, source)) = rewritten
            && !mirror
            && source.content.length > reader.content().length =>
        {
            Identity::Same(position)
        }
        _ => prefixes
            .iter()
            .rfind(|(_, source)| has_gone(source))
            .map_or(Identity::New, |(position, _)| Identity::Grown(*position)),
    })
}
