//! The notes of a step as they are stored. Each is decoded when it is asked for.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::keys::{Key, Kind, Part};
use crate::error::Error;
use crate::frame;

#[derive(Default)]
pub(super) struct Notes(BTreeMap<Key, Vec<u8>>);

impl Notes {
    pub fn extend(&mut self, stored: Vec<(String, Vec<u8>)>) {
        self.0.extend(stored.into_iter().map(|(key, bytes)| (Key(key), bytes)));
    }

    pub fn bytes(&self, key: &Key) -> Option<&Vec<u8>> {
        self.0.get(key)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Error> {
        self.bytes(key).map(|bytes| unseal(&key.0, bytes)).transpose()
    }

    /// Sets or removes a note, and returns what was there.
    pub fn set(&mut self, key: &Key, bytes: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match bytes {
            Some(bytes) => self.0.insert(key.clone(), bytes),
            None => self.0.remove(key),
        }
    }

    pub fn under(&self, part: Part<'_>) -> impl Iterator<Item = (&Key, &Vec<u8>)> + use<'_> {
        let prefix = part.prefix();
        self.0.range(Key(prefix.clone())..).take_while(move |(key, _)| key.0.starts_with(&prefix))
    }

    pub fn of_kinds<'a>(
        &'a self,
        part: Part<'_>,
        kinds: &'a [Kind],
    ) -> impl Iterator<Item = (&'a Key, &'a Vec<u8>)> + use<'a> {
        self.under(part).filter(|(key, _)| kinds.contains(&key.kind()))
    }

    pub fn all<T: DeserializeOwned>(&self, part: Part<'_>) -> Result<Vec<(Key, T)>, Error> {
        self.under(part).map(|(key, bytes)| Ok((key.clone(), unseal(&key.0, bytes)?))).collect()
    }
}

pub(crate) fn unseal<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, Error> {
    frame::unseal(key, bytes, format_args!("the open step's note {key:?}"))
}
