//! A TCP listener on this machine alone.

use crate::Tasks;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

const BACKLOG: u32 = 4096;
/// After a failed accept, which mostly means that no file descriptor is free.
const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("`{0}` is not an address to listen on; write one such as 127.0.0.1:7410")]
    Address(String),
    #[error(
        "refusing to listen on {0}: this version has no sign-in, so it listens only on loopback; \
         use 127.0.0.1:{port} or [::1]:{port}",
        port = .0.port()
    )]
    NotLoopback(SocketAddr),
    #[error("{0} is already in use; stop what listens there, or choose another port with --listen")]
    InUse(SocketAddr),
    #[error("can't listen on {0}: {1}")]
    Other(SocketAddr, io::Error),
}

#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// Listens on `host:port`. Of a name's addresses, an IPv4 one is taken if there is one.
    pub fn bind(text: &str) -> Result<Self, ListenError> {
        let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        let address = found.ok_or_else(|| ListenError::Address(text.into()))?;
        if !address.ip().to_canonical().is_loopback() {
            return Err(ListenError::NotLoopback(address));
        }
        Self::open(address).map_err(|fault| match fault.kind() {
            ErrorKind::AddrInUse => ListenError::InUse(address),
            _ => ListenError::Other(address, fault),
        })
    }

    fn open(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows this option would let a second server take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Gives each connection a task of its own, until the server stops.
    pub fn serve<F>(self, tasks: &Tasks, connection: impl Fn(TcpStream) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let own_tasks = tasks.clone();
        tasks.spawn(async move {
            loop {
                let accepted = tokio::select! {
                    () = own_tasks.stopping() => return,
                    accepted = self.socket.accept() => accepted,
                };
                match accepted.and_then(|(stream, _)| tune(&stream).map(|()| stream)) {
                    Ok(stream) => own_tasks.spawn(connection(stream)),
                    Err(fault) if fault.kind() == ErrorKind::ConnectionAborted => {}
                    Err(fault) => {
                        tracing::warn!(%fault, address = %self.address, "can't accept a connection");
                        tokio::time::sleep(RETRY_AFTER).await;
                    }
                }
            }
        });
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    // What waits in the kernel can't be overtaken or expire, and it would take megabytes. This
    // doesn't limit what is in flight, and so costs a distant subscriber no throughput.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_notsent_lowat(32 << 10)?;
    stream.set_nodelay(true)
}
