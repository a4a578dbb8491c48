//! `GET /v1/ws`: the handshake that turns a connection into a WebSocket.

use super::Gateway;
use super::call::class;
use super::query::parameters;
use crate::problem::Problem;
use crate::websocket::{self, Framing};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::response::Response;
use hyper_util::rt::TokioIo;
use std::sync::Arc;
use tidings_event::frame::SUBPROTOCOL;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

pub(super) async fn websocket(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Problem> {
    let mut response = create_response_with_body(&request, Body::empty).map_err(|fault| {
        Problem::request(format!("this address takes only a WebSocket client ({fault})"))
    })?;
    let [] = parameters(request.uri(), [])?;
    let class = class(request.headers())?.map(str::to_owned);
    if let Some(name) = &class {
        gateway.broker.class(name).map_err(|fault| {
            Problem::request(format!("{fault}; define it, or leave out `Tidings-Class`"))
        })?;
    }
    let offers = request
        .headers()
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let framing =
        if offers.flat_map(|offer| offer.split(',')).any(|name| name.trim() == SUBPROTOCOL) {
            response
                .headers_mut()
                .insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
            Framing::Compact
        } else {
            Framing::Json
        };
    let upgrade = hyper::upgrade::on(request);
    gateway.tasks.clone().spawn(async move {
        if let Ok(stream) = upgrade.await {
            websocket::serve(TokioIo::new(stream), framing, class, &gateway).await;
        }
    });
    Ok(response)
}
