//! A connection that has been accepted, and the packets that it sends.

use super::connect::linger_us;
use super::deliver::Outlet;
use super::flights::{self, Flights};
use super::message;
use super::packet::{
    self, DISCONNECT, PACKET_BYTES_MAX, PINGREQ, PINGRESP, PUBACK, PUBCOMP, PUBLISH, PUBREC,
    PUBREL, RETAIN, Reader, SUBSCRIBE, UNSUBSCRIBE, put_ack,
};
use super::properties::{self as ids, Properties};
use super::reason::{self, DISCONNECT_WITH_WILL, FAILURE, In, UNKNOWN_PACKET_ID, Voice};
use super::subscription::{self, Subscription};
use crate::messaging::headers::{Builder, NO_ECHO};
use crate::messaging::spelling::from_mqtt;
use crate::messaging::{End, Inflows, Intake, Link, Protocol, Receipts, Roster};
use crate::metered::blocking;
use crate::problem::Problem;
use std::collections::{BTreeMap, BTreeSet};
use std::task::Context;
use std::time::Duration;
use tidings_broker::{Broker, Client, Notes};
use tidings_event::wire::is_same;
use tokio::time::Instant;

/// QoS 2 messages that an MQTT 5 client may have sent and not released.
pub const RECEIVE_MAX: u16 = 1024;
/// In each direction.
pub const ALIASES_MAX: u16 = 64;
/// The first byte of the key of a note that a QoS 2 message has been received. Its identifier follows.
const RECEIVED: u8 = b'i';

/// Each that has not been set is empty.
type Aliases = Option<Box<[Box<[u8]>; ALIASES_MAX as usize]>>;

pub struct Mqtt {
    pub(super) client: Client,
    pub(super) voice: Voice,
    /// Its session outlasts the connection, and so is noted.
    pub(super) is_lasting: bool,
    pub(super) keeps_will: bool,
    /// What DISCONNECT has said of its session's expiry.
    expiry_s: Option<u32>,
    keep_alive_s: u16,
    pub(super) subscriptions: Roster<Subscription>,
    /// Marks its events, once any subscription has asked not to get them.
    pub(super) tag: Option<Box<str>>,
    pub(super) inflows: Inflows,
    pub(super) flights: Flights,
    pub(super) outlet: Outlet,
    received: BTreeSet<u16>,
    aliases: Aliases,
}

/// What lasts for one read.
#[derive(Default)]
struct Turn {
    builder: Builder,
    receipts: Receipts,
    /// Of flights, to stage after those.
    notes: Notes,
    /// To send once those are safe.
    answers: Vec<u8>,
}

fn received_key(id: u16) -> [u8; 3] {
    let [high, low] = id.to_be_bytes();
    [RECEIVED, high, low]
}

impl Mqtt {
    pub(super) fn new(
        client: Client,
        voice: Voice,
        is_lasting: bool,
        keep_alive_s: u16,
        [receive_max, aliases_max]: [u16; 2],
    ) -> Self {
        let (flights, outlet) =
            (Flights::new(receive_max), Outlet::new(aliases_max.min(ALIASES_MAX)));
        let (expiry_s, subscriptions, tag, inflows, received, aliases) = Default::default();
        Self {
            client,
            voice,
            is_lasting,
            keeps_will: true,
            expiry_s,
            keep_alive_s,
            subscriptions,
            tag,
            inflows,
            flights,
            outlet,
            received,
            aliases,
        }
    }

    /// No changes yet. They are ignored unless the session lasts.
    pub(super) fn notes(&self) -> Notes {
        if self.is_lasting { self.client.notes() } else { Notes::default() }
    }

    /// Goes on from what an earlier connection has noted.
    pub(super) async fn resume(
        &mut self,
        link: &mut Link,
        notes: Vec<(Vec<u8>, Vec<u8>)>,
    ) -> Result<(), End> {
        let (mut flown, damaged) = (Vec::new(), || {
            End::refused("damaged", "the stored session can't be read; start a clean one")
        });
        let mut owed = BTreeMap::new();
        for (key, value) in notes {
            match key[..] {
                [RECEIVED, high, low] => _ = self.received.insert(u16::from_be_bytes([high, low])),
                [flights::NOTE, high, low] => flown.push(
                    flights::read(u16::from_be_bytes([high, low]), &value).ok_or_else(damaged)?,
                ),
                [subscription::OWED, ..] => {
                    _ = owed.insert(key, String::from_utf8(value).map_err(|_| damaged())?)
                }
                [subscription::NOTE, ..] => {
                    let (filter, subscription) = Subscription::read(&value).ok_or_else(damaged)?;
                    let owed_after = owed.remove(&subscription::owed_key(&filter));
                    self.restore(link, &filter, subscription, owed_after).await?;
                }
                _ => return Err(damaged()),
            }
        }
        self.resume_flights(link, flown).await
    }

