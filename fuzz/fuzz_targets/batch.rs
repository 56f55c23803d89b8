//! Any chunks in a pack of batches, as input to a sink that holds an acked history.

#![no_main]

use dagsync::format::{car, varint};
use dagsync::wire::{Base, Batch, Hello, Message, Refs};
use dagsync::{Bytes, Cid, Codec, HashFn, MemoryStore, Pull, Session, Store};
use dagsync_fuzz::{assert_sound, pieces, replay};

#[derive(Debug, arbitrary::Arbitrary)]
enum Chunk {
    /// Any bytes, as they are.
    Loose(Vec<u8>),
    /// A section of this content.
    Plain(Vec<u8>),
    /// A batch of one section, with a true proof if its bases exist, and then one byte changed.
    Batch { content: Vec<u8>, bases: Vec<(u8, u8)>, spoil: Option<(u16, u8)> },
}

libfuzzer_sys::fuzz_target!(|chunks: Vec<Chunk>| {
    let (sink, main) = (MemoryStore::new(), "main".parse().unwrap());
    let versions = ["first", "second", "third"].map(|text| sink.add(Codec::RAW, text.repeat(20)));
    let have = versions.map(|root| sink.commit(&main, root))[2];
    let (source, mut sent) = (sink.fork(), Vec::new());
    let root = source.commit(&main, versions[0]);

    let caps = vec!["delta".into(), "zstd".into()];
    let messages = [
        Message::Hello(Hello { hash: "sha2-256".into(), caps, op: None }),
        Message::Refs(Refs { refs: [(main, root)].into(), ..Refs::default() }),
        Message::Ack { roots: vec![have], resolved: Vec::new() },
        Message::Batches,
    ];
    let mut input: Vec<_> = messages.iter().flat_map(Message::to_frame).collect();
    input.extend(plain(&[car::header(&[root]), section(&source, root)].concat()));
    sent.push(root);
    for chunk in chunks {
        let (content, bases, spoil) = match chunk {
            Chunk::Loose(bytes) => {
                input.extend(bytes);
                continue;
            }
            Chunk::Plain(content) => (content, None, None),
            Chunk::Batch { content, bases, spoil } => (content, Some(bases), spoil),
        };
        let cid = source.add(Codec::RAW, content);
        let section = section(&source, cid);
        let mut chunk = match bases {
            None => plain(&section),
            Some(bases) => batch(&section, &bases, |batch| {
                batch.prefix(&[have], &sent, |cid| source.block(cid))
            }),
        };
        if let Some((at, flip)) = spoil {
            let at = usize::from(at) % chunk.len();
            chunk[at] ^= flip;
        }
        input.extend(chunk);
        sent.push(cid);
    }
    input.push(0);

    let run = |pieces: &[Bytes]| {
        let store = sink.fork();
        let wrote = replay(Session::pull(Pull::all()), &store, pieces);
        assert_sound(&store);
        (wrote, store.len(), store.names().unwrap())
    };
    assert!(
        run(&pieces(&input)) == run(&[input.into()]),
        "the result depends on how input is split"
    );
});

fn plain(bytes: &[u8]) -> Vec<u8> {
    let mut chunk = Vec::new();
    varint::put(&mut chunk, 2 * bytes.len() as u64);
    [&chunk, bytes].concat()
}

fn section(store: &MemoryStore, cid: Cid) -> Vec<u8> {
    let (mut head, data) = (Vec::new(), store.block(&cid).unwrap());
    car::put_section_head(&mut head, (&cid).into(), data.len());
    [&head[..], &data].concat()
}

fn batch(
    section: &[u8],
    bases: &[(u8, u8)],
    prefix: impl Fn(&Batch) -> Option<Vec<u8>>,
) -> Vec<u8> {
    let base = |(&(kind, number), place): (&(u8, u8), u32)| match (kind % 4, u32::from(number % 4))
    {
        (0, number) => Base::Section(number),
        (back, index) if u32::from(back) <= place => {
            Base::Child { parent: place - u32::from(back), index }
        }
        (_, number) => Base::Have(number),
    };
    let bases = bases.iter().zip(0..).map(base).collect();
    let mut batch = Batch {
        size: section.len(),
        bases,
        prefix_size: 0,
        proof: Bytes::new(),
        frame: Bytes::new(),
    };
    let (prefix, mut frame) =
        (prefix(&batch).unwrap_or_default(), Vec::with_capacity(section.len() + 100));
    zstd_safe::CCtx::create().compress_with_prefix(&mut frame, section, &prefix).unwrap();
    let proof = HashFn::SHA2_256.hash(&[&Batch::TAG[..], &prefix].concat());
    (batch.prefix_size, batch.proof, batch.frame) =
        (prefix.len(), proof.digest().to_vec().into(), frame.into());
    let mut chunk = Vec::new();
    batch.put_head(&mut chunk);
    [&chunk[..], &batch.frame].concat()
}
