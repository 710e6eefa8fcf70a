//! `serde_json::to_value`, but refusing what that would quietly turn into something else.

use std::any::type_name;

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::value::Serializer as Plain;
use serde_json::{Error, Map, Result, Value};

use super::key_order::{KEY_ORDER, MapOrder, UNSETTLED, reserved};
use super::{MAX_BYTES, MAX_DEPTH, canonical, numbers};

/// serde_json passes raw values and big numbers under keys that begin so, and reads them back.
const RESERVED: &str = "$serde_json::private::";

#[derive(Clone, Copy)]
pub(super) struct Encoder {
    levels_left: usize,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It will be decoded, so the order of a map of any type can be put to the test.
    Store,
    /// It will be digested and read, so only a map that is known to have an order keeps it.
    Show,
    /// As `Show`, but it will be decoded too, as some other type.
    Send,
    /// It is passed on as serde_json would write it.
    Plain,
}

impl Encoder {
    pub fn new(depth: usize, purpose: Purpose) -> Self {
        Self { levels_left: depth, purpose }
    }

    fn deeper(self) -> Result<Self> {
        let too_deep = || Error::custom(format!("it nests more than {MAX_DEPTH} levels deep"));
        Ok(Self { levels_left: self.levels_left.checked_sub(1).ok_or_else(too_deep)?, ..self })
    }

    fn compound(self, variant: Option<&'static str>) -> Result<Compound> {
        let inner = if variant.is_some() { self.deeper()?.deeper()? } else { self.deeper()? };
        let (items, entries, key) = Default::default();
        Ok(Compound { inner, variant, items, entries, key, order_list: None })
    }

    fn map(self, order: MapOrder) -> Result<Compound> {
        let order_list = match (order, self.purpose) {
            (MapOrder::Meaningful, Purpose::Store | Purpose::Show | Purpose::Send) => {
                Some(KEY_ORDER)
            }
            (MapOrder::Unknown, Purpose::Store) => Some(UNSETTLED),
            _ => None,
        };
        Ok(Compound { order_list, ..self.compound(None)? })
    }
}

fn tagged(variant: Option<&str>, value: Value) -> Value {
    match variant {
        Some(variant) => Value::Object(Map::from_iter([(variant.to_owned(), value)])),
        None => value,
    }
}

fn number(text: &str) -> Result<Value> {
    numbers::portable(text).map(Value::Number).map_err(Error::custom)
}

macro_rules! scalars {
    ($($method:ident: $ty:ty),*) => {$(
        fn $method(self, value: $ty) -> Result<Value> {
            Plain.$method(value)
        }
    )*};
}

impl Serializer for Encoder {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Compound;
    type SerializeTuple = Compound;
    type SerializeTupleStruct = Compound;
    type SerializeTupleVariant = Compound;
    type SerializeMap = Compound;
    type SerializeStruct = Compound;
    type SerializeStructVariant = Compound;

