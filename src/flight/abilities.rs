//! What the server tells tools of its SQL and its types. JDBC's `DatabaseMetaData` throws on any key that is missing.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{
    CommandGetSqlInfo, CommandGetXdbcTypeInfo, Nullable, Searchable, SqlInfo, SqlNullOrdering,
    SqlSupportedCaseSensitivity, SqlSupportedTransaction, XdbcDataType,
};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::{ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_TABLE_ALIAS};
use itertools::Itertools;

use crate::catalog::Host;

pub(super) fn sql_info(command: CommandGetSqlInfo, state: &SessionState) -> Result<RecordBatch> {
    use SqlInfo::*;

    let mut info = SqlInfoDataBuilder::new();
    for (name, text) in [
        (FlightSqlServerName, env!("CARGO_PKG_NAME")),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, ""),
        (SqlCatalogTerm, "catalog"),
        (SqlSchemaTerm, "schema"),
        (SqlProcedureTerm, "procedure"),
    ] {
        info.append(name, text);
    }

    let read_only = Host::of(state).read_only;
    info.append(FlightSqlServerReadOnly, read_only);
    for name in
        [FlightSqlServerBulkIngestion, SqlDdlCatalog, SqlDdlSchema, SqlDdlTable, SqlBatchUpdatesSupported]
    {
        info.append(name, !read_only);
    }
    for supported in [
        FlightSqlServerSql,
        SqlAllTablesAreSelectable,
        SqlCatalogAtStart,
        SqlCorrelatedSubqueriesSupported,
        SqlNullPlusNullIsNull,
        SqlSupportsColumnAliasing,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsNonNullableColumns,
        SqlSupportsOrderByUnrelated,
        SqlSupportsTableCorrelationNames,
    ] {
        info.append(supported, true);
    }
    for unsupported in [
        FlightSqlServerCancel,
        FlightSqlServerIngestTransactionsSupported,
        FlightSqlServerSubstrait,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlLocatorsUpdateCopy,
        SqlMaxRowSizeIncludesBlobs,
        SqlNamedParametersSupported,
        SqlSavepointsSupported,
        SqlSelectForUpdateSupported,
        SqlStoredFunctionsUsingCallSyntaxSupported,
        SqlStoredProceduresSupported,
        SqlSupportsDifferentTableCorrelationNames,
        SqlSupportsIntegrityEnhancementFacility,
        // DataFusion takes no escape character but the backslash.
        SqlSupportsLikeEscapeClause,
        SqlTransactionsSupported,
    ] {
        info.append(unsupported, false);
    }

    // A mask has a bit for each value of an enum in FlightSql.proto, the first value's being the lowest.
    for (name, value) in [
        (FlightSqlServerTransaction, SqlSupportedTransaction::None as i32),
        (SqlNullOrdering, self::SqlNullOrdering::SqlNullsSortedHigh as i32),
        (SqlIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityLowercase as i32),
        // The enum has no value for names that keep their case.
        (SqlQuotedIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityUnknown as i32),
        (SqlSupportedGroupBy, 0b11),         // On any column, selected or not.
        (SqlSupportedGrammar, 0b11),         // ODBC's minimum and core.
        (SqlAnsi92SupportedLevel, 0b1),      // Entry level.
        (SqlOuterJoinsSupportLevel, 0b110),  // Limited and full.
        (SqlSchemasSupportedActions, 0),     // No procedures, indexes or privileges.
        (SqlCatalogsSupportedActions, 0),    // The same.
        (SqlSupportedPositionedCommands, 0), // No cursors.
        (SqlSupportedSubqueries, 0b1111),    // In comparisons, EXISTS, IN and quantifiers.
        (SqlSupportedUnions, 0b11),          // With and without ALL.
        (SqlSupportedTransactionsIsolationLevels, 0b1), // None.
        (SqlSupportedResultSetTypes, 0b10),  // Forward only.
        (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
        (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10), // Read only.
        (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
        (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
    ] {
        info.append(name, value);
    }
    // The limits on lengths and counts, where 0 is none, and then the default isolation level, where 0 is none too.
    for name in SqlMaxBinaryLiteralLength as u32..=SqlDefaultTransactionIsolation as u32 {
        if name != SqlMaxRowSizeIncludesBlobs as u32 {
            let most = if name == SqlMaxStatementLength as u32 { super::statement::MAX_SQL_BYTES } else { 0 };
            info.append(name, most as i64);
        }
    }
    // There is CAST, but no CONVERT.
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());

    let keywords = ALL_KEYWORDS
        .iter()
        .zip(ALL_KEYWORDS_INDEX)
        .filter(|(_, word)| RESERVED_FOR_TABLE_ALIAS.contains(word));
    info.append(SqlKeywords, keywords.map(|(text, _)| text.to_string()).collect_vec());
    let mut functions = state.scalar_functions().iter().into_group_map_by(|(_, function)| {
        match function.documentation().map(|page| page.doc_section.label) {
            Some("Math Functions") => SqlNumericFunctions,
            Some("String Functions" | "Regular Expression Functions") => SqlStringFunctions,
            Some("Time and Date Functions") => SqlDatetimeFunctions,
            _ => SqlSystemFunctions,
        }
    });
    for kind in [SqlNumericFunctions, SqlStringFunctions, SqlDatetimeFunctions, SqlSystemFunctions] {
        let names = functions.remove(&kind).into_iter().flatten().map(|(name, _)| name.clone());
        info.append(kind, names.sorted().collect_vec());
    }
    command.into_builder(&info.build()?).build()
}

pub(super) fn type_info(command: CommandGetXdbcTypeInfo) -> Result<RecordBatch> {
    use XdbcDataType::*;

    let mut types = XdbcTypeInfoDataBuilder::new();
    // Each type's name, kind, decimal digits and the start of its literals.
    for (name, kind, digits, prefix) in [
        ("BOOLEAN", XdbcBit, None, None),
        ("TINYINT", XdbcTinyint, Some(3), None),
        ("SMALLINT", XdbcSmallint, Some(5), None),
        ("INTEGER", XdbcInteger, Some(10), None),
        ("BIGINT", XdbcBigint, Some(19), None),
        ("REAL", XdbcReal, Some(7), None),
        ("DOUBLE", XdbcDouble, Some(15), None),
        ("DECIMAL", XdbcDecimal, Some(38), None),
        ("VARCHAR", XdbcVarchar, None, Some("'")),
        ("BYTEA", XdbcVarbinary, None, Some("X'")),
        ("DATE", XdbcDate, None, Some("DATE '")),
        ("TIME", XdbcTime, None, Some("TIME '")),
        ("TIMESTAMP", XdbcTimestamp, None, Some("TIMESTAMP '")),
        ("INTERVAL", XdbcInterval, None, Some("INTERVAL '")),
    ] {
        let (is_decimal, is_text) = (kind == XdbcDecimal, kind == XdbcVarchar);
        types.append(XdbcTypeInfo {
            type_name: name.to_string(),
            data_type: kind,
            sql_data_type: kind,
            column_size: digits,
            num_prec_radix: digits.and(Some(10)),
            unsigned_attribute: digits.and(Some(false)),
            literal_prefix: prefix.map(str::to_string),
            literal_suffix: prefix.map(|_| "'".to_string()),
            create_params: is_decimal.then(|| vec!["precision".to_string(), "scale".to_string()]),
            minimum_scale: is_decimal.then_some(0),
            maximum_scale: digits.filter(|_| is_decimal),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: is_text,
            searchable: if is_text { Searchable::Full } else { Searchable::Basic },
            ..XdbcTypeInfo::default()
        });
    }
    command.into_builder(&types.build()?).build()
}
