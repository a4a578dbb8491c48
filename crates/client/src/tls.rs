//! TLS to a server: whom to trust, and the certificate to show.

use crate::Error;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// With none, the system's.
    roots: Option<Vec<CertificateDer<'static>>>,
    own: Option<Arc<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>>,
    /// Made at the first connection, since reading the system's roots takes a while.
    config: Arc<OnceLock<Result<Arc<ClientConfig>, Error>>>,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// Files that are joined can have a byte order mark before each.
fn unmarked(pem: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(pem).replace('\u{feff}', "").into()
}

/// The library's words for the usual mistakes name neither the cause nor the mend.
fn explain(fault: &rustls::Error) -> String {
    use rustls::AlertDescription as Alert;
    use rustls::CertificateError::{Other, UnknownIssuer};
    use rustls::Error::{AlertReceived, InconsistentKeys, InvalidCertificate};
    let text = fault.to_string();
    let hint = match fault {
        InconsistentKeys(_) => "the client's key is not that of its certificate",
        InvalidCertificate(UnknownIssuer) => {
            "no trusted authority has signed the server's certificate; trust the one that has, as with --tls-ca"
        }
        InvalidCertificate(Other(_)) if text.contains("CaUsedAsEndEntity") => {
            "the server's certificate is an authority's; make it with basicConstraints=CA:FALSE"
        }
        InvalidCertificate(Other(_)) if text.contains("UnsupportedCertVersion") => {
            "a certificate is not X.509 version 3; make it with an extension, such as extendedKeyUsage"
        }
        AlertReceived(
            Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate,
        ) => {
            "the server refuses the client's certificate, which must be valid now, for clients, and from an authority in its `client_ca`"
        }
        _ => return text,
    };
    format!("{hint} ({text})")
}

/// The cause, if TLS is what failed. A server's refusal may come only with the first read.
pub(crate) fn cause_of(fault: &(dyn std::error::Error + 'static)) -> Option<String> {
    let mut causes = std::iter::successors(Some(fault), |fault| fault.source());
    causes.find_map(|it| it.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()).map(explain)
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all = CertificateDer::pem_slice_iter(&unmarked(pem)).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        Error::Settings(
            "there is no certificate in PEM, which starts with -----BEGIN CERTIFICATE-----".into(),
        )
    })
}

impl Tls {
    pub fn trusting(self, pem: &[u8]) -> Result<Self, Error> {
        Ok(Self { roots: Some(certificates(pem)?), config: Arc::default(), ..self })
    }

    pub fn showing(self, certificate: &[u8], key: &[u8]) -> Result<Self, Error> {
        let key = PrivateKeyDer::from_pem_slice(&unmarked(key)).map_err(|_| {
            Error::Settings("there is no private key in PEM, or it has a passphrase".into())
        })?;
        Ok(Self {
            own: Some(Arc::new((certificates(certificate)?, key))),
            config: Arc::default(),
            ..self
        })
    }

    fn configure(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            self.roots.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let start =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let trusting = start.with_root_certificates(roots);
        Ok(Arc::new(match self.own.as_deref() {
            Some((chain, key)) => trusting.with_client_auth_cert(chain.clone(), key.clone_key())?,
            None => trusting.with_no_client_auth(),
        }))
    }

    /// The outer error is one that trying again won't mend.
    pub async fn open(
        &self,
        address: &str,
        stream: TcpStream,
    ) -> Result<io::Result<TlsStream<TcpStream>>, Error> {
        let refuse = |fault: &dyn fmt::Display| Error::Tls {
            address: address.into(),
            cause: fault.to_string(),
        };
        let config = self.config.get_or_init(|| {
            self.configure().map(Ok).unwrap_or_else(|it| Err(refuse(&explain(&it))))
        });
        let host =
            address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|fault| refuse(&fault))?;
        match TlsConnector::from(config.clone()?).connect(name, stream).await {
            Err(fault) if let Some(cause) = cause_of(&fault) => Err(refuse(&cause)),
            opened => Ok(opened),
        }
    }
}