    scalars!(serialize_bool: bool, serialize_char: char, serialize_str: &str);
    scalars!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    scalars!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    scalars!(serialize_bytes: &[u8], serialize_unit_struct: &'static str);

    fn serialize_i128(self, value: i128) -> Result<Value> {
        number(&value.to_string())
    }

    fn serialize_u128(self, value: u128) -> Result<Value> {
        number(&value.to_string())
    }

    fn serialize_f32(self, value: f32) -> Result<Value> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<Value> {
        if !value.is_finite() {
            return Err(Error::custom(format!("it holds {value}, which JSON has no number for")));
        }
        Plain.serialize_f64(value)
    }

    fn serialize_none(self) -> Result<Value> {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Value> {
        match value.serialize(self)? {
            Value::Null => Err(Error::custom("it holds a `Some` that would load as `None`")),
            json => Ok(json),
        }
    }

    fn serialize_unit(self) -> Result<Value> {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<Value> {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<Value> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<Value> {
        Ok(tagged(Some(variant), value.serialize(self.deeper()?)?))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<Value> {
        let (inner, given) = (self.deeper()?, items.into_iter());
        // A list that doubles as it grows would need up to three times the memory.
        let mut items = Vec::with_capacity(given.size_hint().0.min(MAX_BYTES));
        for item in given {
            items.push(item.serialize(inner)?);
        }
        // Equal hash sets iterate differently, and only the type's name tells serde that it is one.
        if type_name::<I>().split('<').next().is_some_and(|n| n.ends_with("HashSet")) {
            items.sort_by_cached_key(canonical);
        }
        Ok(Value::Array(items))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound> {
        self.compound(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound> {
        self.compound(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound> {
        self.compound(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound> {
        self.compound(Some(variant))
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Result<Value> {
        let mut map = self.map(MapOrder::of::<I>())?;
        for (key, value) in entries {
            ser::SerializeMap::serialize_key(&mut map, &key)?;
            map.add_entry(&value)?;
        }
        ser::SerializeMap::end(map)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound> {
        self.map(MapOrder::Unknown)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound> {
        self.compound(None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound> {
        self.compound(Some(variant))
    }
}

/// An array or an object under construction.
pub(super) struct Compound {
    inner: Encoder,
    variant: Option<&'static str>,
    /// An array's items or, with `order_list`, a map's keys as they came.
    items: Vec<Value>,
    entries: Map<String, Value>,
    key: String,
    /// The key under which this map lists its order, if it does.
    order_list: Option<&'static str>,
}

impl Compound {
    fn insert<T: Serialize + ?Sized>(&mut self, key: String, value: &T) -> Result<()> {
        if self.entries.contains_key(&key) {
            return Err(Error::custom(format!("it holds the key {key:?} twice")));
        }
        self.entries.insert(key, value.serialize(self.inner)?);
        Ok(())
    }

    fn add_entry<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let key = std::mem::take(&mut self.key);
        self.items.extend(self.order_list.map(|_| key.as_str().into()));
        self.insert(key, value)
    }

    fn object(self) -> Result<Value> {
        match self.entries.iter().next() {
            Some((key, Value::String(text))) if key.starts_with(RESERVED) => {
                match serde_json::from_str(text)? {
                    Value::Number(parsed) => number(&parsed.to_string()),
                    raw => raw.serialize(self.inner),
                }
            }
            _ => Ok(tagged(self.variant, Value::Object(self.entries))),
        }
    }
}

macro_rules! arrays {
    ($($kind:ident: $method:ident),*) => {$(
        impl ser::$kind for Compound {
            type Ok = Value;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.items.push(value.serialize(self.inner)?);
                Ok(())
            }

            fn end(self) -> Result<Value> {
                Ok(tagged(self.variant, Value::Array(self.items)))
            }
        }
    )*};
}

arrays!(SerializeSeq: serialize_element, SerializeTuple: serialize_element);
arrays!(SerializeTupleStruct: serialize_field, SerializeTupleVariant: serialize_field);

macro_rules! structs {
    ($($kind:ident),*) => {$(
        impl ser::$kind for Compound {
            type Ok = Value;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<()> {
                self.insert(key.into(), value)
            }

            fn end(self) -> Result<Value> {
                self.object()
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Compound {
    type Ok = Value;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.key = match key.serialize(self.inner)? {
            Value::String(key) if key.starts_with(RESERVED) => {
                return Err(Error::custom(format!("serde_json reserves the key {key:?}")));
            }
            Value::String(key)
                if key.starts_with(KEY_ORDER)
                    && matches!(self.inner.purpose, Purpose::Store | Purpose::Send) =>
            {
                return Err(Error::custom(reserved(&key)));
            }
            Value::String(key) => key,
            key @ (Value::Number(_) | Value::Bool(_)) => key.to_string(),
            _ => {
                return Err(Error::custom(
                    "a map's keys must be strings, numbers or unit variants",
                ));
            }
        };
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        // This is how serde_json's own map comes. It has an order only in some builds, and that
        // must change no digest.
        if self.order_list.is_some() && type_name::<T>() == type_name::<Value>() {
            self.order_list = None;
        }
        self.add_entry(value)
    }

    fn end(mut self) -> Result<Value> {
        let is_sorted = || self.items.is_sorted_by_key(Value::as_str);
        if let Some(list) = self.order_list.filter(|_| !is_sorted()) {
            self.entries.insert(list.into(), std::mem::take(&mut self.items).into());
            self.entries.sort_keys();
        }
        self.object()
    }
}
