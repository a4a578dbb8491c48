//! The HTTP API, as `docs/http.md` describes it.

mod body;
mod envelope;
mod publish;
mod stream;
mod upgrade;

use crate::problem::Problem;
use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::map_response_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde::Serialize;
use std::sync::Arc;
use tidings_broker::{Broker, Error};
use tidings_wire::{Listener, Tasks};

/// What every request can reach.
#[derive(Debug)]
pub(crate) struct Gateway {
    pub broker: Broker,
    tasks: Tasks,
    registry: Registry,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Gateway {
    pub fn note_refusal(&self, code: &'static str) {
        self.refusals.get_or_create(&[("code", code)]).inc();
    }
}

/// Serves until `tasks` is stopped. It needs a runtime with worker threads.
pub fn serve(listener: Listener, broker: Broker, tasks: &Tasks) {
    let (mut registry, refusals) = (Registry::with_prefix("tidings"), Family::default());
    broker.register_metrics(&mut registry);
    registry.register("refusals", "Requests refused, by the error's code", refusals.clone());
    let gateway = Arc::new(Gateway { broker, tasks: tasks.clone(), registry, refusals });
    let router = Router::new()
        .route("/v1/events", get(stream::subscribe).post(publish::publish))
        .route("/v1/events/", post(publish::publish))
        .route("/v1/events/{*topic}", post(publish::publish))
        .route("/v1/ws", get(upgrade::websocket))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .fallback(not_found)
        .method_not_allowed_fallback(wrong_method)
        .layer(map_response_with_state(Arc::clone(&gateway), count_refusal))
        .with_state(gateway);
    tidings_wire::http::serve(listener, tasks, router);
}

async fn health(State(gateway): State<Arc<Gateway>>) -> Result<Response, Problem> {
    if gateway.broker.is_closed() {
        return Err(Error::Unavailable.into());
    }
    Ok(json("application/json", &serde_json::json!({"status": "ok"})))
}

async fn metrics(State(gateway): State<Arc<Gateway>>) -> Response {
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, &gateway.registry) {
        Ok(()) => {
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
                .into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

const ROUTES: &str =
    "publish with POST /v1/events/{topic}, and subscribe with GET /v1/events?topic={topic}";

async fn not_found(uri: Uri) -> Problem {
    Problem::new("not_found", format!("there is nothing at {}; {ROUTES}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> Problem {
    Problem::new("method_not_allowed", format!("{} takes no {method}; {ROUTES}", uri.path()))
}

/// Marks a response as a refusal with this code.
#[derive(Clone, Copy)]
struct Refused(&'static str);

async fn count_refusal(State(gateway): State<Arc<Gateway>>, response: Response) -> Response {
    if let Some(Refused(code)) = response.extensions().get() {
        gateway.note_refusal(code);
    }
    response
}

/// On a line of its own, which leaves a terminal's prompt where it belongs.
fn json(content_type: &'static str, value: &impl Serialize) -> Response {
    let mut body = serde_json::to_vec(value).unwrap_or_default();
    body.push(b'\n');
    ([(CONTENT_TYPE, content_type)], body).into_response()
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        /// RFC 9457. With the type `about:blank`, the title is the status's own.
        #[derive(Serialize)]
        struct Document<'a> {
            r#type: &'a str,
            title: Option<&'a str>,
            status: u16,
            #[serde(flatten)]
            problem: &'a Problem,
        }
        let status = match self.code {
            "not_found" => StatusCode::NOT_FOUND,
            "method_not_allowed" => StatusCode::METHOD_NOT_ALLOWED,
            "timeout" => StatusCode::REQUEST_TIMEOUT,
            "too_large" => StatusCode::PAYLOAD_TOO_LARGE,
            "unsupported_media_type" => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unavailable" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        tracing::debug!(code = self.code, detail = ?self.detail, "refused a request");
        let (title, code) = (status.canonical_reason(), self.code);
        let document =
            Document { r#type: "about:blank", title, status: status.as_u16(), problem: &self };
        let mut response = (status, json("application/problem+json", &document)).into_response();
        response.extensions_mut().insert(Refused(code));
        response
    }
}
