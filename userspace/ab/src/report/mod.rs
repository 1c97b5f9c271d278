//! A report's words and tables, and their rendering as text and as a page.

pub mod document;
mod html;
mod plots;
pub mod svg;
mod tables;
mod text;
mod tuning;
pub mod words;

pub use html::html;
pub use text::text;
