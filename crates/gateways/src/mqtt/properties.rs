//! The properties of MQTT 5.

use super::packet::{Reader, put_text, put_varint};
use crate::messaging::End;

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0b;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const ASSIGNED_ID: u8 = 0x12;
pub const SERVER_KEEP_ALIVE: u8 = 0x13;
pub const AUTH_METHOD: u8 = 0x15;
const AUTH_DATA: u8 = 0x16;
pub const REQUEST_PROBLEMS: u8 = 0x17;
pub const WILL_DELAY: u8 = 0x18;
pub const REQUEST_RESPONSE_INFO: u8 = 0x19;
pub const RESPONSE_INFO: u8 = 0x1a;
const SERVER_REFERENCE: u8 = 0x1c;
pub const REASON_STRING: u8 = 0x1f;
pub const RECEIVE_MAX: u8 = 0x21;
pub const ALIAS_MAX: u8 = 0x22;
pub const ALIAS: u8 = 0x23;
pub const USER: u8 = 0x26;
pub const PACKET_MAX: u8 = 0x27;

const fn set(ids: &[u8]) -> u64 {
    match ids {
        [] => 1 << USER,
        [id, rest @ ..] => 1 << *id | set(rest),
    }
}

/// Those that a client may send in each place.
const OF_MESSAGE: u64 =
    set(&[PAYLOAD_FORMAT, MESSAGE_EXPIRY, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA]);
pub const OF_PUBLISH: u64 = OF_MESSAGE | set(&[ALIAS]);
pub const OF_WILL: u64 = OF_MESSAGE | set(&[WILL_DELAY]);
pub const OF_CONNECT: u64 = set(&[
    SESSION_EXPIRY,
    AUTH_METHOD,
    AUTH_DATA,
    REQUEST_PROBLEMS,
    REQUEST_RESPONSE_INFO,
    RECEIVE_MAX,
    ALIAS_MAX,
    PACKET_MAX,
]);
pub const OF_ACK: u64 = set(&[REASON_STRING]);
pub const OF_SUBSCRIBE: u64 = set(&[SUBSCRIPTION_ID]);
pub const OF_UNSUBSCRIBE: u64 = set(&[]);
pub const OF_DISCONNECT: u64 = set(&[SESSION_EXPIRY, REASON_STRING, SERVER_REFERENCE]);

#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Bytes(&'a [u8]),
    Pair(&'a str, &'a str),
}

/// Properties that have been checked. In MQTT 3.1.1 there are none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Properties<'a> {
    reader: Reader<'a>,
    present: u64,
}

fn value<'a>(id: u8, reader: &mut Reader<'a>) -> Result<Value<'a>, End> {
    let (number, range) = match id {
        PAYLOAD_FORMAT | REQUEST_PROBLEMS | REQUEST_RESPONSE_INFO => (reader.byte()?.into(), 0..=1),
        // An alias that is out of range has a reason code of its own.
        ALIAS | ALIAS_MAX => (reader.u16()?.into(), 0..=u32::MAX),
        RECEIVE_MAX => (reader.u16()?.into(), 1..=u32::MAX),
        MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY => (reader.u32()?, 0..=u32::MAX),
        PACKET_MAX => (reader.u32()?, 1..=u32::MAX),
        SUBSCRIPTION_ID => (reader.varint()? as u32, 1..=u32::MAX),
        CORRELATION_DATA | AUTH_DATA => return reader.binary().map(Value::Bytes),
        USER => return Ok(Value::Pair(reader.text()?, reader.text()?)),
        _ => return reader.text().map(Value::Text),
    };
    match range.contains(&number) {
        true => Ok(Value::Number(number)),
        false => Err(End::unexpected(format!("the property {id:#04x} can't be {number}"))),
    }
}

impl<'a> Properties<'a> {
    #[inline]
    pub fn take(packet: &mut Reader<'a>, is_v5: bool, allowed: u64) -> Result<Self, End> {
        let length = if is_v5 { packet.varint()? } else { 0 };
        if length == 0 {
            Ok(Self::default())
        } else {
            Self::check(Reader(packet.bytes(length)?), allowed)
        }
    }

    fn check(reader: Reader<'a>, allowed: u64) -> Result<Self, End> {
        let (mut rest, mut present) = (reader, 0);
        while !rest.is_empty() {
            let id = rest.byte()?;
            let bit = 1u64.checked_shl(id.into()).unwrap_or(0);
            if allowed & bit == 0 {
                return Err(End::malformed(format!(
                    "this packet can't have the property {id:#04x}"
                )));
            } else if present & bit != 0 && id != USER {
                return Err(End::unexpected(format!("the property {id:#04x} is given twice")));
            }
            present |= bit;
            value(id, &mut rest)?;
        }
        Ok(Self { reader, present })
    }

    pub fn iter(mut self) -> impl Iterator<Item = (u8, Value<'a>)> {
        std::iter::from_fn(move || {
            let id = *self.reader.0.split_off_first()?;
            Some((id, value(id, &mut self.reader).ok()?))
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.present == 0
    }

    #[inline]
    pub fn has(&self, id: u8) -> bool {
        self.present & 1 << id != 0
    }

    #[inline]
    pub fn number(&self, id: u8) -> Option<u32> {
        match self.has(id).then(|| self.iter().find(|(own, _)| *own == id))?? {
            (_, Value::Number(number)) => Some(number),
            _ => None,
        }
    }

    pub fn users(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.iter().filter_map(|(_, it)| {
            if let Value::Pair(name, value) = it { Some((name, value)) } else { None }
        })
    }
}

pub fn put_number(out: &mut Vec<u8>, id: u8, big_endian: &[u8]) {
    out.push(id);
    out.extend_from_slice(big_endian);
}

pub fn put_string(out: &mut Vec<u8>, id: u8, text: &str) {
    out.push(id);
    put_text(out, text);
}

/// With their length in front.
pub fn framed(properties: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_varint(&mut out, properties.len());
    out.extend_from_slice(properties);
    out
}
