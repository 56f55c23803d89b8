//! `serve`: its policy, its limits, and stopping it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use dagsync::format::varint;
use dagsync::wire::{Hello, Message, Op, Refs, Want, Wanted};
use dagsync::{Cid, Code};

use crate::common::dags::leaf;
use crate::common::messages;
use crate::world::{Running, World, succeeds};

fn connect(server: &Running) -> TcpStream {
    TcpStream::connect(&server.address["tcp://".len()..]).unwrap()
}

fn hello(op: Op) -> Vec<u8> {
    Message::Hello(Hello { hash: "sha2-256".into(), caps: vec![], op: Some(op) }).to_frame()
}

/// All that the server says until it hangs up.
fn last_words(mut stream: TcpStream) -> Vec<Message> {
    let mut bytes = Vec::new();
    _ = stream.read_to_end(&mut bytes);
    messages(&bytes)
}

fn stop(server: &mut Running, signal: &str, world: &World) -> String {
    succeeds(&mut world.shell(&format!("kill -{signal} {}", server.child.id())));
    assert!(server.child.wait().unwrap().success());
    fs::read_to_string(world.path("server.log")).unwrap()
}

#[test]
fn a_server_follows_its_policy_sees_new_names_and_logs_each_session() {
    let world = World::new();
    world.commit("hub", "pub/one", leaf(&world.memory, "one"));
    let mut server = world.serve("hub serve --listen 0 --expose pub/*");
    assert!(server.address.starts_with("tcp://127.0.0.1:"));
    world.commit("hub", "pub/two", leaf(&world.memory, "two"));
    world.commit("hub", "private", leaf(&world.memory, "private"));

    world.ok(&format!("a pull {}", server.address));
    assert_eq!(world.ok("a refs"), world.ok(&format!("a refs {}", server.address)));
    assert_eq!(world.ok("a refs").lines().count(), 2);
    world.fails(&format!("a push {}", server.address), 1, "--allow push");
    let log = stop(&mut server, "TERM", &world);
    assert_eq!((log.lines().count(), log.matches("failed").count()), (3, 1), "{log}");
}

#[test]
fn a_signal_stops_a_server_in_mid_session_and_frees_its_socket() {
    let world = World::new();
    let mut server = world.serve("hub serve --listen unix:socket --allow push");
    world.commit("a", "main", leaf(&world.memory, "file"));
    world.ok("a push unix:socket");
    let mut stalled = std::os::unix::net::UnixStream::connect(world.path("socket")).unwrap();
    stalled.read_exact(&mut [0]).unwrap();
    assert!(stop(&mut server, "TERM", &world).contains("cancelled"));
    assert!(!world.path("socket").exists());

    let mut server = world.serve("hub serve --listen unix:socket");
    fs::remove_file(world.path("socket")).unwrap();
    stop(&mut server, "TERM", &world);

    // One that stops leaves the socket of its successor alone.
    let mut server = world.serve("hub serve --listen unix:socket");
    fs::remove_file(world.path("socket")).unwrap();
    let _successor = world.serve("hub serve --listen unix:socket");
    stop(&mut server, "TERM", &world);
    world.ok("a refs unix:socket");
}

#[test]
fn each_limit_can_be_set() {
    let mut world = World::new();
    let (big, many) = (world.tree(2, 20_000), world.tree(10, 1000));
    world.commit("a", "big", big.root());
    world.commit("a", "many", many.root());
    let limited = |limit: &str| world.serve(&format!("hub serve --listen 0 --allow push {limit}"));

    let server = limited("--max-frame 10KiB --max-push 50kB");
    world.fails(&format!("a push {} big", server.address), 1, "limit of 10240");
    world.fails(&format!("a push {} many", server.address), 1, "limit of 50000");

    let server = limited("--max-blocks 20");
    world.fails(&format!("a push {} many", server.address), 1, "blocks exceeds the limit of 20");
    world.ok(&format!("a push {} big", server.address));

    let server = limited("--max-connections 1");
    let mut first = connect(&server);
    first.write_all(&hello(Op::Pull)).unwrap();
    first.read_exact(&mut [0]).unwrap();
    // The start of a long message, and then enough of it never to stall.
    first.write_all(&[0xff, 0xff, 0xff, 0x0f]).unwrap();
    let refused = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !refused.load(Ordering::SeqCst) && first.write_all(&[0xa1; 2048]).is_ok() {
                thread::sleep(Duration::from_millis(10));
            }
        });
        let words = last_words(connect(&server));
        refused.store(true, Ordering::SeqCst);
        assert!(
            matches!(&words[..], [Message::Error { code, .. }] if code == Code::Limit.as_str())
        );
    });
    world.fails("b pull ./a many --max-blocks 20", 1, "raise --max-blocks");

    let server = limited("--handshake-timeout 100ms --idle-timeout 0");
    assert_eq!(last_words(connect(&server)).len(), 1);
    let server = limited("--handshake-timeout 0 --idle-timeout 100ms");
    let mut greeted = connect(&server);
    greeted.write_all(&hello(Op::Pull)).unwrap();
    assert_eq!(last_words(greeted).len(), 2);
}

