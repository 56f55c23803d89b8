//! The rules for `holed` and `rebind`. A false record hides damage, or lets a collection take live blocks.

use cid::Cid;

use super::subject::{Checked, Subject, ensure, name, swap};
use crate::format::{Block, Codec, Holes, Revision, Selection};
use crate::future::Serve;
use crate::store::{Rebind, Swapped, request};

pub(super) async fn check(subject: &Subject<'_, impl Serve>) -> Checked {
    if subject.ask(request::Holed {}).await?.is_none() {
        return Ok(());
    }
    let absent = Block::new(subject.hash, Codec::RAW, "a tree that was given up");
    let first = Revision::new(*absent.cid(), None).to_block(subject.hash);
    let tree = subject.add("a tree that is kept").await?;
    let second = Revision::new(tree, Some(*first.cid())).to_block(subject.hash);
    let (tip, thin) = (*second.cid(), Holes { thin: vec![*first.cid()], ..Holes::default() });
    subject.put(&[first, second]).await?;

    let rebind = async |old: Option<Cid>, holes: &Holes| {
        let (swap, old, new) = (swap("thin", old, tip), holes.clone(), thin.clone());
        subject.ask(request::Rebinds { rebinds: vec![Rebind { swap, old, new }] }).await
    };
    let holed = async || subject.ask(request::Holed {}).await.map(Option::unwrap_or_default);
    ensure!(rebind(None, &Holes::default()).await? == [Swapped::Done], "a new name was refused");
    ensure!(holed().await? == [(name("thin"), tip, thin.clone())], "`holed` lists something else");
    ensure!(subject.names().await?.get(&name("thin")) == Some(&tip), "`names` lacks a thin name");
    let marks = subject.ask(request::Marks { roots: vec![tip], scope: Selection::all() }).await?;
    ensure!(marks == [None], "a target with holes has a mark");

    let lost = [Swapped::Lost(Some(tip))];
    ensure!(rebind(Some(tip), &Holes::default()).await? == lost, "it ignored the old holes");
    ensure!(rebind(None, &thin).await? == lost, "it ignored the old target");
    subject.bind(&[swap("thin", tip, tree)]).await?;
    ensure!(holed().await?.is_empty(), "a name that `bind` has moved still has holes");
    subject.bind(&[swap("thin", tree, None)]).await.map(drop)
}
