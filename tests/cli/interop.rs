//! Real kubo data, through real TCP and a real sshd.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::common::dags::leaf;
use crate::world::{BIN, Running, World, fails, succeeds};

/// An sshd on loopback that takes the key `free` as it comes, and holds `alice` to her own names.
fn sshd(world: &World) -> Running {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let dir = world.path("");
    let dir = dir.display();
    let forced =
        format!("{BIN} --store {dir}/shared serve --stdio --allow push --expose 'alice/*'");
    fs::write(world.path("restriction"), format!("restrict,command=\"{forced}\" ")).unwrap();
    let setup = "for key in host free alice; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        cat free.pub restriction alice.pub > authorized_keys";
    succeeds(&mut world.shell(setup));

    let program = succeeds(&mut world.shell("command -v sshd"));
    let options = [
        format!("ListenAddress=127.0.0.1:{port}"),
        format!("HostKey={dir}/host"),
        format!("AuthorizedKeysFile={dir}/authorized_keys"),
        "StrictModes=no".into(),
        "PidFile=none".into(),
    ];
    let mut command = Command::new(program.trim());
    command
        .args(["-D", "-e", "-f", "/dev/null"])
        .args(options.iter().flat_map(|option| ["-o", option]));
    let server = Running {
        child: command.stderr(Stdio::null()).spawn().unwrap(),
        address: format!("ssh://127.0.0.1:{port}{dir}"),
    };
    let up = |_| {
        (
            std::thread::sleep(Duration::from_millis(20)),
            TcpStream::connect(("127.0.0.1", port)).is_ok(),
        )
            .1
    };
    assert!((0..500).any(up), "sshd did not start");
    server
}

fn with_key(world: &World, key: &str, line: &str) -> Command {
    let options =
        "-F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    let mut command = world.command(line);
    command
        .env("DAGSYNC_SSH", format!("ssh {options} -o IdentitiesOnly=yes -i {key}"))
        .env("DAGSYNC_REMOTE_BIN", BIN);
    command
}

#[test]
#[ignore = "needs kubo and sshd"]
fn a_directory_from_kubo_survives_import_pull_push_and_export() {
    let world = World::new();
    let ipfs = |repo: &str, script: &str| {
        succeeds(
            world.shell(script).env("IPFS_PATH", world.path(repo)).env("IPFS_TELEMETRY", "off"),
        )
    };
    let make = "mkdir -p dir/sub dir/empty dir/wide; head -c 3000000 /dev/urandom > dir/big; cp dir/big dir/sub/copy
        : > dir/nothing; ln -s big dir/link; for i in $(seq 1500); do echo $i > dir/wide/$(printf %0200d $i); done";
    succeeds(&mut world.shell(make));
    ["first", "second"].iter().for_each(|repo| _ = ipfs(repo, "ipfs init --profile test"));
    let (tcp, ssh) = (world.serve("a serve --listen 0 --allow push"), sshd(&world));

    for version in ["0", "1"] {
        let root = ipfs("first", &format!("ipfs --offline add -r -Q --cid-version {version} dir"));
        ipfs("first", &format!("ipfs --offline dag export {} > v{version}.car", root.trim()));
        world.ok(&format!("a import v{version}.car"));
        world.ok(&format!("b pull {}", tcp.address));
        succeeds(&mut with_key(&world, "free", &format!("b push {}c", ssh.address)));
        world.ok(&format!("c export v{version} -o out.car"));
        assert!(
            fs::read(world.path("out.car")).unwrap()
                == fs::read(world.path(&format!("v{version}.car"))).unwrap()
        );

        let check = format!(
            "ipfs --offline dag import out.car; ipfs --offline get -o got {}; diff -r dir got; rm -r got",
            root.trim()
        );
        ipfs("second", &check);
    }
}

#[test]
#[ignore = "needs sshd"]
fn a_forced_command_gives_a_key_its_own_names() {
    let world = World::new();
    let ssh = sshd(&world);
    world.commit("shared", "bob/notes", leaf(&world.memory, "private"));
    world.commit("a", "alice/notes", leaf(&world.memory, "hers"));
    world.commit("a", "bob/notes", leaf(&world.memory, "forged"));

    let anywhere = format!("{}anywhere", ssh.address);
    fails(
        &mut with_key(&world, "alice", &format!("a push {anywhere} --force")),
        3,
        "bob/notes: denied",
    );
    let listed = succeeds(&mut with_key(&world, "alice", &format!("a refs {anywhere}")));
    assert_eq!(listed, format!("{}\talice/notes\n", world.target("a", "alice/notes").unwrap()));
    assert!(
        world.target("shared", "bob/notes") != world.target("a", "bob/notes")
            && !world.path("anywhere").exists()
    );

    fails(&mut with_key(&world, "host", &format!("a refs {anywhere}")), 1, "Permission denied");
    fails(
        &mut with_key(&world, "free", &format!("a refs {anywhere} --remote-bin absent")),
        1,
        "not installed there",
    );
}
