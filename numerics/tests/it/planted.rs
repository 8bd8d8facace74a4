//! Cubes drawn from known mixtures.

use itertools::Itertools;
use rand::distr::weighted::WeightedIndex;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::Cells;

pub struct Planted {
    /// A row for each fact, unmerged.
    pub rows: Cells,
    /// Each row's component.
    pub labels: Vec<usize>,
}

impl Planted {
    /// Component m has a weight in proportion to `components + m`. The larger `contrast`, the more profiles differ.
    pub fn new(shape: &[usize], components: usize, contrast: i32, facts: usize, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let weights = WeightedIndex::new(components..2 * components).unwrap();
        let labels = (0..facts).map(|_| rng.sample(&weights)).collect_vec();
        let column = |&members: &usize| {
            let profile =
                |_| WeightedIndex::new((0..members).map(|_| rng.random::<f64>().powi(contrast))).unwrap();
            let profiles = (0..components).map(profile).collect_vec();
            labels.iter().map(|&m| rng.sample(&profiles[m]) as u32).collect()
        };
        let codes = shape.iter().map(column).collect();
        Self { rows: Cells { shape: shape.to_vec(), codes, facts: vec![1.0; facts], values: vec![] }, labels }
    }

    /// Adds a measure, given each row's value from its number, component and members.
    pub fn with_measure(mut self, value: impl Fn(usize, usize, &[u32]) -> Option<f64>) -> Self {
        let members = |row: usize| self.rows.codes.iter().map(|codes| codes[row]).collect_vec();
        let values = self.labels.iter().enumerate().map(|(row, &m)| value(row, m, &members(row)));
        let (count, sum) = values.map(|value| value.map_or((0.0, 0.0), |value| (1.0, value))).unzip();
        self.rows.push_measure(self.rows.measures(), count, sum);
        self
    }

    /// The share of rows that are with the majority of their planted component, or 0 if two of those were merged.
    pub fn agreement(&self, assigned: &[u32]) -> f64 {
        let groups = self.labels.iter().zip(assigned).into_group_map();
        let majority =
            |found: Vec<&u32>| found.into_iter().copied().counts().into_iter().max_by_key(|&(m, n)| (n, m));
        let (found, sizes): (Vec<u32>, Vec<usize>) = groups.into_values().filter_map(majority).unzip();
        if found.iter().all_unique() {
            sizes.iter().sum::<usize>() as f64 / assigned.len() as f64
        } else {
            0.0
        }
    }
}
