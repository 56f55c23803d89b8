//! Pulling a store's files from a static web server.

use std::fs;

use crate::common::dags::leaf;
use crate::nginx::Nginx;
use crate::world::{World, fails, succeeds};

#[test]
#[ignore = "needs nginx"]
fn nginx_serves_a_store_and_one_edit_takes_at_most_fifty_requests() {
    let mut world = World::new();
    let mut tree = world.tree(150, 500);
    world.commit("site/store", "main", tree.root());
    let site = world.path("site").display().to_string();
    let directives = format!(
        "root {site}; gzip on; gzip_types *;
        location /whole/ {{ alias {site}/store/; max_ranges 0; }}
        location /app/ {{ default_type text/html; return 200 '<html>'; }}"
    );
    let nginx = Nginx::start(&world.path("nginx"), &directives);
    let url = |path| format!("https://{}/{path}", nginx.address);
    let command = |line: String| {
        let mut command = world.command(&line);
        command.env("SSL_CERT_FILE", &nginx.certificate);
        command
    };
    let requests = || fs::read_to_string(world.path("nginx/access.log")).unwrap().lines().count();

    succeeds(&mut command(format!("copy pull {}", url("store"))));
    // The count rises and falls with the number of indexes, so this goes through a merge.
    for round in 0..10 {
        let root = tree.edit(&world.memory, round * 2003, leaf(&world.memory, round));
        world.commit("site/store", "main", root);
        let before = requests();
        succeeds(&mut command(format!("copy pull {}", url("store/"))));
        println!("{} requests", requests() - before);
        assert!((2..=50).contains(&(requests() - before)));
        assert_eq!(world.target("copy", "main"), world.target("site/store", "main"));
    }
    world.ok("copy verify");
    assert_eq!(succeeds(&mut command(format!("{} log main", url("store")))).lines().count(), 11);

    for (path, cause) in [("none", "no store"), ("whole", "ignores range"), ("app", "web page")] {
        fails(&mut command(format!("other pull {}", url(path))), 1, cause);
    }
    fails(&mut command(format!("copy push {}", url("store"))), 1, "read-only");
    world.fails(&format!("other pull {}", url("store")), 1, "certificate");
    assert!(!world.path("other").exists());
}
