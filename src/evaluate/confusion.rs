//! The metrics that follow from a confusion matrix, defined as in scikit-learn.

use std::collections::BTreeMap;

use flowsieve_udfs::scalar::label::BENIGN;

/// Rows by their label and then their prediction.
#[derive(Debug, Default)]
pub struct Confusion(pub BTreeMap<(String, String), f64>);

/// One class against the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Class {
    hits: f64,
    pub labelled: f64,
    predicted: f64,
}

/// 0 where there is nothing to divide by.
fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Class {
    fn scores(self) -> [(&'static str, f64); 3] {
        [
            ("precision", share(self.hits, self.predicted)),
            ("recall", share(self.hits, self.labelled)),
            ("f1", share(2.0 * self.hits, self.labelled + self.predicted)),
        ]
    }

    pub fn metrics(self, total: f64) -> Vec<(&'static str, f64)> {
        let mut metrics = [&self.scores()[..], &[("support", self.labelled)]].concat();
        metrics.extend(alarm_rates(self.predicted - self.hits, total - self.labelled));
        metrics
    }
}

fn alarm_rates(false_alarms: f64, negatives: f64) -> Vec<(&'static str, f64)> {
    let rate = false_alarms / negatives;
    if negatives > 0.0 { vec![("false_positive_rate", rate), ("specificity", 1.0 - rate)] } else { Vec::new() }
}

impl Confusion {
    pub fn total(&self) -> f64 {
        self.0.values().sum()
    }

    /// Every class that is a label or a prediction.
    pub fn classes(&self) -> BTreeMap<&str, Class> {
        let mut classes: BTreeMap<&str, Class> = BTreeMap::new();
        for ((label, predicted), rows) in &self.0 {
            classes.entry(predicted).or_default().predicted += rows;
            let class = classes.entry(label).or_default();
            class.labelled += rows;
            class.hits += if label == predicted { *rows } else { 0.0 };
        }
        classes
    }

    pub fn overall(&self) -> Vec<(String, f64)> {
        let (classes, total) = (self.classes(), self.total());
        let sum = |value: &dyn Fn(&Class) -> f64| classes.values().map(value).sum::<f64>();
        let hits = sum(&|class| class.hits);
        let mut metrics = vec![("support".to_owned(), total), ("accuracy".to_owned(), hits / total)];
        for (i, (name, _)) in Class::default().scores().into_iter().enumerate() {
            metrics.push((format!("macro_{name}"), sum(&|class| class.scores()[i].1) / classes.len() as f64));
            metrics.push((format!("weighted_{name}"), sum(&|class| class.scores()[i].1 * class.labelled) / total));
        }
        let spread = |count: fn(&Class) -> f64| total * total - sum(&|class| count(class).powi(2));
        let covariance = hits * total - sum(&|class| class.labelled * class.predicted);
        metrics.push((
            "mcc".to_owned(),
            share(covariance, (spread(|class| class.labelled) * spread(|class| class.predicted)).sqrt()),
        ));

        // From here on, every attack is one class.
        let benign = classes.get(BENIGN).copied().unwrap_or_default();
        let (false_alarms, missed, attacks) =
            (benign.labelled - benign.hits, benign.predicted - benign.hits, total - benign.labelled);
        let mut binary = vec![("binary_accuracy", 1.0 - (false_alarms + missed) / total)];
        binary.extend((attacks > 0.0).then(|| ("detection_rate", 1.0 - missed / attacks)));
        binary.extend(alarm_rates(false_alarms, benign.labelled));
        metrics.extend(binary.into_iter().map(|(name, value)| (name.to_owned(), value)));
        metrics
    }
}
