//! The same stories on real servers, mostly through the command.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use dagsync::disk::DiskStore;
use dagsync::durable::{Durable, Gc};
use dagsync::{HashFn, MemoryStore, Pull, Push, Revision, Session, Store, blocking, testing};

use super::proxy::Proxy;
use super::server::{Running, Server, URL, dagsync, fail, process, succeed};
use crate::common::dags::leaf;
use crate::common::{name, select};
use crate::site::rounds;
use crate::workloads::{create, files, names, pull, push, tree, verify};

macro_rules! on_both {
    ($($story:ident),*) => {
        mod moto {
            $(#[test]
            #[ignore = "needs moto_server"]
            fn $story() { super::$story(&super::Server::moto()) })*
        }
        mod minio {
            $(#[test]
            #[ignore = "needs minio"]
            fn $story() { super::$story(&super::Server::minio()) })*
        }
    };
}

on_both!(
    keeps_the_contract,
    two_servers_and_32_clients_lose_no_update,
    a_commit_whose_answer_is_lost_is_applied_once,
    a_killed_push_binds_nothing_and_its_rerun_resumes,
    a_bucket_is_a_store_and_a_remote,
    a_snapshot_remembers_its_directory,
    of_sixteen_racing_processes_exactly_one_wins
);

fn keeps_the_contract(server: &Server) {
    testing::check(&process(server.address, URL)).unwrap();
    testing::check_races(|| process(server.address, "s3://bucket")).unwrap();
}

