//! Compares large values without building a `Value` of each.
//!
//! A `Value` of small objects takes twenty times the memory of its text.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// Below this many bytes of JSON, one more `Value` costs less than a comparison here does.
pub(super) const LARGE: usize = 16 << 10;

/// Equal for two values with the same JSON, in whichever order their keys come. The hash has a
/// random key, so nobody can make up two values that share one.
#[derive(PartialEq, Hash)]
pub(super) struct Fingerprint(u64);

fn of(parts: impl Hash) -> Fingerprint {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    Fingerprint(KEY.hash_one(parts))
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self(0))
    }
}

impl<'de> Visitor<'de> for Fingerprint {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(of("null"))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Ok(of(("bool", value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(of(("u64", value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(of(("i64", value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(of(("f64", value.to_bits())))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Ok(of(("text", value)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let mut so_far = of("list");
        while let Some(item) = items.next_element::<Self>()? {
            so_far = of(("item", so_far, item));
        }
        Ok(so_far)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut sum = 0_u64;
        while let Some(entry) = entries.next_entry::<Self, Self>()? {
            sum = sum.wrapping_add(of(("entry", entry)).0);
        }
        Ok(of(("object", sum)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_order_of_keys_makes_no_difference() {
        let print = |text| serde_json::from_str::<Fingerprint>(text).unwrap().0;
        assert_eq!(print(r#"[{"a":1,"b":[2]}]"#), print(r#"[{"b":[2],"a":1}]"#));
        let texts = [
            "null",
            "0",
            "0.0",
            r#""0""#,
            "false",
            "[]",
            "{}",
            "[[]]",
            "[1,2]",
            "[2,1]",
            "[[1],2]",
            r#"{"a":1,"b":2}"#,
            r#"{"a":2,"b":1}"#,
            r#"{"a":{"b":2}}"#,
            r#"{"a":null}"#,
        ];
        assert_eq!(std::collections::HashSet::from(texts.map(print)).len(), texts.len());
    }
}
