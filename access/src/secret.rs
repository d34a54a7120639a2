//! Secrets as their owners hold them.

use std::fmt;

use floodwall_model::random_hex;
use serde::Serialize;

/// Text that grants access. It does not show in debug output.
#[derive(Clone, Serialize, utoipa::ToSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    const SHORTEST: usize = 16;

    /// A new secret of 192 random bits.
    pub fn generate() -> Self {
        Self(format!("fw_{}", random_hex::<24>()))
    }

    /// A secret of someone's own choosing. Spaces and line ends around it are no part of it.
    pub fn chosen(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("may hold only ASCII letters, digits and punctuation, since it travels in a header")
        } else if text.len() < Self::SHORTEST {
            Err("must have 16 characters or more")
        } else {
            Ok(Self(text.to_owned()))
        }
    }

    /// The text, to hand to its owner.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
