//! A table's data files, as DataFusion reads them.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::manifest::{DataFile, Table};
use super::store::Store;

/// The name under which a session knows the lake's store.
pub const URL: &str = "lake://lake";

#[derive(Debug)]
pub struct Files {
    /// The schema and the name of the stored table, if these are all its files.
    pub name: Option<(String, String)>,
    schema: SchemaRef,
    files: Vec<PartitionedFile>,
    rows: u64,
}

impl Files {
    pub fn named(store: &Store, schema: &str, name: &str, table: &Table) -> Self {
        Self { name: Some((schema.to_owned(), name.to_owned())), ..Self::new(store, table.schema(), &table.files) }
    }

    /// A file that lacks a column reads as NULL there, and one of a narrower type is cast.
    pub fn new<'a>(store: &Store, schema: SchemaRef, files: impl IntoIterator<Item = &'a DataFile>) -> Self {
        let mut table = Self { name: None, schema, files: Vec::new(), rows: 0 };
        for file in files {
            let mut located = PartitionedFile::new("", file.bytes);
            located.object_meta.location = store.locate(&file.path);
            table.files.push(located);
            table.rows += file.rows;
        }
        table
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source =
            ParquetSource::new(self.schema()).with_table_parquet_options(session.table_options().parquet.clone());
        let statistics = Statistics::new_unknown(&self.schema).with_num_rows(Precision::Exact(self.rows as usize));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::parse(URL)?, Arc::new(source))
            .with_file_group(FileGroup::new(self.files.clone()))
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
