//! WebSocket remotes and servers: origins, tokens, and requests that are no session.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use dagsync::wire::{Hello, Message, Op};
use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, Message as Frame, WebSocket};

use crate::common::dags::leaf;
use crate::common::messages;
use crate::watch::Watcher;
use crate::world::{Running, World, fails, succeeds};

pub(crate) const ALICE: &str = "alice+0123456789/abcdef==";
pub(crate) const BOB: &str = "bob-0123456789abcdef";

/// Alice and Bob may each write their own names, and anyone may read `public/*`.
pub(crate) fn write_tokens(world: &World) {
    let lines = format!(
        "alice {ALICE} --expose 'alice/*' --allow push\n\
         bob {BOB} --expose 'bob/*' --expose 'public/*' --allow push,force\n\
         anyone - --expose 'public/*'\n"
    );
    fs::write(world.path("tokens"), lines).unwrap();
}

pub(crate) fn with_token(world: &World, token: &str, line: &str) -> Command {
    let mut command = world.command(line);
    command.env("DAGSYNC_TOKEN", token);
    command
}

fn connect(server: &Running) -> TcpStream {
    let stream = TcpStream::connect(&server.address["ws://".len()..]).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// Opens a WebSocket as a page would. An error is the HTTP status.
fn open(server: &Running, headers: &[(&'static str, &str)]) -> Result<WebSocket<TcpStream>, u16> {
    let mut request = server.address.as_str().into_client_request().unwrap();
    for (name, value) in headers {
        request.headers_mut().append(*name, value.parse().unwrap());
    }
    match tungstenite::client(request, connect(server)) {
        Ok((socket, _)) => Ok(socket),
        Err(HandshakeError::Failure(tungstenite::Error::Http(it))) => Err(it.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

/// All that the server says, and the code with which it closes.
fn last_words(mut socket: WebSocket<TcpStream>) -> (Vec<Message>, u16) {
    let mut bytes = Vec::new();
    loop {
        match socket.read().unwrap() {
            Frame::Binary(data) => bytes.extend(data),
            Frame::Close(frame) => return (messages(&bytes), frame.unwrap().code.into()),
            _ => {}
        }
    }
}

fn hello() -> Vec<u8> {
    Message::Hello(Hello { hash: "sha2-256".into(), caps: vec![], op: Some(Op::Pull) }).to_frame()
}

fn is_error(words: &[Message], expected: &str) -> bool {
    matches!(words, [Message::Error { code, .. }] if code == expected)
}

#[test]
fn many_messages_of_data_go_both_ways() {
    let mut world = World::new();
    let tree = world.tree(4, 1_200_000);
    world.commit("a", "main", tree.root());
    let server = world.serve("hub serve --listen ws://127.0.0.1:0 --allow push");
    world.ok(&format!("a push {}", server.address));
    world.ok(&format!("b pull {}/any/path", server.address));
    world.ok("b verify");
    assert_eq!(world.ok("b refs"), world.ok("a refs"));
}

#[test]
fn a_token_has_its_own_policy_and_stays_out_of_the_log() {
    let world = World::new();
    for name in ["alice/a", "bob/b", "public/p"] {
        world.commit("a", name, leaf(&world.memory, name));
    }
    write_tokens(&world);
    let server = world.serve("hub serve --listen ws://0 --tokens tokens");
    let run = |token, line: &str| with_token(&world, token, &line.replace("@", &server.address));
    let names = |token| {
        let listed = succeeds(&mut run(token, "a refs @"));
        Vec::from_iter(listed.lines().map(|line| line.split_once('\t').unwrap().1)).join(" ")
    };

    assert_eq!(fails(&mut run(ALICE, "a push @"), 3, "").matches("denied").count(), 2);
    succeeds(&mut run(BOB, "a push @ bob/* public/*"));
    assert_eq!([ALICE, BOB, ""].map(names), ["alice/a", "bob/b public/p", "public/p"]);
    fails(&mut run("", "a push @ public/*"), 1, "does not accept pushes");
    fails(&mut run(&BOB[1..], "a refs @"), 1, "does not know the token; check $DAGSYNC_TOKEN");
    fails(&mut run("short", "a refs @"), 2, "$DAGSYNC_TOKEN: a token is 16 to 256");
    assert_eq!(names(&format!("{ALICE}\r\n")), "alice/a");

    let log = fs::read_to_string(world.path("server.log")).unwrap();
    assert!(log.contains(" alice@127.0.0.1:"), "{log}");
    assert!(!log.contains("0123456789") && !log.contains(&hex::encode("0123456789")), "{log}");
}

#[test]
fn a_token_learns_nothing_of_other_names_even_while_it_watches() {
    let world = World::new();
    write_tokens(&world);
    for name in ["alice/1", "alice/2", "alice/3", "bob/secret"] {
        world.commit("a", name, leaf(&world.memory, name));
    }
    let secret = world.target("a", "bob/secret").unwrap();

    // All that Alice is told by a hub at which Bob is busy, or has never been.
    let told = |hub: &str, busy: bool| {
        let server = world.serve(&format!("{hub} serve --listen ws://0 --tokens tokens"));
        let run =
            |token, line: &str| with_token(&world, token, &line.replace('@', &server.address));
        let bob = |edit: usize| {
            if busy {
                succeeds(&mut run(BOB, "a push @ bob/*"));
                world.commit(hub, "bob/local", leaf(&world.memory, edit));
                world.commit("his", "bob/pushed", leaf(&world.memory, edit));
                succeeds(&mut run(BOB, "his push @"));
            }
        };
        bob(0);
        let arguments = format!("{} --compress off --record {hub}.said", server.address);
        let env = [("DAGSYNC_TOKEN", ALICE)];
        let mut watcher = Watcher::with_env(&world, &format!("{hub}.copy"), &arguments, &env);
        let mut texts = watcher.next();
        for edit in 1..=3 {
            bob(edit);
            succeeds(&mut run(ALICE, &format!("a push @ alice/{edit}")));
            texts.extend(watcher.next());
        }
        let stream = fs::read(world.path(&format!("{hub}.said/server.bin"))).unwrap();
        for line in
            ["refs @", "pull @ bob/secret", &format!("pull @ {secret} --as x"), "push @ bob/*"]
        {
            let store = if line.starts_with("push") { "a" } else { "b" };
            let output = run(ALICE, &format!("{store} {line} --json")).output().unwrap();
            assert_eq!(output.status.success(), line == "refs @");
            let mut said: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            let parts = ["refs", "error", "changes"].map(|key| said[key].take().to_string());
            texts.push(parts.concat().replace(&server.address, "@"));
        }
        (messages(&stream), texts)
    };
    let (quiet, busy) = (told("quiet", false), told("busy", true));
    assert_eq!(quiet.0.iter().filter(|it| matches!(it, Message::Refs(_))).count(), 4);
    assert_eq!(quiet, busy);
}

#[test]
fn one_read_takes_every_message_that_has_arrived_and_then_the_end() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap()).parse().unwrap();
    let server = thread::spawn(move || {
        let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
        ["a", "b", "c"].map(Frame::binary).into_iter().for_each(|it| socket.write(it).unwrap());
        socket.close(None).unwrap();
        socket
    });
    let mut client = dagsync::net::WebSocket::connect(&url, None, None).unwrap();
    let (_socket, mut buffer) = (server.join().unwrap(), [0; 8]);
    assert_eq!([(); 2].map(|()| client.read(&mut buffer).unwrap()), [3, 0]);
    assert!(buffer.starts_with(b"abc"));
}

#[test]
fn a_page_presents_a_token_as_a_subprotocol_and_can_read_its_refusal() {
    let world = World::new();
    fs::write(world.path("tokens"), format!("bob {BOB} --expose '*' --allow push")).unwrap();
    let server = world.serve("hub serve --listen ws://0 --tokens tokens");
    let offer = |hex: &str| {
        let offers = format!("dagsync, dagsync.token.{hex}");
        open(&server, &[("Sec-WebSocket-Protocol", &offers)]).unwrap()
    };
    let greeting = offer(&hex::encode(BOB)).read().unwrap().into_data();
    assert!(matches!(messages(&greeting)[0], Message::Hello(_)));
    for socket in [offer(&hex::encode(ALICE)), offer("xyz"), offer(""), open(&server, &[]).unwrap()]
    {
        assert!(is_error(&last_words(socket).0, "DENIED"));
    }
    world.fails(&format!("a refs {}", server.address), 1, "needs a token; set $DAGSYNC_TOKEN");
}

#[test]
fn tokens_are_never_silently_ignored() {
    let world = World::new();
    write_tokens(&world);
    for place in ["--listen 0", "--listen unix:socket", "--stdio"] {
        world.fails(&format!("hub serve {place} --tokens tokens"), 2, "need --listen ws://");
        world.fails(&format!("hub serve {place} --origin http://a"), 2, "need --listen ws://");
    }
    world.fails("hub serve --listen ws://0 --tokens tokens --allow push", 2, "cannot be used with");
    world.fails("hub serve --listen ws://0 --tokens absent", 1, "cannot read the tokens");
    world.fails("hub serve --listen wss://127.0.0.1:0", 2, "leaves TLS to a proxy");

    let open = world.serve("hub serve --listen ws://0 --allow push");
    let line = format!("a refs {}", open.address);
    fails(&mut with_token(&world, BOB, &line), 1, "takes no tokens");
    let plain = world.serve("hub serve --listen 0");
    let line = format!("a refs {}", plain.address);
    fails(&mut with_token(&world, BOB, &line), 0, "$DAGSYNC_TOKEN is not used");
}

#[test]
fn a_page_is_refused_unless_its_origin_is_listed() {
    let world = World::new();
    let closed = world.serve("hub serve --listen ws://0 --allow push");
    assert_eq!(open(&closed, &[("Origin", "http://localhost")]).err(), Some(403));

    let server = world.serve("hub serve --listen ws://0 --origin https://App.example/notes/");
    assert!(open(&server, &[("Origin", "https://app.example")]).is_ok());
    for other in
        ["http://app.example", "https://app.example:8", "https://app.example.x", "null", ""]
    {
        assert_eq!(open(&server, &[("Origin", other)]).err(), Some(403), "{other}");
    }
}

#[test]
fn a_request_that_opens_no_websocket_gets_an_http_status() {
    let world = World::new();
    let server = world.serve("hub serve --listen ws://0 --allow push --handshake-timeout 2s");
    let endless = format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(200_000));
    for (request, status) in [
        (&b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"[..], 426),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\na", 426),
        (b"GET / HTTP/1.0\r\n\r\n", 426),
        (&hello(), 400),
        (endless.as_bytes(), 400),
        (b"GET / HTTP/1.1\r\nHo", 408),
    ] {
        let (mut stream, mut response) = (connect(&server), String::new());
        stream.write_all(request).unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
    }

    let plain = world.serve("hub serve --listen 0");
    let line = format!("a refs {}", plain.address.replace("tcp", "ws"));
    world.fails(&line, 1, "does not answer in HTTP");
}

#[test]
fn a_text_or_oversized_message_closes_the_socket_with_its_code() {
    let world = World::new();
    let server = world.serve("hub serve --listen ws://0 --allow push");
    let mut socket = open(&server, &[]).unwrap();
    socket.send(Frame::text("hello")).unwrap();
    assert_eq!(last_words(socket).1, 1003);

    // Only headers are sent: of 1 MiB and a byte, of 2⁶² bytes, and of a frame with no mask.
    let sized = |len: u64| [&[0x82, 0xff], &len.to_be_bytes()[..], &[0; 4]].concat();
    for (header, code) in
        [(sized(1 << 20 | 1), 1009), (sized(1 << 62), 1009), (vec![0x82, 0], 1002)]
    {
        let mut socket = open(&server, &[]).unwrap();
        socket.get_mut().write_all(&header).unwrap();
        assert_eq!(last_words(socket).1, code);
    }
}

#[test]
fn a_stream_may_be_split_anywhere_between_pings_and_empty_messages() {
    let world = World::new();
    let server = world.serve("hub serve --listen ws://0 --allow push");
    let mut socket = open(&server, &[]).unwrap();
    for byte in hello() {
        for frame in [Frame::binary(vec![]), Frame::Ping("?".into()), Frame::binary(vec![byte])] {
            socket.send(frame).unwrap();
        }
    }
    let (mut bytes, mut pongs) = (Vec::new(), 0);
    while !matches!(messages(&bytes).last(), Some(Message::Refs(_))) || pongs < hello().len() {
        match socket.read().unwrap() {
            Frame::Pong(_) => pongs += 1,
            frame => bytes.extend(frame.into_data()),
        }
    }
}

#[test]
fn trickled_bytes_do_not_outlast_the_handshake_timeout() {
    let world = World::new();
    let server = world.serve("hub serve --listen ws://0 --allow push --handshake-timeout 1s");
    let is_cut_off = |mut stream: &TcpStream, start: &[u8], drop: &[u8]| {
        stream.write_all(start).unwrap();
        (0..60).any(|_| {
            thread::sleep(Duration::from_millis(300));
            stream.write_all(drop).is_err()
        })
    };
    assert!(is_cut_off(&connect(&server), b"GET /", b"a"));
    let (long_frame, ping) = ([0x82, 0xfe, 0xff, 0xff, 0, 0, 0, 0], [0x89, 0x80, 0, 0, 0, 0]);
    assert!(is_cut_off(open(&server, &[]).unwrap().get_ref(), &long_frame, b"a"));
    assert!(is_cut_off(open(&server, &[]).unwrap().get_ref(), &[], &ping));
}

#[test]
fn a_full_server_drops_a_stalled_handshake_and_refuses_in_the_session() {
    let world = World::new();
    let server = world
        .serve("hub serve --listen ws://0 --allow push --max-connections 1 --handshake-timeout 0");
    let _stalled = connect(&server);
    let mut busy = open(&server, &[]).unwrap();
    // The start of a long message, and then enough of it never to stall.
    busy.send(Frame::binary([hello(), vec![0xff, 0xff, 0xff, 0x0f]].concat())).unwrap();
    let refused = AtomicBool::new(false);
    let (words, output) = thread::scope(|scope| {
        scope.spawn(|| {
            while !refused.load(Ordering::SeqCst) {
                busy.send(Frame::binary(vec![0xa1; 2048])).unwrap();
                thread::sleep(Duration::from_millis(10));
            }
        });
        // More silent clients than there are threads to turn them away.
        let _silent: Vec<_> = (0..20).map(|_| connect(&server)).collect();
        let words = open(&server, &[]).map(last_words);
        let output = world.command(&format!("a refs {}", server.address)).output();
        refused.store(true, Ordering::SeqCst);
        (words.unwrap().0, output.unwrap())
    });
    assert!(is_error(&words, "LIMIT"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("connections exceeds the limit of 1"));
}
