//! `datafusion_synopsis._native`: the library's `Session` for Python. `datafusion_synopsis/__init__.py` is its public face.

mod rows;
mod session;
mod work;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{rows::Rows, session::Session, work::Error};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `synopsis` command, and gives its exit status.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| datafusion_synopsis::cli::main(arguments))
    }
}
