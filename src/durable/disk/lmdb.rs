//! The one table of an LMDB file, in which format 1 kept its catalog. Damage cannot make reading it fault.

use bytes::Buf;

/// LMDB writes numbers as its machine holds them.
const WORD: usize = size_of::<usize>();
const PAGE_HEADER: usize = WORD + 8;
/// The description of a tree, of which a meta page has two: the free pages, and the table.
const TREE: usize = 8 + 5 * WORD;
const TREES: usize = PAGE_HEADER + 8 + 2 * WORD;
const MAGIC: u32 = 0xbeef_c0de;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const LARGE_VALUE: u16 = 1;

/// The bytes that every transaction changes lie within this many from the start.
pub(super) const META_LEN: u64 = (64 << 10) + 256;

/// A key and its value, as parts of the file.
pub(super) type Pair<'a> = (&'a [u8], &'a [u8]);

/// All the records, in order, unless the file is damaged in its structure.
pub(super) fn records(file: &[u8]) -> Option<Vec<Pair<'_>>> {
    let page_len = file.get(TREES..)?.try_get_u32_ne().ok()? as usize;
    let meta = |start: usize| {
        let page = file
            .get(start..)
            .filter(|page| page.get(PAGE_HEADER..PAGE_HEADER + 4) == Some(&MAGIC.to_ne_bytes()))?;
        let [entries, root, _last_page, transaction] =
            [3, 4, 5, 6].map(|at| word(page, TREES + TREE + 8 + at * WORD));
        Some((transaction?, root?, entries?))
    };
    let (_, root, entries) = meta(0)?.max(meta(page_len)?);
    let (mut records, mut stack) =
        (Vec::<Pair<'_>>::new(), Vec::from_iter((root != usize::MAX).then_some(root)));
    for _ in 0..=file.len().checked_div(page_len)? {
        let Some(number) = stack.pop() else {
            return (records.len() == entries && records.is_sorted_by(|a, b| a.0 < b.0))
                .then_some(records);
        };
        let page = file
            .get(number.checked_mul(page_len)?..)?
            .get(..page_len)
            .filter(|it| word(it, 0) == Some(number))?;
        let (kind, lower) =
            (half(page, WORD + 2)? & (BRANCH | LEAF), usize::from(half(page, WORD + 4)?));
        let children = stack.len();
        for pointer in (PAGE_HEADER..lower).step_by(2) {
            let mut node = page.get(half(page, pointer)?.into()..)?;
            let (size, flags) = (node.try_get_u32_ne().ok()?, node.try_get_u16_ne().ok()?);
            let key_len = node.try_get_u16_ne().ok()?;
            let (key, mut value) = node.split_at_checked(key_len.into())?;
            if kind == BRANCH {
                stack.push((u64::from(size) | u64::from(flags) << 32) as usize);
                continue;
            } else if flags & LARGE_VALUE != 0 {
                value = file.get(word(value, 0)?.checked_mul(page_len)?..)?.get(PAGE_HEADER..)?;
            }
            records.push((key, value.get(..size as usize)?));
        }
        stack[children..].reverse();
    }
    None
}

/// A file whose table has this one short record.
pub(super) fn with_record(key: &[u8], value: &[u8]) -> Vec<u8> {
    const PAGE: usize = 4096;
    const META: u16 = 8;
    const INTEGER_KEYS: u16 = 8;
    let (mut file, node) =
        (vec![0; 3 * PAGE], PAGE - (8 + key.len() + value.len()).next_multiple_of(2));
    let words = |words: &[usize]| Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes()));
    let halves = |halves: &[u16]| Vec::from_iter(halves.iter().flat_map(|it| it.to_ne_bytes()));
    let mut put = |at: usize, parts: &[&[u8]]| {
        let bytes = parts.concat();
        file[at..][..bytes.len()].copy_from_slice(&bytes);
    };
    for page in 0..2 {
        let head = [words(&[page]), halves(&[0, META, 0, 0])].concat();
        let about = [&MAGIC.to_ne_bytes()[..], &1u32.to_ne_bytes(), &words(&[0, 1 << 20])].concat();
        let free = [
            &(PAGE as u32).to_ne_bytes()[..],
            &halves(&[INTEGER_KEYS, 0]),
            &words(&[0, 0, 0, 0, usize::MAX]),
        ]
        .concat();
        // Its depth, its pages of each kind, its entries and its root; the last page; the transaction.
        let table = [halves(&[0, 0, 0, 1]), words(&[0, 1, 0, 1, 2, 2, page])].concat();
        put(page * PAGE, &[&head, &about, &free, &table]);
    }
    put(
        2 * PAGE,
        &[&words(&[2]), &halves(&[0, LEAF, PAGE_HEADER as u16 + 2, node as u16, node as u16])],
    );
    put(
        2 * PAGE + node,
        &[&(value.len() as u32).to_ne_bytes(), &halves(&[0, key.len() as u16]), key, value],
    );
    file
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(usize::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn half(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
