//! Reading a store through a web server, which may be faulty, out of date or lying.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use dagsync::durable::{Durable, Fault, Gc};
use dagsync::http::HttpStore;
use dagsync::{Block, Codec, HashFn, MemoryStore, Pull, Push, Store};

use crate::bucket::proxy::read_head;
use crate::common::dags::leaf;
use crate::common::{name, pair};
use crate::site::{Folder, Site, cause};
use crate::workloads::{block, create, names, pull, push, remove, swap, tree, verify};

/// Given the head of a request, it may answer in the server's place.
type Meddler = Box<dyn FnMut(&str) -> Option<Vec<u8>> + Send>;

/// A static server of one folder.
struct Server {
    url: String,
    folder: Folder,
    requests: AtomicUsize,
    meddler: Mutex<Meddler>,
}

fn answer(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\n{headers}content-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

fn path_of(request: &str) -> &str {
    request.split([' ', '?']).nth(1).unwrap().trim_start_matches("/my%20store/")
}

fn ranged(request: &str, file: &[u8]) -> Vec<u8> {
    let range = request.lines().find_map(|line| line.strip_prefix("range: bytes=")).unwrap();
    let (first, last) = range.split_once('-').unwrap();
    let (first, last) = (first.parse::<usize>().unwrap(), last.parse::<usize>().unwrap());
    match file.get(first..file.len().min(last + 1)) {
        None | Some([]) => answer("416 Range Not Satisfiable", "", b""),
        Some(bytes) => {
            let (last, len) = (first + bytes.len() - 1, file.len());
            answer("206 Partial", &format!("content-range: bytes {first}-{last}/{len}\r\n"), bytes)
        }
    }
}

impl Server {
    fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/my store/", listener.local_addr().unwrap());
        let (folder, requests) = Default::default();
        let meddler = Mutex::new(Box::new(|_: &str| None) as Meddler);
        let server = Arc::new(Self { url, folder, requests, meddler });
        let weak = Arc::downgrade(&server);
        thread::spawn(move || {
            for (client, weak) in listener.incoming().flatten().zip(std::iter::repeat(weak)) {
                thread::spawn(move || {
                    let mut requests = BufReader::new(&client);
                    while let Some((request, server)) = read_head(&mut requests).zip(weak.upgrade())
                        && server.respond(&request, &client)
                    {}
                });
            }
        });
        server
    }

    fn respond(&self, request: &str, mut client: &TcpStream) -> bool {
        self.requests.fetch_add(1, SeqCst);
        let meddled = self.meddler.lock().unwrap()(request);
        let bytes =
            meddled.unwrap_or_else(|| match fs::read(self.folder.path().join(path_of(request))) {
                Ok(file) => ranged(request, &file),
                Err(_) => answer("404 Not Found", "content-type: text/html\r\n", b"<html>"),
            });
        !bytes.is_empty() && client.write_all(&bytes).is_ok()
    }

    fn meddle(&self, meddler: impl FnMut(&str) -> Option<Vec<u8>> + Send + 'static) {
        *self.meddler.lock().unwrap() = Box::new(meddler);
    }

    fn open(&self) -> HttpStore {
        HttpStore::open(&self.url).unwrap()
    }

    /// Why a pull fails, as the end that reads the server sees it.
    fn failure(&self) -> Fault {
        let pull = |store| pair::pull(Pull::all(), &store, &MemoryStore::new()).server.outcome;
        HttpStore::open(&self.url)
            .map_or_else(|fault| fault, |store| cause(pull(store).unwrap_err()))
    }
}

