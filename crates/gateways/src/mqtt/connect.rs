//! From CONNECT to CONNACK.

use super::connection::{ALIASES_MAX, Mqtt, RECEIVE_MAX};
use super::message::{self, SECOND_US};
use super::packet::{self, CONNACK, CONNECT, PACKET_BYTES_MAX, Reader};
use super::properties::{self as ids, Properties, framed, put_number, put_string};
use super::reason::Voice;
use crate::messaging::headers::Builder;
use crate::messaging::spelling::from_mqtt;
use crate::messaging::{Arrival, End, Link, Protocol, random_tag, spawn};
use crate::metered::blocking;
use tidings_broker::limits::{DURATION_MAX, NAME_BYTES_MAX};
use tidings_broker::{Broker, INBOXES, Stay, Will};
use tidings_event::{Event, topic};

const CONNECT_BYTES_MAX: usize = 256 << 10;

struct Connect {
    client_id: String,
    name: Option<String>,
    password: Option<String>,
    stay: Stay,
    keep_alive_s: u16,
    receive_max: u16,
    aliases_max: u16,
    wants_inbox: bool,
}

pub fn linger_us(expiry_s: u32) -> i64 {
    (i64::from(expiry_s) * SECOND_US).min(DURATION_MAX.as_micros() as i64)
}

fn will(packet: &mut Reader<'_>, is_v5: bool, qos: u8, is_retained: bool) -> Result<Will, End> {
    let (properties, mut builder) =
        (Properties::take(packet, is_v5, ids::OF_WILL)?, Builder::default());
    let (topic, body) = (from_mqtt(packet.text()?)?, packet.binary()?);
    topic::check(&topic)?;
    message::begin(&mut builder, qos, is_retained);
    message::add_properties(&mut builder, properties, None)?;
    Ok(Will {
        event: Event { attributes: builder.finish(), ..Event::new(&topic, body) }.into(),
        is_retained,
        delay_us: linger_us(properties.number(ids::WILL_DELAY).unwrap_or(0)),
        ttl_us: message::ttl_us(&properties),
    })
}

/// Fills in `voice` as soon as it can, so that a refusal is in the client's version.
fn take(input: &mut &[u8], voice: &mut Voice) -> Result<Option<Connect>, End> {
    if input.first().is_some_and(|first| *first != CONNECT) {
        return Err(End::unexpected("the first packet must be CONNECT"));
    }
    let Some((_, mut packet)) = packet::take(input, CONNECT_BYTES_MAX)? else { return Ok(None) };
    match (packet.binary()?, packet.byte()?) {
        (b"MQTT", level @ (4 | 5)) => voice.is_v5 = level == 5,
        (b"MQTT" | b"MQIsdp", _) => {
            return Err(End::refused("unsupported_version", "this server speaks MQTT 3.1.1 and 5"));
        }
        _ => return Err(End::malformed("the protocol's name is not MQTT")),
    }
    let (flags, keep_alive_s) = (packet.byte()?, packet.u16()?);
    let [is_reserved, is_fresh, has_will, is_retained, has_password, has_name] =
        [0, 1, 2, 5, 6, 7].map(|bit| flags & 1 << bit != 0);
    let qos = flags >> 3 & 3;
    if is_reserved
        || qos == 3
        || !has_will && (qos > 0 || is_retained)
        || !voice.is_v5 && has_password && !has_name
    {
        return Err(End::malformed(format!("CONNECT can't have the flags {flags:#010b}")));
    }
    let properties = Properties::take(&mut packet, voice.is_v5, ids::OF_CONNECT)?;
    voice.packet_bytes_max = properties.number(ids::PACKET_MAX).unwrap_or(u32::MAX);
    voice.wants_reasons = properties.number(ids::REQUEST_PROBLEMS) != Some(0);
    let client_id = packet.text()?;
    let will = has_will.then(|| will(&mut packet, voice.is_v5, qos, is_retained)).transpose()?;
    let name = has_name.then(|| packet.text()).transpose()?.map(String::from);
    let password = has_password.then(|| packet.binary()).transpose()?;
    packet.end()?;
    if properties.has(ids::AUTH_METHOD) {
        return Err(End::refused(
            "unsupported_auth",
            "there are no authentication methods; give a token as the password",
        ));
    } else if client_id.len() > NAME_BYTES_MAX || client_id.is_empty() && !is_fresh && !voice.is_v5
    {
        let detail = format!(
            "a client identifier has at most {NAME_BYTES_MAX} bytes, and a session that is kept needs one"
        );
        return Err(End::refused("invalid_client_id", detail));
    }
    let usual_expiry_s = if voice.is_v5 || is_fresh { 0 } else { u32::MAX };
    let linger_us = linger_us(properties.number(ids::SESSION_EXPIRY).unwrap_or(usual_expiry_s));
    Ok(Some(Connect {
        client_id: client_id.into(),
        name,
        password: password.map(|bytes| String::from_utf8_lossy(bytes).into()),
        stay: Stay { is_fresh, linger_us, will },
        keep_alive_s,
        receive_max: properties.number(ids::RECEIVE_MAX).map_or(u16::MAX, |it| it as u16),
        aliases_max: properties.number(ids::ALIAS_MAX).unwrap_or(0) as u16,
        wants_inbox: properties.number(ids::REQUEST_RESPONSE_INFO) == Some(1),
    }))
}

