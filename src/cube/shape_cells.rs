//! Settles which columns a cube has and how finely it keeps them, and then reads its cells.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, exec_err};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use itertools::{Itertools, izip};
use synopsis_numerics::Cells;

use super::choose_columns::{Budget, is_label, may_be_binned, may_be_codes, suits_measure};
use super::columns::{Columns, Dimension};
use super::count_margins::AllRows;
use super::read_cells::{Allowance, CellQuery, Detail};
use super::row_batches::RowLayout;
use super::sample_cells::SampleCells;
use super::survey::{Profile, Survey, is_surveyed};
use crate::columns::numbers::checked_weight;
use crate::exec::PassContext;
use crate::exec::pass::fold;
use crate::ordered::bins::Bins;
use crate::ordered::histogram::{Bucket, Histogram};
use crate::ordered::keys::{number, to_keys};
use crate::ordered::levels::{LevelRule, has_calendar};
use crate::rows::keys::values;

/// Squares and extremes triple the memory of a measure's cells, so a cube with more measures does without.
const MOST_WITH_SPREAD: usize = 4;
/// `cube_fit` picks at most this many dimensions. Their pairs alone are two thousand margins.
const MOST_PICKED: usize = 64;
/// A fit takes some four times the bytes of its cells, so with more than this it works from a sample of that size.
const MOST_HELD_BYTES: usize = 400 << 20;
const SAMPLE_BYTES: usize = 64 << 20;

impl CellQuery {
    /// As [`Self::read`], but a table of no facts is an error.
    pub async fn read_facts(&self, context: &PassContext) -> Result<(Columns, Cells)> {
        let (columns, cells) = self.read(context).await?;
        check_has_facts(&cells)?;
        Ok((columns, cells))
    }

    /// The table's non-empty cells. Each dimension's members are in sort order.
    pub async fn read(&self, context: &PassContext) -> Result<(Columns, Cells)> {
        match &self.detail {
            Detail::EveryValue => self.read_cells(&[], &[], context).await,
            Detail::Like(columns) => self.read_like(columns, context).await,
        }
    }

    async fn survey(
        &self,
        columns: &[Column],
        buckets: usize,
        context: &PassContext,
    ) -> Result<Vec<Profile>> {
        if columns.is_empty() {
            return Ok(vec![]);
        }
        let exprs = columns.iter().cloned().map(Expr::Column).collect();
        fold(context, &self.table, exprs, Survey { columns: columns.len(), buckets }).await
    }

