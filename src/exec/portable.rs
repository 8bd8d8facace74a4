//! A pass as bytes, so that another process can run it.

use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::AggregateUDF;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pass::{Function, Pass, decode, encode};

/// Starts each of the extension's definitions, followed by the version.
pub(crate) const MARK: &[u8] = b"datafusion-synopsis ";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How one kind of [`Pass`] is written and read.
pub(crate) struct Portable {
    pub name: &'static str,
    pub write: fn(&AggregateUDF) -> Option<Result<Vec<u8>>>,
    pub read: fn(&[u8]) -> Result<AggregateUDF>,
}

impl Portable {
    pub const fn of<F: Pass + DeserializeOwned>() -> Self {
        Self {
            name: F::NAME,
            write: |function| Some(write(function.inner().downcast_ref::<Function<F>>()?.fold.as_ref())),
            read: |bytes| Ok(Function::udaf(read::<F>(bytes)?)),
        }
    }
}

pub(crate) fn write(definition: &impl Serialize) -> Result<Vec<u8>> {
    Ok([MARK, &encode(&(VERSION, definition))?].concat())
}

/// `bytes` start with [`MARK`].
pub(crate) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = &bytes[MARK.len()..];
    // States name no fields, so another version could misread them without noticing.
    let version: String = decode(bytes)?;
    if version != VERSION {
        return exec_err!(
            "the client runs synopsis {version} and the cluster {VERSION}. Use one version for both"
        );
    }
    Ok(decode::<(String, T)>(bytes)?.1)
}
