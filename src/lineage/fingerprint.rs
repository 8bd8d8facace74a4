//! A table's contents at one moment, in a few bytes.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::array::Array;
use datafusion::catalog::MemTable;
use datafusion::common::{Result, TableReference};
use datafusion::execution::SessionState;
use itertools::Itertools;
use object_store::ObjectMeta;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::digest::Digest;
use super::files::{self, File};
use super::freshness::FreshnessHook;
use super::identity::{Identity, ScannedTable, reading};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// The table's full name, quoted.
    pub(super) name: String,
    pub(super) identity: Identity,
    pub(super) contents: Contents,
    /// The size of its files.
    pub(super) bytes: u64,
    #[serde(skip)]
    pub(super) confirmed: Arc<Mutex<Option<Confirmed>>>,
}

/// When a table was last found unchanged, and its [`files::local_tree`] then.
type Confirmed = (Instant, Option<u64>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Contents {
    /// A change would go unnoticed.
    Unknown,
    /// Each file's digest in ascending order, and the [`files::local_tree`] if all are local.
    Files(Vec<Digest>, Option<u64>),
    /// From the host's [`Freshness`](super::Freshness).
    Version(String),
    /// A `MemTable` has no version, but its arrays are immutable: any change puts new ones in their place. They do
    /// not outlive the process, so a stored cube has lost track of them.
    Memory(#[serde(skip)] Option<Vec<Weak<dyn Array>>>),
    /// From a file of format version 1: each file's [`v1_hash`], in ascending order.
    V1Files(Vec<u64>),
}

impl Contents {
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Files(ours, _), Self::Files(theirs, _)) => ours == theirs,
            (Self::Version(ours), Self::Version(theirs)) => ours == theirs,
            (Self::Memory(Some(ours)), Self::Memory(Some(theirs))) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.ptr_eq(b))
            }
            _ => false,
        }
    }
}

/// A table as it is now.
struct Snapshot {
    contents: Contents,
    files: Vec<File>,
}

impl Snapshot {
    async fn new(table: &ScannedTable, state: &SessionState) -> Result<Self> {
        let without_files = |contents| Ok(Self { contents, files: vec![] });
        if let Some(FreshnessHook(Some(hook))) = state.config().get_extension().as_deref()
            && let Some(version) = hook.version(table.provider.as_ref()).await?
        {
            return without_files(Contents::Version(version));
        }
        if let Some(listing) = table.files() {
            // Taken first, so that a change in between makes it differ from every later one.
            let tree = files::local_tree(listing);
            let files = files::list(listing, state).await?;
            let tree = tree.filter(|_| files.iter().all(|file| file.is_local));
            let contents = match reading(listing.options().format.as_ref(), state.config_options()) {
                Some(_) => Contents::Files(files.iter().map(|file| file.digest).sorted().collect(), tree),
                None => Contents::Unknown,
            };
            return Ok(Self { contents, files });
        }
        let Some(memory) = table.provider.downcast_ref::<MemTable>() else {
            return without_files(Contents::Unknown);
        };
        let mut arrays = vec![];
        for partition in &memory.batches {
            let batches = partition.read().await;
            let filled = batches.iter().filter(|batch| batch.num_rows() > 0);
            arrays.extend(filled.flat_map(|batch| batch.columns()).map(Arc::downgrade));
        }
        without_files(Contents::Memory(Some(arrays)))
    }
}

/// The tables that one statement has looked at, so that many cubes of a table cost one listing.
pub(crate) struct Snapshots<'a> {
    pub(super) state: &'a SessionState,
    /// How long a table that was found unchanged is taken to stay so.
    staleness: Duration,
    trees: Vec<(Option<Digest>, Option<u64>)>,
    tables: Vec<(ScannedTable, Snapshot)>,
}

impl<'a> Snapshots<'a> {
    pub fn new(state: &'a SessionState, staleness: Duration) -> Self {
        Self { state, staleness, trees: vec![], tables: vec![] }
    }

    fn tree(&mut self, table: &ScannedTable) -> Option<u64> {
        if let Some((_, tree)) = self.trees.iter().find(|(known, _)| *known == table.digest) {
            return *tree;
        }
        let tree = files::local_tree(table.files()?);
        self.trees.push((table.digest, tree));
        tree
    }

