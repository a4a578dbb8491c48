//! Signing a webhook.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tidings_broker::Error;
use tidings_broker::limits::SECRET_BYTES_MAX;

/// Secrets are copied both with their padding and without.
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// Each with the time until which it signs. The first is the present one.
pub(super) struct Keys(Vec<(Hmac<Sha256>, i64)>);

impl Keys {
    /// With `is_bare`, a secret is its own key.
    pub fn new(
        secret: Option<&str>,
        retired: &[(String, i64)],
        is_bare: bool,
    ) -> Result<Self, Error> {
        let key = |secret: &str| {
            let bytes = match is_bare {
                true => secret.into(),
                false => LENIENT.decode(secret.trim().strip_prefix("whsec_")?).ok()?,
            };
            Hmac::new_from_slice(&bytes)
                .ok()
                .filter(|_| !bytes.is_empty() && secret.len() <= SECRET_BYTES_MAX)
        };
        let present = |secret| {
            key(secret).map(|key| (key, i64::MAX)).ok_or_else(|| {
                let form = if is_bare {
                    "any text"
                } else {
                    "`whsec_` and then base64, as from `openssl rand -base64 32`"
                };
                Error::Request(format!(
                    "`secret` is {form}, up to the limit of {SECRET_BYTES_MAX} bytes"
                ))
            })
        };
        let earlier =
            retired.iter().filter_map(|(secret, until_us)| Some((key(secret)?, *until_us)));
        Ok(Self(secret.map(present).transpose()?.into_iter().chain(earlier).collect()))
    }

    /// For `webhook-signature`. It is empty if there is no secret.
    pub fn standard(&self, id: &str, now_us: i64, body: &[u8]) -> String {
        let (mut all, mut digits) = (String::new(), itoa::Buffer::new());
        let parts = [id, ".", digits.format(now_us / 1_000_000), "."];
        for (key, _) in self.0.iter().filter(|(_, until_us)| *until_us > now_us) {
            let mac = parts.iter().fold(key.clone(), Mac::chain_update).chain_update(body);
            all.push_str(if all.is_empty() { "v1," } else { " v1," });
            BASE64_STANDARD.encode_string(mac.finalize().into_bytes(), &mut all);
        }
        all
    }

    /// For WebSub's `X-Hub-Signature`.
    pub fn of_hub(&self, body: &[u8]) -> Option<String> {
        let tag = self.0.first()?.0.clone().chain_update(body).finalize().into_bytes();
        Some(tag.iter().fold("sha256=".into(), |all, byte| format!("{all}{byte:02x}")))
    }
}
