//! Compiles the calls into libtorch that `tch` does not bind.

use std::env;
use std::path::Path;

const SOURCES: [&str; 2] = ["src/backend/gradients.cpp", "src/backend/tensors.cpp"];

fn main() {
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    if env::var_os("CARGO_CFG_FL_LIBTORCH").is_none() {
        return;
    }
    // torch-sys reads the same variables, and says where the library is, except on Windows.
    let beside_library = || Some(Path::new(&variable("DEP_TCH_LIBTORCH_LIB")?).join(".."));
    let given = variable("LIBTORCH_INCLUDE").map(Into::into);
    let root = (given.or_else(beside_library)).or_else(|| variable("LIBTORCH").map(Into::into));
    let abi = variable("LIBTORCH_CXX11_ABI").unwrap_or("1".into());
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .warnings(false)
        .include(
            root.expect("LIBTORCH names libtorch's folder")
                .join("include"),
        )
        .define("_GLIBCXX_USE_CXX11_ABI", &*abi)
        .define("GLOG_USE_GLOG_EXPORT", None)
        .files(SOURCES)
        .compile("fl_libtorch");
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}
