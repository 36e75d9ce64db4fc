//! What may stand between a node and its coordinator: a slow link, a proxy, or an ingress.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// One direction of a [`Relay`].
#[derive(Default)]
pub struct Lane {
    /// In bytes a second; 0 is no limit.
    pub rate: AtomicUsize,
    pub stalled: AtomicBool,
    /// The bytes that have passed.
    pub bytes: AtomicUsize,
    /// The first megabyte of them.
    pub record: Mutex<Vec<u8>>,
    /// It stalls by itself before these bytes have passed.
    pub stalls_at: Mutex<Option<&'static [u8]>>,
}

/// Passes connections on to one address.
#[derive(Default)]
pub struct Relay {
    pub address: String,
    pub up: Lane,
    pub down: Lane,
    /// Be an HTTP proxy that wants these Basic credentials.
    pub credentials: Mutex<Option<&'static str>>,
    /// The first line of each request to that proxy.
    pub requests: Mutex<Vec<String>>,
    /// Be an ingress that has no route, and answers 404.
    pub has_no_route: AtomicBool,
    callers: Mutex<Vec<TcpStream>>,
}

impl Relay {
    pub fn to(url: &str) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Arc::new(Self {
            address: listener.local_addr().unwrap().to_string(),
            ..Self::default()
        });
        let (weak, target) = (Arc::downgrade(&relay), address_of(url).to_owned());
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let (Some(relay), target) = (weak.upgrade(), target.clone()) else {
                    return;
                };
                std::thread::spawn(move || {
                    // Either end may go at any time.
                    let _ = relay.serve(&caller, &target);
                    let _ = caller.shutdown(Shutdown::Both);
                });
            }
        });
        relay
    }

    /// What callers have sent, as text.
    pub fn sent(&self) -> String {
        String::from_utf8_lossy(&self.up.record.lock().unwrap()).into()
    }

    /// Closes the connections that it has.
    pub fn cut(&self) {
        for caller in self.callers.lock().unwrap().drain(..) {
            let _ = caller.shutdown(Shutdown::Both);
        }
    }

    fn serve(&self, mut caller: &TcpStream, target: &str) -> io::Result<()> {
        self.callers.lock().unwrap().push(caller.try_clone()?);
        if self.has_no_route.load(SeqCst) {
            return answer_404(caller);
        }
        let credentials = *self.credentials.lock().unwrap();
        if let Some(credentials) = credentials {
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                request.push(read::<1>(caller)?[0].into());
            }
            (self.requests.lock().unwrap()).extend(request.lines().next().map(String::from));
            if !request.contains(&format!("Proxy-Authorization: Basic {credentials}\r\n")) {
                return caller.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
            }
            caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        }
        let server = TcpStream::connect(target)?;
        std::thread::scope(|scope| {
            scope.spawn(|| self.up.pump(caller, &server));
            self.down.pump(&server, caller);
        });
        Ok(())
    }
}

impl Lane {
    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 2048];
        while let Ok(bytes @ 1..) = from.read(&mut buffer) {
            let is_there = |mark: &mut &[u8]| {
                let record = self.record.lock().unwrap();
                let latest = [
                    &record[record.len().saturating_sub(mark.len())..],
                    &buffer[..bytes],
                ]
                .concat();
                latest.windows(mark.len()).any(|it| it == *mark)
            };
            let is_there = self.stalls_at.lock().unwrap().take_if(is_there).is_some();
            self.stalled.fetch_or(is_there, SeqCst);
            while self.stalled.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(5));
            }
            if to.write_all(&buffer[..bytes]).is_err() {
                break;
            }
            if self.bytes.fetch_add(bytes, SeqCst) < 1 << 20 {
                self.record.lock().unwrap().extend(&buffer[..bytes]);
            }
            if let rate @ 1.. = self.rate.load(SeqCst) {
                std::thread::sleep(Duration::from_secs_f64(bytes as f64 / rate as f64));
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

/// The host and port of `url`.
pub fn address_of(url: &str) -> &str {
    url.rsplit('/').next().unwrap()
}

fn read<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Answers the first request of an HTTP/2 connection with a page, in the frames of RFC 9113.
fn answer_404(mut caller: &TcpStream) -> io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        let header = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream];
        [&header, payload].concat()
    };
    read::<24>(caller)?;
    loop {
        let [a, b, c, kind, ..] = read::<9>(caller)?;
        let length = u32::from_be_bytes([0, a, b, c]);
        io::copy(&mut caller.take(length.into()), &mut io::sink())?;
        if kind == HEADERS {
            break;
        }
    }
    // `:status: 404` is entry 13 of HPACK's static table.
    let answer = [
        frame(SETTINGS, 0, 0, &[]),
        frame(SETTINGS, 1, 0, &[]),
        frame(HEADERS, 4, 1, &[0x80 | 13]),
        frame(DATA, 1, 1, b"<h1>404 Not Found</h1>"),
    ];
    caller.write_all(&answer.concat())?;
    io::copy(&mut caller, &mut io::sink()).map(drop)
}
