//! An HTTP relay on loopback that counts requests, and can hold them up or lose their answers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

pub struct Proxy {
    pub address: SocketAddr,
    requests: Arc<AtomicUsize>,
}

impl Proxy {
    /// `on_request` sees the head of each request before it goes on, and says whether the answer
    /// gets back.
    pub fn start(
        server: SocketAddr,
        on_request: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = proxy.requests.clone();
        let on_request = Arc::new(move |head: &str| {
            requests.fetch_add(1, SeqCst);
            on_request(head)
        });
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let on_request = on_request.clone();
                thread::spawn(move || relay(client, TcpStream::connect(server)?, &*on_request));
            }
        });
        proxy
    }

    /// The requests since this was last called.
    pub fn take_count(&self) -> usize {
        self.requests.swap(0, SeqCst)
    }
}

fn relay(
    client: TcpStream,
    server: TcpStream,
    on_request: &dyn Fn(&str) -> bool,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let answered = AtomicBool::new(true);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = vec![0; 256 << 10];
            while let Ok(len @ 1..) = (&server).read(&mut buffer)
                && answered.load(SeqCst)
                && (&client).write_all(&buffer[..len]).is_ok()
            {}
            client.shutdown(Shutdown::Both)
        });
        let mut requests = BufReader::with_capacity(256 << 10, &client);
        while let Some(head) = read_head(&mut requests) {
            answered.store(on_request(&head), SeqCst);
            let len = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let body = requests.by_ref().take(len.map_or(0, |len| len.parse().unwrap()));
            if (&server).write_all(head.as_bytes()).and_then(|()| forward(body, &server)).is_err() {
                break;
            }
        }
        server.shutdown(Shutdown::Both)
    })
}

fn forward(mut body: impl BufRead, mut to: &TcpStream) -> io::Result<()> {
    while let bytes @ [_, ..] = body.fill_buf()? {
        let written = to.write(bytes)?;
        body.consume(written);
    }
    Ok(())
}

pub fn read_head(input: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        input.read_line(&mut head).ok().filter(|&len| len > 0)?;
    }
    Some(head)
}
