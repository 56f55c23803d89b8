//! `dagsync conform`, against our own implementation and against wrong ones.

use std::process::Command;

const DAGSYNC: &str = env!("CARGO_BIN_EXE_dagsync");

/// Tests a shell script, which gets our binary as `$0` and then the vector, role and result.
fn conform(vectors: &str, timeout: &str, script: &str) -> (Option<i32>, String) {
    let output = Command::new(DAGSYNC)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["conform", vectors, "--timeout", timeout, "--", "sh", "-c", script, DAGSYNC])
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_fails(session: &str, script: &str, expected: &[&str]) {
    let (code, output) = conform(&format!("vectors/sessions/{session}.json"), "60s", script);
    assert!(code == Some(1) && expected.iter().all(|text| output.contains(text)), "{output}");
}

/// Ours, as if the vector said something else.
fn misreading(edit: &str) -> String {
    format!(r#"sed '{edit}' "$1" > "$3.in" && exec "$0" conform-peer "$3.in" "$2" "$3""#)
}

#[test]
fn our_own_implementation_passes_every_role() {
    let (code, output) = conform("vectors", "60s", r#"exec "$0" conform-peer "$@""#);
    assert!(code == Some(0) && output.ends_with(" 0 failed, 0 skipped\n"), "{output}");
}

#[test]
fn a_sink_may_make_other_choices() {
    let other_filter = misreading(r#"s/"m": 64/"m": 8/; s/"bits": "[0-9a-f]*"/"bits": "ff"/"#);
    let (code, output) = conform("vectors/sessions/pull-false-hits.json", "60s", &other_filter);
    assert_eq!((code, &*output), (Some(0), "2 passed, 0 failed, 0 skipped\n"));
}

#[test]
fn a_sink_that_forces_every_name_fails() {
    let script = misreading(r#"s/"op": "pull",/&"force": ["*"],/"#);
    assert_fails(
        "pull-conflict",
        &script,
        &["as client", "its names differ", "1 passed, 1 failed"],
    );
}

#[test]
fn a_source_that_exposes_a_hidden_name_fails_at_that_message() {
    let script = misreading(r#"s/^        "main"$/"*"/"#);
    let shown = ["as server", r#"after:    {"caps""#, r#"expected: {"refs""#, r#""private":"baf"#];
    assert_fails("pull-hidden-have", &script, &shown);
}

#[test]
fn a_sink_that_binds_without_a_block_fails() {
    let script = r#""$0" conform-peer "$1" "$2" "$3.out" && sed 's/"61",//' "$3.out" > "$3""#;
    assert_fails("pull-diamond", script, &["1 block is missing", "has lost the block 61"]);
}

#[test]
fn a_program_that_does_nothing_or_skips_everything_fails() {
    assert_fails("pull-cold", "true", &["got:      nothing more", "0 passed, 2 failed"]);
    assert_fails("pull-cold", "echo usage: peer", &["got:      malformed input"]);
    assert_fails("pull-cold", r#"echo '{"outcome":"skipped"}' > "$3""#, &["0 failed, 2 skipped"]);
}

#[test]
fn a_program_that_hangs_is_killed() {
    let (code, output) = conform("vectors/sessions/pull-cold.json", "100ms", "exec sleep 600");
    assert!(code == Some(1) && output.contains("did not finish"), "{output}");
}

#[test]
fn a_directory_with_no_vectors_is_an_error() {
    let (code, output) = conform("docs", "60s", "true");
    assert!(code == Some(1) && output.contains("holds no session vectors"), "{output}");
}

#[test]
fn a_malformed_vector_is_not_blamed_on_the_program() {
    let dir = tempfile::tempdir().unwrap();
    let vector =
        include_str!("../vectors/sessions/pull-cold.json").replace("\"outcome\"", "\"outcom\"");
    std::fs::write(dir.path().join("typo.json"), vector).unwrap();
    let (code, output) = conform(dir.path().join("typo.json").to_str().unwrap(), "60s", "true");
    assert!(code == Some(1) && output.contains("is not a session vector"), "{output}");
}
