//! Puts cubes into the session's catalog, and finds them there. The catalog is their only registry.

use std::sync::Arc;

use datafusion::catalog::{CatalogProviderList, SchemaProvider};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, TableReference, exec_err};
use datafusion::execution::SessionState;
use futures::FutureExt;
use itertools::Itertools;

use super::host::Host;
use super::store::{COMMITS, Over, path_of};
use super::stored_schema::StoredSchema;
use crate::cube::{Cube, CubeTable};
use crate::exec::{block_on, compute, from_numerics};

/// The name under which a cube is to be stored, in the current schema.
#[derive(Debug, Clone)]
pub(crate) struct Destination {
    pub name: String,
    pub replace: bool,
}

impl Destination {
    /// Fails unless the name is free or may be replaced.
    pub async fn check(&self, state: &SessionState) -> Result<()> {
        let host = Host::of(state);
        host.allow("store a cube. Leave out name")?;
        if let Some(stored) = &host.store {
            let (catalog, (kept_catalog, kept_schema)) = (&state.config_options().catalog, &stored.place);
            if (&catalog.default_catalog, &catalog.default_schema) != (kept_catalog, kept_schema) {
                return exec_err!(
                    "the store keeps the cubes of {kept_catalog}.{kept_schema} only. Make that the current schema"
                );
            }
            path_of(&self.name)?;
        }
        self.replaced(self.schema(state)?.as_ref()).await.map(drop)
    }

    /// The cube that has the name now.
    async fn replaced(&self, schema: &dyn SchemaProvider) -> Result<Option<CubeTable>> {
        // A schema may also open files by their names, and those take no name.
        let table = schema.table(&self.name).await?.filter(|_| schema.table_exist(&self.name));
        let Some(table) = table else { return Ok(None) };
        let name = quote_identifier(&self.name);
        match table.downcast_ref::<CubeTable>() {
            Some(cube) if self.replace => Ok(Some(cube.clone())),
            Some(_) => {
                exec_err!("the cube {name} already exists. Add replace => true, or choose another name")
            }
            None => exec_err!("{name} already exists and is not a cube. Choose another name"),
        }
    }

    pub async fn store(&self, state: &SessionState, cube: Arc<Cube>) -> Result<()> {
        self.check(state).await?;
        let stored = Host::of(state).store.clone();
        let schema = match &stored {
            Some(stored) => Arc::clone(&stored.tables),
            None => self.schema(state)?,
        };
        let destination = self.clone();
        commit(cube, stored.is_some(), move |cube, bytes| async move {
            let old = destination.replaced(schema.as_ref()).await?;
            if let Some(stored) = stored {
                let over = if destination.replace { Over::Anything } else { Over::Known };
                stored.store.write(&destination.name, bytes, over).await?;
            }
            match old {
                Some(old) => swap(schema.as_ref(), &old, cube),
                None => register(schema.as_ref(), CubeTable::new(&destination.name, cube)),
            }
        })
        .await
    }

    fn schema(&self, state: &SessionState) -> Result<Arc<dyn SchemaProvider>> {
        state.schema_for_ref(TableReference::bare(self.name.as_str()))
    }
}

impl CubeTable {
    /// Puts `new` in the place of `old`. Gives `false`, and changes nothing, if `old` has been replaced meanwhile.
    pub async fn advance(&self, state: &SessionState, old: Arc<Cube>, new: Arc<Cube>) -> Result<bool> {
        let (table, catalogs, stored) =
            (self.clone(), Arc::clone(state.catalog_list()), Host::of(state).store.clone());
        commit(new, stored.is_some(), move |new, bytes| async move {
            if !Arc::ptr_eq(&table.cube(), &old) {
                return Ok(false);
            }
            let holds = |schema: &dyn SchemaProvider| {
                cube_in(schema, table.name()).filter(|held| held.is_handle_of(&table))
            };
            if let Some(StoredSchema { tables, store, .. }) = stored.as_deref()
                && let Some(held) = holds(tables.as_ref())
            {
                store.write(table.name(), bytes, Over::Known).await?;
                return swap(tables.as_ref(), &held, new).map(|()| true);
            }
            match all_schemas(catalogs.as_ref())
                .into_iter()
                .find_map(|schema| Some((holds(schema.as_ref())?, schema)))
            {
                Some((held, schema)) => swap(schema.as_ref(), &held, new).map(|()| true),
                None => exec_err!("the cube {} has been dropped", table.name()),
            }
        })
        .await
    }
}

/// Makes a change under [`COMMITS`]. Once begun it runs to its end, even if its query is dropped.
/// `change` gets the cube's file if `as_file`.
async fn commit<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
    cube: Arc<Cube>,
    as_file: bool,
    change: impl FnOnce(Arc<Cube>, Vec<u8>) -> F + Send + 'static,
) -> Result<T> {
    compute(move |control| {
        let bytes = if as_file { cube.to_bytes()? } else { vec![] };
        let _commits = COMMITS.lock();
        control.check().map_err(from_numerics)?;
        block_on(change(cube, bytes))
    })
    .await
}

fn swap(schema: &dyn SchemaProvider, table: &CubeTable, cube: Arc<Cube>) -> Result<()> {
    let Some(renewed) = table.swap(cube) else { return Ok(()) };
    schema.deregister_table(table.name())?;
    register(schema, renewed)
}

fn register(schema: &dyn SchemaProvider, table: CubeTable) -> Result<()> {
    schema.register_table(table.name().to_string(), Arc::new(table)).map(drop)
}

fn all_schemas(catalogs: &dyn CatalogProviderList) -> Vec<Arc<dyn SchemaProvider>> {
    let catalogs = catalogs.catalog_names().into_iter().filter_map(|name| catalogs.catalog(&name));
    catalogs
        .flat_map(|catalog| catalog.schema_names().into_iter().filter_map(move |name| catalog.schema(&name)))
        .collect()
}

/// Cubes live in memory, so a table that has to be fetched is not one.
fn cube_in(schema: &dyn SchemaProvider, name: &str) -> Option<CubeTable> {
    schema.table(name).now_or_never()?.ok()??.downcast_ref().cloned()
}

/// Every cube of every schema, in the order of their names.
pub(crate) fn all_cubes(catalogs: &dyn CatalogProviderList) -> Vec<CubeTable> {
    let cubes = |schema: Arc<dyn SchemaProvider>| {
        schema.table_names().into_iter().filter_map(move |name| cube_in(schema.as_ref(), &name))
    };
    all_schemas(catalogs).into_iter().flat_map(cubes).sorted_by(|a, b| a.name().cmp(b.name())).collect()
}
