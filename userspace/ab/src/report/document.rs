//! The shell of a page that has no scripts and nothing to fetch.

use std::fmt::Display;

use super::svg::escape;

/// `title` is text. `style` adds to the common style sheet, and `body` is HTML.
pub fn document(title: &str, style: &str, body: &str) -> String {
    let (title, common) = (escape(title), include_str!("page.css"));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{common}{style}</style>
</head>
<body>
<h1>{title}</h1>
{body}</body>
</html>
"#
    )
}

/// Each entry has the class that colours its swatch, and its HTML.
pub fn legend(entries: impl Iterator<Item = (impl Display, String)>) -> String {
    let items = entries.map(|(class, html)| format!(r#"<li><i class="{class}"></i>{html}</li>"#));
    format!(r#"<ul class="legend">{}</ul>"#, String::from_iter(items))
}
