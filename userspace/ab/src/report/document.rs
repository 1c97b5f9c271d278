//! The shell of a page that has no scripts and nothing to fetch.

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
