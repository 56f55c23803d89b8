//! Real kubo data, through real TCP and a real sshd.

use std::fs;

use crate::common::dags::leaf;
use crate::sshd::{sshd, with_key};
use crate::world::{World, fails, succeeds};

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
