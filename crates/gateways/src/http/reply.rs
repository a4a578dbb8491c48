//! Responses in JSON: answers, and refusals as problem documents.

use crate::object::Object;
use crate::problem::Problem;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tidings_broker::Listing;

pub(super) type Reply = Result<Response, Problem>;

/// Marks a response as a refusal.
#[derive(Clone)]
pub(super) struct Refused(pub Problem);

/// On a line of its own, which leaves a terminal's prompt where it belongs.
pub(super) fn line(content_type: &'static str, mut json: Vec<u8>) -> Response {
    json.push(b'\n');
    ([(CONTENT_TYPE, HeaderValue::from_static(content_type))], json).into_response()
}

pub(super) fn object(answer: Object) -> Reply {
    Ok(line("application/json", answer.finish()))
}

pub(super) fn value(answer: impl Serialize) -> Reply {
    Ok(line("application/json", serde_json::to_vec(&answer).unwrap_or_default()))
}

pub(super) fn empty() -> Reply {
    object(Object::new())
}

pub(super) fn list(name: &'static str, items: Vec<impl Serialize>) -> Reply {
    page(name, Listing { items, next: None })
}

pub(super) fn page(name: &'static str, page: Listing<impl Serialize>) -> Reply {
    object(Object::new().with(name, page.items).with_some("next", page.next))
}

fn status(code: &str) -> StatusCode {
    match code {
        "unauthenticated" => StatusCode::UNAUTHORIZED,
        "quota_exceeded" => StatusCode::TOO_MANY_REQUESTS,
        "no_feedback" | "forbidden" | "foreign_origin" | "foreign_host" => StatusCode::FORBIDDEN,
        "not_found" => StatusCode::NOT_FOUND,
        "method_not_allowed" => StatusCode::METHOD_NOT_ALLOWED,
        "timeout" => StatusCode::REQUEST_TIMEOUT,
        "conflict" => StatusCode::CONFLICT,
        "precondition_failed" => StatusCode::PRECONDITION_FAILED,
        "too_large" => StatusCode::PAYLOAD_TOO_LARGE,
        "unsupported_media_type" => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        "damaged" => StatusCode::INTERNAL_SERVER_ERROR,
        "unavailable" | "storage_failed" | "access_changed" => StatusCode::SERVICE_UNAVAILABLE,
        "storage_full" => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::BAD_REQUEST,
    }
}

impl IntoResponse for Problem {
    /// RFC 9457. With the type `about:blank`, the title is the status's own.
    fn into_response(self) -> Response {
        const RETRY_SECONDS: u32 = 1;
        tracing::debug!(code = self.code, detail = ?self.detail, "refused a request");
        let status = status(self.code);
        let document = Object::new()
            .with("type", "about:blank")
            .with("title", status.canonical_reason())
            .with("status", status.as_u16())
            .with_problem(&self);
        let mut response = line("application/problem+json", document.finish());
        *response.status_mut() = status;
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::INSUFFICIENT_STORAGE) {
            response.headers_mut().insert(RETRY_AFTER, RETRY_SECONDS.into());
        }
        if let Some(wait) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        }
        if status == StatusCode::UNAUTHORIZED {
            // Offering `Basic` would have browsers ask for a password, and then keep sending it.
            let challenge = HeaderValue::from_static(r#"Bearer realm="tidings""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response.extensions_mut().insert(Refused(self));
        response
    }
}
