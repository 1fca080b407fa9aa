//! Links XGBoost, and records where the native libraries are, so that the binary needs no
//! environment variables.

use std::env;
use std::path::PathBuf;

fn folder(variable: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={variable}");
    env::var_os(variable).map(PathBuf::from)
}

fn main() {
    // These folders are compiled into the binary.
    println!("cargo::rerun-if-changed=pipelines\ncargo::rerun-if-changed=sql\ncargo::rerun-if-changed=layouts");
    let (torch, xgboost) = (folder("LIBTORCH").map(|root| root.join("lib")), folder("XGBOOST_LIB_DIR"));
    for folder in torch.iter().chain(&xgboost) {
        println!("cargo::rustc-link-search=native={}", folder.display());
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folder.display());
    }
    println!("cargo::rustc-link-lib=dylib=xgboost");
}
