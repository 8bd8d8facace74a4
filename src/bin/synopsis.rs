//! The `synopsis` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    datafusion_synopsis::cli::main(std::env::args_os()).into()
}
