//! Suggestions for misspelt names.

/// The known name nearest to `name`, if one is near enough to be what was meant.
pub fn closest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let name = name.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&name, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(similarity, _)| *similarity >= 0.55)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, candidate)| candidate)
}

/// What to tell a user who wrote `name`: the nearest known name, or else the choices.
pub fn hint<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 16;
    let known: Vec<S> = known.into_iter().collect();
    let names: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    match closest(name, &names) {
        Some(near) => format!("did you mean `{near}`?"),
        None if names.is_empty() => "there are none".to_owned(),
        None if names.len() > LISTED => format!("choose from {}, ...", names[..LISTED].join(", ")),
        None => format!("choose from {}", names.join(", ")),
    }
}