fn two_servers_and_32_clients_lose_no_update(server: &Server) {
    let serve = || {
        let args = ["--quiet", "serve", "--listen", "127.0.0.1:0", "--allow", "push"];
        let mut serve = dagsync(server.address, URL, &args);
        let mut child = Running(serve.stdout(Stdio::piped()).spawn().unwrap());
        let line =
            BufReader::new(child.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        (line.rsplit("tcp://").next().unwrap().to_owned(), child)
    };
    let fronts = [serve(), serve()];
    let commit = |client: usize, branch: &str, text: String| loop {
        let sync = |session, local: &MemoryStore| {
            let stream = TcpStream::connect(&fronts[client % 2].0).unwrap();
            blocking::run(session, stream, local).unwrap()
        };
        let local = MemoryStore::new();
        sync(Session::pull(Pull::names(select(&[&format!("{branch}*")]))), &local);
        local.commit(&name(branch), leaf(&local, &text));
        if sync(Session::push(Push::all()), &local).is_ok() {
            return;
        }
        assert_eq!(branch, "shared", "a client lost a race that it ran alone");
    };
    thread::scope(|scope| {
        for client in 0..16 {
            scope.spawn(move || commit(client, "shared", format!("racer {client}")));
            let own = move |round| {
                commit(client, &format!("own/{client:02}"), format!("{client} {round}"))
            };
            scope.spawn(move || (0..2).for_each(own));
        }
    });

    let copy = MemoryStore::new();
    pull(&process(server.address, URL), &copy);
    let history = |branch: &str| {
        let (mut contents, mut next) = (BTreeSet::new(), copy.target(&name(branch)));
        while let Some(cid) = next {
            let revision = Revision::decode(&cid, &copy.block(&cid).unwrap()).unwrap();
            contents.insert(revision.root);
            next = revision.prev;
        }
        contents.len()
    };
    assert_eq!(history("shared"), 16);
    (0..16).for_each(|client| assert_eq!(history(&format!("own/{client:02}")), 2));
}

fn of_sixteen_racing_processes_exactly_one_wins(server: &Server) {
    let (base, main) = (MemoryStore::new(), name("main"));
    base.commit(&main, leaf(&base, "base"));
    push(&base, &process(server.address, URL));
    for round in 0..rounds(2) {
        let racers = tempfile::tempdir().unwrap();
        let prepare = |racer: usize| {
            let (mine, path) = (base.fork(), racers.path().join(racer.to_string()));
            let tip = mine.commit(&main, leaf(&mine, format!("{round} {racer}")));
            push(&mine, &DiskStore::open_or_create(&path, HashFn::SHA2_256).unwrap());
            (tip, dagsync(server.address, path, &["push", URL, "-q"]))
        };
        let start = |(tip, mut push): (_, std::process::Command)| {
            (tip, push.stderr(Stdio::null()).spawn().unwrap())
        };
        let running: Vec<_> = Vec::from_iter((0..16).map(prepare)).into_iter().map(start).collect();
        let ended = running.into_iter().map(|(tip, mut push)| (push.wait().unwrap().code(), tip));
        let others: Vec<_> = ended.filter(|(status, _)| *status != Some(3)).collect();
        pull(&process(server.address, URL), &base);
        assert_eq!(others, [(Some(0), base.target(&main).unwrap())]);
    }
    assert!(verify(&process(server.address, URL)).is_ok());
}

fn a_commit_whose_answer_is_lost_is_applied_once(server: &Server) {
    let (direct, commits) = (process(server.address, URL), AtomicUsize::new(0));
    let lossy = Proxy::start(server.address, move |head| {
        let is_commit = head.starts_with("PUT") && head.contains("/head ");
        !is_commit || commits.fetch_add(1, SeqCst) > 0
    });
    create(&process(lossy.address, URL), "main");
    assert_eq!(direct.reflog(None).unwrap().len(), 1);
}

fn a_killed_push_binds_nothing_and_its_rerun_resumes(server: &Server) {
    let (origin, disk) = (files(7), server.dir.path().join("disk"));
    push(&origin, &DiskStore::open_or_create(&disk, HashFn::SHA2_256).unwrap());
    let store = process(server.address, URL);
    create(&store, "old");

    // The upload of the second segment never completes.
    let (completions, (stalled, stall)) = (AtomicUsize::new(0), mpsc::channel());
    let stalling = Proxy::start(server.address, move |head| {
        let completes = head.starts_with("POST") && head.contains("?uploadId=");
        if completes && completions.fetch_add(1, SeqCst) == 1 {
            stalled.send(()).unwrap();
            loop {
                thread::park();
            }
        }
        true
    });
    let pushing = Running(dagsync(stalling.address, &disk, &["push", URL]).spawn().unwrap());
    let patience = Duration::from_secs(60);
    stall.recv_timeout(patience).unwrap();
    let deadline = Instant::now() + patience;
    while process(server.address, URL).orphans().unwrap().is_empty() {
        assert!(Instant::now() < deadline, "the first segment is never published");
    }
    drop(pushing);

    let store = process(server.address, URL);
    assert!(names(&store).len() == 1 && verify(&store).is_ok());
    assert!(push(&origin, &store) < 52 << 20);
    assert!(names(&store).len() == 2 && verify(&store).is_ok());
}

fn a_bucket_is_a_store_and_a_remote(server: &Server) {
    let (disk, copy) = (server.dir.path().join("disk"), server.dir.path().join("copy"));
    push(&tree(20, 0).0, &DiskStore::open_or_create(&disk, HashFn::SHA2_256).unwrap());
    let on_bucket = |args: &[&str]| succeed(dagsync(server.address, URL, args));

    assert!(fail(&mut dagsync(server.address, URL, &["refs"])).contains("no store"));
    let error = fail(&mut dagsync(server.address, "s3://absent/x", &["init"]));
    assert!(error.contains("the bucket of s3://absent/x does not exist"), "{error}");

    on_bucket(&["pull", disk.to_str().unwrap()]);
    on_bucket(&["verify"]);
    succeed(dagsync(server.address, &copy, &["pull", URL]));
    assert_eq!(succeed(dagsync(server.address, &copy, &["refs"])), on_bucket(&["refs"]));
    on_bucket(&["rm", "main"]);
    assert_eq!(on_bucket(&["reflog"]).lines().count(), 2);
    on_bucket(&["gc", "--now"]);
    assert_eq!(process(server.address, URL).keys().unwrap(), Some(vec![]));
    succeed(dagsync(server.address, &copy, &["push", URL]));
    on_bucket(&["verify"]);
}

fn a_snapshot_remembers_its_directory(server: &Server) {
    let command = |args: &[&str]| {
        let mut command = dagsync(server.address, URL, args);
        command.current_dir(&server.dir).env("XDG_CACHE_HOME", server.dir.path().join("cache"));
        command
    };
    let file = |dir: &str| server.dir.path().join(dir).join("file");
    std::fs::create_dir(server.dir.path().join("first")).unwrap();
    std::fs::write(file("first"), "one").unwrap();
    succeed(command(&["snapshot", "first", "--name", "main"]));
    succeed(command(&["restore", "main", "second"]));
    assert_eq!(std::fs::read(file("second")).unwrap(), b"one");

    std::fs::write(file("second"), "two").unwrap();
    succeed(command(&["snapshot", "second", "--name", "main"]));
    let undoing = command(&["snapshot", "first", "--name", "main"]).output().unwrap();
    assert_eq!(undoing.status.code(), Some(3));
}

#[test]
#[ignore = "needs minio"]
fn wrong_credentials_are_refused_and_not_shown() {
    let server = Server::minio();
    let cases = [
        ("AWS_ACCESS_KEY_ID", "InvalidAccessKeyId"),
        ("AWS_SECRET_ACCESS_KEY", "SignatureDoesNotMatch"),
    ];
    for (key, code) in cases {
        let error = fail(dagsync(server.address, URL, &["init"]).env(key, "dummy-wrong"));
        assert!(error.contains(code) && error.contains("credentials"), "{error}");
    }
}

#[test]
#[ignore = "needs minio"]
fn the_counts_of_requests_hold_on_the_wire() {
    let (server, (origin, mut tree), copy) = (Server::minio(), tree(47, 0), MemoryStore::new());
    let proxy = Proxy::start(server.address, |_| true);
    for limit in [200, 50] {
        push(&origin, &process(proxy.address, URL));
        let pushing = proxy.take_count();
        pull(&process(proxy.address, URL), &copy);
        let pulling = proxy.take_count();
        println!("{pushing} requests to push, {pulling} to pull");
        assert!(pushing <= limit && pulling <= limit);
        origin.commit(&name("main"), tree.edit(&origin, 77_777, leaf(&origin, "new")));
    }
}

#[test]
#[ignore = "needs minio"]
fn a_recovery_adopts_more_objects_than_one_page_lists() {
    use dagsync::s3::object_store::{ObjectStoreExt, aws::AmazonS3Builder};

    let server = Server::minio();
    let store = process(server.address, "s3://bucket");
    create(&store, "main");
    let settings = super::server::settings(server.address).into_iter();
    let builder = settings.fold(AmazonS3Builder::new(), |builder, (key, value)| {
        builder.with_config(key.to_lowercase().parse().unwrap(), value)
    });
    let objects = builder.with_bucket_name("bucket").with_allow_http(true).build().unwrap();
    let strays = (0..1100).map(|i| format!("data/{i:016x}.car").into());
    let strays = strays.map(async |path| objects.put(&path, "stray".into()).await.unwrap());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    use futures_util::stream::{self, StreamExt};
    runtime.block_on(stream::iter(strays).buffer_unordered(16).count());

    assert_eq!(store.gc(&Gc::now()).unwrap().freed_bytes, 0, "they may be a writer's");
    succeed(dagsync(server.address, "s3://bucket", &["verify", "--reindex"]));
    assert_eq!(store.gc(&Gc::now()).unwrap().freed_bytes, 1100 * 5);
    assert_eq!(store.gc(&Gc::now()).unwrap().freed_bytes, 0);
    assert!(verify(&store).is_ok());
}
