//! Connections to other servers, and those that wait to be used again.
//!
//! A connection has no task. The request that has it drives it, so dropping the request closes it.

use super::{Answer, Patience, Target};
use crate::Stream;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use std::collections::HashMap;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

/// Of an answer's status line and headers.
const HEAD_BYTES_MAX: usize = 64 << 10;
/// For an address that has others after it.
const DIAL_TIME: Duration = Duration::from_secs(2);
const IDLE_MAX: usize = 1024;
pub(super) const IDLE_TIME: Duration = Duration::from_secs(20);

/// It trusts the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
static TLS: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let start = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let start = start.expect("the provider has the default versions");
    Arc::new(start.with_root_certificates(roots).with_no_client_auth()).into()
});

type Driver = http1::Connection<TokioIo<Stream>, Full<Bytes>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    driver: Option<Box<Driver>>,
}

/// The library's own message says only what it was doing.
fn cause(fault: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(fault), |it| it.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

async fn drive<T>(driver: &mut Option<Box<Driver>>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let polled = work.as_mut().poll(context);
        if polled.is_ready() {
            return polled;
        }
        driver.take_if(|driver| Pin::new(&mut **driver).poll(context).is_ready());
        work.as_mut().poll(context)
    })
    .await
}

async fn dial(addresses: &[SocketAddr]) -> Result<TcpStream, String> {
    let mut last = "it has no address".to_owned();
    for (address, left) in addresses.iter().zip((0..addresses.len()).rev()) {
        let time = if left > 0 { DIAL_TIME } else { Duration::MAX };
        match timeout(time, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(fault)) => last = fault.to_string(),
            Err(_) => {}
        }
    }
    Err(last)
}

impl Connection {
    /// `addresses` have been checked.
    pub async fn open(target: &Target, addresses: &[SocketAddr]) -> Result<Self, String> {
        let host = target.host();
        let socket =
            dial(addresses).await.map_err(|it| format!("can't connect to {host}: {it}"))?;
        let _ = socket.set_nodelay(true);
        let stream: Stream = if target.url.scheme() == "https" {
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
            let secured = TLS.connect(name.map_err(|it| format!("{host}: {it}"))?, socket).await;
            Box::new(secured.map_err(|fault| format!("TLS with {host} failed: {fault}"))?)
        } else {
            Box::new(socket)
        };
        let mut builder = http1::Builder::new();
        let shaken = builder.max_buf_size(HEAD_BYTES_MAX).handshake(TokioIo::new(stream)).await;
        let (sender, driver) = shaken.map_err(|fault| cause(&fault))?;
        Ok(Self { sender, driver: Some(Box::new(driver)) })
    }

    pub async fn exchange(
        &mut self,
        request: Request<Full<Bytes>>,
        patience: Patience,
    ) -> Result<Answer, String> {
        let Self { sender, driver } = self;
        let answer = drive(driver, async {
            sender.ready().await?;
            sender.send_request(request).await
        });
        let answer = answer.await.map_err(|it| format!("there was no answer: {}", cause(&it)))?;
        let ((head, mut incoming), mut body) = (answer.into_parts(), Vec::new());
        let read = drive(driver, async {
            while let Some(frame) = incoming.frame().await {
                let Ok(frame) = frame else { return false };
                let data = frame.into_data().unwrap_or_default();
                let room = patience.bytes - body.len();
                body.extend_from_slice(&data[..data.len().min(room)]);
                if data.len() > room {
                    return false;
                }
            }
            true
        });
        let is_whole = timeout(patience.time, read).await == Ok(true);
        driver.take_if(|_| !is_whole);
        Ok(Answer { status: head.status, headers: head.headers, body, is_whole })
    }
}

/// By [`Target::pool`], oldest first.
#[derive(Default)]
pub(super) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    all: HashMap<Arc<str>, Vec<(Instant, Connection)>>,
    count: usize,
}

impl Pool {
    pub fn take(&self, target: &Target) -> Option<Connection> {
        let idle = &mut *self.0.lock();
        let (_, connection) = idle.all.get_mut(&target.pool)?.pop()?;
        idle.count -= 1;
        Some(connection)
    }

    pub fn put(&self, target: &Target, connection: Connection) {
        let idle = &mut *self.0.lock();
        if connection.driver.is_some() && idle.count < IDLE_MAX {
            idle.all
                .entry(Arc::clone(&target.pool))
                .or_default()
                .push((Instant::now(), connection));
            idle.count += 1;
        }
    }

    pub fn close_old(&self) {
        let idle = &mut *self.0.lock();
        idle.all.retain(|_, some| {
            some.retain(|(since, _)| since.elapsed() < IDLE_TIME);
            !some.is_empty()
        });
        idle.count = idle.all.values().map(Vec::len).sum();
    }
}
