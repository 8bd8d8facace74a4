//! Coordinates in which one region's sums are well scaled.

use std::f64::consts::PI;

use itertools::Itertools;
use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};

use super::basis::{Basis, Functions};
use super::options::Options;
use super::rows::{Range, Rows};
use super::survey::Survey;
use super::transform::{Map, Transform};
use crate::base::simd::{dot, extremes};

/// What is to be matched: a basis, up to an order, of the transformed columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Space {
    pub basis: Basis,
    pub order: usize,
    pub maps: Vec<Map>,
    /// How many of the columns, at their end, hold the caller's own functions.
    pub own_functions: usize,
    /// Each column's range over the whole table.
    pub ranges: Vec<Range>,
}

impl Space {
    /// `samples` stand for the survey's table.
    pub fn new(survey: &Survey, options: &Options, samples: &[Rows]) -> Self {
        let (shape, ranges) = (survey.shape, survey.ranges());
        let map = |(column, &range): (usize, &Range)| {
            let transform =
                if column < shape.continuous { options.transform_of(column) } else { Transform::None };
            Map::new(transform, samples.iter().flat_map(|rows| rows.weighted(column)), range)
        };
        let maps = ranges.iter().enumerate().map(map).collect();
        Self {
            basis: options.basis,
            order: options.kept_order(),
            maps,
            own_functions: shape.own_functions,
            ranges,
        }
    }

    /// The continuous columns and the caller's own functions.
    pub fn columns(&self) -> usize {
        self.maps.len()
    }

    pub fn continuous(&self) -> usize {
        self.columns() - self.own_functions
    }

    /// The most functions of a region.
    pub fn size(&self) -> usize {
        self.basis.size(self.continuous(), self.order) + self.own_functions
    }
}

/// A column that varies. Its coordinate is `(transformed value - centre) / scale`.
#[derive(Debug, Clone)]
pub(super) struct Axis<'a> {
    pub column: usize,
    map: &'a Map,
    centre: f64,
    scale: f64,
    /// Radians per unit of the coordinate, at the lowest Fourier frequency.
    frequency: f64,
}

impl Axis<'_> {
    pub fn coordinate(&self, value: f64) -> f64 {
        (self.map.apply(value) - self.centre) / self.scale
    }

    pub fn value(&self, coordinate: f64) -> f64 {
        self.map.invert(self.centre + coordinate * self.scale)
    }
}

/// Some rows' coordinates, and the basis over the columns that vary among them.
pub(super) struct Chart<'a> {
    /// How many of the axes, from the first, give a sine and a cosine.
    waves: usize,
    pub axes: Vec<Axis<'a>>,
    pub functions: Functions,
    /// The range of every continuous column.
    pub ranges: Vec<Range>,
    /// For each axis, the coordinate of each row.
    pub coordinates: Vec<Vec<f64>>,
}

impl<'a> Chart<'a> {
    pub fn new(space: &'a Space, rows: &Rows) -> Self {
        Arch::new().dispatch(NewChart { space, rows })
    }

    /// Coordinates for the whole table, without rows. `centres` are the columns' transformed means.
    pub fn of_table(space: &'a Space, centres: &[f64]) -> Self {
        let axis = |(column, map): (usize, &'a Map)| {
            let Range { low, high } = space.ranges[column];
            let scale = map.apply(high) - map.apply(low);
            (low < high && scale.is_normal()).then(|| Axis {
                column,
                map,
                centre: centres[column],
                scale,
                frequency: 0.0,
            })
        };
        Self::with_axes(space, space.maps.iter().enumerate().filter_map(axis).collect(), space.ranges.clone())
    }

    fn with_axes(space: &Space, mut axes: Vec<Axis<'a>>, ranges: Vec<Range>) -> Self {
        // Products of different columns are pooled in a lag's function, so they need one scale.
        let widest = axes.iter().map(|axis| axis.scale).fold(0.0, f64::max);
        for axis in &mut axes {
            if space.basis == Basis::Lags {
                axis.scale = widest;
            }
            let Range { low, high } = space.ranges[axis.column];
            axis.frequency = PI * axis.scale / (axis.map.apply(high) - axis.map.apply(low));
        }
        let columns = axes.iter().map(|axis| axis.column).filter(|&c| c < space.continuous()).collect_vec();
        let functions = Functions::new(space.basis, &columns, axes.len() - columns.len(), space.order);
        let waves = if space.basis == Basis::Fourier { columns.len() } else { 0 };
        Self { waves, axes, functions, ranges, coordinates: Vec::new() }
    }