    async fn of(&mut self, table: &ScannedTable) -> Result<&Snapshot> {
        let known = self.tables.iter().position(|(known, _)| Arc::ptr_eq(&known.provider, &table.provider));
        if known.is_none() {
            self.tables.push((table.clone(), Snapshot::new(table, self.state).await?));
        }
        Ok(&self.tables[known.unwrap_or(self.tables.len() - 1)].1)
    }
}

impl Fingerprint {
    /// Also makes sure that the next scan reads the files as they are now.
    pub async fn new(table: &ScannedTable, state: &SessionState) -> Result<Self> {
        let Snapshot { contents, files } = Snapshot::new(table, state).await?;
        table.files().inspect(|listing| files::forget(files.iter(), listing, state));
        let (digest, contents) =
            table.digest.map_or((Digest::of(()), Contents::Unknown), |own| (own, contents));
        let name = table.name.to_quoted_string();
        Ok(Self {
            name,
            identity: Identity::Tree(digest),
            contents,
            bytes: files.iter().map(|file| file.meta.size).sum(),
            confirmed: Arc::default(),
        })
    }

    pub fn is_of(&self, table: &ScannedTable) -> bool {
        self.identity.names(table.digest, Some(table))
    }

    /// Whether both are of one table with the same contents.
    pub fn is_same(&self, other: &Self) -> bool {
        self.identity == other.identity && self.contents.is_same(&other.contents)
    }

    /// The table that has this one's name now.
    pub(super) async fn look_up(&self, state: &SessionState) -> Option<ScannedTable> {
        let name = TableReference::parse_str(&self.name);
        let provider = state.schema_for_ref(name.clone()).ok()?.table(name.table()).await.ok()??;
        Some(ScannedTable::new(&name, provider, state.config_options()))
    }

    /// Whether `table` still has these contents. One that cannot be looked at does not.
    pub(super) async fn holds(&self, table: &ScannedTable, snapshots: &mut Snapshots<'_>) -> bool {
        let (asked, state, confirmed) = (Instant::now(), snapshots.state, *self.confirmed.lock());
        let is_cheap_to_check = matches!(self.contents, Contents::Memory(_));
        if !is_cheap_to_check
            && confirmed.is_some_and(|(then, _)| asked.duration_since(then) < snapshots.staleness)
        {
            return true;
        }
        let fitted_tree = if let Contents::Files(_, tree) = self.contents { tree } else { None };
        if let Some(tree) = confirmed.and_then(|(_, tree)| tree).or(fitted_tree)
            && snapshots.tree(table) == Some(tree)
        {
            *self.confirmed.lock() = Some((asked, Some(tree)));
            return true;
        }
        let Ok(now) = snapshots.of(table).await else { return false };
        let holds = match &self.contents {
            Contents::V1Files(then) => {
                now.files.iter().map(|file| v1_hash(&file.meta, state)).sorted().eq(then.clone())
            }
            then => then.is_same(&now.contents),
        };
        if let (Contents::Files(then, _), Some(listing)) = (&self.contents, table.files()) {
            let changed = now.files.iter().filter(|file| then.binary_search(&file.digest).is_err());
            files::forget(changed, listing, state);
        }
        let tree = if let Contents::Files(_, tree) = now.contents { tree } else { None };
        *self.confirmed.lock() = holds.then_some((asked, tree));
        holds
    }

    /// If `table`, whose fingerprint this is, has only gained files since it was `then`, a session in which it has
    /// those files alone.
    pub async fn showing_only_files_since(
        &self,
        then: &Self,
        table: &ScannedTable,
        state: &SessionState,
    ) -> Result<Option<SessionState>> {
        let (Contents::Files(old, _), Contents::Files(all, _), Some(listing)) =
            (&then.contents, &self.contents, table.files())
        else {
            return Ok(None);
        };
        let only_gained =
            self.identity == then.identity && old.iter().all(|file| all.binary_search(file).is_ok());
        let ([url], true) = (listing.table_paths().as_slice(), only_gained) else { return Ok(None) };
        let files = files::list(listing, state).await?.into_iter();
        let added = files.filter(|file| old.binary_search(&file.digest).is_err());
        files::showing_only(added.map(|file| file.meta).collect(), url, state)
    }
}

/// Frozen, as format version 1 had it.
fn v1_hash(file: &ObjectMeta, state: &SessionState) -> u64 {
    let ObjectMeta { location, last_modified, size, e_tag, version } = file;
    let has_header = state.config_options().catalog.has_header;
    xxh3_64(format!("{location} {last_modified:?} {size} {e_tag:?} {version:?} {has_header}").as_bytes())
}
