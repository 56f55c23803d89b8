//! Every rule of `docs/protocol.md`, and every error code, has its vectors.

use std::collections::BTreeMap;
use std::fmt::Write;

use dagsync::Code;

use crate::{encodings, sessions};

/// The number and title of each rule.
fn rules() -> Vec<(String, String)> {
    let text = std::fs::read_to_string(crate::path("docs/protocol.md")).unwrap();
    let rule = |line: &str| {
        let (number, title) = line.strip_prefix("**")?.split_once(".**")?.0.split_once(' ')?;
        number.starts_with(|c: char| c.is_ascii_digit()).then(|| (number.into(), title.into()))
    };
    text.lines().filter_map(rule).collect()
}

#[test]
fn the_table_of_rules_is_complete_and_up_to_date() {
    let mut holders: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for file in encodings::FILES {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for vector in encodings::vectors(file) {
            for rule in vector["rules"].as_array().unwrap() {
                *counts.entry(rule.as_str().unwrap().into()).or_default() += 1;
            }
        }
        for (rule, count) in counts {
            holders.entry(rule).or_default().push(format!("{count} in `{file}.json`"));
        }
    }
    for (file, vector) in sessions::vectors() {
        let name = file.file_stem().unwrap().display();
        let star = if vector.origin == "second" { "\\*" } else { "" };
        for rule in vector.rules {
            holders.entry(rule).or_default().push(format!("{name}{star}"));
        }
    }

    let mut table = String::from(
        "# Rules and their vectors\n\n\
         Generated from [the protocol](../docs/protocol.md) and the `rules` of each vector. A star \
         marks a session from\nthe second implementation.\n\n| rule | vectors |\n|---|---|\n",
    );
    for (number, title) in rules() {
        let vectors = holders.remove(&number).unwrap_or_else(|| panic!("{number} has no vector"));
        writeln!(table, "| {number} {title} | {} |", vectors.join(", ")).unwrap();
    }
    assert!(holders.is_empty(), "these are not rules: {holders:?}");
    crate::assert_up_to_date(&crate::path("vectors/RULES.md"), &table);
}

#[test]
fn each_error_code_is_sent_in_some_session() {
    let sides = sessions::vectors().into_iter().flat_map(|(_, v)| [v.client, v.server]);
    let outcomes: Vec<_> = sides.filter_map(|side| Some(side.ending?.outcome)).collect();
    for code in Code::ALL.iter().filter(|&&code| code != Code::Unknown) {
        assert!(outcomes.contains(&format!("sent {code}")), "{code}");
    }
}
