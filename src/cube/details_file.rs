//! What a cube's file holds of its columns beside their members: bins, levels, and the columns that were left out.

use arrow::array::{Array, Int64Array};
use datafusion::common::{Result, exec_err};
use itertools::izip;
use serde::{Deserialize, Serialize};
use synopsis_numerics::{Section, Tag};

use super::columns::{Columns, Dimension};
use crate::ordered::keys::{from_keys, is_ordered, to_keys};
use crate::ordered::levels::LevelRule;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredDetails {
    dimensions: Vec<StoredDimension>,
    centres: Vec<f64>,
    left_out: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredDimension {
    /// For each bin, the gap from the end of the one before and its width, in keys. A calendar's all but repeat.
    bins: Option<Vec<Option<(i64, i64)>>>,
    levels: Vec<LevelRule>,
}

impl Section for StoredDetails {
    const TAG: Tag = *b"DTLS";
}

impl StoredDetails {
    /// `None` for columns that have no such details.
    pub fn of(columns: &Columns) -> Result<Option<Self>> {
        let stored = |dimension: &Dimension| {
            let bins = dimension.highest.as_ref().map(|highest| -> Result<_> {
                let mut last = 0_i64;
                let bin = |(low, high): (i64, i64)| {
                    (low.wrapping_sub(std::mem::replace(&mut last, high)), high.wrapping_sub(low))
                };
                let (lows, highs, mut bin) = (to_keys(&dimension.members)?, to_keys(highest)?, bin);
                Ok(izip!(&lows, &highs).map(|(low, high)| low.zip(high).map(&mut bin)).collect())
            });
            Ok(StoredDimension { bins: bins.transpose()?, levels: dimension.levels.clone() })
        };
        let dimensions: Vec<_> = columns.dimensions.iter().map(stored).collect::<Result<_>>()?;
        let is_plain = dimensions.iter().all(|own| own.bins.is_none() && own.levels.is_empty());
        let details =
            Self { dimensions, centres: columns.centres.clone(), left_out: columns.left_out.clone() };
        Ok(Some(details)
            .filter(|details| !is_plain || !details.centres.is_empty() || details.left_out.is_some()))
    }

    pub fn restore(self, columns: &mut Columns) -> Result<()> {
        if self.dimensions.len() != columns.dimensions.len()
            || ![0, columns.measures.len()].contains(&self.centres.len())
        {
            return exec_err!("its bins do not fit its columns");
        }
        for (dimension, StoredDimension { bins, levels }) in
            columns.dimensions.iter_mut().zip(self.dimensions)
        {
            dimension.levels = levels;
            let (Some(bins), data_type, mut last) = (bins, dimension.field.data_type(), 0_i64) else {
                continue;
            };
            let mut ends = |(gap, width): (i64, i64)| {
                let low = last.wrapping_add(gap);
                last = low.wrapping_add(width);
                (low, last)
            };
            let (lows, highs): (Vec<_>, Vec<_>) =
                bins.into_iter().map(|bin| bin.map(&mut ends).unzip()).unzip();
            if !is_ordered(data_type)
                || !dimension.members.is_empty()
                || izip!(&lows, &highs).any(|(low, high)| low > high)
            {
                return exec_err!("the bins of {} are not in order", dimension.field.name());
            }
            dimension.members = from_keys(&Int64Array::from(lows), data_type)?;
            dimension.highest = Some(from_keys(&Int64Array::from(highs), data_type)?);
        }
        (columns.centres, columns.left_out) = (self.centres, self.left_out);
        Ok(())
    }
}
