//! Draws SQL over the tables of the differential test. `{t}` stands for the table or its cube.
//!
//! It leaves out three things for which DataFusion's own answer on the table is wrong, and the cube's is right:
//!
//! - A value that folds to a constant, `NOT IN` a subquery with a NULL. DataFusion forgets the NULL.
//! - Sorting by a constant key of `ROLLUP` or `CUBE`. It forgets that the key may be NULL.
//! - Grouping by a float and by a function of it. It drops the function, though that may tell -0 from 0.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub struct Statement {
    pub sql: String,
    /// The aggregate in it, by itself.
    pub aggregate: String,
    /// The value of `$1`, if the statement is to be prepared.
    pub parameter: Option<i64>,
}

/// What each `<name>` in a template may become. The first `leaves` choices have no recursion.
struct Rule {
    name: &'static str,
    leaves: usize,
    choices: &'static [&'static str],
}

const RULES: &[Rule] = &[
    Rule { name: "n", leaves: 5, choices: &["0", "1", "2", "3", "-1"] },
    Rule {
        name: "compare",
        leaves: 7,
        choices: &["=", "<>", "<", ">=", ">", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    },
    Rule {
        name: "int",
        leaves: 5,
        choices: &[
            "a",
            "a",
            "b",
            "b",
            "CAST(date_part('month', day) AS BIGINT)",
            "(<int> + <int>)",
            "(<int> - (<int> - <n>))",
            "(<int> * <n>)",
            "(<int> % 2)",
            "coalesce(<int>, <n>)",
            "nullif(<int>, <n>)",
            "abs(<int>)",
            "CASE WHEN <bool> THEN <int> ELSE <n> END",
            "CASE WHEN b <> 0 THEN 6 / b END",
            "length(<text>)",
        ],
    },
    Rule {
        name: "float",
        leaves: 2,
        choices: &["f", "f", "(-<float>)", "(<float> * <int>)", "round(<float>)", "(1.0 / <float>)"],
    },
    Rule {
        name: "text",
        leaves: 2,
        choices: &[
            "s",
            "CAST(s AS VARCHAR)",
            "upper(<text>)",
            "CAST(<float> AS VARCHAR)",
            "(<text> || <int>)",
        ],
    },
    Rule {
        name: "bool",
        leaves: 9,
        choices: &[
            "flag",
            "flag IS TRUE",
            "(a <compare> <n>)",
            "(b <compare> <n>)",
            "s IN ('s0', 's2')",
            "(f <compare> 0)",
            "f IN (0, 1.5, 7, 8, 9)",
            "day >= DATE '2001-01-15'",
            "(rate <compare> 1.25)",
            "(<int> <compare> <int>)",
            "(<int> BETWEEN <n> AND 2)",
            "(at <compare> TIMESTAMP '2001-01-09 12:00:00')",
            "(size <compare> 2.5)",
            "extract(dow FROM at) IN (0, 6)",
            "size BETWEEN <n> AND 7.25",
            "CAST(at AS DATE) = DATE '2001-01-03'",
            "(<int> IS NULL)",
            "isnan(<float>)",
            "(<text> LIKE '%1%')",
            "(NOT <bool>)",
            "(<bool> AND <bool>)",
            "(<bool> OR <bool>)",
            "((<bool>) IS NOT FALSE)",
            "<int> NOT IN (1, NULL)",
        ],
    },
    Rule {
        name: "key",
        leaves: 7,
        choices: &[
            "a",
            "b",
            "s",
            "flag",
            "f",
            "day",
            "rate",
            "<int>",
            "<text>",
            "<float>",
            "<bool>",
            "date_trunc('month', day)",
            "date_trunc('week', at)",
            "floor(size / 5)",
        ],
    },
    Rule {
        name: "value",
        leaves: 6,
        choices: &[
            "m",
            "m",
            "x",
            "x",
            "price",
            "rate",
            "<int>",
            "<float>",
            "(<value> * <int>)",
            "(<value> + <int>)",
            "(<n> - <value>)",
            "(<value> + <value>)",
            "(x / <int>)",
            "(x * <float>)",
            "(price * rate)",
            "coalesce(<value>, <n>)",
            "(-<value>)",
            "CASE WHEN <bool> THEN <value> END",
            "CASE WHEN <bool> THEN <value> ELSE 0.5 END",
            "CAST(<value> AS DOUBLE)",
            "CAST(m AS TINYINT)",
            "CAST(<value> AS DECIMAL(20, 4))",
            "abs(m)",
            "size",
            "unfitted",
        ],
    },
    Rule {
        name: "call",
        leaves: 0,
        choices: &[
            "count(*)",
            "count(<value>)",
            "sum(<value>)",
            "sum(<value>)",
            "sum(<value>)",
            "avg(<value>)",
            "avg(<value>)",
            "count(DISTINCT <key>)",
            "min(<int>)",
            "max(<text>)",
            "bool_or(<bool>)",
            "min(x)",
            "max(price)",
            "stddev(<value>)",
            "var_pop(m)",
            "median(<int>)",
            "median(rate)",
            "percentile_cont(<int>, 0.3)",
            "covar_pop(a, b)",
        ],
    },
    Rule { name: "aggregate", leaves: 0, choices: &["<call>", "<call>", "<call> FILTER (WHERE <bool>)"] },
    Rule {
        name: "where",
        leaves: 0,
        choices: &[
            "true",
            "<bool>",
            "<bool>",
            "<bool>",
            "<bool> AND <bool>",
            "<bool> AND <bool>",
            "a IN (SELECT k FROM l)",
            "(<int> + b) NOT IN (SELECT k FROM l WHERE w > 1)",
            "EXISTS (SELECT 1 FROM l AS e WHERE e.k = a + <n>)",
            "(<bool> OR a IN (SELECT k FROM l))",
            "b < (SELECT max(h) FROM u)",
        ],
    },
    Rule {
        name: "facts",
        leaves: 0,
        choices: &[
            "{t}",
            "{t}",
            "{t}",
            "{t}",
            "view_of_{t}",
            "(SELECT {t}.* FROM {t} JOIN d ON b = id WHERE label <> 'one')",
            "(SELECT * FROM {t} WHERE <bool>)",
            "(SELECT * REPLACE (<int> AS a) FROM {t})",
            "(SELECT * REPLACE (<n> AS a, <value> AS m) FROM {t})",
        ],
    },
    Rule {
        name: "join",
        leaves: 0,
        choices: &[
            "<facts> AS q JOIN l ON a = k",
            "l JOIN <facts> AS q ON k = a",
            "<facts> AS q LEFT JOIN l ON a = k",
            "l RIGHT JOIN <facts> AS q ON <int> = k AND w > 0",
            "l LEFT JOIN <facts> AS q ON a = k",
            "<facts> AS q FULL JOIN l ON a = k",
            "<facts> AS q CROSS JOIN l",
            "<facts> AS q JOIN l ON one = <n>",
            "<facts> AS q JOIN l ON a IS NOT DISTINCT FROM k",
            "<facts> AS q JOIN l ON a < k",
            "<facts> AS q JOIN l ON (a = k AND <bool>) OR (a = k AND w > 1)",
            "<facts> AS q JOIN (SELECT * FROM d) AS e ON b = e.id JOIN l ON a = k",
            "<facts> AS q JOIN (SELECT l.* FROM u JOIN l USING (g) WHERE h > 0) AS r ON a = k",
            "<facts> AS q LEFT JOIN (SELECT k, g, w, 1 AS one FROM l WHERE w > 1) AS r ON a = k",
        ],
    },
    Rule {
        name: "looked_up",
        leaves: 0,
        choices: &["sum(w * <value>)", "count(w)", "count(DISTINCT one)", "sum(one)", "min(g)"],
    },
    Rule {
        name: "above",
        leaves: 0,
        choices: &[
            "#",
            "#",
            "#",
            "SELECT * FROM (#) WHERE n > 20",
            "SELECT * FROM (#) ORDER BY n DESC, k0, k1 LIMIT 3",
            "SELECT * FROM (#) ORDER BY k0 NULLS FIRST, k1, n LIMIT 4 OFFSET 1",
            "SELECT k0, v0, n * 1.0 / sum(n) OVER (), rank() OVER (ORDER BY n) FROM (#)",
            "SELECT k0, k1, n - lag(n) OVER (ORDER BY k0, k1, n) FROM (#)",
            "SELECT count(*), sum(n), max(n), count(v0) FROM (#)",
            "SELECT k0, avg(n) FROM (#) GROUP BY k0",
            "SELECT DISTINCT k0 FROM (#)",
            "SELECT n, count(*) FROM (#) GROUP BY n",
            "SELECT k0, n FROM (#) UNION ALL SELECT NULL, count(*) FROM {t}",
            "SELECT n FROM (#) UNION SELECT h FROM u",
            "SELECT k0, n * 100.0 / (SELECT count(*) FROM {t} WHERE <bool>) FROM (#)",
            "WITH w AS (#) SELECT w.k0, w.n - p.n FROM w LEFT JOIN w AS p ON w.k0 = p.k0 AND w.n > p.n",
            "SELECT h, k0, n FROM u FULL JOIN (#) AS r ON h = n % 3",
            "SELECT h FROM u WHERE h IN (SELECT n FROM (#))",
            "SELECT k, (SELECT sum(m) FROM {t} WHERE <int> = k) FROM l",
            "SELECT DISTINCT <key> AS k0, <key> AS k1 FROM <facts>",
        ],
    },
];

pub struct Generator(StdRng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// Replaces each `<name>` by one of its rule's choices, nested at most `depth` deep.
    fn expand(&mut self, template: &str, depth: u32) -> String {
        let next = RULES.iter().filter_map(|rule| Some((template.find(&format!("<{}>", rule.name))?, rule)));
        let Some((at, rule)) = next.min_by_key(|(at, _)| *at) else { return template.to_string() };
        let is_leaf = rule.leaves > 0 && (depth == 0 || self.0.random_bool(0.35));
        let choice = rule.choices[..if is_leaf { rule.leaves } else { rule.choices.len() }]
            .choose(&mut self.0)
            .unwrap();
        let inner = self.expand(choice, depth - u32::from(rule.leaves > 0 && depth > 0));
        format!("{}{inner}{}", &template[..at], self.expand(&template[at + rule.name.len() + 2..], depth))
    }

    pub fn statement(&mut self) -> Statement {
        let (joins, parameter) =
            (self.0.random_bool(0.35), self.0.random_bool(0.2).then(|| self.0.random_range(0..3)));
        let keys = (0..self.0.random_range(0..3)).map(|_| match joins && self.0.random_bool(0.4) {
            true => "g".to_string(),
            false => self.expand("<key>", 2),
        });
        let mut keys = keys.collect_vec().into_iter().unique().collect_vec();
        if keys.iter().any(|key| key == "f") {
            keys.retain(|key| key == "f" || !key.split(|c: char| !c.is_alphabetic()).contains(&"f"));
        }
        let grouping = match *["", "", "", "ROLLUP", "CUBE"].choose(&mut self.0).unwrap() {
            _ if keys.is_empty() => String::new(),
            sets if !sets.is_empty() && keys.iter().all(|key| !key.contains(['(', ' '])) => {
                format!("GROUP BY {sets} ({})", keys.join(", "))
            }
            _ => format!("GROUP BY {}", (1..=keys.len()).join(", ")),
        };
        let keys = (0..2)
            .map(|index| format!("{} AS k{index}", keys.get(index).map_or("0", String::as_str)))
            .join(", ");
        let second = if joins && self.0.random_bool(0.5) { "<looked_up>" } else { "<aggregate>" };
        let query = format!(
            "SELECT {keys}, count(*) AS n, <aggregate> AS v0, {second} AS v1 FROM {} WHERE <where> {} {grouping} {}",
            if joins { "<join>" } else { "<facts> AS q" },
            if parameter.is_some() { "AND (a <> $1 OR a IS NULL)" } else { "" },
            if self.0.random_bool(0.15) { "HAVING count(*) > 5" } else { "" },
        );
        let (query, mut above) = (self.expand(&query, 2), self.expand("<above>", 1));
        if grouping.contains('(') && query.contains("REPLACE") && above.contains("ORDER BY") {
            above = "#".to_string();
        }
        Statement {
            parameter: parameter.filter(|_| above.contains('#')),
            sql: above.replace('#', &query),
            aggregate: query,
        }
    }
}
