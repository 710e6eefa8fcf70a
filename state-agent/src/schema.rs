//! JSON schemas: making one from a type, and checking a value against one.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

/// References are written out, since several providers do not follow them.
pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

pub(crate) struct Checker(Schemas, SchemaIndex);

impl Checker {
    pub fn new(schema: &Value) -> Result<Self, String> {
        const NAME: &str = "urn:schema";
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // By default a reference in a server's schema could read a local file.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let explain = |error| format!("{error:#}");
        compiler.add_resource(NAME, schema.clone()).map_err(explain)?;
        let index = compiler.compile(NAME, &mut schemas).map_err(explain)?;
        Ok(Self(schemas, index))
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.0.validate(value, self.1).map_err(|error| {
            let causes = Vec::from_iter(error.causes.iter().take(8).map(ToString::to_string));
            causes.join("; ")
        })
    }
}
