//! Numbers that mean the same in every build.
//!
//! With its `arbitrary_precision` feature, which any crate in a program can turn on, serde_json
//! keeps a number as the text that it was given. Stored like that, `1.10` would have another digest
//! than `1.1`, and a build without the feature would round a long number when it rewrote a record.

use serde_json::Number;

use super::Coded;

/// The 64-bit integer or the `f64` that the text stands for, unless that would lose digits.
pub(super) fn portable(text: &str) -> Coded<Number> {
    let number = match (text.parse::<u64>(), text.parse::<i64>()) {
        (Ok(unsigned), _) => Some(unsigned.into()),
        (_, Ok(signed @ ..0)) => Some(signed.into()),
        _ if text != "-0" && !text.contains(['.', 'e', 'E']) => None,
        _ => text.parse().ok().filter(|&float| has_digits(float, text)).and_then(Number::from_f64),
    };
    number.ok_or_else(|| {
        format!("the number {text:.40} is out of range of 64 bits; store it as a string")
    })
}

/// Whether the float, printed with as many digits as `text` has or with as few as it needs, is `text`.
fn has_digits(float: f64, text: &str) -> bool {
    let wanted = significant_digits(text);
    let precision = wanted.len().clamp(1, 17) - 1;
    [format!("{float:e}"), format!("{float:.precision$e}")]
        .iter()
        .any(|printed| significant_digits(printed) == wanted)
}

fn significant_digits(text: &str) -> String {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

/// The first number in this JSON that this build would round if it parsed it.
pub(crate) fn first_rounded(json: &[u8]) -> Option<&str> {
    let (mut in_string, mut escaped) = (false, false);
    let tokens = json.split(|&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = in_string && byte == b'\\' && !escaped;
        in_string || b"\",:[]{}".contains(&byte)
    });
    let is_rounded = |text: &&str| {
        portable(text).is_err() && text.parse::<Number>().is_ok_and(|n| n.to_string() != *text)
    };
    tokens.filter_map(|token| str::from_utf8(token).ok().filter(|t| !t.is_empty())).find(is_rounded)
}
