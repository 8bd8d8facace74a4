//! New weights for a stratum's sample, so that its basis sums are those of the stratum.

use itertools::Itertools;

use crate::squash::calibration::{Calibration, Distance, least_squares_slack};
use crate::squash::chart::{Chart, Space};
use crate::squash::features::Features;
use crate::squash::options::Options;
use crate::squash::rows::Rows;
use crate::{Control, Result};

/// A plain sample can be far from a heavy tail's moments, and the first steps towards them are short.
const PATIENCE: usize = 30;

/// `sample` with the sums of `stratum`, or `None` if it must match and cannot.
pub(super) fn reweight(
    space: &Space,
    options: &Options,
    stratum: &Rows,
    sample: &Rows,
    control: &Control,
) -> Result<Option<Rows>> {
    if sample.is_empty() {
        return Ok(None);
    }
    let total = stratum.total_weight();
    let mut result = sample.clone();
    result.scale_to(total);
    let mut both = result.clone();
    both.append(stratum);
    let chart = Chart::new(space, &both);
    let functions = chart.functions.len();
    if functions == 1 {
        return Ok(Some(result));
    }
    let _memory = control.hold(chart.bytes_of_values(both.len()))?;
    let mut features = Features::new(functions, functions);
    chart
        .values(chart.coordinates.clone(), both.len())
        .chunks_exact(functions)
        .for_each(|v| features.push(v, []));
    let shares = both.weights.iter().map(|weight| weight / total).collect_vec();
    let (priors, stratum_shares) = shares.split_at(sample.len());
    let rows = (0..both.len()).collect_vec();
    let (sample_rows, stratum_rows) = rows.split_at(sample.len());

    let slack = |&degree| if options.accepts_closest() { least_squares_slack(options, degree) } else { 0.0 };
    let calibration = Calibration {
        means: &features.select(stratum_rows, functions).sums(stratum_shares),
        scales: &features.scales(&shares.iter().map(|share| share / 2.0).collect_vec(), &[]),
        slack: &chart.functions.degrees.iter().map(slack).collect_vec(),
        distance: Distance::of(options.method),
        patience: PATIENCE,
    };
    let calibrated = calibration.solve(&features.select(sample_rows, functions), priors, control)?;
    result.keep(calibrated.factors.into_iter().enumerate());
    result.scale_to(total);
    Ok((calibrated.matched || options.accepts_closest()).then_some(result))
}
