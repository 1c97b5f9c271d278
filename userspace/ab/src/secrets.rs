//! Hiding the passwords and tokens in any text that is shown.

use std::ops::Range;

/// The word after one of these is a credential, at least from its colon on.
const INTRODUCERS: [&str; 5] = ["Bearer", "bearer", "Basic", "-u", "--user"];

/// Masks a URL's password and the values in its query, and the credentials of a call to curl.
/// Quotes and their escapes are left as they are, so JSON stays JSON.
pub fn mask(text: &str) -> String {
    let mut previous = "";
    let ends_word = |c: char| c.is_whitespace() || c == '"' || c == '`';
    let words = text.split_inclusive(ends_word).map(|piece| {
        let word = piece.trim_end_matches(|c| ends_word(c) || "\\'),;:.".contains(c));
        let mut hidden = vec![false; piece.len()];
        for range in secrets(previous, word) {
            hidden[range].fill(true);
        }
        if !word.is_empty() {
            previous = word;
        }
        let shown = piece.char_indices().map(move |(at, c)| match hidden[at] {
            false => &piece[at..at + c.len_utf8()],
            true if at > 0 && hidden[at - 1] => "",
            true => "***",
        });
        shown.collect::<String>()
    });
    words.collect()
}

fn secrets(previous: &str, word: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if let Some(start) = word.find("://").map(|at| at + 3) {
        let rest = &word[start..];
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        // What is no port may be a password with a slash in it.
        let has_port = authority
            .rsplit_once(':')
            .is_none_or(|(_, port)| port.parse::<u16>().is_ok());
        if let Some(at) = if has_port { authority } else { rest }.rfind('@') {
            let user = rest[..at].find(':').map_or(0, |colon| colon + 1);
            found.push(start + user..start + at);
        }
    }
    let is_path = word.trim_start_matches(['(', '\'']).starts_with('/') && !word.contains("://");
    if let Some(query) = word
        .find('?')
        .filter(|&at| word[..at].contains('/') && !is_path)
    {
        let mut start = query + 1;
        for field in word[start..].split('&') {
            let name = field.find('=').map_or(0, |equals| equals + 1);
            found.push(start + name..start + field.len());
            start += field.len() + 1;
        }
    }
    if INTRODUCERS.contains(&previous) {
        let token = (!previous.starts_with('-')).then_some(0);
        found.extend(
            token
                .or(word.find(':').map(|colon| colon + 1))
                .map(|from| from..word.len()),
        );
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        for (text, want) in [
            (
                "at http://bob:p@ss@h:80/m: refused",
                "at http://bob:***@h:80/m: refused",
            ),
            ("https://t0ken@h/m", "https://***@h/m"),
            ("http://bob:a/b@h/m", "http://bob:***@h/m"),
            (
                "http://h:80/m?to=a@b&key=é&bare.",
                "http://h:80/m?to=***&key=***&***.",
            ),
            (
                "`curl 'h/m?a=1&key=x' | jq`",
                "`curl 'h/m?a=***&key=***' | jq`",
            ),
            (
                r#""curl \"http://h/?a=1\\&k=x\"""#,
                r#""curl \"http://h/?a=***&k=***\"""#,
            ),
            (
                "curl -u bob:pw -H 'Authorization: Bearer x.y' h",
                "curl -u bob:*** -H 'Authorization: Bearer ***' h",
            ),
            (
                "sort -u file; /sys/cpu?/x=1 http://h:80/a@b? Why?",
                "sort -u file; /sys/cpu?/x=1 http://h:80/a@b? Why?",
            ),
        ] {
            assert_eq!(mask(text), want);
        }
    }
}
