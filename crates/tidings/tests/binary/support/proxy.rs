//! A TCP proxy whose connections a test can cut or silence.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// With none, new connections are closed at once.
    target: Option<String>,
    /// Both ends of every connection so far.
    streams: Vec<TcpStream>,
    /// Connections that were made before this last changed pass nothing on.
    era: u32,
    /// How much the server may send on each new connection before it is cut.
    allowance_bytes: Option<usize>,
}

impl Proxy {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { target: Some(target.into()), ..State::default() }));
        let address = listener.local_addr().unwrap().to_string();
        let shared = Arc::clone(&state);
        thread::spawn(move || listener.incoming().flatten().for_each(|near| join(near, &shared)));
        Self { address, state }
    }

    /// Breaks every connection, and takes no more until [`Self::mend`].
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.target = None;
        for stream in state.streams.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self, target: &str) {
        self.state.lock().unwrap().target = Some(target.into());
    }

    /// Leaves the present connections open, and drops all that is sent on them.
    pub fn silence(&self) {
        self.state.lock().unwrap().era += 1;
    }

    pub fn cut_each_after(&self, bytes: usize) {
        self.state.lock().unwrap().allowance_bytes = Some(bytes);
    }
}

fn join(near: TcpStream, shared: &Arc<Mutex<State>>) {
    let mut state = shared.lock().unwrap();
    let Some(Ok(far)) = state.target.as_ref().map(TcpStream::connect) else { return };
    let downstream_bytes = state.allowance_bytes.unwrap_or(usize::MAX);
    for (from, to, bytes) in [(&near, &far, usize::MAX), (&far, &near, downstream_bytes)] {
        let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        let (shared, era) = (Arc::clone(shared), state.era);
        thread::spawn(move || pass_on(&from, &to, bytes, || shared.lock().unwrap().era == era));
    }
    state.streams.extend([near, far]);
}

fn pass_on(from: &TcpStream, mut to: &TcpStream, bytes: usize, is_live: impl Fn() -> bool) {
    let (mut allowed, mut buffer) = (from.take(bytes as u64), [0; 16 << 10]);
    while let Ok(count @ 1..) = allowed.read(&mut buffer) {
        if is_live() && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    if is_live() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
