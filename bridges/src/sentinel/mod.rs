//! Sentinel's rule documents, Java and Go, to our rules and back.
//!
//! Both ways, nothing is lost in silence: a rule that the other side cannot express is listed with the
//! reason, and one that behaves a little differently there says how.

mod export;
mod file;
mod format;
mod import;
mod ratio;

pub use export::{Export, Remark, export};
pub use file::{MAX_FILE_BYTES, RuleFile};
pub use format::{Dialect, Format};
pub use import::{Cause, Import, Imported, LeftOut, Origin, import, is_imported};
