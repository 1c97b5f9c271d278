//! A number as programs print it for people: `950.00us`, `1.10 ms`, `39.60k`, `1m30s`.

use anyhow::{Context, Result, bail, ensure};

/// Each unit's spellings, and how many seconds it is.
const TIMES: [(&[&str], f64); 6] = [
    (&["ns", "nsec", "nanosecond"], 1e-9),
    (&["us", "µs", "μs", "usec", "microsecond"], 1e-6),
    (&["ms", "msec", "millisecond"], 1e-3),
    (&["s", "sec", "second"], 1.0),
    (&["min", "minute"], 60.0),
    (&["h", "hour"], 3600.0),
];
const PREFIXES: &str = "KMGTP";

fn seconds_in(unit: &str) -> Option<f64> {
    // wrk, Go and the shell's `time` all mean minutes.
    let unit = if unit == "m" { "min" } else { unit }.to_lowercase();
    let singular = unit.strip_suffix('s').filter(|stem| stem.len() > 2);
    let spelled = |names: &[&str]| names.contains(&singular.unwrap_or(&unit));
    Some(TIMES.iter().find(|(names, _)| spelled(names))?.1)
}

/// `k` is 1000 and so is `kB`; `KiB` is 1024 and, as wrk and dd's options have it, so is `KB`.
fn multiple(unit: &str) -> Option<f64> {
    let (prefix, rest) = unit.split_at_checked(1)?;
    let power = PREFIXES.find(if prefix == "k" { "K" } else { prefix });
    let base: f64 = match (prefix, rest) {
        ("B", "") => return Some(1.0),
        (_, "") | ("k", "B") => 1000.0,
        (_, "B" | "iB" | "i") => 1024.0,
        _ => return None,
    };
    Some(base.powi(power? as i32 + 1))
}

/// The longest start of `text` that is a decimal number, and the rest.
fn split_number(text: &str) -> Option<(f64, &str)> {
    let foreign = |c: char| !c.is_ascii_digit() && !"+-.eE".contains(c);
    let longest = text.find(foreign).unwrap_or(text.len()).min(400);
    (1..=longest).rev().find_map(|end| {
        let number = text[..end].parse().ok().filter(|n: &f64| n.is_finite())?;
        Some((number, &text[end..]))
    })
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_alphabetic())
            .unwrap_or(text.len()),
    )
}

pub fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// The quantity that `text` starts with, in seconds, bytes or ones, and what follows it.
pub fn split(text: &str) -> Result<(f64, &str)> {
    let (number, rest) = split_number(text).context("it does not start with a number")?;
    ensure!(
        !rest.strip_prefix([':', '.']).is_some_and(starts_with_digit),
        "it is a time of day or a version, not one number"
    );
    let (unit, after) = split_word(rest.trim_start_matches([' ', '\t', '\u{a0}']));
    let attached = rest.starts_with(char::is_alphabetic);
    match (seconds_in(unit), multiple(unit)) {
        (Some(seconds), _) if starts_with_digit(after) => {
            let parts = after.split(char::is_whitespace).next().unwrap_or_default();
            ensure!(parts.len() < 64, "it is not a time");
            let (smaller, after) = split(after)?;
            Ok((number * seconds + smaller.copysign(number), after))
        }
        (Some(scale), _) | (_, Some(scale)) => Ok((number * scale, after)),
        _ if attached => bail!("`{unit}` is no unit of time or size, and no multiplier"),
        // Any other word only says what was counted.
        _ => Ok((number, rest.strip_prefix('%').unwrap_or(rest))),
    }
}

/// A text that is one quantity and nothing else.
pub fn parse(text: &str) -> Result<f64> {
    let (number, rest) = split(text.trim())?;
    ensure!(rest.is_empty(), "more follows the number");
    Ok(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_come_to_seconds_bytes_or_ones() {
        for (text, want) in [
            ("1234.5", 1234.5),
            ("-1e-3", -0.001),
            ("+.5", 0.5),
            ("950.00us", 950e-6),
            ("1.10ms", 1.1e-3),
            ("812.3 µs", 812.3e-6),
            ("0.487 milliseconds", 0.487e-3),
            ("3 Secs", 3.0),
            ("1.0013s", 1.0013),
            ("1.50m", 90.0),
            ("1h2m3.5s", 3723.5),
            ("39.60k", 39_600.0),
            ("1.2M", 1.2e6),
            ("1.50MB", 1.5 * 1048576.0),
            ("2 GiB", 2147483648.0),
            ("2kB", 2000.0),
            ("91.87%", 91.87),
        ] {
            let got = parse(text).unwrap();
            assert!((got / want - 1.0).abs() < 1e-12, "{text}: {got}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in [
            "", "nan", "inf", "1e999", "1,5", "1,234", "1 234", "1:30", "1.2.3", "5 cows", "0x10",
            "12zs", "1 2",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(parse(&"1s".repeat(100_000)).is_err());
    }
}
