//! Where a cube came from, and whether that has changed since.

use std::sync::{Arc, Weak};

use arrow::array::Array;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, Volatility};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::freshness::FreshnessHook;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Source {
    /// The table argument of the fit, as SQL.
    pub sql: String,
    /// The column that the fit took weights from.
    pub weight: Option<String>,
    /// A call in SQL that fits the cube again, unless that would lose rows or cannot be said.
    pub call: Option<String>,
    /// The [`plan_hash`] of the table argument.
    pub plan: u64,
    /// Every table that the fit read, as it was then. `None` if a change could go unnoticed.
    pub stamps: Option<Vec<Fingerprint>>,
    /// If the cube stands for the one table that it read, how each of its columns derives from that table's.
    pub definitions: Option<Vec<String>>,
}

impl Source {
    #[expect(dead_code, reason = "format version 2 stores these bytes")]
    pub fn encode(&self) -> Result<Vec<u8>> {
        crate::exec::pass::encode(self)
    }

    #[expect(dead_code, reason = "format version 2 stores these bytes")]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        crate::exec::pass::decode(bytes)
    }

    /// Whether the tables that the fit read are known to be unchanged.
    pub async fn is_fresh(&self, state: &SessionState) -> bool {
        let Some(stamps) = &self.stamps else { return false };
        for stamp in stamps {
            match stamp.table(state).await {
                Some(table) if stamp.matches(table.as_ref(), state).await => {}
                _ => return false,
            }
        }
        true
    }

    /// The stamp of the table that the cube stands for.
    pub fn stands_for(&self) -> Option<&Fingerprint> {
        self.definitions.as_ref().and(self.stamps.as_ref()?.first())
    }
}

/// Changes when a view or a subquery comes to mean something else.
pub(crate) fn plan_hash(plan: &LogicalPlan) -> u64 {
    xxh3_64(plan.display_indent_schema().to_string().as_bytes())
}

/// A table at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// The table's full name, quoted.
    name: String,
    identity: Identity,
    contents: Contents,
}

/// Tells tables apart without reading anything. Two tables over the same files, read the same way, are one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity(u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Contents {
    /// A hash of each file's path, size, modification time and e-tag, in ascending order.
    Files(Vec<u64>),
    /// From the host's [`Freshness`](crate::Freshness).
    Version(String),
    /// Arrays do not outlive the process, so a stored cube has lost track of them.
    Memory(#[serde(skip)] Arrays),
}

/// A `MemTable` has no version, but its arrays are immutable: any change puts new ones in their place.
#[derive(Debug, Clone, Default)]
struct Arrays(Option<Vec<Weak<dyn Array>>>);

impl PartialEq for Arrays {
    fn eq(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.0, &other.0) else { return false };
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.ptr_eq(b))
    }
}

impl Identity {
    pub fn of(name: &TableReference, table: &dyn TableProvider) -> Self {
        let schema = table.schema();
        let columns =
            schema.fields().iter().map(|field| (field.name(), field.data_type().to_string())).collect_vec();
        let place = match table.downcast_ref::<ListingTable>() {
            Some(listing) => {
                let urls = listing.table_paths().iter();
                let urls = urls.map(|url| (url.as_str(), url.get_glob().as_ref().map(ToString::to_string)));
                let format = &listing.options().format;
                // Parquet's options only tune the reading. Those of text formats decide what is read.
                let options = (format.get_ext() != "parquet").then_some(format);
                format!("{:?} {options:?}", urls.collect_vec())
            }
            None => name.table().to_string(),
        };
        Self(xxh3_64(format!("{columns:?} {place}").as_bytes()))
    }

    pub fn of_scan(scan: &TableScan) -> Option<Self> {
        Some(Self::of(&scan.table_name, source_as_provider(&scan.source).ok()?.as_ref()))
    }
}

