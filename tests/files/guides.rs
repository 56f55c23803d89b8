//! The guides in the manual, and the commands that messages suggest, run as they are printed.

use crate::nightly::{machines, run};
use crate::support::{Scene, failure, stdout};

/// Runs each command of a guide on the machine that its prompt names, and checks all that it prints.
/// A line that ends in `…` stands for any that starts so.
fn follow(guide: &str) -> Scene {
    let (scene, mut steps) = (machines("hub"), Vec::<(_, _, Vec<_>)>::new());
    let blocks =
        guide.split("```console\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    for line in blocks.flat_map(str::lines) {
        match line.split_once("$ ") {
            Some((machine, command)) => steps.push((machine, command, Vec::new())),
            None => steps.last_mut().unwrap().2.push(line),
        }
    }
    for (machine, command, expected) in steps {
        scene.mkdir(machine);
        let printed = stdout(run(&scene, machine, "", &format!("exec 2>&1; {command}")));
        let agrees = |(line, expected): (&str, &&str)| match expected.strip_suffix('…') {
            Some(start) => line.starts_with(start),
            None => line == *expected,
        };
        let same =
            printed.lines().count() == expected.len() && printed.lines().zip(&expected).all(agrees);
        assert!(same, "{machine}$ {command}\n{printed}");
    }
    scene
}

#[test]
fn a_dataset_is_shared() {
    let scene = follow(include_str!("../../docs/guides/share.md"));
    assert_eq!(scene.sh("cat ana/survey/*.csv"), scene.sh("cat ben/survey/*.csv"));
}

#[test]
fn a_site_is_deployed_and_rolled_back() {
    let scene = follow(include_str!("../../docs/guides/deploy.md"));
    assert_eq!(scene.sh("cat web/www/index.html web/www/uploads/1.jpg"), "version 1\nphoto\n");
}

#[test]
fn the_command_that_a_refusal_suggests_gets_the_user_out() {
    let scene = machines("hub");
    let take_advice = |args: &str| {
        let message = failure(scene.try_dagsync(args), 3);
        stdout(run(&scene, "", "", message.split('`').nth(1).expect(&message)));
    };
    scene.sh("echo 1 > src/a; echo 1 > src/b");
    scene.dagsync("snapshot src --name main");
    scene.dagsync("restore main out");
    scene.sh("echo theirs > src/a; echo mine > out/b");
    scene.dagsync("snapshot src --name main");
    take_advice("snapshot out --name main");
    scene.dagsync("snapshot out --name main");

    scene.write("src/b", "clash\n");
    take_advice("restore main src");
    assert_eq!(scene.sh("cat src/* | sort | xargs"), "clash mine theirs\n");
    assert_eq!(
        (scene.dagsync("status src"), scene.dagsync("refs").lines().count()),
        ("".into(), 1)
    );
}