    /// The cells of the columns and bins that suit the allowance. If those are a sample, also the way to all the rows.
    pub(super) async fn read_within(
        &self,
        allowance: &Allowance,
        context: &PassContext,
    ) -> Result<(Columns, Cells, Option<AllRows>)> {
        let period = |column: &Column| allowance.periods.iter().find(|own| own.0 == *column).map(|own| own.1);
        let is_listed = |column: &Column| {
            !allowance.picks_dimensions || allowance.exact.contains(column) || period(column).is_some()
        };
        let field = |column: &Column| self.field(column);
        let has_spread = |query: &Self| allowance.keeps_spread && query.measures.len() <= MOST_WITH_SPREAD;
        let is_open = |column: &Column| match field(column) {
            Ok(_) if period(column).is_some() || self.measures.contains(column) && has_spread(self) => true,
            Ok(field) if allowance.picks_dimensions => is_surveyed(field.data_type()),
            Ok(field) => may_be_binned(field.data_type(), true) && !allowance.exact.contains(column),
            Err(_) => false,
        };
        let open = self
            .dimensions
            .iter()
            .chain(&self.measures)
            .unique()
            .filter(|c| is_open(c))
            .cloned()
            .collect_vec();
        let profiles = self.survey(&open, Budget::buckets(allowance.bytes), context).await?;
        let profile =
            |column: &Column| open.iter().position(|own| own == column).map(|index| &profiles[index]);

        let is_summable = |column: &Column| {
            field(column).ok().zip(profile(column)).is_some_and(|(f, p)| suits_measure(&f, p))
        };
        let mut budget =
            Budget { bytes: allowance.bytes, measures: self.measures.len(), numbers: 0, times: 0 };
        if allowance.picks_measures {
            budget.measures = self.dimensions.iter().filter(|column| is_summable(column)).count();
        }
        let (mut query, mut left_out) = (Self { dimensions: vec![], ..self.clone() }, vec![]);
        for column in &self.dimensions {
            let own = field(column)?;
            let reason = match profile(column) {
                _ if is_listed(column) => None,
                _ if query.dimensions.len() >= MOST_PICKED => {
                    Some(format!("past the first {MOST_PICKED} columns"))
                }
                Some(profile) => budget.left_out(&own, profile),
                None => Some(format!("a {}", own.data_type())),
            };
            match reason {
                Some(_) if self.measures.contains(column) => {}
                Some(reason) => left_out.push(format!("{}: {reason}", column.name)),
                None => query.dimensions.push(column.clone()),
            }
        }
        if query.dimensions.is_empty() {
            return exec_err!("no column suits a cube ({}). List some as dims", left_out.join("; "));
        }

        let is_fine = |column: &&Column| {
            profile(column).is_some_and(|own| own.histogram.is_some() && own.distinct() > 32.0)
        };
        for column in query.dimensions.iter().filter(is_fine) {
            *if has_calendar(field(column)?.data_type()) {
                &mut budget.times
            } else {
                &mut budget.numbers
            } += 1;
        }
        let mut bins = vec![];
        for column in &query.dimensions {
            let (own, is_exact) = (field(column)?, allowance.exact.contains(column));
            let histogram = profile(column).and_then(|own| own.histogram.as_ref());
            bins.push(match period(column).zip(histogram) {
                Some((period, histogram)) => Some(Bins::of_period(&histogram.buckets(), period, &own)?),
                None => profile(column)
                    .filter(|_| !is_exact && !is_label(&own))
                    .and_then(|profile| budget.bins(own.data_type(), profile, is_listed(column))),
            });
            // Bins cannot give a column's sum, so it gets sums of its own.
            let needs_sums = allowance.picks_measures || bins.last().is_some_and(Option::is_some);
            if needs_sums && is_summable(column) && !query.measures.contains(column) {
                query.measures.push(column.clone());
            }
        }
        let centre = |column: &Column| {
            field(column).map(|field| profile(column).map_or(0.0, |own| middle(own, field.data_type())))
        };
        let centres: Vec<f64> = match has_spread(&query) {
            true => query.measures.iter().map(centre).collect::<Result<_>>()?,
            false => vec![],
        };

        let members = izip!(&query.dimensions, &bins).map(|(column, bins)| match bins {
            Some(bins) => bins.count() as f64,
            None => profile(column).map_or(f64::INFINITY, |own| own.distinct() + 1.0),
        });
        // Without a survey the dimensions are plain lists, whose cells are held whatever their number.
        let rows = profiles.first().filter(|_| allowance.may_sample).map_or(0.0, |profile| profile.rows);
        let (mut columns, cells, all_rows) =
            query.read_or_sample(&bins, centres, rows.min(members.product()), context).await?;
        check_has_facts(&cells)?;
        let ordered = columns.dimensions.iter_mut().zip(&cells.codes);
        for (dimension, codes) in
            ordered.filter(|(own, _)| own.highest.is_some() || !may_be_codes(&own.field, own.members.len()))
        {
            let mut facts = vec![0.0; dimension.members.len()];
            izip!(codes, &cells.facts).for_each(|(&member, own)| facts[member as usize] += own);
            dimension.levels = LevelRule::all(
                &dimension.members,
                dimension.highest.as_ref().unwrap_or(&dimension.members),
                &facts,
            )?;
        }
        columns.left_out = (!left_out.is_empty()).then(|| left_out.join("; "));
        Ok((columns, cells, all_rows))
    }

