//! Refusals, as a client of either version can be told them.

use super::packet::{self, CONNACK, DISCONNECT};
use super::properties::{REASON_STRING, framed, put_string};
use crate::problem::Problem;

pub const FAILURE: u8 = 0x80;
pub const NO_SUBSCRIPTION: u8 = 0x11;
pub const UNKNOWN_PACKET_ID: u8 = 0x92;
pub const DISCONNECT_WITH_WILL: u8 = 0x04;

/// Where a refusal is told, since each packet has its own set of codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum In {
    Connack,
    Puback,
    Suback,
    Disconnect,
}

pub fn code(problem: &Problem, place: In) -> u8 {
    let is_whole = matches!(place, In::Connack | In::Disconnect);
    match (problem.code, place) {
        ("malformed_frame", _) if is_whole => 0x81,
        ("protocol_error", _) if is_whole => 0x82,
        ("too_large", _) if is_whole => 0x95,
        ("unsupported_version", _) => 0x84,
        ("invalid_client_id", _) => 0x85,
        ("unauthenticated", In::Connack) => 0x86,
        ("unauthenticated" | "forbidden" | "foreign_host" | "access_changed", _) => 0x87,
        ("unavailable" | "storage_full" | "storage_failed", In::Connack) => 0x88,
        ("unavailable", In::Disconnect) => 0x8b,
        ("unsupported_auth", _) => 0x8c,
        ("keep_alive", _) => 0x8d,
        ("taken_over", _) => 0x8e,
        ("invalid_topic" | "invalid_filter", In::Suback) => 0x8f,
        ("invalid_topic", _) => 0x90,
        ("receive_maximum", _) => 0x93,
        ("invalid_alias", _) => 0x94,
        ("quota_exceeded" | "too_many_subscriptions" | "slow_consumer" | "conflict", _) => 0x97,
        ("refused_filter", _) => FAILURE,
        _ => 0x83,
    }
}

/// What a client can be sent.
#[derive(Debug, Clone, Copy)]
pub struct Voice {
    pub is_v5: bool,
    pub packet_bytes_max: u32,
    /// It wants the reasons for refusals that don't end the connection too.
    pub wants_reasons: bool,
}

impl Voice {
    /// A packet whose properties, between `head` and `tail`, are a reason if there is room for that.
    pub fn put(
        &self,
        out: &mut Vec<u8>,
        first: u8,
        [head, tail]: [&[u8]; 2],
        reason: Option<&Problem>,
    ) {
        let (start, mut properties) = (out.len(), Vec::new());
        if let Some(problem) =
            reason.filter(|_| self.wants_reasons || matches!(first, CONNACK | DISCONNECT))
        {
            put_string(&mut properties, REASON_STRING, &problem.detail);
        }
        let properties = if self.is_v5 { framed(&properties) } else { Vec::new() };
        packet::put(out, first, &[head, &properties, tail]);
        if reason.is_some() && out.len() - start > self.packet_bytes_max as usize {
            out.truncate(start);
            self.put(out, first, [head, tail], None);
        }
    }

    pub fn refuse_connect(&self, problem: &Problem, out: &mut Vec<u8>) {
        let code = match code(problem, In::Connack) {
            code if self.is_v5 => code,
            0x84 => 1,
            0x85 => 2,
            0x88 | 0x97 => 3,
            0x86 => 4,
            0x87 => 5,
            _ => return,
        };
        self.put(out, CONNACK, [&[0, code], &[]], Some(problem));
    }

    pub fn farewell(&self, problem: &Problem) -> Vec<u8> {
        let mut out = Vec::new();
        if self.is_v5 {
            self.put(&mut out, DISCONNECT, [&[code(problem, In::Disconnect)], &[]], Some(problem));
        }
        out
    }
}
