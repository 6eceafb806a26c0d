//! Calculates means and percentiles, rounded as the summary gives them.

/// Values in ascending order.
pub(super) struct Distribution(Vec<f64>);

impl Distribution {
    pub(super) fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn mean(&self) -> Option<f64> {
        ratio(self.0.iter().sum(), self.0.len())
    }

    /// Returns a percentile by nearest rank. Percentile 0 is the minimum, and 100 the maximum.
    pub(super) fn percentile(&self, percent: usize) -> Option<f64> {
        let rank = (self.0.len() * percent).div_ceil(100);
        self.0.get(rank.saturating_sub(1)).copied().map(rounded)
    }
}

/// Rounds a figure to six decimals.
pub(super) fn rounded(figure: f64) -> f64 {
    (figure * 1e6).round() / 1e6
}

/// Returns `sum / count`, rounded, or `None` if `count` is zero.
pub(super) fn ratio(sum: f64, count: usize) -> Option<f64> {
    (count > 0).then(|| rounded(sum / count as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let values = Distribution::of((1..=20).rev().map(f64::from));
        assert_eq!(
            [0, 50, 95, 99, 100].map(|p| values.percentile(p).unwrap()),
            [1.0, 10.0, 19.0, 20.0, 20.0]
        );
        assert_eq!(values.mean(), Some(10.5));
        assert_eq!(Distribution::of([]).percentile(50), None);
    }
}
