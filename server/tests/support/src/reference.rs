//! Keeps the generated pages of docs/reference current.

use std::path::Path;
use std::{env, fs};

/// Fails if the committed page is not `text`. Under `make reference` it rewrites the page instead.
pub fn check_reference(name: &str, text: &str) {
    let pages = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../docs/reference");
    let path = pages.join(name);
    if env::var_os("ULLAGE_WRITE_REFERENCE").is_some() {
        fs::write(&path, text).expect("the page can be written");
    }
    assert!(
        fs::read_to_string(&path).is_ok_and(|committed| committed == text),
        "docs/reference/{name} is stale; run `make reference`"
    );
}
