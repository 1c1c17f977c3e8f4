//! What an export gives.

use serde::Serialize;

#[derive(Serialize)]
pub struct File {
    /// Where the text belongs.
    pub path: &'static str,
    pub text: String,
}
