//! How each kind of sender signs a webhook, and where it says what the event is.

use crate::problem::Problem;
use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;
use std::time::{SystemTime, UNIX_EPOCH};
use subtle::ConstantTimeEq;
use tidings_broker::{Error, Signature};

/// A signed time may be so far from the server's, either way. An older request may be a replay.
const SKEW_MAX_S: u64 = 300;

/// What a request claims, which is known before its body is.
pub(super) struct Claim {
    /// What is signed ahead of the body.
    prefix: String,
    /// Any one will do, since a sender signs with two secrets while it changes them.
    signatures: Vec<Vec<u8>>,
    id: Option<String>,
    kind: Option<String>,
}

pub(super) fn refuse(detail: impl Into<String>) -> Problem {
    Error::Unauthenticated(detail.into()).into()
}

fn hex(text: &str) -> Option<Vec<u8>> {
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    text.as_bytes().chunks(2).map(byte).collect()
}

fn check_time(seconds: &str) -> Result<(), Problem> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    match seconds.parse::<u64>() {
        Ok(signed) if signed.abs_diff(now) <= SKEW_MAX_S => Ok(()),
        _ => Err(refuse(format!(
            "the signature's time is not within the limit of {SKEW_MAX_S} s of the server's"
        ))),
    }
}

impl Claim {
    /// `None` for a sender that shows the secret itself.
    pub fn read(scheme: Signature, headers: &HeaderMap) -> Result<Option<Self>, Problem> {
        let given = |name: &str| {
            headers.get(name).and_then(|value| value.to_str().ok()).filter(|it| !it.is_empty())
        };
        let needed = |name: &str| {
            given(name).ok_or_else(|| refuse(format!("this hook needs the header `{name}`")))
        };
        let owned = |text: Option<&str>| text.map(String::from);
        Ok(Some(match scheme {
            Signature::Token => return Ok(None),
            Signature::Github => Self {
                prefix: String::new(),
                signatures: Vec::from_iter(
                    needed("x-hub-signature-256")?.strip_prefix("sha256=").and_then(hex),
                ),
                id: owned(given("x-github-delivery")),
                kind: owned(given("x-github-event")),
            },
            Signature::Stripe => {
                let parts = needed("stripe-signature")?.split(',').map(str::trim);
                let time =
                    parts.clone().find_map(|part| part.strip_prefix("t=")).unwrap_or_default();
                check_time(time)?;
                let signatures = parts.filter_map(|part| hex(part.strip_prefix("v1=")?)).collect();
                Self { prefix: format!("{time}."), signatures, id: None, kind: None }
            }
            Signature::Standard => {
                // Svix, from which the standard came, sends the same under its own name.
                let [id, time, signatures] = ["id", "timestamp", "signature"].map(|part| {
                    given(&format!("svix-{part}"))
                        .map_or_else(|| needed(&format!("webhook-{part}")), Ok)
                });
                let (signatures, id, time) = (signatures?.split(' '), id?, time?);
                check_time(time)?;
                let signatures = signatures
                    .filter_map(|it| BASE64_STANDARD.decode(it.strip_prefix("v1,")?).ok());
                Self {
                    prefix: format!("{id}.{time}."),
                    signatures: signatures.collect(),
                    id: Some(id.into()),
                    kind: None,
                }
            }
        }))
    }

    pub fn check(&self, key: &[u8], body: &[u8]) -> Result<(), Problem> {
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        let expected = mac.chain_update(&self.prefix).chain_update(body).finalize().into_bytes();
        if self.signatures.iter().any(|given| given.ct_eq(&expected).into()) {
            return Ok(());
        }
        Err(refuse(
            "the signature is wrong; give the sender this hook's secret, and pass its body on unchanged",
        ))
    }

    /// The event's id and type, from the headers or else from a body that has been checked.
    pub fn id_and_type(self, scheme: Signature, body: &[u8]) -> [Option<String>; 2] {
        #[derive(Default, Deserialize)]
        struct Head<'a> {
            #[serde(borrow)]
            id: Option<&'a serde_json::value::RawValue>,
            #[serde(borrow, rename = "type")]
            kind: Option<&'a serde_json::value::RawValue>,
        }
        let is_in_body = scheme != Signature::Github && body.trim_ascii_start().starts_with(b"{");
        let head: Head<'_> =
            is_in_body.then(|| serde_json::from_slice(body).ok()).flatten().unwrap_or_default();
        [(self.id, head.id), (self.kind, head.kind)].map(|(given, found)| {
            given
                .or_else(|| serde_json::from_str(found?.get()).ok())
                .filter(|text| !text.is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_vector_of_standard_webhooks_is_accepted() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../../shared/data/standard-webhooks/vectors.jsonl"
        );
        let Ok(vectors) = std::fs::read_to_string(path) else {
            assert!(std::env::var_os("CI").is_none(), "{path} is absent, and a skip fails CI");
            return eprintln!("skipped, since {path} is absent");
        };
        for line in vectors.lines() {
            let vector: serde_json::Value = serde_json::from_str(line).unwrap();
            let text = |name: &str| vector[name].as_str().unwrap();
            let claim = Claim {
                prefix: format!("{}.{}.", text("webhook-id"), text("webhook-timestamp")),
                signatures: vec![BASE64_STANDARD.decode(&text("webhook-signature")[3..]).unwrap()],
                id: None,
                kind: None,
            };
            let key = BASE64_STANDARD.decode(&text("secret")[6..]).unwrap();
            assert!(claim.check(&key, text("body").as_bytes()).is_ok());
            assert!(claim.check(&key, b"{}").is_err());
        }
    }
}
