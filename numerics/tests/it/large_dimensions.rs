//! Cubes with a dimension of very many members, whose margins with the others are out of reach.

use std::ops::Range;

use itertools::{Itertools, izip};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::fit::{Goal, Limits};
use synopsis_numerics::{Axis, Cells, Control, Estimator, Request, Synopsis};

use crate::budget::{bytes, fit, update};
use crate::codec::{open, save};
use crate::coverage::{Aggregate, assess, workload};

const PRODUCTS: u32 = 12_000;
const KINDS: u32 = 6;
const SHOPS: u32 = 60;

/// Scattered, so that the order of members gives nothing away.
fn kind(product: u32) -> u32 {
    (product.wrapping_mul(2_654_435_761) >> 8) % KINDS
}

/// Product, shop, day and, if it is `shown`, the product's kind. A kind sells in a third of the shops.
/// The price is the product's own plus the shop's, and is NULL on day 0.
fn sales(products: Range<u32>, shown: bool) -> Cells {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(products.end.into());
    let sale = |_| {
        let product = products.start + (rng.random::<f64>().powi(2) * products.len() as f64) as u32;
        [
            product,
            (10 * kind(product) + rng.random_range(0..20)) % SHOPS,
            rng.random_range(0..20),
            kind(product),
        ]
    };
    let rows = (0..25 * products.len()).map(sale).collect_vec();
    let price = |&[product, shop, day, _]: &[u32; 4]| {
        if day == 0 { (0.0, 0.0) } else { (1.0, f64::from(product % 50 + shop)) }
    };
    let (width, (count, sum)) = (3 + usize::from(shown), rows.iter().map(price).unzip());
    let mut cells = Cells {
        shape: [products.end, SHOPS, 20, KINDS][..width].iter().map(|&members| members as usize).collect(),
        codes: (0..width).map(|d| rows.iter().map(|row| row[d]).collect()).collect(),
        facts: vec![1.0; rows.len()],
        values: vec![],
    };
    cells.push_measure(0, count, sum);
    cells.merged()
}

/// Checks the shops' sales of each kind among some products, as a join to a table of products would ask for them.
/// Independence puts two thirds of those in the wrong shops.
fn assert_kinds_have_their_shops(cube: &Synopsis, cells: &Cells, products: Range<u32>) {
    let class = |product| if products.contains(&product) { kind(product) } else { Axis::EXCLUDED };
    let class_of = (0..cells.shape[0] as u32).map(class).collect();
    let axes = vec![Axis { dimension: 0, class_of, classes: KINDS as usize }, Axis::whole(1, SHOPS as usize)];
    let request = Request { axes, measures: vec![0], extremes: vec![], floor: 0.0 };
    assert!(!cube.is_exact(&request));
    let (estimated, exact) =
        (cube.marginal(&request, &Control::default()).unwrap(), cells.marginal(&request));
    let row = |kind: u32, shop: u32| {
        izip!(&estimated.codes[0], &estimated.codes[1]).position(|at| at == (&kind, &shop))
    };
    let (mut misplaced, mut mispriced) = (0.0, 0.0);
    for (at, (&kind, &shop)) in izip!(&exact.codes[0], &exact.codes[1]).enumerate() {
        let row = row(kind, shop).expect("no observed group is impossible");

        misplaced += (estimated.facts[row] - exact.facts[at]).abs() / exact.total();
        mispriced +=
            (estimated.sum(0)[row] / estimated.count(0)[row] * exact.count(0)[at] - exact.sum(0)[at]).abs()
                / exact.magnitude(0);
    }
    let model = &cube.fit().description;
    assert!(misplaced < 0.08 && mispriced < 0.04, "{model}: {misplaced} and {mispriced}");
}

#[test]
fn clusters_find_the_hidden_kinds_of_products() {
    let cells = sales(0..PRODUCTS, false);
    let cube = fit(&cells, Goal::Spare(40_000), &[]).unwrap();
    assert!(cube.fit().description.contains("clusters of d0"), "{}", cube.fit().description);
    assert!(bytes(&cube) <= bytes(&fit(&cells, Goal::Spare(0), &[]).unwrap()) + 40_000);
    assert_kinds_have_their_shops(&cube, &cells, 0..PRODUCTS / 2);
    let (expected, total) = (cube.expected(&cells.codes, &Control::default()).unwrap(), cells.total());
    let log_likelihood: f64 = izip!(&cells.facts, expected).map(|(x, e)| x * (e / total).ln()).sum();
    assert!((log_likelihood / cube.fit().log_likelihood - 1.0).abs() < 1e-3);

    let opened = open(&save(&cube)).unwrap();
    let mut queries = workload(&cells, 60, 1);
    // Products by shop or day would take most of the test's time.
    queries.retain(|query| query.request.combinations() <= f64::from(PRODUCTS));
    assert!(queries.iter().all(|query| opened.marginal(&query.request, &Control::default())
        == cube.marginal(&query.request, &Control::default())));
    for report in Aggregate::all(1).map(|aggregate| assess(&cube, &queries, aggregate)) {
        assert!(report.by_group > 0.93, "{report:?}");
    }
}

#[test]
fn new_products_join_the_clusters() {
    let (cells, added) = (sales(0..PRODUCTS, false), sales(PRODUCTS..3 * PRODUCTS, false));
    let cube = fit(&cells, Goal::Spare(40_000), &[]).unwrap();
    let updated = update(&cube, &added, Limits::default(), &Control::default()).unwrap();
    assert_eq!(updated.fit().description, cube.fit().description);
    assert_kinds_have_their_shops(&updated, &added, PRODUCTS..2 * PRODUCTS);
    assert_kinds_have_their_shops(&updated, &Cells { shape: added.shape, ..cells }, 0..PRODUCTS / 2);
}

#[test]
fn a_product_takes_after_its_parent_in_a_hierarchy() {
    let cells = sales(0..PRODUCTS, true);
    let cube = fit(&cells, Goal::Spare(2000), &[&[0, 3]]).unwrap();
    assert_eq!(cube.kind(), "margins");
    assert_kinds_have_their_shops(&cube, &cells, 0..PRODUCTS / 2);
}

#[test]
fn clusters_reach_an_error_with_no_other_margin() {
    let cells = sales(0..PRODUCTS, false).margin(&[0, 1]);
    let cube = fit(&Cells { values: vec![], ..cells.clone() }, Goal::Error(0.5), &[]).unwrap();
    assert!(cube.fit().description.ends_with("clusters of d0; d0, d1"), "{}", cube.fit().description);
    // Knowing the kind leaves a third of the shops.
    let gain = (cube.fit().log_likelihood / cells.total())
        - [0, 1].map(|d| cells.margin(&[d]).saturated_log_likelihood() / cells.total()).iter().sum::<f64>();
    assert!(gain > 0.8 * 3_f64.ln(), "{gain}");
}

#[test]
fn clusters_are_the_same_on_any_number_of_threads() {
    let cells = Cells { values: vec![], ..sales(0..PRODUCTS, false) };
    let file = |threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let cube = pool.install(|| fit(&cells, Goal::Spare(16_000), &[])).unwrap();
        assert_eq!(cube.kind(), "nmf");
        save(&cube)
    };
    assert!([1, 3].map(file).iter().all_equal());
}
