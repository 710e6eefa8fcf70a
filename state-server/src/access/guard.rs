//! Keeps other machines and other sites' pages out, and gives every refusal one shape.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use crate::api_error::ApiError;
use crate::app::App;

fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

impl App {
    /// Whether pages of this origin may call the server from a browser.
    fn welcomes(&self, origin: &str) -> bool {
        let is_local =
            || origin.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback));
        self.origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin))
            || self.authenticate.is_none() && self.operator.is_none() && is_local()
    }

    fn objection(&self, request: &Request) -> Option<String> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = header("host").or(request.uri().authority().map(Authority::as_str));
        if self.authenticate.is_none() {
            // Another site can have its own name resolve to this machine, and then counts as its origin.
            let is_foreign =
                |host: &str| !host.parse::<Authority>().is_ok_and(|host| is_loopback(host.host()));
            let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
            if host.is_some_and(is_foreign)
                || peer.is_some_and(|peer| !peer.ip().to_canonical().is_loopback())
            {
                return Some(
                    "this server has no authentication, so it takes only a loopback Host and peer"
                        .into(),
                );
            }
        }
        let origin = header("origin")?;
        // A proxy may have changed the Host, and a page cannot forge the second header.
        let is_own = origin.split_once("://").is_some_and(|(_, site)| Some(site) == host)
            || self.authenticate.is_some() && header("sec-fetch-site") == Some("same-origin");
        (!is_own && !self.welcomes(origin)).then(|| {
            format!("the Origin {origin:?} is not allowed; add it with `Server::allow_origin`")
        })
    }
}

pub async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    if let Some(objection) = app.objection(&request) {
        return ApiError::new(StatusCode::FORBIDDEN, objection).into_response();
    }
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    // The router has refused it by itself.
    let (mut parts, _) = response.into_parts();
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    let api_error = ApiError::unsupported(format_args!("{method} {}", uri.path()));
    (parts, api_error).into_response()
}

pub fn cors(app: Arc<App>) -> CorsLayer {
    let origins = AllowOrigin::predicate(move |origin, _| {
        origin.to_str().is_ok_and(|origin| app.welcomes(origin))
    });
    let exposed = ["content-location", "location", "x-pagination-next", "x-pagination-total"];
    CorsLayer::new()
        .allow_origin(origins)
        .allow_credentials(true)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(exposed.map(HeaderName::from_static))
}
