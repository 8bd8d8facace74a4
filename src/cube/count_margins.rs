//! The pass that counts a large table's chosen margins.

use arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::izip;
use serde::{Deserialize, Serialize};
use synopsis_numerics::squash::Key;
use synopsis_numerics::{Count, Error, Tally, Totals};

use super::columns::Columns;
use super::read_cells::check_totals;
use super::row_batches::RowLayout;
use crate::exec::pass::{Pass, fold};
use crate::exec::{PassContext, from_numerics};
use crate::rows::keys::Groups;

/// How to read the rows again, of which a sample was drawn.
pub(crate) struct AllRows {
    pub(super) table: LogicalPlan,
    pub(super) exprs: Vec<Expr>,
    pub(super) layout: RowLayout,
    /// Each dimension's, in order.
    pub(super) members: Vec<Vec<Key>>,
}

impl AllRows {
    pub async fn count(
        self,
        tallies: &[Tally],
        columns: &Columns,
        context: &PassContext,
    ) -> Result<(Vec<Count>, Totals)> {
        let pass = CountMargins { layout: self.layout, members: self.members, tallies: tallies.to_vec() };
        let (counts, totals) = fold(context, &self.table, self.exprs, pass).await?;
        if totals.facts == 0.0 {
            return Err(from_numerics(Error::changed_rows()));
        }
        check_totals(columns, &totals)?;
        Ok((counts, totals))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CountMargins {
    layout: RowLayout,
    members: Vec<Vec<Key>>,
    tallies: Vec<Tally>,
}

impl Pass for CountMargins {
    const NAME: &str = "count_margins";
    type State = (Vec<Count>, Totals);
    /// Each dimension's members as they came, and their codes.
    type Scratch = (Vec<Groups>, Vec<Vec<u32>>);

    fn start(&self) -> Self::State {
        (self.tallies.iter().map(Tally::start).collect(), Totals::default())
    }

    fn add(
        &self,
        (counts, totals): &mut Self::State,
        (groups, codes): &mut Self::Scratch,
        columns: &[ArrayRef],
    ) -> Result<()> {
        let numbers = self.layout.number(groups, columns)?;
        codes.resize(numbers.len(), vec![]);
        let mut rows = self.layout.cells(&columns[self.layout.dimensions..]);
        for (groups, codes, members, numbers) in izip!(&*groups, codes, &self.members, numbers) {
            for key in &groups.keys[codes.len()..] {
                codes.push(
                    members.binary_search(key).map_err(|_| from_numerics(Error::changed_rows()))? as u32
                );
            }
            rows.codes.push(numbers.into_iter().map(|number| codes[number]).collect());
        }
        izip!(&self.tallies, counts).for_each(|(tally, count)| tally.add(count, &rows));
        *totals = totals.and(&Totals::of(&rows));
        Ok(())
    }

    fn merge(&self, (counts, totals): &mut Self::State, other: Self::State) {
        izip!(&self.tallies, counts, other.0).for_each(|(tally, count, other)| tally.merge(count, &other));
        *totals = totals.and(&other.1);
    }

    fn bytes((counts, _): &Self::State) -> usize {
        counts.iter().map(Count::bytes).sum()
    }
}
