//! Keeps a schema's cubes in an object store or a folder, one file each.
//!
//! Files are read and their checksums checked when the store is opened. A cube is decoded when it is first named. A
//! change reaches the file first and the catalog second, so whatever a query has seen survives a crash.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_err};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use parking_lot::Mutex;

use crate::cube::Cube;

const EXTENSION: &str = ".cube";
/// File systems take names of 255 bytes, so a longer name goes on in a subfolder.
const PART_BYTES: usize = 200;
/// Files are fetched this many at a time, since a remote one is mostly waited for.
const PARALLEL_READS: usize = 16;
const MOST_NAME_BYTES: usize = 1000;

/// Held while a cube's file and its catalog entry change, so that the two always agree. One lock
/// serves the process, because sessions share catalogs in ways that it cannot see.
pub(super) static COMMITS: Mutex<()> = Mutex::new(());

/// A place that keeps cubes across runs. Give it to [`Extension::with_store`](crate::Extension::with_store).
///
/// Several processes may share one. Each sees the others' changes when it next opens the store.
#[derive(Debug)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// Set if the objects are local files, which `object_store` neither flushes to disk nor locks.
    folder: Option<PathBuf>,
    /// What each file was when this process last read or wrote it.
    versions: Mutex<HashMap<String, UpdateVersion>>,
    /// The files of the cubes that have not been named yet, or else why they could not be decoded when they were.
    pub(super) unopened: Mutex<BTreeMap<String, Result<Vec<u8>, String>>>,
    pub(super) damaged: BTreeMap<String, String>,
}

/// What a write may find in its file's place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Over {
    /// What this process last saw there, which may be nothing.
    Known,
    Anything,
}

impl Store {
    /// Reads every cube in an object store. A `PrefixStore` narrows one to a folder.
    ///
    /// The store must support conditional puts, as S3, GCS and Azure do. For local files use [`Self::in_folder`].
    pub async fn open(objects: Arc<dyn ObjectStore>) -> Result<Self> {
        let paths = objects.list(None).map_ok(|file| file.location).try_collect().await?;
        Ok(Self::of_files(objects, paths).await)
    }

    async fn of_files(objects: Arc<dyn ObjectStore>, paths: Vec<Path>) -> Self {
        let (versions, unopened, damaged) = Default::default();
        let mut store = Self { objects, folder: None, versions, unopened, damaged };
        let files = paths.into_iter().filter_map(|path| Some((name_of(&path)?, path)));
        let read = async |(name, path): (String, Path)| (store.read(&name, &path).await, name);
        let files: Vec<_> = stream::iter(files).map(read).buffered(PARALLEL_READS).collect().await;
        for (bytes, name) in files {
            match bytes {
                Ok(bytes) => _ = store.unopened.get_mut().insert(name, Ok(bytes)),
                // Another process has dropped it since the listing.
                Err(DataFusionError::ObjectStore(error))
                    if matches!(*error, object_store::Error::NotFound { .. }) => {}
                Err(error) => _ = store.damaged.insert(name.clone(), problem(&name, &error)),
            }
        }
        store
    }

    /// Reads every cube in a local folder, which is created if need be.
    pub async fn in_folder(folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        let context =
            |error: DataFusionError| error.context(format!("cannot use {} as a store", folder.display()));
        fs::create_dir_all(&folder).map_err(|error| context(error.into()))?;
        let paths = local_files(&folder, "").map_err(|error| context(error.into()))?;
        let store = Self::of_files(Arc::new(LocalFileSystem::new_with_prefix(&folder)?), paths).await;
        Ok(Self { folder: Some(folder.canonicalize()?), ..store })
    }