#[test]
fn a_pull_of_one_edit_takes_few_requests_and_changes_nothing() {
    let (server, (origin, mut tree), copy) = (Server::start(), tree(12, 0), MemoryStore::new());
    for round in 0..12 {
        origin.commit(&name("main"), tree.edit(&origin, round * 101, leaf(&origin, round)));
        push(&origin, &server.folder.store());
        server.requests.store(0, SeqCst);
        pull(&server.open(), &copy);
        assert!(server.requests.load(SeqCst) <= 25 && names(&copy) == names(&origin));
    }
    assert!(verify(&server.open()).is_ok());

    let (before, store) = (server.folder.contents(), server.open());
    origin.commit(&name("main"), leaf(&origin, "more"));
    let pushed = pair::push(Push::all(), &origin, &store).server.outcome.map(drop).map_err(cause);
    let (put, gc) = (store.put(&[block("x")]).map_err(cause), store.gc(&Gc::now()).map_err(cause));
    let bound = store.bind(&[swap("main", copy.target(&name("main")), None)]).map_err(cause);
    for refused in [pushed, put, gc.map(drop), bound.map(drop)] {
        assert!(matches!(refused, Err(Fault::ReadOnly(_))), "{refused:?}");
    }
    assert!(server.folder.contents() == before);
}

#[test]
fn each_kind_of_unfit_server_is_named() {
    let server = Server::start();
    assert!(matches!(server.failure(), Fault::NoStore(_)));
    push(&tree(5, 0).0, &server.folder.store());
    let head = server.folder.load("head");
    let cases = [
        (answer("200 OK", "", &head), "ignores range requests"),
        (answer("200 OK", "content-type: text/html; charset=utf-8\r\n", b"<html>"), "a web page"),
        (answer("200 OK", "", b"hello, whoever you are"), "other kind of file"),
        (answer("206 Partial", "content-range: bytes 7-8/9\r\n", b"no"), "another range"),
        (answer("206 Partial", "content-range: bytes 0-98/99\r\n", b"no"), "cut short"),
        (answer("403 Forbidden", "", b""), "403 Forbidden"),
        (answer("302 Found", "location: /head\r\n", b""), "redirects"),
        (b"SSH-2.0-\x1b[31m\r\n\r\n".to_vec(), "the request for"),
    ];
    for (bytes, words) in cases {
        server.meddle(move |_| Some(bytes.clone()));
        let message = server.failure().to_string();
        assert!(message.contains(words) && !message.contains('\x1b'), "{message}");
    }
    for url in [
        "ftp://x/y",
        "http://",
        "http://me:pw@127.0.0.1/",
        "http://127.0.0.1:x/",
        "http://127.0.0.1/?a",
    ] {
        assert!(matches!(HttpStore::open(url), Err(Fault::Url(_))), "{url}");
    }
}

#[test]
fn a_torn_head_a_busy_server_and_a_dropped_connection_are_ridden_out() {
    let (server, origin, copy) = (Server::start(), tree(5, 0).0, MemoryStore::new());
    push(&origin, &server.folder.store());
    server.folder.alter("head", |head| head[20] ^= 1);
    let mut seen = std::collections::HashMap::new();
    server.meddle(move |request| {
        let count = seen.entry(path_of(request).to_owned()).and_modify(|it| *it += 1).or_insert(0);
        [Vec::new(), answer("503 Busy", "", b"")].get(*count).cloned()
    });
    pull(&server.open(), &copy);
    assert_eq!(names(&copy), names(&origin));
}

#[test]
fn a_gc_at_any_step_of_a_pull_does_not_fail_it() {
    for step in 0.. {
        let (server, (origin, tree), copy) = (Server::start(), tree(4, 0), MemoryStore::new());
        let store = server.folder.store();
        origin.commit(&name("junk"), origin.add(Codec::RAW, "junk"));
        origin.set(&name("main"), tree.root());
        push(&origin, &store);
        remove(&store, "junk");
        let mut steps = 0..;
        server.meddle(move |_| {
            (steps.next() == Some(step))
                .then(|| assert!(store.gc(&Gc::now()).unwrap().removed_blocks > 0));
            None
        });
        pull(&server.open(), &copy);
        assert_eq!(copy.target(&name("main")), Some(tree.root()));
        if server.requests.load(SeqCst) <= step {
            return assert!(step > 2);
        }
    }
}