/// Signs it in, and settles its terms. Gives CONNACK's properties too.
async fn agree(
    arrival: &mut Arrival,
    voice: &mut Voice,
) -> Result<(Broker, Connect, Vec<u8>), End> {
    let mut connect = arrival.first(|input| take(input, voice)).await?;
    let broker = arrival.sign_in(connect.name.as_deref(), connect.password.as_deref()).await?;
    let mut terms = Vec::new();
    put_number(&mut terms, ids::RECEIVE_MAX, &RECEIVE_MAX.to_be_bytes());
    put_number(&mut terms, ids::ALIAS_MAX, &ALIASES_MAX.to_be_bytes());
    put_number(&mut terms, ids::PACKET_MAX, &(PACKET_BYTES_MAX as u32).to_be_bytes());
    if voice.is_v5 && connect.stay.linger_us > 0 && broker.check_lingering().is_err() {
        connect.stay.linger_us = 0;
        put_number(&mut terms, ids::SESSION_EXPIRY, &[0; 4]);
    }
    if let Some(most) = arrival
        .entrance
        .mqtt
        .keep_alive_max_s
        .filter(|most| voice.is_v5 && !(1..=*most).contains(&connect.keep_alive_s))
    {
        connect.keep_alive_s = most;
        put_number(&mut terms, ids::SERVER_KEEP_ALIVE, &most.to_be_bytes());
    }
    if connect.client_id.is_empty() {
        connect.client_id = format!("tidings{}", random_tag()?);
        put_string(&mut terms, ids::ASSIGNED_ID, &connect.client_id);
    }
    broker.check_stay(&connect.stay)?;
    Ok((broker, connect, terms))
}

/// Takes the client's name and what that has from before, and answers.
async fn begin(
    link: &mut Link,
    connect: Connect,
    voice: Voice,
    mut terms: Vec<u8>,
) -> Result<Mqtt, End> {
    let (broker, is_lasting) = (link.broker.clone(), connect.stay.linger_us > 0);
    let mut client = broker.client(&connect.client_id).await?;
    let notes = match client.needs_arrival(&broker, &connect.stay)? {
        true => blocking(&broker, || client.arrive(&broker, connect.stay)).await?,
        false => None,
    };
    if connect.wants_inbox {
        put_string(
            &mut terms,
            ids::RESPONSE_INFO,
            &format!("{INBOXES}/{:016x}", client.tag(&broker)),
        );
    }
    let mut mqtt = Mqtt::new(
        client,
        voice,
        is_lasting,
        connect.keep_alive_s,
        [connect.receive_max, connect.aliases_max],
    );
    let terms = if voice.is_v5 { framed(&terms) } else { Vec::new() };
    packet::put(link.socket.out(), CONNACK, &[&[notes.is_some().into(), 0], &terms]);
    match mqtt.resume(link, notes.unwrap_or_default()).await {
        Ok(()) => Ok(mqtt),
        Err(end) => {
            link.socket.out().clear();
            mqtt.keeps_will = false;
            mqtt.finish(&broker, &end).await;
            Err(end)
        }
    }
}

pub(crate) async fn accept(mut arrival: Arrival) {
    let mut voice = Voice { is_v5: false, packet_bytes_max: u32::MAX, wants_reasons: true };
    let (broker, connect, terms) = match agree(&mut arrival, &mut voice).await {
        Ok(agreed) => agreed,
        Err(end) => {
            return arrival
                .refuse(Mqtt::NAME, end, |problem, out| voice.refuse_connect(problem, out))
                .await;
        }
    };
    let mut link = arrival.admit(broker);
    match begin(&mut link, connect, voice, terms).await {
        Ok(mqtt) => spawn(link, mqtt),
        Err(end) => {
            if let Some(problem) = end.problem() {
                link.note_refusal::<Mqtt>(problem);
                voice.refuse_connect(problem, link.socket.out());
            }
            link.socket.close().await;
        }
    }
}