impl Fingerprint {
    /// Stamps every table that `plan` reads, unless its result can change in some other way.
    pub async fn all(plan: &LogicalPlan, state: &SessionState) -> Result<Option<Vec<Self>>> {
        let (mut scans, mut checkable) = (vec![], true);
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                scans.push((scan.table_name.clone(), source_as_provider(&scan.source)?));
            }
            node.apply_expressions(|expr| {
                checkable &= is_immutable(expr)?;
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        // All are stamped regardless, because that also renews their file listings.
        let mut stamps = vec![];
        for (name, table) in scans {
            stamps.push(Self::new(&name, table.as_ref(), state).await?);
        }
        Ok(stamps.into_iter().collect::<Option<_>>().filter(|_| checkable))
    }

    async fn new(
        name: &TableReference,
        table: &dyn TableProvider,
        state: &SessionState,
    ) -> Result<Option<Self>> {
        let Some(contents) = Contents::of(table, state).await? else { return Ok(None) };
        let catalog = &state.config_options().catalog;
        let full =
            TableReference::from(name.clone().resolve(&catalog.default_catalog, &catalog.default_schema));
        Ok(Some(Self { name: full.to_quoted_string(), identity: Identity::of(name, table), contents }))
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    async fn table(&self, state: &SessionState) -> Option<Arc<dyn TableProvider>> {
        let name = TableReference::parse_str(&self.name);
        state.schema_for_ref(name.clone()).ok()?.table(name.table()).await.ok()?
    }

    /// If the one table of `plan` has gained files since it was stamped `then` and is otherwise unchanged,
    /// a session in which it has those files only.
    ///
    /// The session's own listing cache does the hiding, so that the table still derives its partition
    /// columns and reads its files as it always does.
    pub async fn showing_only_files_since(
        &self,
        then: &Self,
        plan: &LogicalPlan,
        state: &SessionState,
    ) -> Result<Option<SessionState>> {
        let mut leaf = plan;
        while let Some(input) = leaf.inputs().pop() {
            leaf = input;
        }
        let (Contents::Files(old), Contents::Files(all), LogicalPlan::TableScan(scan)) =
            (&then.contents, &self.contents, leaf)
        else {
            return Ok(None);
        };
        let provider = source_as_provider(&scan.source)?;
        let only_gained =
            self.identity == then.identity && old.iter().all(|file| all.binary_search(file).is_ok());
        let Some(table) = provider.downcast_ref::<ListingTable>().filter(|_| only_gained) else {
            return Ok(None);
        };
        let [url] = table.table_paths().as_slice() else { return Ok(None) };

        let mut files = list_files(table, state).await?;
        files.retain(|file| old.binary_search(&file_hash(file, state)).is_err());
        let caches = CacheManagerConfig::default().with_list_files_cache_limit(usize::MAX);
        let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env())
            .with_cache_manager(caches)
            .build_arc()?;
        let Some(cache) = runtime.cache_manager.get_list_files_cache() else { return Ok(None) };
        cache.put(&listing_key(url), files.into());
        Ok(Some(SessionStateBuilder::new_from_existing(state.clone()).with_runtime_env(runtime).build()))
    }

    /// Whether `table` is what was stamped. A table that cannot be looked at is not.
    pub async fn matches(&self, table: &dyn TableProvider, state: &SessionState) -> bool {
        self.identity == Identity::of(&TableReference::parse_str(&self.name), table)
            && Contents::of(table, state).await.is_ok_and(|now| now.as_ref() == Some(&self.contents))
    }
}

impl Contents {
    async fn of(table: &dyn TableProvider, state: &SessionState) -> Result<Option<Self>> {
        if let Some(FreshnessHook(Some(freshness))) = state.config().get_extension().as_deref()
            && let Some(version) = freshness.version(table).await?
        {
            return Ok(Some(Self::Version(version)));
        }
        if let Some(listing) = table.downcast_ref::<ListingTable>() {
            let files = list_files(listing, state).await?;
            return Ok(Some(Self::Files(files.iter().map(|file| file_hash(file, state)).sorted().collect())));
        }
        let Some(memory) = table.downcast_ref::<MemTable>() else { return Ok(None) };
        let mut arrays = vec![];
        for partition in &memory.batches {
            let batches = partition.read().await;
            let filled = batches.iter().filter(|batch| batch.num_rows() > 0);
            arrays.extend(filled.flat_map(|batch| batch.columns()).map(Arc::downgrade));
        }
        Ok(Some(Self::Memory(Arrays(Some(arrays)))))
    }
}

/// The table's files as they are now. DataFusion's cached listing, which never expires, is renewed too.
async fn list_files(table: &ListingTable, state: &SessionState) -> Result<Vec<ObjectMeta>> {
    let mut files = vec![];
    for url in table.table_paths() {
        if let Some(cache) = state.runtime_env().cache_manager.get_list_files_cache() {
            cache.remove(&listing_key(url));
        }
        let store = state.runtime_env().object_store(url)?;
        let listing = url.list_all_files(state, store.as_ref(), &table.options().file_extension).await?;
        files.extend(listing.try_collect::<Vec<_>>().await?);
    }
    Ok(files)
}

fn listing_key(url: &ListingTableUrl) -> TableScopedPath {
    TableScopedPath { table: url.get_table_ref().clone(), path: url.prefix().clone() }
}

fn file_hash(file: &ObjectMeta, state: &SessionState) -> u64 {
    let ObjectMeta { location, last_modified, size, e_tag, version } = file;
    // A CSV table that does not say whether it has a header follows the session.
    let has_header = state.config_options().catalog.has_header;
    xxh3_64(format!("{location} {last_modified:?} {size} {e_tag:?} {version:?} {has_header}").as_bytes())
}

/// Whether the expression gives the same for the same row at any time.
fn is_immutable(expr: &Expr) -> Result<bool> {
    let changes = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
        Expr::HigherOrderFunction(call) => call.func.signature().volatility != Volatility::Immutable,
        other => matches!(other, Expr::ScalarVariable(..) | Expr::Placeholder(_)),
    };
    Ok(!expr.exists(|expr| Ok(changes(expr)))?)
}
