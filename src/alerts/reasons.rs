//! A flow's explanation in a line.

use datafusion::arrow::array::{Array, RecordBatch};
use indicatif::HumanCount;

use crate::error::Result;
use crate::features::usual::spell;
use crate::features::windows::Past;
use crate::models::detector::Detector;

const REASONS: usize = 3;
/// Of a value from the traffic.
const MOST_CHARACTERS: usize = 60;

/// For each row, the features that did most for its verdict, as `src_ports_1m = 1,021 (usually 1)`.
pub fn reasons(detector: &Detector, rows: &RecordBatch, past: Option<Past>) -> Result<Vec<String>> {
    let ((features, explanations), card) = (detector.explain(rows, past)?, &detector.card);
    let values = features.iter().map(spell).collect::<Result<Vec<_>>>()?;
    let line = |(row, contributions): (usize, &[f64])| {
        let mut order: Vec<usize> = (0..contributions.len()).collect();
        order.sort_by(|&a, &b| contributions[b].total_cmp(&contributions[a]));
        let reason = |&feature: &usize| {
            let (name, own) = (&card.encoder.features[feature].name, &values[feature]);
            let show = |value| in_units(name, value, features[feature].data_type().is_numeric());
            let (own, usual) = (show(own.is_valid(row).then(|| own.value(row))), show(card.usual[feature].as_deref()));
            if own == usual { format!("{name} = {own}") } else { format!("{name} = {own} (usually {usual})") }
        };
        let positive = order.iter().take(REASONS).filter(|&&feature| contributions[feature] > 0.0).count();
        order[..positive.max(1)].iter().map(reason).collect::<Vec<_>>().join("; ")
    };
    Ok(explanations.iter().map(|explanation| explanation.contributions.as_slice()).enumerate().map(line).collect())
}

fn in_units(name: &str, value: Option<&str>, is_number: bool) -> String {
    let Some(value) = value else { return "none".to_owned() };
    let Some(number) = value.parse::<f64>().ok().filter(|_| is_number && !name.ends_with("_port")) else {
        return value.chars().take(MOST_CHARACTERS).collect();
    };
    match name {
        "duration" | "pair_gap" => format!("{} s", rounded(number)),
        "src_failed_1m" | "dst_failed_1m" => format!("{}%", rounded(100.0 * number)),
        // CICFlowMeter's times, and so a capture's.
        _ if name.contains("_iat_")
            || name.starts_with("idle_")
            || name.starts_with("active_")
            || name == "total_tcp_flow_time" =>
        {
            format!("{} s", rounded(number / 1e6))
        }
        _ => rounded(number),
    }
}

/// Three digits, or all before the point.
fn rounded(number: f64) -> String {
    match number.abs() {
        size if size >= 1e15 => format!("{number:.2e}"),
        size if size >= 100.0 => format!("{}{}", if number < 0.0 { "-" } else { "" }, HumanCount(size.round() as u64)),
        _ => format!("{number:.2e}").parse().unwrap_or(number).to_string(),
    }
}