#[test]
fn a_full_server_drops_its_longest_stalled_connection() {
    let world = World::new();
    world.commit("hub", "main", leaf(&world.memory, "file"));
    let server = world.serve("hub serve --listen 0 --max-connections 3");
    let greet = |_| {
        let mut stream = connect(&server);
        stream.write_all(&hello(Op::Pull)).unwrap();
        stream.read_exact(&mut [0]).unwrap();
        stream
    };
    let idle: Vec<_> = (0..3).map(greet).collect();
    world.ok(&format!("a pull {}", server.address));
    let is_closed = |mut stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream.read_to_end(&mut Vec::new()).is_ok()
    };
    assert_eq!(idle.iter().filter(|stream| is_closed(stream)).count(), 1);
}

#[test]
fn a_server_that_is_short_of_descriptors_makes_clients_wait() {
    let mut world = World::new();
    for i in 0..24 {
        let tree = world.tree(4, 50_000);
        world.commit("a", &format!("name{i}"), tree.root());
    }
    let script = "ulimit -n 48; exec dagsync --store hub serve --listen 0 --allow push";
    let server = world.start(world.shell(script));
    let push = |i| world.command(&format!("a -q push {} name{i}", server.address)).spawn().unwrap();
    for mut push in Vec::from_iter((0..24).map(push)) {
        assert!(push.wait().unwrap().success());
    }
    assert_eq!(world.ok("hub refs"), world.ok("a refs"));
}

#[test]
fn a_server_on_stdio_sends_keepalives_to_a_client_that_lists_them() {
    let world = World::new();
    let mut command = world.command("hub serve --stdio --allow push --idle-timeout 20s");
    let piped = std::process::Stdio::piped;
    let mut server = command.stdin(piped()).stdout(piped()).stderr(piped()).spawn().unwrap();
    let caps = vec!["keepalive".into()];
    let hello = Message::Hello(Hello { hash: "sha2-256".into(), caps, op: Some(Op::Push) });
    server.stdin.as_mut().unwrap().write_all(&hello.to_frame()).unwrap();
    let mut heard = Vec::new();
    while !heard.ends_with(&dagsync::wire::KEEPALIVE) {
        let mut byte = [0];
        server.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
        heard.extend(byte);
    }
    assert!(!server.wait_with_output().unwrap().status.success());
}

/// What a bad client writes, after which it neither reads nor hangs up.
fn misbehave(mut stream: &TcpStream, kind: usize, root: Cid) -> std::io::Result<()> {
    const HUGE: u64 = 64 << 20;
    let opening = |op, messages: &[Message], len| {
        let mut bytes: Vec<_> =
            hello(op).into_iter().chain(messages.iter().flat_map(Message::to_frame)).collect();
        varint::put(&mut bytes, len);
        bytes
    };
    let flood = |start: Vec<u8>| {
        let mut stream = stream;
        stream.write_all(&start)?;
        (1..HUGE >> 16).try_for_each(|_| stream.write_all(&[0xa1; 1 << 16]))
    };
    let want = Message::Want(Want { roots: vec![Wanted { root, path: None }], ..Want::default() });
    let pack = [
        Message::Refs(Refs::default()),
        Message::Ack { roots: vec![], resolved: vec![] },
        Message::Pack,
    ];
    match kind {
        0 => stream.write_all(&hello(Op::Pull)),
        1 => stream.write_all(&[0xff; 100_000]),
        2 => stream.write_all(&opening(Op::Pull, &[], HUGE)),
        3 => stream.write_all(&opening(
            Op::Pull,
            &[want, Message::Have { roots: vec![], last: false }],
            1,
        )),
        4 | 5 => flood(opening(Op::Pull, &[], HUGE)),
        _ => {
            let mut start = opening(Op::Push, &pack, HUGE);
            start.extend(dagsync::format::car::header(&[]));
            varint::put(&mut start, HUGE - 100);
            flood(start)
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_good_client_is_served_in_bounded_memory_beside_two_hundred_bad_ones() {
    let mut world = World::new();
    let tree = world.tree(12, 250_000);
    world.commit("hub", "main", tree.root());
    let server = world.serve("hub serve --listen 0 --allow push");

    let finished = AtomicBool::new(false);
    let streams: Vec<_> = (0..200).map(|_| connect(&server)).collect();
    thread::scope(|scope| {
        let good = scope.spawn(|| {
            for i in 0.. {
                let store = format!("good{}", i % 2);
                _ = fs::remove_dir_all(world.path(&store));
                world.ok(&format!("{store} pull {} main", server.address));
                world.commit(&store, &format!("note{i}"), leaf(&world.memory, i));
                world.ok(&format!("{store} push {}", server.address));
                if finished.load(Ordering::SeqCst) {
                    break;
                }
            }
        });
        let root = tree.root();
        let bad = streams.iter().enumerate().map(|(i, stream)| {
            stream.set_write_timeout(Some(Duration::from_secs(60))).unwrap();
            scope.spawn(move || misbehave(stream, i % 8, root))
        });
        bad.collect::<Vec<_>>().into_iter().for_each(|bad| _ = bad.join().unwrap());
        finished.store(true, Ordering::SeqCst);
        good.join().unwrap();
    });

    let status = fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak_kib: u64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    println!("the server's resident memory peaked at {} MiB", peak_kib >> 10);
    assert!(peak_kib < 512 << 10);
    assert!(
        fs::read_to_string(world.path("server.log")).unwrap().contains("buffered data exceeds")
    );
}

#[test]
fn a_client_behind_a_forced_command_never_learns_the_path_of_the_store() {
    let world = World::new();
    let mut forced = world.command("secret-place serve --stdio");
    let output = forced.env("SSH_ORIGINAL_COMMAND", "anything").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("cannot be opened") && !said.contains("secret-place"), "{said}");
}
