//! Seeded random queries on cubes, checked against plain DataFusion over `cube_cells` or the table.

use std::collections::BTreeMap;

use datafusion::prelude::SessionContext;
use datafusion_synopsis::Cube;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::common::{run, session, texts};

/// Ways to make a member out of the small number `#`, four dimensions to a cube.
const TYPES: [[&str; 4]; 6] = [
    ["CAST(# AS INT)", "arrow_cast('m' || #, 'Utf8')", "# % 2 = 0", "CAST(# AS DOUBLE) / 4"],
    [
        "arrow_cast('a long member name ' || #, 'Utf8View')",
        "arrow_cast('m' || #, 'LargeUtf8')",
        "arrow_cast('m' || #, 'Dictionary(Int32, Utf8)')",
        "arrow_cast(#, 'UInt8')",
    ],
    [
        "CAST(CAST(# AS INT) AS DATE)",
        "arrow_cast(# * 1000000000, 'Timestamp(Nanosecond, Some(\"+02:00\"))')",
        "arrow_cast(# * 1000, 'Time64(Microsecond)')",
        "arrow_cast(#, 'Duration(Second)')",
    ],
    [
        "CAST(# * 1.25 AS DECIMAL(10, 2))",
        "arrow_cast(#, 'Decimal256(50, 3)')",
        "CAST(# AS REAL)",
        "arrow_cast('b' || #, 'Binary')",
    ],
    [
        "make_array(#, 1)",
        "named_struct('a', #, 'b', 'x')",
        "arrow_cast(arrow_cast('b' || #, 'Binary'), 'FixedSizeBinary(2)')",
        "arrow_cast(arrow_cast(#, 'Duration(Second)'), 'Interval(MonthDayNano)')",
    ],
    [
        "CAST(# AS BIGINT) - 2",
        "arrow_cast('b' || #, 'BinaryView')",
        "arrow_cast(# * 86400000, 'Date64')",
        "CAST(# AS SMALLINT)",
    ],
];
const MEMBERS: u32 = 4;
const QUERIES_PER_CUBE: usize = 50;

/// A table `t` of four related dimensions with NULLs and two measures, and a table `lookup` on `d0`.
async fn session_with_table(types: &[&str; 4]) -> SessionContext {
    let ctx = session();
    let dimension = |(d, member): (usize, &&str)| {
        let number = format!("((noise / {} + kind * {d}) % 7 % 5)", 7_u32.pow(d as u32));
        format!("CASE WHEN {number} < {MEMBERS} THEN {} END AS d{d}", member.replace('#', &number))
    };
    let dimensions = types.iter().enumerate().map(dimension).join(", ");
    let rows = "SELECT value * value * 7919 % 10007 % (300 + value % 3 * 1000) AS noise, value % 3 AS kind FROM range(900)";
    let measures =
        "noise % 11 - 3 * kind AS x, CASE WHEN noise % 4 > 0 THEN CAST(noise AS DOUBLE) / 8 END AS y";
    run(&ctx, &format!("CREATE TABLE t AS SELECT {dimensions}, {measures} FROM ({rows})")).await;
    let key = types[0].replace('#', "(value % 3)");
    run(&ctx, &format!("CREATE TABLE lookup AS SELECT {key} AS key, value % 2 AS parent FROM range(4)"))
        .await;
    ctx
}

struct Generator<'a> {
    rng: StdRng,
    types: &'a [&'a str; 4],
}

/// A query's clauses, which read a table called `c`.
struct Query {
    keys: Vec<String>,
    joins: &'static str,
    filter: String,
    group_by: String,
    condition: String,
}

