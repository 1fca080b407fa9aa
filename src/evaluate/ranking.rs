//! How well a score ranks attacks above benign rows.

/// Gathers the areas under the ROC and precision-recall curves, from the highest score down.
#[derive(Debug, Default)]
pub struct Ranking {
    attacks: f64,
    benign: f64,
    roc: f64,
    precision: f64,
}

impl Ranking {
    /// Adds all the rows of the next lower score.
    pub fn add(&mut self, attacks: f64, benign: f64) {
        self.roc += benign * (self.attacks + attacks / 2.0);
        self.attacks += attacks;
        self.benign += benign;
        self.precision += attacks * self.attacks / (self.attacks + self.benign);
    }

    /// Nothing unless both kinds of row were seen. PR-AUC is the average precision.
    pub fn areas(&self) -> Vec<(&'static str, f64)> {
        let pairs = self.attacks * self.benign;
        if pairs > 0.0 {
            vec![("roc_auc", self.roc / pairs), ("pr_auc", self.precision / self.attacks)]
        } else {
            Vec::new()
        }
    }
}