    /// A message for each file that could not be read. Its name stays taken, and it is never changed.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        self.damaged.values().map(String::as_str)
    }

    async fn read(&self, name: &str, path: &Path) -> Result<Vec<u8>> {
        let file = self.objects.get(path).await?;
        self.versions.lock().insert(name.to_string(), version_of(&file.meta));
        let bytes = file.bytes().await?;
        Cube::verify(&bytes).map(|()| bytes.into())
    }

    /// Writes a cube's file whole or not at all.
    pub(crate) async fn write(&self, name: &str, bytes: Vec<u8>, over: Over) -> Result<()> {
        let path = path_of(name)?;
        let mode = match (over, self.versions.lock().get(name)) {
            (Over::Anything, _) => PutMode::Overwrite,
            (Over::Known, Some(version)) => PutMode::Update(version.clone()),
            (Over::Known, None) => PutMode::Create,
        };
        let written = match &self.folder {
            Some(folder) => self.write_locally(folder, &path, &bytes, mode).await?,
            None => match self.objects.put_opts(&path, bytes.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                    None
                }
                result => Some(result?.into()),
            },
        };
        let Some(version) = written else {
            return exec_err!(
                "another process has changed the cube {name} in the store, so this change was not made. Open \
                 the store again to see that cube, or fit with replace => true"
            );
        };
        self.versions.lock().insert(name.to_string(), version);
        Ok(())
    }

    /// Gives `None` if `mode`'s condition does not hold.
    async fn write_locally(
        &self,
        folder: &std::path::Path,
        path: &Path,
        bytes: &[u8],
        mode: PutMode,
    ) -> Result<Option<UpdateVersion>> {
        let _lock = lock(folder)?;
        let found = match self.objects.head(path).await {
            Err(object_store::Error::NotFound { .. }) => PutMode::Create,
            file => PutMode::Update(version_of(&file?)),
        };
        if mode != PutMode::Overwrite && mode != found {
            return Ok(None);
        }
        // The lock makes one draft enough, so killed processes leave no growing litter.
        let (draft, file) = (folder.join(".draft"), folder.join(path.as_ref()));
        fs::write(&draft, bytes)?;
        File::options().write(true).open(&draft)?.sync_all()?;
        fs::create_dir_all(file.parent().unwrap_or(folder))?;
        fs::rename(&draft, &file)?;
        sync_folders(folder, &file)?;
        Ok(Some(version_of(&self.objects.head(path).await?)))
    }

    pub(crate) fn has_file(&self, name: &str) -> bool {
        self.versions.lock().contains_key(name)
    }

    pub(super) async fn remove(&self, name: &str) -> Result<()> {
        if !self.has_file(name) {
            return Ok(());
        }
        let (path, _lock) = (path_of(name)?, self.folder.as_deref().map(lock).transpose()?);
        match self.objects.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => self.versions.lock().remove(name),
            Err(error) => return Err(error.into()),
        };
        self.folder.iter().try_for_each(|folder| sync_folders(folder, &folder.join(path.as_ref())))
    }
}

pub(super) fn problem(name: &str, error: &DataFusionError) -> String {
    let (cause, path) = (error.message(), path_of(name).unwrap_or_default());
    format!("the cube {name} cannot be opened: {cause}. Its file {path} is left as it is")
}

/// The files in a folder whose paths may be a cube's. `object_store`'s own listing fails at the first odd name.
fn local_files(folder: &std::path::Path, prefix: &str) -> std::io::Result<Vec<Path>> {
    let mut paths = vec![];
    for entry in fs::read_dir(folder.join(prefix))? {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else { continue };
        if !entry.path().is_dir() {
            paths.extend(Path::parse(format!("{prefix}{name}")));
        } else if name.len() == PART_BYTES && prefix.len() < 3 * MOST_NAME_BYTES {
            paths.extend(local_files(folder, &format!("{prefix}{name}/"))?);
        }
    }
    Ok(paths)
}

fn version_of(file: &ObjectMeta) -> UpdateVersion {
    UpdateVersion { e_tag: file.e_tag.clone(), version: file.version.clone() }
}

/// Keeps other processes from changing the folder until the file is dropped, or this process dies.
fn lock(folder: &std::path::Path) -> Result<File> {
    let file = File::create(folder.join(".lock"))?;
    file.lock()?;
    Ok(file)
}

/// Makes a file's arrival or removal durable. Only Unix can open a folder.
fn sync_folders(folder: &std::path::Path, file: &std::path::Path) -> Result<()> {
    for parent in file.ancestors().skip(1).take_while(|parent| cfg!(unix) && parent.starts_with(folder)) {
        File::open(parent)?.sync_all()?;
    }
    Ok(())
}

/// Any byte but a small letter, a digit, `_` and `-` is written `=xx`, so that no name can leave the
/// folder, or meet another on a file system that ignores case.
pub(crate) fn path_of(name: &str) -> Result<Path> {
    if name.len() > MOST_NAME_BYTES {
        return exec_err!("a stored cube's name has at most {MOST_NAME_BYTES} bytes. Choose a shorter one");
    }
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
        _ => format!("={byte:02x}"),
    };
    let escaped: String = name.bytes().map(escape).collect();
    let parts = escaped.as_bytes().chunks(PART_BYTES).map(String::from_utf8_lossy).join("/");
    Ok(Path::parse(parts + EXTENSION)?)
}

fn name_of(path: &Path) -> Option<String> {
    let escaped = path.as_ref().strip_suffix(EXTENSION)?.replace('/', "");
    let mut pieces = escaped.split('=');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, plain) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(plain.bytes());
    }
    String::from_utf8(bytes)
        .ok()
        .filter(|name| !name.is_empty() && path_of(name).is_ok_and(|own| own == *path))
}