    /// All the cells, of which there are at most `bound`, unless they are too many to hold.
    async fn read_or_sample(
        &self,
        bins: &[Option<Bins>],
        centres: Vec<f64>,
        bound: f64,
        context: &PassContext,
    ) -> Result<(Columns, Cells, Option<AllRows>)> {
        let layout = RowLayout { dimensions: self.dimensions.len(), measures: self.measures.len(), centres };
        let of_cell = 4 * layout.dimensions + 8 * (1 + layout.values().len());
        let most = (MOST_HELD_BYTES / of_cell).min(context.settings().max_cells);
        if bound > most as f64 {
            let (bins, weight) = (self.keyed(bins)?, self.weight.as_ref().map_or(lit(1.0), checked_weight));
            let keys = self.keys(&bins).into_iter().map(Expr::unalias).collect_vec();
            let types: Vec<_> = keys.iter().map(|key| key.get_type(self.table.schema())).try_collect()?;
            let units: Vec<_> = self.measures.iter().map(|measure| self.units(measure)).try_collect()?;
            let exprs = [keys, vec![weight], units].concat();
            let pass = SampleCells { layout: layout.clone(), most_cells: (SAMPLE_BYTES / of_cell).min(most) };
            let sample = fold(context, &self.table, exprs.clone(), pass).await?;
            if sample.all_cells() > most as f64 {
                let keys = izip!(&types, &sample.members).map(|(data_type, keys)| {
                    values(std::slice::from_ref(data_type), keys.iter().map(Vec::as_slice))
                        .map(|mut own| own.remove(0))
                });
                let (columns, cells) = (
                    self.columns(keys.try_collect()?, &bins, layout.centres.clone())?,
                    sample.scaled(&layout),
                );
                let members = sample.members.into_iter().map(Vec::from_iter).collect();
                return Ok((
                    columns,
                    cells,
                    Some(AllRows { table: self.table.clone(), exprs, layout, members }),
                ));
            }
        }
        let (columns, cells) = self.read_cells(bins, &layout.centres, context).await?;
        Ok((columns, cells, None))
    }

    /// Values that lie in one of the cube's bins go there. Others get new bins of about the same width.
    async fn read_like(&self, like: &Columns, context: &PassContext) -> Result<(Columns, Cells)> {
        let binned =
            izip!(&self.dimensions, &like.dimensions).filter(|(_, dimension)| dimension.highest.is_some());
        let binned = binned.map(|(column, _)| column.clone()).collect_vec();
        let mut profiles = self.survey(&binned, Budget::buckets(0.0), context).await?.into_iter();
        let mut bins = |dimension: &Dimension| -> Result<Option<Bins>> {
            let Some((highest, profile)) =
                dimension.highest.as_ref().and_then(|highest| Some((highest, profiles.next()?)))
            else {
                return Ok(None);
            };
            let buckets = profile.histogram.as_ref().map(Histogram::buckets).unwrap_or_default();
            let earlier = bin_ends(&dimension.members, highest)?;
            let data_type = dimension.field.data_type();
            let most = match buckets.iter().copied().reduce(Bucket::with).filter(|_| has_calendar(data_type))
            {
                Some(all) => {
                    let usual =
                        earlier.iter().map(|(low, high)| high.abs_diff(*low)).sorted().nth(earlier.len() / 2);
                    (all.high.abs_diff(all.low) / usual.unwrap_or(0).max(1)).min(30_000) as usize + 4
                }
                None => earlier.len().min(512),
            };
            Ok(Some(Bins::new(&buckets, most.max(4), data_type).between(&earlier)))
        };
        let bins: Vec<_> = like.dimensions.iter().map(&mut bins).try_collect()?;
        self.read_cells(&bins, if self.measures.is_empty() { &[] } else { &like.centres }, context).await
    }
}

fn check_has_facts(cells: &Cells) -> Result<()> {
    if cells.is_empty() {
        return exec_err!("the table has no facts: it has no rows, or all its weights are 0");
    }
    Ok(())
}

fn bin_ends(lowest: &ArrayRef, highest: &ArrayRef) -> Result<Vec<(i64, i64)>> {
    Ok(izip!(&to_keys(lowest)?, &to_keys(highest)?).filter_map(|(low, high)| low.zip(high)).collect())
}

/// A value from the middle of a measure's, in units of its last digit. Squares are taken around it, and so keep their digits.
fn middle(profile: &Profile, data_type: &DataType) -> f64 {
    let (buckets, mut before) = (profile.histogram.as_ref().map(Histogram::buckets).unwrap_or_default(), 0.0);
    let median = buckets.iter().find(|bucket| {
        before += bucket.count;
        before >= profile.values / 2.0
    });
    median.map(|bucket| number(bucket.low, data_type)).filter(|value| value.is_finite()).unwrap_or(0.0)
}
