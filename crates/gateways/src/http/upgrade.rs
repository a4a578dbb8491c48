//! `GET /v1/ws`: the handshake that turns a connection into a WebSocket.

use super::call::{Call, class};
use super::query::parameters;
use crate::metered::metered;
use crate::problem::Problem;
use crate::websocket::{self, Framing};
use axum::body::Body;
use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::http::{HeaderMap, HeaderValue, Request};
use axum::response::Response;
use hyper_util::rt::TokioIo;
use tidings_event::frame::SUBPROTOCOL;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

pub(super) fn accept<T>(request: &Request<T>) -> Result<Response, Problem> {
    create_response_with_body(request, Body::empty).map_err(|fault| {
        Problem::request(format!("this address takes only a WebSocket client ({fault})"))
    })
}

/// The subprotocols that a client speaks.
pub(super) fn offers(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|it| it.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

pub(super) async fn websocket(call: Call) -> Result<Response, Problem> {
    let (visitor, broker, request) = call.into_request();
    let mut response = accept(&request)?;
    let [] = parameters(request.uri(), [])?;
    let class = class(request.headers())?.map(str::to_owned);
    if let Some(name) = &class {
        broker.check_class(name).map_err(|fault| {
            Problem::request(format!("{fault}; define it, or leave out `Tidings-Class`"))
        })?;
    }
    let framing = if offers(request.headers()).any(|name| name == SUBPROTOCOL) {
        response
            .headers_mut()
            .insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
        Framing::Compact
    } else {
        Framing::Json
    };
    let upgrade = hyper::upgrade::on(request);
    visitor.gateway.entrance.tasks.clone().spawn(async move {
        if let Ok(stream) = upgrade.await {
            // The visitor has the connection's seat, and so is kept until the end.
            let (broker, stream) = (broker.paced(), TokioIo::new(stream));
            // On the heap, or it would take its room in each future that it passes through.
            let work =
                Box::pin(websocket::serve(stream, framing, class, &visitor.gateway, &broker));
            metered(&broker, work).await;
        }
    });
    Ok(response)
}
