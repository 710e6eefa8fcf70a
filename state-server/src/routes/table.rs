//! One list of routes makes both the router and the OpenAPI document, so the two cannot differ.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::{Next, from_fn};
use axum::routing::{MethodFilter, on};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::signature::{Content, Signature};
use crate::api_error::ApiError;
use crate::app::App;
use crate::request::{Options, as_flag};

pub struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    /// Each with its type in JSON Schema.
    query: &'static [(&'static str, &'static str)],
    headers: Vec<&'static str>,
}

impl Route {
    pub fn new(method: Method, path: &'static str, summary: &'static str) -> Self {
        Self { method, path, summary, query: &[], headers: Vec::new() }
    }

    pub fn query(self, query: &'static [(&'static str, &'static str)]) -> Self {
        Self { query, ..self }
    }

    pub fn header(mut self, name: &'static str) -> Self {
        self.headers.push(name);
        self
    }

    fn describe(
        &self,
        body: Option<Content>,
        reply: &[Content],
        schemas: &mut SchemaGenerator,
    ) -> Value {
        let mut content = |forms: &[Content]| {
            Value::from_iter(forms.iter().map(|form| match form {
                Content::Json(schema) => ("application/json", json!({ "schema": schema(schemas) })),
                Content::Other(media_type) => (*media_type, json!({})),
            }))
        };
        let parameter = |place: &str, name: &str, kind: &str| json!({ "in": place, "name": name, "required": place == "path", "schema": { "type": kind } });
        let in_path =
            self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters = (in_path.map(|name| parameter("path", name, "string")))
            .chain(self.query.iter().map(|(name, kind)| parameter("query", name, kind)))
            .chain(self.headers.iter().map(|name| parameter("header", name, "string")));
        let api_error = json!({ "description": "It was refused, or the store failed", "content": content(&[Content::json::<ApiError>()]) });
        let mut operation = json!({ "summary": self.summary, "parameters": Vec::from_iter(parameters), "responses": { "default": api_error } });
        operation["responses"]["2XX"] = json!({ "description": "Done", "content": content(reply) });
        if let Some(body) = body {
            operation["requestBody"] = json!({ "content": content(&[body]) });
        }
        operation
    }
}

pub struct Table {
    router: Router<Arc<App>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Table {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    pub fn add<T: 'static, A, H: Handler<T, Arc<App>> + Signature<A>>(
        &mut self,
        route: Route,
        handler: H,
    ) {
        self.paths[route.path][route.method.as_str().to_lowercase()] =
            route.describe(H::BODY, H::CONTENT, &mut self.schemas);
        let Route { method, path, query, .. } = route;
        let refuse_others = move |Options(given): Options, request: Request, next: Next| async move {
            let is_unknown = |(name, value): &&(String, String)| {
                !value.is_empty()
                    && as_flag(value) != Some(false)
                    && query.iter().all(|(known, _)| known != name)
            };
            match given.iter().find(is_unknown) {
                Some((name, _)) => {
                    Err(ApiError::unsupported(format_args!("the query parameter `{name}`")))
                }
                None => Ok(next.run(request).await),
            }
        };
        let method = MethodFilter::try_from(method).unwrap_or(MethodFilter::GET);
        self.router = std::mem::take(&mut self.router)
            .route(path, on(method, handler.layer(from_fn(refuse_others))));
    }

    /// The router, and its document.
    pub fn finish(mut self, has_tokens: bool) -> (Router<Arc<App>>, Value) {
        let mut document = json!({
            "openapi": "3.1.0",
            "info": { "title": "state-server", "version": env!("CARGO_PKG_VERSION") },
            "paths": self.paths,
            "components": { "schemas": self.schemas.take_definitions(true) },
        });
        if has_tokens {
            document["components"]["securitySchemes"] =
                json!({ "bearer": { "type": "http", "scheme": "bearer" } });
            document["security"] = json!([{ "bearer": [] }]);
        }
        (self.router, document)
    }
}
