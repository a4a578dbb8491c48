//! JWTs from outside issuers, checked against each one's published keys.

use crate::keys::{Key, Keys, checked_url};
use crate::{Tasks, Vouched};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Validation};
use serde_json::{Map, Value};
use std::path::PathBuf;
use std::time::Duration;

const TOKEN_BYTES_MAX: usize = 16 << 10;

#[derive(Debug, Clone)]
pub struct IssuerSettings {
    /// What this server calls it.
    pub name: String,
    /// What its tokens have as `iss`, and as `aud` if they are meant for this server.
    pub issuer: String,
    pub audience: String,
    pub keys: KeySource,
    pub refresh: Duration,
}

/// Of a JSON Web Key Set.
#[derive(Debug, Clone)]
pub enum KeySource {
    Url(String),
    File(PathBuf),
    /// At the address in the issuer's OpenID configuration.
    Discovered,
}

impl IssuerSettings {
    pub fn check(&self) -> Result<(), String> {
        match &self.keys {
            KeySource::File(_) => Ok(()),
            KeySource::Url(address) => checked_url(address).map(drop),
            KeySource::Discovered => {
                checked_url(&self.issuer).map(drop).map_err(|fault| fault + "; give `jwks`")
            }
        }
    }
}

/// Neither quotes the token.
#[derive(Debug)]
pub enum Refusal {
    Invalid(String),
    /// It may be valid, but the keys can't be had.
    Unknowable(String),
}

#[derive(Clone, Default)]
pub struct Verifier(Vec<(IssuerSettings, Keys)>);

impl Verifier {
    pub fn start(issuers: &[IssuerSettings], tasks: &Tasks) -> Self {
        Self(issuers.iter().map(|it| (it.clone(), Keys::watch(it.clone(), tasks))).collect())
    }

    /// Whether a token is for this to judge.
    pub fn takes(&self, token: &str) -> bool {
        !self.0.is_empty() && token.split('.').count() == 3
    }

    /// Gives the name of its issuer too.
    pub async fn verify(&self, token: &str) -> Result<(&str, Vouched), Refusal> {
        let invalid = |fault: &str| Refusal::Invalid(format!("the JWT {fault}"));
        if token.len() > TOKEN_BYTES_MAX {
            return Err(invalid(&format!("is over the limit of {TOKEN_BYTES_MAX} bytes")));
        }
        let unchecked = jsonwebtoken::dangerous::insecure_decode::<Value>(token)
            .map_err(|_| invalid("is malformed, or is not signed by RSA, ES256, ES384 or EdDSA"))?;
        let (header, named) = (unchecked.header, unchecked.claims["iss"].as_str());
        let found = self.0.iter().find(|(settings, _)| Some(&*settings.issuer) == named);
        let (settings, keys) =
            found.ok_or_else(|| invalid("has an `iss` that this server doesn't trust"))?;
        let family = header.alg.family();
        if family == AlgorithmFamily::Hmac {
            return Err(invalid(
                "is signed with a shared secret; sign it with one of the issuer's keys",
            ));
        }
        let fits = |key: &Key| {
            key.key.family() == family && (header.kid.is_none() || key.id == header.kid)
        };
        let keys = keys.with(fits).await.ok_or_else(|| {
            Refusal::Unknowable(format!(
                "the keys of the issuer `{}` can't be had; try again",
                settings.name
            ))
        })?;

        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.set_issuer(&[&settings.issuer]);
        validation.set_audience(&[&settings.audience]);
        validation.validate_nbf = true;
        let mut fault = "is signed with a key that its issuer doesn't list".to_owned();
        for Key { key, .. } in keys.iter().filter(|key| fits(key)) {
            fault = match jsonwebtoken::decode::<Map<String, Value>>(token, key, &validation) {
                Ok(checked) => {
                    let until_us = (checked.claims["exp"].as_f64().unwrap_or(0.0) * 1e6) as i64;
                    return Ok((&settings.name, Vouched { claims: checked.claims, until_us }));
                }
                Err(fault) => match fault.kind() {
                    ErrorKind::ExpiredSignature => {
                        return Err(invalid("has expired; get a new one"));
                    }
                    ErrorKind::ImmatureSignature => return Err(invalid("is not valid yet")),
                    ErrorKind::InvalidAudience => {
                        return Err(invalid("has an `aud` that is not this server's"));
                    }
                    ErrorKind::MissingRequiredClaim(claim) => {
                        return Err(invalid(&format!("has no `{claim}`")));
                    }
                    _ => "has a wrong signature".into(),
                },
            };
        }
        Err(invalid(&fault))
    }
}
