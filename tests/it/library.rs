//! The Rust API.

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext, col};
use datafusion_synopsis::options::{Components, NmfOptions, Regions, SquashOptions};
use datafusion_synopsis::{Cube, CubeColumns, Extension, Method, SquashColumns, squash};

use crate::common::{error_of, numbers, run, session, texts};

const ROWS: &str = "SELECT value % 2 AS a, value % 4 AS b, value % 4 * 10 AS x FROM range(400)";

#[tokio::test]
async fn a_cube_fitted_in_rust_serves_other_contexts() {
    let columns =
        CubeColumns { dimensions: vec!["a".into(), "b".into()], measures: vec!["x".into()], weight: None };
    let method = Method::Nmf(NmfOptions { components: Components::Fixed(2), ..NmfOptions::default() });
    let cube = Cube::fit(SessionContext::new().sql(ROWS).await.unwrap(), &columns, method).await.unwrap();

    let built = Extension::new().build(SessionStateBuilder::new_with_default_features()).unwrap();
    let (first, second) = (SessionContext::new_with_state(built), session());
    cube.store(&first, "c", false).await.unwrap();
    assert!(cube.store(&first, "c", false).await.is_err());
    let bytes = Cube::named(&first, "c").await.unwrap().to_bytes().unwrap();
    Cube::from_bytes(&bytes).unwrap().store(&second, "c", false).await.unwrap();
    for ctx in [first, second] {
        assert_eq!(
            numbers(&ctx, "SELECT count(*), sum(x) FROM c WHERE a = 1 AND b > 1").await,
            [[100.0, 3000.0]]
        );
    }
}

#[tokio::test]
async fn a_data_frame_squashes_to_the_papers_two_points() {
    let table = SessionContext::new().sql("SELECT unnest([-3, -1, 1, 3]) AS x").await.unwrap();
    let options = SquashOptions { points: Some(2), regions: Regions::None, ..SquashOptions::new(3) };
    let points = squash(table, SquashColumns::default(), options).unwrap().sort_by(vec![col("x")]).unwrap();
    assert_eq!(texts(&points.collect().await.unwrap()), [["-2.236068", "2"], ["2.236068", "2"]]);
}

#[tokio::test]
async fn a_fit_takes_its_memory_from_the_pool_and_gives_it_back() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(20 << 20, 1.0).build_arc().unwrap();
    let ctx =
        SessionContext::new_with_config_rt(SessionConfig::new().with_target_partitions(1), runtime.clone());
    datafusion_synopsis::register(&ctx).unwrap();
    let table = |rows: usize| {
        format!(
            "(SELECT value % 997 AS a, value * value % 1009 AS b, value % 211 AS c FROM range({rows})), [a, b, c]"
        )
    };
    for call in [
        format!("nmf_fit({}, 1)", table(500_000)),
        format!("nmf_fit({}, 500)", table(5000)),
        format!("loglinear_fit({}, 'a*b, b*c, a*c')", table(40_000)),
    ] {
        let error = error_of(&ctx, &format!("SELECT count(*) FROM {call}")).await;
        assert!(error.contains("Resources exhausted"), "{call}: {error}");
    }
    run(&ctx, &format!("SELECT count(*) FROM nmf_fit({}, 2)", table(5000))).await;
    assert_eq!(runtime.memory_pool.reserved(), 0);
}
