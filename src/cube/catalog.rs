//! Puts cubes into the session's catalog, and finds them there. The catalog is their only registry.

use std::sync::Arc;

use datafusion::catalog::{CatalogProviderList, SchemaProvider};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, TableReference, exec_err};
use futures::FutureExt;
use itertools::Itertools;

use super::{Cube, CubeTable};
use crate::host::Host;
use crate::session::Caller;

/// The name under which a fit is to be stored, in the current schema.
#[derive(Debug, Clone)]
pub(crate) struct Destination {
    pub name: String,
    pub replace: bool,
}

impl Destination {
    /// Fails unless the name is free or may be replaced. Gives the cube to be replaced.
    pub async fn check(&self, caller: &Caller) -> Result<Option<CubeTable>> {
        Host::of(caller.state()).allow("store a cube. Leave out name")?;
        let Some(table) = self.schema(caller)?.table(&self.name).await? else { return Ok(None) };
        let name = quote_identifier(&self.name);
        match table.downcast_ref::<CubeTable>() {
            Some(cube) if self.replace => Ok(Some(cube.clone())),
            Some(_) => {
                exec_err!("the cube {name} already exists. Add replace => true, or choose another name")
            }
            None => exec_err!("{name} already exists and is not a cube. Choose another name"),
        }
    }

    pub async fn store(&self, caller: &Caller, cube: Arc<Cube>) -> Result<()> {
        let schema = self.schema(caller)?;
        let table = match self.check(caller).await? {
            None => CubeTable::new(&self.name, cube),
            Some(old) => {
                let Some(new) = old.swap(cube) else { return Ok(()) };
                schema.deregister_table(&self.name)?;
                new
            }
        };
        schema.register_table(self.name.clone(), Arc::new(table))?;
        Ok(())
    }

    fn schema(&self, caller: &Caller) -> Result<Arc<dyn SchemaProvider>> {
        caller.state().schema_for_ref(TableReference::bare(self.name.as_str()))
    }
}

/// Every cube of every schema, in the order of their names.
pub(crate) fn all_cubes(catalogs: &dyn CatalogProviderList) -> Vec<CubeTable> {
    let catalogs = catalogs.catalog_names().into_iter().filter_map(|name| catalogs.catalog(&name));
    let schemas = catalogs
        .flat_map(|catalog| catalog.schema_names().into_iter().filter_map(move |name| catalog.schema(&name)));
    let cubes = schemas.flat_map(|schema| {
        schema.table_names().into_iter().filter_map(move |name| {
            // Cubes live in memory, so a table that has to be fetched is not one.
            let table = schema.table(&name).now_or_never()?.ok()??;
            table.downcast_ref::<CubeTable>().cloned()
        })
    });
    cubes.sorted_by(|a, b| a.name().cmp(b.name())).collect()
}