    /// The coordinates of other rows. NULL counts as the centre.
    pub fn locate(&self, columns: &[&[f64]]) -> Vec<Vec<f64>> {
        let along = |axis: &Axis| {
            columns[axis.column].iter().map(|&v| if v.is_nan() { 0.0 } else { axis.coordinate(v) }).collect()
        };
        self.axes.iter().map(along).collect()
    }

    /// The variables at some coordinates.
    ///
    /// Fourier's are sin(θ) and 1 − cos(θ), scaled so that they tend to x and x²/2 in a small region.
    pub fn variables(&self, coordinates: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
        let mut variables = Vec::with_capacity(self.axes.len());
        for (number, (axis, coordinates)) in self.axes.iter().zip(coordinates).enumerate() {
            if number < self.waves {
                let f = axis.frequency;
                let halves = coordinates.iter().map(|x| (x * f / 2.0).sin_cos());
                let (sines, cosines) = halves.map(|(s, c)| (2.0 * s * c / f, 2.0 * (s / f).powi(2))).unzip();
                variables.extend([sines, cosines]);
            } else {
                variables.push(coordinates);
            }
        }
        variables
    }

    /// The axis that `variable` depends on, and its derivative along it at each of `points` points.
    pub fn derivative(&self, variables: &[Vec<f64>], variable: usize, points: usize) -> (usize, Vec<f64>) {
        if variable >= 2 * self.waves {
            return (variable - self.waves, vec![1.0; points]);
        }
        let axis = variable / 2;
        if variable.is_multiple_of(2) {
            let squared = self.axes[axis].frequency.powi(2);
            (axis, variables[variable + 1].iter().map(|cosine| 1.0 - squared * cosine).collect())
        } else {
            (axis, variables[variable - 1].clone())
        }
    }

    /// The weighted sum of each function.
    pub fn sums(&self, coordinates: Vec<Vec<f64>>, weights: &[f64]) -> Vec<f64> {
        self.functions.sums(self.variables(coordinates), weights)
    }

    /// The most memory that [`Chart::values`] takes.
    pub fn bytes_of_values(&self, points: usize) -> usize {
        2 * self.functions.len() * points * size_of::<f64>()
    }

    /// The value of each function at each of `points` points, point by point.
    pub fn values(&self, coordinates: Vec<Vec<f64>>, points: usize) -> Vec<f64> {
        self.functions.values(self.variables(coordinates), points)
    }
}

struct NewChart<'a, 'r> {
    space: &'a Space,
    rows: &'r Rows,
}

impl<'a> WithSimd for NewChart<'a, '_> {
    type Output = Chart<'a>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Chart<'a> {
        let Self { space, rows } = self;
        let total = rows.total_weight();
        let (mut axes, mut coordinates) = (Vec::new(), Vec::new());
        let mut ranges = vec![Range::EMPTY; space.columns()];
        for (column, map) in space.maps.iter().enumerate() {
            if rows.is_empty() || rows.row(0)[column].is_nan() {
                continue;
            }
            // With room for the padding of `Functions::block_sums`.
            let mut values = Vec::with_capacity(2 * rows.len());
            values.extend(rows.column(column));
            let (low, high) = extremes(simd, &values);
            ranges[column] = Range { low, high };
            let scale = map.apply(high) - map.apply(low);
            if !scale.is_normal() {
                continue;
            }
            if !matches!(map, Map::Identity) {
                values.iter_mut().for_each(|value| *value = map.apply(*value));
            }
            let centre = dot(simd, &values, &rows.weights) / total;
            axes.push(Axis { column, map, centre, scale, frequency: 0.0 });
            coordinates.push(values);
        }
        let chart = Chart::with_axes(space, axes, ranges);
        for (axis, values) in chart.axes.iter().zip(&mut coordinates) {
            let (centre, factor) = (axis.centre, axis.scale.recip());
            for value in values {
                *value = (*value - centre) * factor;
            }
        }
        Chart { coordinates, ..chart }
    }
}
