//! What a client sends as a run's settings.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api_error::{ApiError, Result};
use crate::hosted::Hosted;
use crate::request::Object;

/// The type that [`Server::settings`](crate::Server::settings) has given to a graph's.
pub struct SettingsType {
    pub schema: Value,
    defaults: Object,
    check: fn(&Value) -> Result<Value, String>,
}

impl SettingsType {
    pub fn of<T: Serialize + DeserializeOwned + Default + JsonSchema>() -> Self {
        let check = |given: &Value| {
            serde_path_to_error::deserialize(given)
                .map(|typed: T| json!(typed))
                .map_err(|why| why.to_string())
        };
        let defaults = json!(T::default()).as_object().cloned().unwrap_or_default();
        Self { schema: schemars::schema_for!(T).to_value(), defaults, check }
    }
}

/// What clients add for their own ends. The headers that CopilotKit forwards can hold a key.
fn is_bookkeeping(key: &str) -> bool {
    key.starts_with("__") || key == "copilotkit_forwarded_headers"
}

impl Hosted {
    /// The settings as a run gets them, if there are any.
    pub fn settings(&self, given: &Object) -> Result<Option<Value>> {
        let mut given = given.clone();
        given.retain(|key, _| !is_bookkeeping(key));
        let Some(SettingsType { schema, defaults, check }) = &self.settings_type else {
            return Ok((!given.is_empty()).then(|| given.into()));
        };
        let known = Vec::from_iter(
            schema["properties"].as_object().into_iter().flatten().map(|(key, _)| &**key),
        );
        if let Some(key) = given.keys().find(|key| !known.contains(&&***key)) {
            return Err(ApiError::invalid(format!(
                "{:?} has no setting {key:.80?}; it has {}",
                self.name,
                known.join(", ")
            )));
        }
        let mut all = defaults.clone();
        all.extend(given);
        check(&all.into())
            .map(Some)
            .map_err(|why| ApiError::invalid(format!("the settings were refused: {why:.2000}")))
    }
}
