//! The rules for `receipt` and `received`. A false receipt lets a push publish a hidden block.

use super::subject::{Checked, Subject, ensure, name, swap};
use crate::format::{Block, Selection};
use crate::future::Serve;
use crate::store::request;

pub(super) async fn check(subject: &Subject<'_, impl Serve>) -> Checked {
    let [own, shared, local] = ["own", "shared", "local"].map(|data| subject.leaf(data));
    subject.session(write(subject, &["ann/a"], &own, true)).await?;
    subject.session(write(subject, &["ann/b", "bob/b"], &shared, true)).await?;
    subject.session(write(subject, &["ann/c"], &local, false)).await?;
    subject.session(only(subject, "ann/*", &[&own], "`ann/*`")).await?;
    subject.session(only(subject, "bob/*", &[], "`bob/*`")).await?;
    subject.session(only(subject, "*", &[&own, &shared], "every name")).await?;

    subject.session(subject.bind(&[swap("ann/a", None, *own.cid())])).await?;
    subject.session(subject.bind(&[swap("ann/a", *own.cid(), None)])).await?;
    subject.session(only(subject, "ann/*", &[], "a name that was since bound and deleted")).await
}

async fn write(
    subject: &Subject<'_, impl Serve>,
    names: &[&str],
    block: &Block,
    pushed: bool,
) -> Checked {
    let names: Vec<_> = names.iter().copied().map(name).collect();
    subject.ask(request::Intend { names: names.clone() }).await?;
    subject.put(std::slice::from_ref(block)).await?;
    if pushed {
        subject.ask(request::Receipt { names: names.into(), keys: vec![*block.key()] }).await?;
    }
    Ok(())
}

async fn only(
    subject: &Subject<'_, impl Serve>,
    pattern: &str,
    allowed: &[&Block],
    what: &str,
) -> Checked {
    let scope = Selection::parse([pattern]).expect("the patterns are valid");
    let listed = subject.ask(request::Received { scope }).await?;
    ensure!(
        listed.iter().all(|key| allowed.iter().any(|block| block.key() == key)),
        "for {what}, `received` lists a block that is on no open receipt within that scope"
    );
    Ok(())
}
