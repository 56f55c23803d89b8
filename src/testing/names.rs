//! The rules for `names` and `bind`.

use std::collections::HashMap;

use cid::Cid;
use futures_util::future::try_join_all;

use super::subject::{Checked, Subject, ensure, name, swap};
use crate::format::{Block, Codec, Selection};
use crate::future::Serve;
use crate::store::{Swap, Swapped, request};

pub(super) const RACERS: usize = 4;
const LAPS: usize = 16;
const CONTESTED: &str = "contested";

pub(super) async fn check_listing(subject: &Subject<'_, impl Serve>) -> Checked {
    // A store that keeps names as paths, URLs or SQL text tends to merge or lose some of these.
    let longest = "n".repeat(255);
    let texts = [
        "a",
        "A",
        "a ",
        "a/",
        "a/b",
        "a%2Fb",
        "a\\b",
        "/",
        ".",
        "..",
        "../up",
        "it's \"so\"",
        "*",
        "1",
        "01",
        "\u{e9}",
        "e\u{301}",
        &longest,
    ];
    let mut swaps = Vec::new();
    for text in texts {
        swaps.push(swap(text, None, subject.add(format!("the target of {text}")).await?));
    }
    let node = Block::new(subject.hash, Codec::DAG_PB, &b"\x0a\x02\x08\x01"[..]);
    swaps.push(swap("CIDv1", None, *node.cid()));
    swaps.extend(Cid::new_v0(*node.key()).map(|cid| swap("CIDv0", None, cid)));
    subject.put(&[node]).await?;
    subject.bind(&swaps).await?;

    // `%` and `_` are wildcards to SQL, but not to a pattern.
    let names = subject.names().await?;
    for patterns in [&["a"][..], &["a*", "a/*", "a/b"], &["a%*", "_", "1*"], &["e*", "absent"], &[]]
    {
        let selection = Selection::parse(patterns).expect("the patterns are valid");
        let right = names.iter().filter(|(name, _)| selection.matches(name));
        let right = Vec::from_iter(right.map(|(name, &target)| (name.clone(), target)));
        if let Some(mut got) = subject.ask(request::NamesIn { selection }).await? {
            got.sort();
            ensure!(got == right, "for {patterns:?}, `names_in` gave {got:?}, not {right:?}");
        }
    }
    Ok(())
}

pub(super) async fn check_swaps(subject: &Subject<'_, impl Serve>) -> Checked {
    let (one, two) = (subject.add("one").await?, subject.add("two").await?);
    let twin = Cid::new_v1(Codec::CBOR.code(), *one.hash());
    for (old, new) in [
        (Some(one), two),
        (None, one),
        (None, two),
        (Some(two), two),
        (Some(twin), two),
        (Some(one), one),
        (Some(one), two),
        (Some(one), twin),
    ] {
        subject.bind(&[swap("swap", old, new)]).await?;
    }
    // A swap that loses holds back neither those before it nor those after.
    subject.bind(&[swap("first", None, one), swap("swap", one, one), swap("last", None, two)]).await
}

pub(super) async fn check_tombstones(subject: &Subject<'_, impl Serve>) -> Checked {
    let (one, two) = (Some(subject.add("one").await?), Some(subject.add("two").await?));
    for (old, new) in [
        (None, None),
        (None, one),
        (two, None),
        (None, None),
        (one, None),
        (one, two),
        (one, None),
        (None, None),
        (None, two),
    ] {
        subject.bind(&[swap("tombstone", old, new)]).await?;
    }
    Ok(())
}

pub(super) async fn check_overlap(subject: &Subject<'_, impl Serve>) -> Checked {
    let wins = try_join_all((0..RACERS).map(|racer| compete(subject, racer))).await?;
    check_wins(subject, wins).await
}

/// Tries again and again to move the contested name, and returns the swaps that won.
pub(super) async fn compete(subject: &Subject<'_, impl Serve>, racer: usize) -> Checked<Vec<Swap>> {
    let (mut wins, mut seen) = (Vec::new(), None);
    for lap in 0..LAPS {
        let attempt =
            swap(CONTESTED, seen, subject.add(format!("racer {racer}, lap {lap}")).await?);
        match subject.ask(request::Bind { swaps: vec![attempt.clone()] }).await?[0] {
            Swapped::Lost(current) => seen = current,
            Swapped::Done => {
                seen = attempt.new;
                wins.push(attempt);
            }
        }
    }
    Ok(wins)
}

/// No target is offered twice, so the winning swaps must form one chain that ends at the name.
pub(super) async fn check_wins(subject: &Subject<'_, impl Serve>, wins: Vec<Vec<Swap>>) -> Checked {
    let mut moves = HashMap::new();
    for Swap { old, new, .. } in wins.into_iter().flatten() {
        ensure!(moves.insert(old, new).is_none(), "two swaps from {old:?} both gave `Done`");
    }
    let mut last = None;
    while let Some(next) = moves.remove(&last) {
        last = next;
    }
    ensure!(last.is_some(), "no swap created the name");
    ensure!(moves.is_empty(), "a swap won from a target that no winning swap had set");
    let target = subject.names().await?.remove(&name(CONTESTED));
    ensure!(target == last, "the last swap to win set {last:?}, but the name is at {target:?}");
    Ok(())
}
