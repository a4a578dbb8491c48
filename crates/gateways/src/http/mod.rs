//! The HTTP API, as `docs/http.md` describes it.

mod backup;
mod body;
mod call;
mod catalogue;
mod consume;
mod envelope;
mod forms;
mod patterns;
mod publish;
mod query;
mod reply;
mod state;
mod stream;
mod subscriptions;
mod upgrade;

use crate::object::Object;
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
use reply::{Refused, Reply};
use std::sync::Arc;
use tidings_broker::{Broker, Error};
use tidings_wire::{Listener, Tasks};
use tokio::sync::Semaphore;

/// What every request can reach.
#[derive(Debug)]
pub(crate) struct Gateway {
    pub broker: Broker,
    tasks: Tasks,
    registry: Registry,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
    /// A permit for each backup that may run.
    backups: Arc<Semaphore>,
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
    let backups = Arc::new(Semaphore::new(backup::AT_ONCE_MAX));
    let gateway = Arc::new(Gateway { broker, tasks: tasks.clone(), registry, refusals, backups });
    let router = routes()
        .fallback(not_found)
        .method_not_allowed_fallback(wrong_method)
        .layer(map_response_with_state(Arc::clone(&gateway), count_refusal))
        .with_state(gateway);
    tidings_wire::http::serve(listener, tasks, router);
}

fn routes() -> Router<Arc<Gateway>> {
    use {catalogue as c, subscriptions as s};
    let state = get(state::get)
        .put(state::put)
        .patch(state::patch)
        .delete(state::delete)
        .post(state::renew);
    Router::new()
        .route("/v1/events", get(stream::subscribe).post(publish::publish))
        // With no topic, the refusal says what a topic is.
        .route("/v1/events/", post(publish::publish))
        .route("/v1/events/{*topic}", post(publish::publish))
        .route("/v1/feedback/{receipt}", post(publish::feedback))
        .route("/v1/scheduled", get(publish::list_scheduled))
        .route("/v1/scheduled/{*id}", get(publish::scheduled).delete(publish::cancel))
        .route("/v1/subscriptions", get(s::list).post(s::put_many))
        .route("/v1/subscriptions/{name}", get(s::get).put(s::put).delete(s::delete))
        .route("/v1/subscriptions/{name}/pause", post(s::pause))
        .route("/v1/subscriptions/{name}/resume", post(s::resume))
        .route("/v1/subscriptions/{name}/rewind", post(s::rewind))
        .route("/v1/subscriptions/{name}/why", get(s::why))
        .route("/v1/subscriptions/{name}/firing", get(patterns::firing))
        .route("/v1/subscriptions/{name}/forget", post(patterns::forget))
        .route("/v1/subscriptions/{name}/pull", post(consume::pull))
        .route("/v1/subscriptions/{name}/ack", post(consume::ack))
        .route("/v1/subscriptions/{name}/nack", post(consume::nack))
        .route("/v1/subscriptions/{name}/events", get(stream::consume))
        .route("/v1/channels", get(c::channels))
        .route(
            "/v1/channels/{*prefix}",
            get(c::channel).put(c::put_channel).delete(c::delete_channel),
        )
        .route("/v1/templates", get(c::templates))
        .route(
            "/v1/templates/{name}",
            get(c::template).put(c::put_template).delete(c::delete_template),
        )
        .route("/v1/classes", get(c::classes))
        .route("/v1/classes/{name}", get(c::class).put(c::put_class).delete(c::delete_class))
        .route("/v1/state/", state.clone())
        .route("/v1/state/{*topic}", state)
        .route("/v1/backup", get(backup::backup))
        .route("/v1/ws", get(upgrade::websocket))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
}

/// A disk that refuses writes doesn't fail this, since reads go on.
async fn health(State(gateway): State<Arc<Gateway>>) -> Reply {
    if gateway.broker.is_closed() {
        return Err(Error::Unavailable.into());
    }
    reply::object(Object::new().with("status", "ok"))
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

/// What can be done near a path that was not understood.
fn hint(path: &str) -> &'static str {
    match path.split('/').nth(2).unwrap_or_default() {
        "subscriptions" => {
            "PUT, GET or DELETE /v1/subscriptions/{name}; under it, POST to /pull, /ack, /nack, \
             /pause, /resume, /rewind or /forget, or GET /events, /firing or /why"
        }
        "channels" | "templates" | "classes" => "GET the list, or PUT, GET or DELETE one under it",
        "scheduled" => "GET /v1/scheduled, or GET or DELETE /v1/scheduled/{id}",
        "state" => {
            "PUT, PATCH, GET, POST or DELETE /v1/state/{topic}, and list the values with \
             GET /v1/events?from=state&follow=false"
        }
        "feedback" => "answer a publisher with POST /v1/feedback/{receipt}",
        "backup" => "take a backup with GET /v1/backup",
        _ => {
            "publish with POST /v1/events/{topic}, and subscribe with GET /v1/events?topic={topic}"
        }
    }
}

async fn not_found(uri: Uri) -> Problem {
    let path = uri.path();
    Problem::new("not_found", format!("there is nothing at {path}; {}", hint(path)))
}

async fn wrong_method(method: Method, uri: Uri) -> Problem {
    let path = uri.path();
    Problem::new("method_not_allowed", format!("{path} takes no {method}; {}", hint(path)))
}

async fn count_refusal(State(gateway): State<Arc<Gateway>>, response: Response) -> Response {
    if let Some(Refused(code)) = response.extensions().get() {
        gateway.note_refusal(code);
    }
    response
}
