//! What a NATS client sends.

use crate::messaging::{End, Split, number};
use tidings_broker::units::quoted;
use tidings_event::limits::BODY_BYTES_MAX;
use tidings_event::wire::is_same;

/// A subject can have a filter in it, and CONNECT a JWT.
const LINE_BYTES_MAX: usize = 64 << 10;
/// Of a message's headers and body together.
pub const PAYLOAD_BYTES_MAX: usize = BODY_BYTES_MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    pub subject: &'a [u8],
    /// Each of these is empty if there is none.
    pub reply: &'a [u8],
    pub headers: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation<'a> {
    Connect(&'a [u8]),
    Publish(Publish<'a>),
    Subscribe {
        subject: &'a str,
        group: Option<&'a str>,
        sid: &'a str,
    },
    /// Once it has had `most` messages in all.
    Unsubscribe {
        sid: &'a str,
        most: u64,
    },
    Ping,
    /// A PONG, or an empty line.
    Nothing,
}

#[inline]
fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

#[inline]
fn word<'a>(line: &mut &'a [u8]) -> &'a [u8] {
    let rest = &line[line.iter().take_while(|byte| is_blank(byte)).count()..];
    let (word, rest) = rest.split_at(rest.iter().position(is_blank).unwrap_or(rest.len()));
    *line = rest;
    word
}

/// The first line, and what follows it.
#[inline]
pub fn split_line(input: &[u8]) -> Result<Option<Split<'_>>, End> {
    match memchr::memchr(b'\n', &input[..input.len().min(LINE_BYTES_MAX)]) {
        Some(end) => Ok(Some((&input[..end], &input[end + 1..]))),
        None if input.len() < LINE_BYTES_MAX => Ok(None),
        None => {
            Err(End::refused("long_line", format!("a line has at most {LINE_BYTES_MAX} bytes")))
        }
    }
}

/// Whether a line is the one that signs a client in, and then its options.
pub fn connect(line: &[u8]) -> Option<&[u8]> {
    let (name, options) = line.split_at_checked("CONNECT".len())?;
    name.eq_ignore_ascii_case(b"CONNECT").then_some(options.trim_ascii())
}

#[cold]
fn misshapen(form: &str) -> End {
    End::malformed(format!("write this as `{form}`"))
}

#[inline]
fn publish<'a>(
    mut line: &'a [u8],
    has_headers: bool,
    rest: &mut &'a [u8],
) -> Result<Option<Publish<'a>>, End> {
    let form = || {
        misshapen(if has_headers {
            "HPUB subject [reply] header-bytes bytes"
        } else {
            "PUB subject [reply] bytes"
        })
    };
    let (subject, first, second) = (word(&mut line), word(&mut line), word(&mut line));
    let (reply, header_bytes, bytes) = match (has_headers, second, word(&mut line)) {
        (false, [], _) => (&[][..], Some(0), first),
        (false, _, []) => (first, Some(0), second),
        (true, _, []) => (&[][..], number(first), second),
        (true, _, third) if word(&mut line).is_empty() => (first, number(second), third),
        _ => return Err(form()),
    };
    let (header_bytes, bytes) =
        header_bytes.zip(number(bytes)).filter(|(part, all)| part <= all).ok_or_else(form)?;
    if bytes > PAYLOAD_BYTES_MAX as u64 {
        return Err(End::too_large("the message", PAYLOAD_BYTES_MAX));
    }
    let Some((payload, after)) = rest.split_at_checked(bytes as usize) else { return Ok(None) };
    *rest = match after {
        [b'\r', b'\n', after @ ..] | [b'\n', after @ ..] => after,
        [] | [b'\r'] => return Ok(None),
        _ => return Err(End::malformed(format!("the message goes on after its {bytes} bytes"))),
    };
    let (headers, body) = payload.split_at(header_bytes as usize);
    Ok(Some(Publish { subject, reply, headers, body }))
}

fn other<'a>(name: &[u8], whole: &'a [u8], line: &'a [u8]) -> Result<Operation<'a>, End> {
    if let Some(options) = connect(whole) {
        return Ok(Operation::Connect(options));
    }
    let line = std::str::from_utf8(line).map_err(|_| End::malformed("the line is not UTF-8"))?;
    let mut words = line.split([' ', '\t', '\r']).filter(|word| !word.is_empty());
    let words = [(); 4].map(|()| words.next());
    let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
    match words {
        _ if is("PING") => Ok(Operation::Ping),
        _ if is("PONG") || is("") => Ok(Operation::Nothing),
        [Some(subject), Some(sid), None, _] if is("SUB") => {
            Ok(Operation::Subscribe { subject, group: None, sid })
        }
        [Some(subject), group, Some(sid), None] if is("SUB") => {
            Ok(Operation::Subscribe { subject, group, sid })
        }
        _ if is("SUB") => Err(misshapen("SUB subject [group] sid")),
        _ if is("UNSUB") => match (words, words[1].map_or(Some(0), |most| number(most.as_bytes())))
        {
            ([Some(sid), _, None, _], Some(most)) => Ok(Operation::Unsubscribe { sid, most }),
            _ => Err(misshapen("UNSUB sid [messages]")),
        },
        _ => Err(End::refused(
            "unknown_operation",
            format!("there is no {}", quoted(&String::from_utf8_lossy(name))),
        )),
    }
}