impl Generator<'_> {
    fn comparison(&mut self) -> String {
        let d = self.rng.random_range(0..4);
        let [a, b] = [(); 2].map(|()| {
            format!("({})", self.types[d].replace('#', &format!("({})", self.rng.random_range(0..MEMBERS))))
        });
        match self.rng.random_range(0..6) {
            0 => format!("d{d} = {a}"),
            1 => format!("d{d} <> {a}"),
            2 => format!("d{d} >= {a}"),
            3 => format!("(d{d} = {a} OR d{d} = {b})"),
            4 => format!("d{d} IS DISTINCT FROM {a}"),
            _ => format!("d{d} IS NULL"),
        }
    }

    fn predicate(&mut self, depth: u32) -> String {
        match self.rng.random_range(0..2 + 3 * depth.min(1)) {
            0 | 1 => format!("({})", self.comparison()),
            2 => format!("({} AND {})", self.predicate(depth - 1), self.predicate(depth - 1)),
            3 => format!("({} OR {})", self.predicate(depth - 1), self.predicate(depth - 1)),
            _ => format!("(NOT {})", self.predicate(depth - 1)),
        }
    }

    fn query(&mut self) -> Query {
        let joins = *["", "", "", "", "JOIN lookup ON d0 = key", "LEFT JOIN lookup ON d0 = key"]
            .choose(&mut self.rng)
            .unwrap();
        let count = self.rng.random_range(0..4);
        let key = |_| match self.rng.random_range(0..6) {
            0 => self.predicate(1),
            1 if !joins.is_empty() => "parent".to_string(),
            _ => format!("d{}", self.rng.random_range(0..4)),
        };
        let mut keys = (0..count).map(key).unique().collect_vec();
        let list = keys.join(", ");
        let plain = keys.iter().all(|key| !key.starts_with('('));
        let group_by = match self.rng.random_range(0..6) {
            _ if keys.is_empty() => String::new(),
            kind @ (0 | 1) if plain => {
                keys.push(format!("grouping({list})"));
                format!("GROUP BY {} ({list})", ["ROLLUP", "CUBE"][kind])
            }
            _ => format!("GROUP BY {list}"),
        };
        let filter = (0..self.rng.random_range(0..3)).map(|_| self.predicate(1)).join(" AND ");
        let filter = if filter.is_empty() { filter } else { format!("WHERE {filter}") };
        let condition = if self.rng.random_bool(0.4) { self.predicate(1) } else { String::new() };
        Query { keys, joins, filter, group_by, condition }
    }
}

impl Query {
    fn sql(&self, table: &str, aggregates: [&str; 5]) -> String {
        let keys = self.keys.iter().enumerate().map(|(index, key)| format!("{key} AS k{index}"));
        let [facts, filtered, picked, y_count, y_sum] = aggregates;
        let Self { joins, filter, group_by, condition, .. } = self;
        let (filtered, picked) = match condition.as_str() {
            "" => (filtered.to_string(), format!("sum({picked})")),
            _ => (
                format!("{filtered} FILTER (WHERE {condition})"),
                format!("sum(CASE WHEN {condition} THEN {picked} END)"),
            ),
        };
        let aggregates = [facts, &filtered, &picked, y_count, y_sum].into_iter().enumerate();
        let columns =
            keys.chain(aggregates.map(|(index, aggregate)| format!("{aggregate} AS a{index}"))).join(", ");
        format!("SELECT {columns} FROM {table} AS c {joins} {filter} {group_by}")
    }

    fn on_facts(&self, table: &str) -> String {
        self.sql(table, ["count(*)", "count(*)", "x", "count(y)", "sum(y)"])
    }

    fn on_cells(&self) -> String {
        let cells = "cube_cells(cube, measures => [x, y])";
        self.sql(
            cells,
            ["sum(estimate)", "sum(estimate)", "x_sum", "least(sum(y_count), sum(estimate))", "sum(y_sum)"],
        )
    }

    /// Each group's aggregates.
    async fn groups(&self, ctx: &SessionContext, sql: &str) -> BTreeMap<Vec<String>, Vec<Option<f64>>> {
        let rows = texts(&run(ctx, sql).await);
        let group = |row: &Vec<String>| {
            let (key, values) = row.split_at(self.keys.len());
            (key.to_vec(), values.iter().map(|value| value.parse().ok()).collect())
        };
        let groups: BTreeMap<_, _> = rows.iter().map(group).collect();
        assert_eq!(groups.len(), rows.len(), "{sql}\nrepeats a group");
        groups
    }
}

