//! The schema whose cubes a store keeps.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::TableType;

use super::store::{COMMITS, Store, problem};
use crate::cube::{Cube, CubeTable};
use crate::exec::block_on;

/// The host's schema with a store behind it. `DROP TABLE` reaches nothing but a schema.
#[derive(Debug)]
pub(crate) struct StoredSchema {
    pub tables: Arc<dyn SchemaProvider>,
    pub store: Store,
    /// The catalog and the name of this schema.
    pub place: (String, String),
}

impl StoredSchema {
    pub fn new(tables: Arc<dyn SchemaProvider>, store: Store, place: (String, String)) -> Result<Self> {
        if let Some(name) = store.unopened.lock().keys().find(|name| tables.table_exist(name)) {
            return exec_err!(
                "the store has a cube {name}, and a table of that name already exists. Drop the table"
            );
        }
        Ok(Self { tables, store, place })
    }

    fn is_unopened(&self, name: &str) -> bool {
        matches!(self.store.unopened.lock().get(name), Some(Ok(_)))
    }

    /// Moves the cube of this name from the store into `tables`, unless it is there already.
    fn open(&self, name: &str) -> Result<()> {
        let mut unopened = self.store.unopened.lock();
        let Some(file) = unopened.get_mut(name) else { return Ok(()) };
        let cube = file
            .as_ref()
            .map_err(String::clone)
            .and_then(|bytes| Cube::from_bytes(bytes).map_err(|error| problem(name, &error)));
        match cube {
            Ok(cube) => {
                self.tables
                    .register_table(name.to_string(), Arc::new(CubeTable::new(name, Arc::new(cube))))?;
                unopened.remove(name);
                Ok(())
            }
            Err(problem) => {
                *file = Err(problem.clone());
                exec_err!("{problem}")
            }
        }
    }
}

#[async_trait]
impl SchemaProvider for StoredSchema {
    fn owner_name(&self) -> Option<&str> {
        self.tables.owner_name()
    }

    fn table_names(&self) -> Vec<String> {
        let unopened = self.store.unopened.lock();
        let names = unopened.iter().filter(|(_, file)| file.is_ok()).map(|(name, _)| name.clone());
        names.chain(self.tables.table_names()).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.is_unopened(name) || self.tables.table_exist(name)
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        if self.is_unopened(name) { Ok(Some(TableType::Base)) } else { self.tables.table_type(name).await }
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.open(name)?;
        match (self.tables.table(name).await?, self.store.damaged.get(name)) {
            (None, Some(problem)) => exec_err!("{problem}"),
            (table, _) => Ok(table),
        }
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.open(&name)?;
        self.tables.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.open(name)?;
        let _commits = COMMITS.lock();
        if !self.store.damaged.contains_key(name) {
            block_on(self.store.remove(name))?;
        }
        self.tables.deregister_table(name)
    }
}