/// Takes an operation, if it is all there.
#[inline]
pub fn take<'a>(input: &mut &'a [u8]) -> Result<Option<Operation<'a>>, End> {
    let Some((whole, mut rest)) = split_line(input)? else { return Ok(None) };
    let mut line = whole;
    let name = word(&mut line);
    let operation = if name.eq_ignore_ascii_case(b"PUB") || name.eq_ignore_ascii_case(b"HPUB") {
        publish(line, name.len() == 4, &mut rest)?.map(Operation::Publish)
    } else {
        Some(other(name, whole, line)?)
    };
    if operation.is_some() {
        *input = rest;
    }
    Ok(operation)
}

/// Takes the most common operation, if it is next and whole: a publish of only a body, on this subject.
#[inline]
pub fn take_body<'a>(input: &mut &'a [u8], subject: &[u8]) -> Option<&'a [u8]> {
    let (own, rest) = input.strip_prefix(b"PUB ")?.split_at_checked(subject.len())?;
    let (mut rest, mut bytes) = (rest.strip_prefix(b" ").filter(|_| is_same(own, subject))?, None);
    while let [digit @ b'0'..=b'9', after @ ..] = rest
        && bytes.is_none_or(|bytes| bytes < 100_000)
    {
        (rest, bytes) = (after, Some(bytes.unwrap_or(0) * 10 + usize::from(digit - b'0')));
    }
    let (body, rest) = rest.strip_prefix(b"\r\n")?.split_at_checked(bytes?)?;
    *input = rest.strip_prefix(b"\r\n")?;
    Some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_is_taken_only_once_it_is_whole() {
        let publish = |reply, headers, body| {
            Operation::Publish(Publish { subject: b"a.b", reply, headers, body })
        };
        for (wire, expected) in [
            ("CONNECT {\"a\": 1}\r\n", Operation::Connect(b"{\"a\": 1}")),
            ("pub\ta.b  4\r\n\r\n\r\n\r\n", publish(b"", b"", b"\r\n\r\n")),
            ("PUB a.b r 0\n\n", publish(b"r", b"", b"")),
            ("HPUB a.b 2 3\r\nhhb\r\n", publish(b"", b"hh", b"b")),
            ("HPUB a.b r 2 2\r\nhh\r\n", publish(b"r", b"hh", b"")),
            ("SUB a.* 1\r\n", Operation::Subscribe { subject: "a.*", group: None, sid: "1" }),
            ("SUB a g x\r\n", Operation::Subscribe { subject: "a", group: Some("g"), sid: "x" }),
            ("UNSUB x \r\n", Operation::Unsubscribe { sid: "x", most: 0 }),
            ("UNSUB x 5\r\n", Operation::Unsubscribe { sid: "x", most: 5 }),
            ("ping\r\n", Operation::Ping),
        ] {
            for cut in 0..wire.len() {
                let mut input = &wire.as_bytes()[..cut];
                assert!(take(&mut input).unwrap().is_none() && input.len() == cut, "{wire} {cut}");
            }
            let mut input = wire.as_bytes();
            assert_eq!((take(&mut input).unwrap(), input.len()), (Some(expected), 0));
        }
    }

    #[test]
    fn the_short_way_takes_only_what_the_long_way_does() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..100_000 {
            let mut wire = b"PUB a.b 02\r\n12\r\n\r\n".to_vec();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..wire.len());
                wire.splice(
                    at..at + random.usize(..2),
                    random.choice(*b"024 \r\nb").filter(|_| random.bool()),
                );
            }
            let (mut short, mut long) = (&wire[..], &wire[..]);
            if let Some(body) = take_body(&mut short, b"a.b") {
                let publish = Publish { subject: b"a.b", reply: b"", headers: b"", body };
                assert_eq!(take(&mut long).unwrap(), Some(Operation::Publish(publish)));
                taken += 1;
            }
            assert_eq!(short, long);
        }
        assert!((30_000..90_000).contains(&taken));
    }

    #[test]
    fn a_fault_is_refused_as_soon_as_it_shows() {
        for (wire, code) in [
            ("PUB a 16777217\r\n", "too_large"),
            ("PUB a -1\r\n", "malformed_frame"),
            ("PUB a\r\n", "malformed_frame"),
            ("PUB a b c 1\r\n", "malformed_frame"),
            ("HPUB a 3 2\r\n", "malformed_frame"),
            ("HPUB a 3\r\n", "malformed_frame"),
            ("PUB a 1\r\nab", "malformed_frame"),
            ("SUB a\r\n", "malformed_frame"),
            ("UNSUB 1 x\r\n", "malformed_frame"),
            ("GET / HTTP/1.1\r\n", "unknown_operation"),
            (&"a".repeat(LINE_BYTES_MAX), "long_line"),
        ] {
            assert_eq!(
                take(&mut wire.as_bytes()).unwrap_err().problem().unwrap().code,
                code,
                "{wire}"
            );
        }
    }
}
