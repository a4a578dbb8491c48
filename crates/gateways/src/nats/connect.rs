//! From INFO to the end of CONNECT.

use super::connection::Nats;
use super::operation::{self, PAYLOAD_BYTES_MAX};
use super::refusal::put_farewell;
use crate::messaging::{Arrival, End, Protocol, random_tag, spawn};
use serde::Deserialize;
use std::sync::Arc;
use tidings_broker::Broker;
use tidings_wire::Listener;

#[derive(Default, Deserialize)]
struct Options {
    verbose: Option<bool>,
    echo: Option<bool>,
    headers: Option<bool>,
    no_responders: Option<bool>,
    user: Option<String>,
    pass: Option<String>,
    auth_token: Option<String>,
    jwt: Option<String>,
    nkey: Option<String>,
}

/// What a client has asked for.
#[derive(Debug)]
pub struct Terms {
    pub is_verbose: bool,
    pub takes_headers: bool,
    /// It is told at once if nobody gets a request.
    pub minds_silence: bool,
    /// Marks its events, if it doesn't want them back.
    pub tag: Option<Box<str>>,
}

pub fn info(listener: &Listener, broker: &Broker) -> Vec<u8> {
    let info = serde_json::json!({
        "server_id": broker.name(),
        "server_name": broker.name(),
        "version": env!("CARGO_PKG_VERSION"),
        "go": "",
        "proto": 1,
        "host": listener.address().ip(),
        "port": listener.address().port(),
        "headers": true,
        "max_payload": PAYLOAD_BYTES_MAX,
        "auth_required": broker.needs_sign_in(),
        "tls_required": listener.tls.is_some(),
    });
    format!("INFO {info}\r\n").into()
}

/// A client may start with any other operation, and then has the usual options and no answer.
fn take(input: &mut &[u8]) -> Result<Option<Option<Options>>, End> {
    let Some((line, rest)) = operation::split_line(input)? else { return Ok(None) };
    let Some(json) = operation::connect(line) else { return Ok(Some(None)) };
    *input = rest;
    // The fault's own text may quote a password.
    let fault = |fault: serde_json::Error| {
        End::malformed(format!("the options of CONNECT are wrong at column {}", fault.column()))
    };
    serde_json::from_slice(json).map(|options| Some(Some(options))).map_err(fault)
}

async fn agree(arrival: &mut Arrival, info: &[u8]) -> Result<(Broker, Terms), End> {
    if !arrival.peer.is_greeted {
        arrival.socket.out().extend_from_slice(info);
        arrival.socket.flush().await.map_err(|_| End::Gone)?;
    }
    let given = arrival.first(take).await?;
    let (has_connected, options) = (given.is_some(), given.unwrap_or_default());
    let [name, password, token, jwt, nkey] =
        [&options.user, &options.pass, &options.auth_token, &options.jwt, &options.nkey]
            .map(|it| it.as_deref().filter(|it| !it.is_empty()));
    if jwt.or(nkey).is_some() && arrival.entrance.broker.needs_sign_in() {
        return Err(End::refused(
            "unsupported_auth",
            "there are no NKeys or credentials files here; give a token",
        ));
    }
    let broker = arrival.sign_in(name.filter(|_| token.is_none()), token.or(password)).await?;
    let takes_headers = options.headers == Some(true);
    let terms = Terms {
        is_verbose: options.verbose != Some(false),
        takes_headers,
        minds_silence: takes_headers && options.no_responders == Some(true),
        tag: (options.echo == Some(false)).then(random_tag).transpose()?.map(Into::into),
    };
    if terms.is_verbose && has_connected {
        arrival.socket.out().extend_from_slice(b"+OK\r\n");
    }
    Ok((broker, terms))
}

pub async fn accept(mut arrival: Arrival, info: Arc<[u8]>) {
    match agree(&mut arrival, &info).await {
        Ok((broker, terms)) => spawn(arrival.admit(broker), Nats::new(terms)),
        Err(end) => arrival.refuse(Nats::NAME, end, put_farewell).await,
    }
}
