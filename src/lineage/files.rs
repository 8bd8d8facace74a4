//! What a table's files are at this moment, whatever DataFusion has cached of them.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use datafusion::common::Result;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::local::LocalFileSystem;

use super::digest::Digest;

#[derive(Debug, Clone)]
pub(super) struct File {
    pub meta: ObjectMeta,
    /// Changes whenever the file does.
    pub digest: Digest,
    /// Whether the file was found on this machine's disk.
    pub is_local: bool,
}

/// Lists the table's files. DataFusion's cached listing, which never expires, is renewed too.
pub(super) async fn list(table: &ListingTable, state: &SessionState) -> Result<Vec<File>> {
    let mut files = vec![];
    for url in table.table_paths() {
        if let Some(cache) = state.runtime_env().cache_manager.get_list_files_cache() {
            cache.remove(&listing_key(url));
        }
        let store = state.runtime_env().object_store(url)?;
        let listing = url.list_all_files(state, store.as_ref(), &table.options().file_extension).await?;
        let describe = |meta: ObjectMeta| {
            let on_disk = local_path(url, &meta.location).and_then(|path| fs::metadata(path).ok());
            let stamp = on_disk.filter(|file| file.len() == meta.size).as_ref().and_then(stamp);
            let modified = meta.last_modified.timestamp_micros();
            let digest =
                Digest::of((meta.location.as_ref(), modified, meta.size, &meta.e_tag, &meta.version, stamp));
            File { meta, digest, is_local: stamp.is_some() }
        };
        files.extend(listing.map_ok(describe).try_collect::<Vec<_>>().await?);
    }
    Ok(files)
}

/// Drops what DataFusion has cached of these files. It trusts that while a file's size and modification time stay.
pub(super) fn forget<'a>(files: impl Iterator<Item = &'a File>, table: &ListingTable, state: &SessionState) {
    let caches = &state.runtime_env().cache_manager;
    let (footers, statistics) = (caches.get_file_metadata_cache(), caches.get_file_statistic_cache());
    for File { meta, .. } in files.filter(|file| file.is_local) {
        footers.remove(&meta.location);
        for (statistics, url) in
            statistics.iter().flat_map(|all| table.table_paths().iter().map(move |url| (all, url)))
        {
            statistics
                .remove(&TableScopedPath { table: url.get_table_ref().clone(), path: meta.location.clone() });
        }
    }
}

/// One digest of all that lies under a local table's paths. It takes a tenth of the time of a listing, and while it
/// stays the same so does the listing.
pub(super) fn local_tree(table: &ListingTable) -> Option<u64> {
    fn walk(path: &Path, file: &Metadata) -> io::Result<u64> {
        if !file.is_dir() {
            let stamp = stamp(file).ok_or(io::ErrorKind::Unsupported)?;
            return Ok(Digest::of((path.as_os_str().as_encoded_bytes(), stamp)).bits());
        }
        fs::read_dir(path)?.try_fold(0_u64, |sum, entry| {
            let (path, file) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            let file = if file.is_symlink() { fs::metadata(&path)? } else { file };
            Ok(sum.wrapping_add(walk(&path, &file)?))
        })
    }
    table.table_paths().iter().try_fold(0_u64, |sum, url| {
        let path = local_path(url, url.prefix())?;
        Some(sum.wrapping_add(walk(&path, &fs::metadata(&path).ok()?).ok()?))
    })
}

fn local_path(url: &ListingTableUrl, location: &object_store::path::Path) -> Option<PathBuf> {
    (url.scheme() == "file").then(|| LocalFileSystem::new().path_to_filesystem(location).ok())?
}

/// A program can set a file's modification time back, but not the time at which its inode changed.
#[cfg(unix)]
fn stamp(file: &Metadata) -> Option<[i64; 4]> {
    use std::os::unix::fs::MetadataExt;
    Some([file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()])
}

#[cfg(not(unix))]
fn stamp(_: &Metadata) -> Option<[i64; 4]> {
    None
}

/// A session in which the table at `url` has these files only.
///
/// The session's own listing cache does the hiding, so that the table still derives its partition columns and
/// reads its files as it always does.
pub(super) fn showing_only(
    files: Vec<ObjectMeta>,
    url: &ListingTableUrl,
    state: &SessionState,
) -> Result<Option<SessionState>> {
    let caches = CacheManagerConfig::default().with_list_files_cache_limit(usize::MAX);
    let runtime =
        RuntimeEnvBuilder::from_runtime_env(state.runtime_env()).with_cache_manager(caches).build_arc()?;
    let Some(cache) = runtime.cache_manager.get_list_files_cache() else { return Ok(None) };
    cache.put(&listing_key(url), files.into());
    Ok(Some(SessionStateBuilder::new_from_existing(state.clone()).with_runtime_env(runtime).build()))
}

fn listing_key(url: &ListingTableUrl) -> TableScopedPath {
    TableScopedPath { table: url.get_table_ref().clone(), path: url.prefix().clone() }
}
