//! A real sshd on loopback.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::world::{BIN, Running, World, succeeds};

/// An sshd on loopback that takes the key `free` as it comes, and holds `alice` to her own names.
pub(crate) fn sshd(world: &World) -> Running {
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

/// `world.command(line)`, set up to log in with `key`.
pub(crate) fn with_key(world: &World, key: &str, line: &str) -> Command {
    let options =
        "-F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    let mut command = world.command(line);
    command
        .env("DAGSYNC_SSH", format!("ssh {options} -o IdentitiesOnly=yes -i {key}"))
        .env("DAGSYNC_REMOTE_BIN", &world.program);
    command
}
