//! `GET /v1/ws`: the handshake that turns a connection into a WebSocket.

use super::call::{Call, class};
use super::query::parameters;
use crate::metered::metered;
use crate::problem::Problem;
use crate::websocket::{self, Framing};
use axum::body::Body;
use axum::http::HeaderValue;
use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::response::Response;
use hyper_util::rt::TokioIo;
use tidings_event::frame::SUBPROTOCOL;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

pub(super) async fn websocket(call: Call) -> Result<Response, Problem> {
    let (visitor, broker, request) = call.into_request();
    let mut response = create_response_with_body(&request, Body::empty).map_err(|fault| {
        Problem::request(format!("this address takes only a WebSocket client ({fault})"))
    })?;
    let [] = parameters(request.uri(), [])?;
    let class = class(request.headers())?.map(str::to_owned);
    if let Some(name) = &class {
        broker.check_class(name).map_err(|fault| {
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
    visitor.gateway.tasks.clone().spawn(async move {
        if let Ok(stream) = upgrade.await {
            // The visitor has the connection's seat, and so is kept until the end.
            let (broker, stream) = (broker.paced(), TokioIo::new(stream));
            metered(&broker, websocket::serve(stream, framing, class, &visitor.gateway, &broker))
                .await;
        }
    });
    Ok(response)
}
