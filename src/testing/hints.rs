//! The rules for `marks`, `newer`, `history` and `discard`. A false mark makes a sync skip blocks.

use cid::Cid;

use super::subject::{Checked, Subject, ensure, name, stored, swap};
use crate::format::{Block, Codec, Revision, Selection};
use crate::future::Serve;
use crate::store::{Mark, request};

const NAME: &str = "hints";

pub(super) async fn check(subject: &Subject<'_, impl Serve>) -> Checked {
    // Each revision takes a session, and puts the whole history again.
    let (mut history, mut prev) = (Vec::new(), None);
    for version in 0..4 {
        let leaf = subject.leaf(format!("version {version}"));
        let revision = Revision::new(*leaf.cid(), prev).to_block(subject.hash);
        let root = *revision.cid();
        history.extend([leaf, revision]);
        subject.session(commit(subject, &history, prev, root)).await?;
        subject.session(check_newer(subject, &history)).await?;
        prev = Some(root);
    }
    subject.session(check_history(subject, &history)).await
}

/// Two more revisions follow `history`, and the older is never stored.
async fn check_history(subject: &Subject<'_, impl Serve>, history: &[Block]) -> Checked {
    let follow =
        |prev: &Block| Revision::new(*history[0].cid(), Some(*prev.cid())).to_block(subject.hash);
    let whole: Vec<_> = history.iter().rev().step_by(2).collect();
    let absent = follow(whole[0]);
    let above = follow(&absent);
    subject.put(core::slice::from_ref(&above)).await?;
    for (tip, stored) in [(whole[0], &whole[..]), (&above, &[&above]), (&absent, &[])] {
        let query = request::History { tip: *tip.cid(), budget: 1 << 20 };
        let answer = subject.ask(query).await?.unwrap_or_default();
        ensure!(
            answer.iter().eq(stored.iter().map(|block| block.data()).take(answer.len())),
            "`history` answers with other blocks than the stored ones on the `prev` chain"
        );
    }
    Ok(())
}

async fn commit(
    subject: &Subject<'_, impl Serve>,
    blocks: &[Block],
    prev: Option<Cid>,
    root: Cid,
) -> Checked {
    let unmarked = async |root, scope, what: &str| {
        let mark = mark(subject, root, scope).await?;
        ensure!(mark.is_none(), "`marks` answered {mark:?} for {what}");
        Ok(())
    };
    subject.ask(request::Orphans {}).await?;
    subject.ask(request::Intend { names: vec![name(NAME)] }).await?;
    unmarked(root, Selection::all(), "a root that is not stored").await?;
    subject.put(blocks).await?;
    unmarked(root, Selection::all(), "a root that is stored but was never bound").await?;
    subject.bind(&[swap(NAME, root, root)]).await?;
    unmarked(root, Selection::all(), "a root whose only swap lost").await?;
    subject.bind(&[swap(NAME, prev, root)]).await?;

    let twin = Cid::new_v1(Codec::RAW.code(), *root.hash());
    unmarked(twin, Selection::all(), "a CID that only shares its hash with a bound root").await?;
    let others = Selection::parse(["hint", "hints/*", "other"]).expect("the patterns are valid");
    unmarked(root, others, "a root that only a name outside the scope points at").await?;
    unmarked(root, Selection::none(), "an empty scope").await
}

/// `history` alternates leaves and revisions, so each even prefix is the closure of its last block.
async fn check_newer(subject: &Subject<'_, impl Serve>, history: &[Block]) -> Checked {
    let mut marked = Vec::new();
    for end in (2..=history.len()).step_by(2) {
        let mark = mark(subject, *history[end - 1].cid(), Selection::all()).await?;
        marked.extend(mark.map(|mark| (mark, &history[..end])));
    }
    for &(mark, _) in &marked {
        for (earlier, closure) in marked.iter().filter(|(earlier, _)| *earlier <= mark) {
            let keys = closure.iter().map(|block| *block.key()).collect();
            ensure!(
                !subject.ask(request::Newer { keys, mark }).await?.contains(&true),
                "`newer` puts a block after {mark:?}, though it lies under a root with {earlier:?}"
            );
        }
    }
    Ok(())
}

pub(super) async fn check_discard(subject: &Subject<'_, impl Serve>) -> Checked {
    let blocks = [subject.leaf("to discard"), subject.leaf("to keep")];
    let [lost, kept] = blocks.each_ref().map(|block| *block.cid());
    subject.put(&blocks).await?;
    subject.bind(&[swap("discarded", None, lost), swap("kept", None, kept)]).await?;
    if subject.ask(request::Discard { keys: vec![*lost.hash()] }).await.is_err() {
        return Ok(());
    }
    let mut expected = stored(&blocks);
    expected[0].1 = None;
    subject.expect_blocks(&expected, 1 << 20, "after `discard`").await?;
    let history = subject.ask(request::History { tip: lost, budget: 1 << 20 }).await?;
    ensure!(
        history.unwrap_or_default().is_empty(),
        "after `discard`, `history` still has the block"
    );
    for root in [lost, kept] {
        let mark = mark(subject, root, Selection::all()).await?;
        ensure!(mark.is_none(), "after `discard`, `marks` still answers {mark:?}");
    }
    subject.put(&blocks).await?;
    subject.expect_blocks(&stored(&blocks), 1 << 20, "after `discard` and another `put`").await
}

async fn mark(
    subject: &Subject<'_, impl Serve>,
    root: Cid,
    scope: Selection,
) -> Checked<Option<Mark>> {
    Ok(subject.ask(request::Marks { roots: vec![root], scope }).await?[0])
}
