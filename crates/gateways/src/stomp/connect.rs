//! From CONNECT to CONNECTED.

use super::connection::{Beats, Stomp};
use super::frame::{Parser, Version, Writer, put_error};
use crate::messaging::{Arrival, End, Protocol, number, random_tag, spawn};
use std::time::Duration;
use tidings_broker::Broker;

const BEAT_MS_MIN: u64 = 500;
const BEAT_MS_MAX: u64 = 86_400_000;
const VERSIONS: [(&str, Version); 3] =
    [("1.2", Version::V12), ("1.1", Version::V11), ("1.0", Version::V10)];
/// It has no use, and is ignored.
const BODY_BYTES_MAX: usize = 1024;

struct Connect {
    version: (&'static str, Version),
    /// How often the client sends, and how often it is sent to. 0 is never.
    beats_ms: [u64; 2],
    login: Option<String>,
    passcode: Option<String>,
    client_id: Option<String>,
}

fn beats_ms(text: &str) -> Option<[u64; 2]> {
    let agreed = |ms: &str| {
        number(ms.trim().as_bytes())
            .map(|ms| if ms == 0 { 0 } else { ms.clamp(BEAT_MS_MIN, BEAT_MS_MAX) })
    };
    let (sent, wanted) = text.split_once(',')?;
    Some([agreed(sent)?, agreed(wanted)?])
}

fn take(parser: &mut Parser, input: &mut &[u8]) -> Result<Option<Connect>, End> {
    let Some(frame) = parser.take(input)? else { return Ok(None) };
    if !matches!(frame.command, "CONNECT" | "STOMP") {
        return Err(End::unexpected("the first frame must be CONNECT"));
    }
    let offers = frame.get("accept-version").unwrap_or("1.0");
    let version =
        VERSIONS.into_iter().find(|(name, _)| offers.split(',').any(|offer| offer.trim() == *name));
    let version = version.ok_or_else(|| {
        End::refused("unsupported_version", "this server speaks STOMP 1.0, 1.1 and 1.2")
    })?;
    let beats_ms =
        frame.get("heart-beat").filter(|_| version.1 > Version::V10).map_or(Some([0, 0]), beats_ms);
    let beats_ms = beats_ms.ok_or_else(|| {
        End::malformed("`heart-beat` is two numbers of milliseconds, as in 10000,10000")
    })?;
    let [login, passcode, client_id] =
        ["login", "passcode", "client-id"].map(|name| frame.get(name).map(String::from));
    Ok(Some(Connect { version, beats_ms, login, passcode, client_id }))
}

async fn agree(arrival: &mut Arrival) -> Result<(Broker, Stomp), End> {
    // This frame has no escapes in any version.
    let mut parser = Parser::new(Version::V10, BODY_BYTES_MAX);
    let connect = arrival.first(|input| take(&mut parser, input)).await?;
    let broker = arrival.sign_in(connect.login.as_deref(), connect.passcode.as_deref()).await?;
    let (tag, [heard_ms, sent_ms]) = (random_tag()?, connect.beats_ms);
    Writer::begin(arrival.socket.out(), Version::V10, "CONNECTED")
        .header("version", &[connect.version.0])
        .header("heart-beat", &[&format!("{sent_ms},{heard_ms}")])
        .header("session", &[&tag])
        .header("server", &["Tidings/", env!("CARGO_PKG_VERSION")])
        .end();
    let beats = Beats::new(Duration::from_millis(heard_ms), Duration::from_millis(sent_ms));
    Ok((broker, Stomp::new(connect.version.1, beats, &tag, connect.client_id)))
}

pub(crate) async fn accept(mut arrival: Arrival) {
    match agree(&mut arrival).await {
        Ok((broker, stomp)) => spawn(arrival.admit(broker), stomp),
        Err(end) => {
            arrival
                .refuse(Stomp::NAME, end, |problem, out| {
                    put_error(out, Version::V10, problem, None)
                })
                .await
        }
    }
}