    async fn packets(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        input: &mut &[u8],
        turn: &mut Turn,
    ) -> Result<(), End> {
        while let Some((first, packet)) = packet::take(input, PACKET_BYTES_MAX)? {
            match first {
                _ if first & 0xf0 == PUBLISH => {
                    self.publish(link, intake, first, packet, &mut turn.builder)?
                }
                PUBACK | PUBREC | PUBREL | PUBCOMP => {
                    self.acknowledge(intake, first, packet, turn)?
                }
                SUBSCRIBE | UNSUBSCRIBE => {
                    settle(link, intake, turn)?;
                    Box::pin(self.change_subscriptions(link, intake, first == SUBSCRIBE, packet))
                        .await?;
                }
                PINGREQ => {
                    packet.end()?;
                    turn.answers.extend([PINGRESP, 0]);
                }
                DISCONNECT => return self.disconnect(packet),
                packet::CONNECT | 0xf0 => {
                    return Err(End::unexpected("a connection signs in only once"));
                }
                _ => {
                    return Err(End::malformed(format!(
                        "a client can't send a packet that starts with {first:#04x}"
                    )));
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn publish(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        first: u8,
        mut packet: Reader<'_>,
        builder: &mut Builder,
    ) -> Result<(), End> {
        let (qos, is_retained, mut topic) = (first >> 1 & 3, first & RETAIN != 0, packet.binary()?);
        let id = match qos {
            0 if first & packet::DUP == 0 => 0,
            1 | 2 => packet.packet_id()?,
            _ => return Err(End::malformed("PUBLISH has the QoS 3, or is a duplicate at QoS 0")),
        };
        let properties = Properties::take(&mut packet, self.voice.is_v5, ids::OF_PUBLISH)?;
        if properties.is_empty()
            && intake.last_topic(first).is_some_and(|last| is_same(last, topic))
            && intake.push_again(packet.0)
        {
            if qos == 1 {
                put_ack(&mut intake.answers, PUBACK, id);
            }
            return Ok(());
        } else if let Some(alias) = properties.number(ids::ALIAS) {
            topic = aliased(&mut self.aliases, alias as u16, topic)?;
        }
        let answer = if qos == 1 { PUBACK } else { PUBREC };
        if qos == 2 && self.received.contains(&id) {
            put_ack(&mut intake.answers, answer, id);
            return Ok(());
        } else if qos == 2 && self.voice.is_v5 && self.received.len() >= RECEIVE_MAX.into() {
            return Err(End::refused(
                "receive_maximum",
                format!("more than {RECEIVE_MAX} messages wait for PUBREL"),
            ));
        }
        message::begin(builder, qos, is_retained);
        self.tag.iter().for_each(|tag| builder.set(NO_ECHO, tag));
        let mut outcome = intake.aim(&link.broker, topic, from_mqtt);
        if outcome.is_ok() && !properties.is_empty() {
            outcome = message::add_properties(builder, properties, Some(&link.broker))
                .map_err(Problem::from);
        }
        if outcome.is_ok() && is_retained {
            let mut notes = if self.is_lasting { self.client.notes() } else { Notes::default() };
            if qos == 2 {
                notes.put(&received_key(id), &[]);
            }
            outcome = intake.retain(link, (builder.finish(), packet.0), notes)?;
        } else if outcome.is_ok() {
            outcome = intake.push(link, builder.finish(), packet.0)?;
            if qos == 2 && outcome.is_ok() {
                intake.notes.put(&received_key(id), &[]);
            } else if outcome.is_ok() && properties.is_empty() {
                intake.allow_again(first);
            }
        }
        match outcome {
            Ok(()) if qos == 0 => {}
            Ok(()) => {
                self.received.extend((qos == 2).then_some(id));
                put_ack(&mut intake.answers, answer, id);
            }
            Err(problem) => {
                packet::text(topic)?;
                // Nothing else can tell it that its message is lost.
                if qos == 0 || !self.voice.is_v5 {
                    return Err(problem.into());
                }
                link.note_refusal::<Self>(&problem);
                let ([high, low], code) = (id.to_be_bytes(), reason::code(&problem, In::Puback));
                self.voice.put(
                    &mut intake.answers,
                    answer,
                    [&[high, low, code], &[]],
                    Some(&problem),
                );
            }
        }
        Ok(())
    }

    /// The reason code and the properties that MQTT 5 lets a packet end with.
    #[inline]
    fn ending<'a>(
        &self,
        mut packet: Reader<'a>,
        allowed: u64,
    ) -> Result<(u8, Properties<'a>), End> {
        let code = if self.voice.is_v5 && !packet.is_empty() { packet.byte()? } else { 0 };
        let has_properties = self.voice.is_v5 && !packet.is_empty();
        let properties = Properties::take(&mut packet, has_properties, allowed)?;
        packet.end().map(|()| (code, properties))
    }

    fn acknowledge(
        &mut self,
        intake: &mut Intake,
        first: u8,
        mut packet: Reader<'_>,
        turn: &mut Turn,
    ) -> Result<(), End> {
        let id = packet.packet_id()?;
        let (code, _) = self.ending(packet, ids::OF_ACK)?;
        let (out, answer, is_known) = match first {
            PUBREL => {
                intake.notes.delete(&received_key(id));
                (&mut intake.answers, PUBCOMP, self.received.remove(&id))
            }
            PUBREC if code < FAILURE => (
                &mut turn.answers,
                PUBREL,
                self.flights.release(id, &mut turn.receipts, &mut turn.notes),
            ),
            _ => {
                self.flights.end(id, &mut turn.receipts, &mut turn.notes);
                return Ok(());
            }
        };
        match is_known || !self.voice.is_v5 {
            true => put_ack(out, answer, id),
            false => packet::put(out, answer, &[&id.to_be_bytes(), &[UNKNOWN_PACKET_ID]]),
        }
        Ok(())
    }

    fn disconnect(&mut self, packet: Reader<'_>) -> Result<(), End> {
        let (code, properties) = self.ending(packet, ids::OF_DISCONNECT)?;
        let expiry_s = properties.number(ids::SESSION_EXPIRY);
        if !self.is_lasting && expiry_s.is_some_and(|it| it > 0) {
            return Err(End::unexpected(
                "a session that had no expiry interval can't get one in DISCONNECT",
            ));
        }
        self.expiry_s = expiry_s;
        self.keeps_will = code == DISCONNECT_WITH_WILL || code >= FAILURE;
        Err(End::Done)
    }
}

fn aliased<'a>(aliases: &'a mut Aliases, alias: u16, topic: &[u8]) -> Result<&'a [u8], End> {
    if !(1..=ALIASES_MAX).contains(&alias) {
        return Err(End::refused(
            "invalid_alias",
            format!("a topic alias is from 1 to {ALIASES_MAX}"),
        ));
    } else if topic.len() > tidings_event::limits::TOPIC_BYTES_MAX * 3 {
        return Err(End::refused("invalid_topic", "the topic is over the limit on its length"));
    } else if !topic.is_empty() {
        let all = aliases.get_or_insert_with(|| Box::new(std::array::from_fn(|_| Box::default())));
        all[usize::from(alias - 1)] = topic.into();
    }
    aliases
        .as_ref()
        .map(|all| &all[usize::from(alias - 1)])
        .filter(|it| !it.is_empty())
        .map(|it| &**it)
        .ok_or_else(|| End::unexpected(format!("the topic alias {alias} has not been set")))
}

/// Stages events, then acknowledgements, and then the flights' notes. So no crash keeps only the
/// acknowledgement of an event's cause, or takes a flight's note before its event.
fn settle(link: &mut Link, intake: &mut Intake, turn: &mut Turn) -> Result<(), End> {
    intake.stage(link)?;
    let ticket = turn.receipts.stage(link)?;
    link.wait_for(ticket, 0);
    intake.notes = turn.notes.take();
    intake.answers.append(&mut turn.answers);
    intake.stage(link)
}

impl Protocol for Mqtt {
    const NAME: &str = "mqtt";

