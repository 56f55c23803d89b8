//! The rows for a directory of files.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;

use super::Sweep;
use crate::measure::same_stores;
use crate::nginx::Nginx;
use crate::sshd::sshd;
use crate::world::succeeds;

#[derive(PartialEq)]
pub(super) enum Rows {
    Main,
    /// With every transport, and the upkeep of a store.
    All,
}

/// All of `/usr/share`, or one file in every so many.
pub(super) fn copy_usr_share(dir: &Path, share: f64) {
    let script = format!(
        "mkdir \"$0\"; cd /usr/share; find . ! -type d | sort | awk 'NR % {} == 0' | xargs -d '\\n' cp -P --parents -t \"$0\"",
        (1.0 / share).round().max(1.0)
    );
    succeeds(Command::new("sh").args(["-ec", &script]).arg(dir));
}

impl Sweep<'_> {
    pub(super) fn files(&mut self, rows: Rows, generate: fn(&Path, f64)) {
        generate(&self.world.path("files"), self.share);
        self.time("snapshot", "rm -rf source", "source snapshot files --name main", ":");
        self.time(
            "snapshot, unchanged",
            ":",
            "source snapshot files --name main",
            "test $(dagsync --store source log main | wc -l) = 1",
        );
        self.time(
            "restore",
            "rm -rf out",
            "source restore main out",
            "diff -r --no-dereference files out",
        );
        let wire_bytes = self.transfers();
        if rows == Rows::All {
            self.transports();
            self.upkeep();
            self.resume(wire_bytes);
            self.options.s3.iter().for_each(|prefix| self.s3(prefix));
            self.web();
        }
        if self.has("status", "") {
            self.daily_work();
        }
    }

    fn transports(&mut self) {
        self.copy("pull, path", "copy pull source");
        let ssh = sshd(&self.world);
        self.copy("pull, ssh", &format!("copy pull {}source", ssh.address));
        self.copy("push, ssh", &format!("source push {}copy", ssh.address));

        self.push("push, TCP", "0");
    }

    fn push(&mut self, job: &'static str, listen: &str) {
        self.world.ok("source push copy");
        let server = self.world.serve(&format!("copy serve --listen {listen} --allow push"));
        let empty = "dagsync --store copy rm main; dagsync --store copy gc --now";
        self.time(
            job,
            empty,
            &format!("source push {}", server.address),
            &same_stores("source", "copy"),
        );
    }

    fn web(&mut self) {
        const WEBSOCKET: &str = "ws://127.0.0.1:0";
        if self.has("serve", "ws://") {
            let server = self.world.serve(&format!("source serve --listen {WEBSOCKET}"));
            self.copy("pull, WebSocket", &format!("copy pull {}", server.address));
            self.push("push, WebSocket", WEBSOCKET);
        }
        if self.has("pull", "https://") {
            let root = format!("root {};", self.world.path("source").display());
            let nginx = Nginx::start(&self.world.path("nginx"), &root);
            self.copy("pull, HTTPS", &format!("copy pull https://{}", nginx.address));
        }
    }

    /// The commands of a day on which one file is edited again and again.
    fn daily_work(&mut self) {
        let find =
            "cd files; find . -type f -size +0 | grep -x '[a-z0-9./-]*' | sort | sed -n '1s/^.//p'";
        let path = succeeds(&mut self.world.shell(find)).trim_end().to_owned();
        // A file that is younger than a tick of the clock is not remembered.
        let edit = &format!("date +%s%N >> files{path}; sleep 0.1");
        let [snapshot, restore] = ["source snapshot files --name main", "source restore main out"];
        let commit = &format!("{edit}; dagsync --store {snapshot}");
        let lines =
            |line: &str, count: &str| format!("test $(dagsync --store {line} | wc -l) = {count}");

        self.time("status", edit, "source status files", &lines("source status files", "1"));
        self.time("snapshot, one edit", edit, snapshot, &lines("source status files", "0"));
        self.time("diff", ":", "source diff main~1 main", &lines("source diff main~1 main", "1"));
        self.time("restore, one edit", commit, restore, &format!("cmp files{path} out{path}"));
        let server = self.world.serve("source serve --listen 0");
        let pull = &format!("copy pull {}", server.address);
        let pulled = &format!("dagsync --store copy cat main --path {path} | cmp - files{path}");
        self.time("pull, one edit", &format!("dagsync --store {pull}; {commit}"), pull, pulled);
        let cat = &format!("copy cat main --path {path}");
        self.time("cat", ":", cat, pulled);
        let list = "source ls -r main";
        self.time("ls -r", ":", list, &lines(list, "$(find files -mindepth 1 -printf . | wc -c)"));
        let unchanged = &lines("source status files", "0");
        self.time("snapshot --reread", ":", &format!("{snapshot} --reread"), unchanged);
        let reverted = &lines("source diff main~2 main", "0");
        self.time("revert", ":", "source revert main main~1", reverted);
    }

    fn upkeep(&mut self) {
        self.time("export", "rm -f main.car", "source export main -o main.car", ":");
        self.copy("import", "copy import main.car");
        self.time("verify", ":", "source verify", ":");
        // The first entry stays and the rest goes, so gc has to rewrite the segment.
        let reset = "rm -rf copy; dagsync --store copy import main.car
            dagsync --store copy pull source main --path /00 --as part; dagsync --store copy rm main";
        self.time("gc", reset, "copy gc --now", "dagsync --store copy verify");
    }

    /// Times the second of two pulls, the first of which is cut halfway.
    fn resume(&mut self, wire_bytes: u64) {
        let server = self.world.serve("source serve --listen 0");
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut cut =
            self.world.command(&format!("half pull tcp://{}", relay.local_addr().unwrap()));
        let half = wire_bytes / 2;
        thread::scope(|scope| {
            scope.spawn(|| assert!(!cut.output().unwrap().status.success()));
            let (near, far) = (
                relay.accept().unwrap().0,
                TcpStream::connect(&server.address["tcp://".len()..]).unwrap(),
            );
            let (mut up_from, mut up_to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            scope.spawn(move || io::copy(&mut up_from, &mut up_to));
            io::copy(&mut (&far).take(half), &mut &near).unwrap();
            near.shutdown(std::net::Shutdown::Write).unwrap();
        });
        let line = format!("copy pull {}", server.address);
        self.time(
            "pull, resumed halfway",
            "rm -rf copy; cp -a half copy",
            &line,
            &same_stores("source", "copy"),
        );
    }

    fn s3(&mut self, prefix: &str) {
        let bucket = format!("{prefix}/{}", fastrand::u64(..));
        let empty = format!("dagsync --store {bucket} rm main; dagsync --store {bucket} gc --now");
        self.world.ok(&format!("source push {bucket}"));
        self.time("push, S3", &empty, &format!("source push {bucket}"), ":");
        self.copy("pull, S3", &format!("copy pull {bucket}"));
        self.time("pull, S3, nothing new", ":", &format!("copy pull {bucket}"), ":");
        self.time("verify, S3", ":", &format!("{bucket} verify"), ":");
        self.run(&empty);
    }
}
