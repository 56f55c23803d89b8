//! What a snapshot leaves out.

use dagsync::files::{self, Exclude};

use crate::common::name;
use crate::support::{Scene, stdout};

fn paths(scene: &Scene) -> String {
    let entries = files::list_all(&scene.store, &name("main").into(), None).unwrap();
    let files = entries.iter().filter(|entry| entry.kind != files::EntryKind::Directory);
    files.map(|entry| entry.name.to_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn touch(scene: &Scene, paths: &str) {
    paths.split(' ').for_each(|path| scene.write(&format!("src/{path}"), ""));
}

#[test]
fn excludes_read_as_gitignore_lines() {
    let scene = Scene::new();
    touch(&scene, "a.o top build/x sub/b.a sub/top sub/build sub/doc/x.md doc/x.md doc/in/y.md");
    touch(&scene, "keep.o #draft# here sub/here");
    let mut options = scene.options("src", "main");
    let globs = ["*.{o,a}", "!keep.o", "/top", "build/", "doc/*.md", "", "#*#", "./here"];
    options.exclude = Exclude::new(globs).unwrap();
    files::snapshot(&scene.store, &options).unwrap();
    assert_eq!(paths(&scene), "doc/in/y.md keep.o sub/build sub/doc/x.md sub/here sub/top");
    assert!(
        Exclude::new(["a["]).unwrap_err().to_string().starts_with("\"a[\" is not a valid glob")
    );
}

#[test]
#[ignore = "needs git"]
fn ignore_files_leave_out_what_git_does() {
    let scene = Scene::new();
    touch(
        &scene,
        "a.log keep.log {x,y} x #h !b t[ trail sub/a.log sub/only sub/in/only sub/secret",
    );
    touch(&scene, "out/f out/keep.log deep/a/b/gen deep/gen sub/out crlf extra sub/extra");
    let top = "\u{feff}*.log\n!keep.log\n# x\n{x,y}\n\\#h\n\\!b\nt[\ntrail  \nout/\ndeep/**/gen\ncrlf\r\n";
    scene.write("src/.dagsyncignore", top);
    scene.write("src/sub/.dagsyncignore", "!*.log\n/only\n!extra");
    scene.write("more", "extra\nsecret\n");
    scene.dagsync("snapshot src --name main --exclude-from more");
    let ours = scene.dagsync("ls -r main");
    let ours = ours.lines().map(|line| line.rsplit('\t').next().unwrap());

    let git = "git init -q --bare git; cd src; git --git-dir ../git --work-tree . \
        ls-files --others --exclude-per-directory=.dagsyncignore --exclude-from=../more";
    let theirs = stdout(scene.command("sh").args(["-ec", git]).output().unwrap());
    let ours: Vec<_> = ours.filter(|path| !path.ends_with('/')).collect();
    assert_eq!(ours, theirs.lines().collect::<Vec<_>>());
    assert_eq!(scene.dagsync("status src"), "");
}

#[test]
fn an_ignore_file_holds_for_its_directory_and_for_status() {
    let scene = Scene::new();
    touch(&scene, "a.tmp sub/a.tmp sub/b.tmp sub/c");
    scene.write("src/sub/.dagsyncignore", "*.tmp\n!b.tmp");
    scene.snapshot();
    assert_eq!(paths(&scene), "a.tmp sub/.dagsyncignore sub/b.tmp sub/c");
    touch(&scene, "sub/d.tmp sub/e");
    assert_eq!(scene.status("src"), "A sub/e");
}

#[test]
fn no_store_is_snapshotted() {
    let scene = Scene::new();
    touch(&scene, "file lookalike/head lookalike/catalog/x lookalike/data/y");
    scene.dagsync("--store src/sub/other snapshot src --name main");
    stdout(
        scene
            .command("cp")
            .args([
                "-r",
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/durable/fixtures/directory-1"),
                "src/old",
            ])
            .output()
            .unwrap(),
    );
    let notices = scene.snapshot().notices;
    assert!(
        matches!(notices[..], [files::Notice::Store(_), files::Notice::Store(_)]),
        "{notices:?}"
    );
    assert_eq!(paths(&scene), "file lookalike/catalog/x lookalike/data/y lookalike/head");
    assert!(matches!(scene.try_snapshot("src/sub/other", "x"), Err(files::Error::InsideStore(_))));
}
