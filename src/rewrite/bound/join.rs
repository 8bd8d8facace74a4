//! Joins rows that are in doubt. DataFusion pairs them by the conditions that are exact; the others are a filter.

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::UInt32Type;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlanBuilder, Operator, binary_expr, col};
use itertools::Itertools;

use super::carry::Carrier;
use super::expr::{OnRows, not_carried};
use super::rows::{Presence, Rows, Values};

/// A join with no exact condition pairs every row with every other. This many take a few milliseconds.
const MOST_PAIRS: usize = 200_000;
const NONE: Presence = Presence { is_shown: false, absence: 1.0, chance: 0.0 };

impl Carrier<'_> {
    pub(super) async fn join(&self, join: &Join, left: Rows, right: Rows) -> Result<Rows> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        if join.null_aware
            || ![Inner, Left, Right, Full, LeftSemi, LeftAnti, RightSemi, RightAnti].contains(&join.join_type)
        {
            return Err(not_carried("IN or EXISTS"));
        }
        let equals = match join.null_equality {
            NullEquality::NullEqualsNothing => Operator::Eq,
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        };
        let keys = join.on.iter().map(|(a, b)| binary_expr(a.clone(), equals, b.clone()));
        let on = |rows| OnRows { rows, evaluator: &self.evaluator };
        let (estimated, exact): (Vec<Expr>, Vec<Expr>) = keys
            .chain(join.filter.iter().flat_map(split_conjunction).cloned())
            .partition(|condition| on(&left).is_estimate(condition) || on(&right).is_estimate(condition));
        let [ours, theirs] = self.pairs(&left, &right, exact).await?;

        let paired = |[ours, theirs]: [&UInt32Array; 2], presence: Vec<Presence>| {
            let side = |rows: &Rows, picked| {
                rows.columns.iter().map(|values| values.take(picked)).collect::<Result<Vec<Values>>>()
            };
            let columns = [side(&left, ours)?, side(&right, theirs)?].concat();
            Rows::new(&left.schema.join(&right.schema)?, columns, presence)
        };
        let both = ours.values().iter().zip(theirs.values());
        let both = both.map(|(&a, &b)| left.presence[a as usize].and(right.presence[b as usize])).collect();
        let pairs = paired([&ours, &theirs], both)?;
        let mut holds = vec![Presence::SURE; pairs.len()];
        for condition in &estimated {
            holds.iter_mut().zip(on(&pairs).condition(condition)?).for_each(|(all, one)| *all = all.and(one));
        }
        // Whether each row of one side has a match on the other.
        let matched = |rows: &Rows, own: &UInt32Array, other: &Rows, others: &UInt32Array| {
            let mut matched = vec![NONE; rows.len()];
            for ((&row, &partner), holds) in own.values().iter().zip(others.values()).zip(&holds) {
                matched[row as usize] =
                    matched[row as usize].or(other.presence[partner as usize].and(*holds));
            }
            matched
        };
        let of_left = matched(&left, &ours, &right, &theirs);
        let of_right = matched(&right, &theirs, &left, &ours);
        let unmatched = |matched: &[Presence]| matched.iter().map(|row| row.negated()).collect_vec();

        let mut parts = match join.join_type {
            LeftSemi => return left.restricted(of_left),
            RightSemi => return right.restricted(of_right),
            LeftAnti => return left.restricted(unmatched(&of_left)),
            RightAnti => return right.restricted(unmatched(&of_right)),
            _ => vec![pairs.restricted(holds.clone())?],
        };
        let all = |rows: &Rows| {
            [UInt32Array::from_iter_values(0..rows.len() as u32), UInt32Array::new_null(rows.len())]
        };
        if matches!(join.join_type, Left | Full) {
            let [own, none] = all(&left);
            parts.push(paired([&own, &none], left.presence.clone())?.restricted(unmatched(&of_left))?);
        }
        if matches!(join.join_type, Right | Full) {
            let [own, none] = all(&right);
            parts.push(paired([&none, &own], right.presence.clone())?.restricted(unmatched(&of_right))?);
        }
        Rows::union(&join.schema, &parts)
    }

    /// The positions of the rows that meet the conditions, on each side.
    async fn pairs(&self, left: &Rows, right: &Rows, conditions: Vec<Expr>) -> Result<[UInt32Array; 2]> {
        let has_key = conditions.iter().any(|condition| {
            matches!(condition, Expr::BinaryExpr(pair) if matches!(pair.op, Operator::Eq | Operator::IsNotDistinctFrom))
        });
        if !has_key && left.len().saturating_mul(right.len()) > MOST_PAIRS {
            return Err(not_carried("a join of so many rows without a key"));
        }
        if conditions.is_empty() {
            let pairs = || (0..left.len() as u32).cartesian_product(0..right.len() as u32);
            return Ok([pairs().map(|pair| pair.0).collect(), pairs().map(|pair| pair.1).collect()]);
        }
        let plan = LogicalPlanBuilder::from(left.clone().numbered_as("__left")?.plan()?)
            .join_on(right.clone().numbered_as("__right")?.plan()?, JoinType::Inner, conditions)?
            .project([col("__left"), col("__right")])?;
        let pairs = self.run(plan.build()?).await?;
        Ok([0, 1].map(|side| pairs.column(side).as_primitive::<UInt32Type>().clone()))
    }
}

impl Rows {
    pub(super) fn union(schema: &datafusion::common::DFSchema, parts: &[Self]) -> Result<Self> {
        let column =
            |index: usize| Values::concat(&parts.iter().map(|part| &part.columns[index]).collect_vec());
        let presence = parts.iter().flat_map(|part| &part.presence).copied().collect();
        Self::new(schema, (0..schema.fields().len()).map(column).try_collect()?, presence)
    }
}
