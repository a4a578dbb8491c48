//! MQTT's framing, and the types that its packets are made of.

use crate::messaging::End;
use tidings_event::limits::BODY_BYTES_MAX;

/// A body of the greatest size, and room for its topic and properties.
pub const PACKET_BYTES_MAX: usize = BODY_BYTES_MAX + (128 << 10);

pub const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
/// The low four bits are [`DUP`], the QoS and [`RETAIN`].
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const UNSUBSCRIBE: u8 = 0xa2;
pub const UNSUBACK: u8 = 0xb0;
pub const PINGREQ: u8 = 0xc0;
pub const PINGRESP: u8 = 0xd0;
pub const DISCONNECT: u8 = 0xe0;

pub const DUP: u8 = 8;
pub const RETAIN: u8 = 1;

/// What is left of one packet.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reader<'a>(pub &'a [u8]);

/// A number in seven bits to the byte, and its length, if it is all there.
#[inline]
fn varint(bytes: &[u8]) -> Result<Option<(usize, usize)>, End> {
    let mut number = 0;
    for (at, byte) in bytes.iter().take(4).enumerate() {
        number |= usize::from(byte & 0x7f) << (7 * at);
        if byte & 0x80 == 0 {
            return Ok(Some((number, at + 1)));
        }
    }
    if bytes.len() < 4 {
        Ok(None)
    } else {
        Err(End::malformed("a length has more than four bytes"))
    }
}

/// Takes a packet of at most `limit` bytes if it is all there, and gives its first byte and the rest.
#[inline]
pub fn take<'a>(input: &mut &'a [u8], limit: usize) -> Result<Option<(u8, Reader<'a>)>, End> {
    let Some((first, rest)) = input.split_first() else { return Ok(None) };
    let Some((length, used)) = varint(rest)? else { return Ok(None) };
    if 1 + used + length > limit {
        return Err(End::too_large("the packet", limit));
    }
    let Some((packet, rest)) = rest[used..].split_at_checked(length) else { return Ok(None) };
    *input = rest;
    Ok(Some((*first, Reader(packet))))
}

#[cold]
fn cut_short() -> End {
    End::malformed("the packet ends within one of its fields")
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], End> {
        self.0.split_off(..count).ok_or_else(cut_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], End> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn byte(&mut self) -> Result<u8, End> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, End> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, End> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<usize, End> {
        let (number, used) = varint(self.0)?.ok_or_else(cut_short)?;
        self.0 = &self.0[used..];
        Ok(number)
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], End> {
        let length = self.u16()?;
        self.bytes(length.into())
    }

    pub fn text(&mut self) -> Result<&'a str, End> {
        text(self.binary()?)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Result<u16, End> {
        Some(self.u16()?)
            .filter(|id| *id != 0)
            .ok_or_else(|| End::unexpected("a packet identifier is 0"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn end(self) -> Result<(), End> {
        if self.is_empty() {
            Ok(())
        } else {
            Err(End::malformed("the packet goes on after its last field"))
        }
    }
}

pub fn text(bytes: &[u8]) -> Result<&str, End> {
    let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| End::malformed("a string is not UTF-8, or has a null character"))
}

#[inline]
pub fn varint_bytes(number: usize) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, number: usize) {
    tidings_event::wire::put_varint(out, number as u64);
}

#[inline]
pub fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    let length = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
    out.extend_from_slice(&length.to_be_bytes());
    out.extend_from_slice(&bytes[..length.into()]);
}

/// Clients may close the connection for a control character or a noncharacter, so those are replaced.
pub fn put_text(out: &mut Vec<u8>, text: &str) {
    let is_barred = |c: char| {
        c.is_control() || matches!(c, '\u{fdd0}'..='\u{fdef}') || c as u32 & 0xfffe == 0xfffe
    };
    match text.contains(is_barred) {
        true => put_binary(out, text.replace(is_barred, " ").as_bytes()),
        false => put_binary(out, text.as_bytes()),
    }
}

pub fn put(out: &mut Vec<u8>, first: u8, parts: &[&[u8]]) {
    out.push(first);
    put_varint(out, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// A packet that has only an identifier.
#[inline]
pub fn put_ack(out: &mut Vec<u8>, first: u8, id: u16) {
    let [high, low] = id.to_be_bytes();
    out.extend_from_slice(&[first, 2, high, low]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_taken_only_once_it_is_whole() {
        for length in [0, 1, 127, 128, 16_383, 16_384] {
            let (body, mut wire) = (vec![7; length], Vec::new());
            put(&mut wire, PUBLISH, &[&body]);
            assert_eq!(wire.len(), 1 + varint_bytes(length) + length);
            for cut in 0..wire.len() {
                let mut input = &wire[..cut];
                assert!(
                    take(&mut input, PACKET_BYTES_MAX).unwrap().is_none() && input.len() == cut
                );
            }
            let mut input = &wire[..];
            let (first, rest) = take(&mut input, wire.len()).unwrap().unwrap();
            assert_eq!((first, rest.0, input), (PUBLISH, &body[..], &[][..]));
        }
    }

    #[test]
    fn a_length_is_refused_as_soon_as_it_is_known() {
        for (wire, code) in [
            ([PUBLISH, 255, 255, 255, 127], "too_large"),
            ([PUBLISH, 128, 128, 128, 128], "malformed_frame"),
        ] {
            assert_eq!(
                take(&mut &wire[..], PACKET_BYTES_MAX).unwrap_err().problem().unwrap().code,
                code
            );
        }
    }
}
