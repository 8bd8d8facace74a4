//! Maximum-entropy estimates from exact margins.

pub(crate) mod local_fit;
pub(crate) mod proxies;