    async fn receive(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        input: &mut &[u8],
    ) -> Result<(), End> {
        let mut turn = Turn { notes: self.notes(), ..Turn::default() };
        intake.notes = self.notes();
        let outcome = self.packets(link, intake, input, &mut turn).await;
        settle(link, intake, &mut turn).and(outcome)
    }

    fn send(&mut self, link: &mut Link, context: &mut Context<'_>) -> Result<bool, End> {
        self.deliver(link, context)
    }

    fn tick(&mut self, link: &mut Link, now: Instant) -> Result<Option<Instant>, End> {
        let patience = Duration::from_millis(1500) * u32::from(self.keep_alive_s);
        match link.heard + patience {
            _ if patience.is_zero() => Ok(None),
            due if due > now => Ok(Some(due)),
            _ => Err(End::refused(
                "keep_alive",
                format!("nothing came within the keep-alive of {} s", self.keep_alive_s),
            )),
        }
    }

    fn watch(&mut self, context: &mut Context<'_>) -> Result<(), End> {
        match self.client.poll_ousted(context).is_ready() {
            true => {
                Err(End::refused("taken_over", "another connection has this client identifier"))
            }
            false => Ok(()),
        }
    }

    async fn finish(self, broker: &Broker, end: &End) -> Vec<u8> {
        // First, so that its heir finds its events free.
        drop(self.inflows);
        if self.client.is_stored() {
            let departed = blocking(broker, || {
                self.client.depart(broker, self.expiry_s.map(linger_us), self.keeps_will)
            })
            .await;
            departed
                .unwrap_or_else(|fault| tracing::debug!(%fault, "a client's leaving is put off"));
        }
        end.problem().map(|problem| self.voice.farewell(problem)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The allocator's next size is a kibibyte.
    #[test]
    fn an_idle_connection_fits_in_896_bytes() {
        assert!(size_of::<Link>() + size_of::<Mqtt>() <= 896);
    }
}