#[test]
fn a_cache_is_asked_to_stand_aside_and_one_that_does_not_is_named() {
    let (server, origin) = (Server::start(), tree(4, 0).0);
    let store = server.folder.store();
    origin.commit(&name("junk"), origin.add(Codec::RAW, "junk"));
    push(&origin, &store);
    let old = server.folder.load("head");
    remove(&store, "junk");
    store.gc(&Gc::now()).unwrap();

    let mut seen = std::collections::HashSet::new();
    server.meddle(move |request| {
        let is_new = seen.insert(request.lines().next().unwrap().to_owned());
        let is_cached = !is_new || !request.contains("cache-control: no-cache");
        (path_of(request) == "head" && is_cached).then(|| answer("500 Cached", "", b""))
    });
    (0..2).for_each(|_| assert_eq!(names(&server.open()).len(), 1));

    server.meddle(move |request| (path_of(request) == "head").then(|| ranged(request, &old)));
    assert!(matches!(server.failure(), Fault::Unpublished(file) if file.ends_with(".idx")));
    server.meddle(|request| path_of(request).contains(".car").then(|| answer("404 No", "", b"")));
    assert!(matches!(server.failure(), Fault::Unpublished(file) if file.contains(".car")));
}

#[test]
fn a_server_whose_head_never_rests_is_given_up_on() {
    let (server, other) = (Server::start(), Folder::default());
    create(&server.folder.store(), "one");
    create(&other.store(), "one");
    let mut heads = [server.folder.load("head"), other.load("head")].into_iter().cycle();
    server.meddle(move |request| match path_of(request) {
        "head" => heads.next().map(|head| ranged(request, &head)),
        _ => Some(answer("404 Not Found", "", b"")),
    });
    assert!(matches!(server.failure(), Fault::Contended(_)));
}

#[test]
fn a_forged_entry_cannot_claim_gigabytes() {
    let (server, text) =
        (Server::start(), Block::new(HashFn::SHA2_256, Codec::RAW, vec![7; 99_000]));
    let store = server.folder.store();
    store.put(std::slice::from_ref(&text)).unwrap();
    store.bind(&[swap("main", None, Some(*text.cid()))]).unwrap();
    let (index, segment) =
        (server.folder.files(".idx").remove(0), server.folder.files(".zst").remove(0));
    let (sound, id) = (server.folder.load(&index), u64::from_str_radix(&index[5..21], 16).unwrap());
    // The length of the frame, the place in it, and the length of the section.
    let forge = |len: u32, within: u32, size: u32| {
        let mut entry = sound[16..80].to_vec();
        for (at, field) in [(44, len), (56, within), (60, size)] {
            entry[at..at + 4].copy_from_slice(&field.to_be_bytes());
        }
        let checksum =
            crc32fast::hash(&[&id.to_be_bytes()[..], &16u64.to_be_bytes(), &entry].concat());
        server.folder.save(&index, [&sound[..16], &entry, &checksum.to_be_bytes()].concat());
        server.requests.store(0, SeqCst);
        assert_eq!(server.open().read_block(text.cid()).unwrap().unwrap().len(), 0);
        assert!(server.requests.load(SeqCst) <= 3);
    };
    forge(u32::MAX, 0, 99_039);
    forge(u32::MAX, u32::MAX, u32::MAX);

    let mut bomb = Vec::with_capacity(1 << 20);
    zstd_safe::compress(&mut bomb, &vec![0; 32 << 20], 1).unwrap();
    let offset = u32::from_be_bytes(sound[56..60].try_into().unwrap()) as usize;
    server.folder.alter(&segment, |bytes| _ = bytes.splice(offset.., bomb.clone()));
    forge(bomb.len() as u32, 0, 32 << 20);
}
