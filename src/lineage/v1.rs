//! A source as format version 1 stored it.

#[expect(dead_code, reason = "the reader of version 1 takes this")]
pub(crate) type Source = super::Source;
