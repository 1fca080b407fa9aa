use datafusion::arrow::datatypes::DataType;
use unicode_normalization::UnicodeNormalization;

use super::{Function, map_text};
use crate::Doc;

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "normalize_label",
        syntax: "normalize_label(label)",
        description: "The label in lower snake case, however its dashes were encoded: `Web Attack – XSS` becomes \
            `web_attack_xss`. `normal`, `0` and `false` become `benign`. A label with no letter or digit becomes NULL.",
    },
    arguments: 1..=1,
    returns: DataType::Utf8,
    kernel: |arguments| map_text(&arguments[0], |label| normalize(label, None)),
};

/// The label of harmless traffic.
pub const BENIGN: &str = "benign";

/// A label's one spelling. `benign` names the harmless label, in place of the usual ones.
pub fn normalize(label: &str, benign: Option<&str>) -> Option<String> {
    let name = spelling(label);
    let harmless = match benign {
        Some(benign) => name == spelling(benign),
        None => matches!(name.as_str(), "normal" | "0" | "false"),
    };
    match name.as_str() {
        _ if harmless => Some(BENIGN.to_owned()),
        "" | "nan" | "null" | "n_a" | "na" => None,
        _ => Some(name),
    }
}

fn spelling(label: &str) -> String {
    // Numbered classes: 1.0 is 1, and -1 is not.
    match label.trim().parse::<f64>() {
        Ok(number) if number.fract() == 0.0 && number < 0.0 => format!("minus_{}", -number),
        Ok(number) if number.fract() == 0.0 => number.abs().to_string(),
        _ => snake_case(label),
    }
}

/// Lower-case letters and digits, with one underscore for each run of anything else.
pub fn snake_case(text: &str) -> String {
    // U+FFFD and the en dash, encoded twice, look like letters.
    let text = text.replace("ï¿½", " ").replace("â€“", " ").replace("Â\u{96}", " ");
    let text = text.nfkc().collect::<String>().to_lowercase();
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::kernels::seeded())]
        #[test]
        fn normalizing_twice_changes_nothing(label in "[ -~ï¿½é–]{0,12}") {
            let once = super::normalize(&label, None);
            prop_assert_eq!(once.as_deref().and_then(|once| super::normalize(once, None)), once);
        }
    }
}