/// Fits `cube` with `call`, in which `…` stands for the common arguments, and compares random queries on it
/// with the same over `reference`.
async fn check(call: &str, reference: fn(&Query) -> String) {
    for (seed, types) in TYPES.iter().enumerate() {
        let ctx = session_with_table(types).await;
        let call = call.replace('…', "t, [d0, d1, d2, d3], measures => [x, y], name => 'cube'");
        run(&ctx, &format!("SELECT count(*) FROM {call}")).await;
        // The queries then also show that every type of member survives the cube's file.
        let file = Cube::named(&ctx, "cube").await.unwrap().to_bytes().unwrap();
        Cube::from_bytes(&file).unwrap().store(&ctx, "cube", true).await.unwrap();
        let mut generator = Generator { rng: StdRng::seed_from_u64(seed as u64), types };
        for _ in 0..QUERIES_PER_CUBE {
            let query = generator.query();
            let sql = query.on_facts("cube");
            // A cube's own scan always fails, so any answer comes from the rule.
            let mut answer = query.groups(&ctx, &sql).await;
            for (key, expected) in query.groups(&ctx, &reference(&query)).await {
                let expected = expected.iter().map(|value| value.unwrap_or(0.0)).collect_vec();
                match answer.remove(&key) {
                    Some(found) => {
                        assert!(agrees(&found, &expected), "{sql}\n{key:?}: {found:?}, not {expected:?}")
                    }
                    None => assert!(expected[0] < 0.5 + SLACK, "{sql}\nlacks {key:?}: {expected:?}"),
                }
            }
            assert!(answer.is_empty(), "{sql}\ninvents {answer:?}");

            let (on_cube, on_table) =
                (ctx.sql(&sql).await.unwrap(), ctx.sql(&query.on_facts("t")).await.unwrap());
            let (on_cube, on_table) = (on_cube.create_physical_plan().await.unwrap(), on_table.schema());
            let types = |schema: &arrow::datatypes::Schema| {
                schema.fields().iter().map(|f| f.data_type().clone()).collect_vec()
            };
            assert_eq!(types(&on_cube.schema()), types(on_table.as_arrow()), "{sql}");
        }
    }
}

/// Float rounding, and the six decimals of the results' text.
const SLACK: f64 = 1e-4;

/// Integers are rounded, and a sum is NULL where its count rounds to 0.
fn agrees(found: &[Option<f64>], expected: &[f64]) -> bool {
    let near = |column: usize, within: f64| {
        found[column].is_some_and(|x| (x - expected[column]).abs() <= within + SLACK)
    };
    let unless_empty = |sum: usize, count: usize, within| {
        near(sum, within) || found[sum].is_none() && found[count] == Some(0.0)
    };
    near(0, 0.5) && near(1, 0.5) && unless_empty(2, 1, 0.5) && near(3, 0.5) && unless_empty(4, 3, 0.0)
}

#[tokio::test]
async fn an_nmf_cube_agrees_with_its_cells() {
    check("nmf_fit(…, M => 4)", Query::on_cells).await;
}

#[tokio::test]
async fn a_decomposable_cube_agrees_with_its_cells() {
    check("loglinear_fit(…, formula => 'd0*d1, d1*d2*d3')", Query::on_cells).await;
}

#[tokio::test]
async fn a_cube_fitted_by_ipf_agrees_with_its_cells() {
    check("loglinear_fit(…, formula => 'd0*d1, d1*d2, d2*d3, d3*d0')", Query::on_cells).await;
}

#[tokio::test]
async fn a_saturated_cube_equals_its_table() {
    check("loglinear_fit(…, formula => 'd0*d1*d2*d3')", |query| query.on_facts("t")).await;
}
