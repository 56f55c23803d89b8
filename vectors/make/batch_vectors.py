"""Sessions in batches. Scripted frames are put together here, so they depend on no zstd encoder."""

import hashlib

from ipld import *
from session_vectors import add, binds, script, side

BOTH = ["delta", "zstd"]
TEXT = "Every block is hashed before it is stored, whatever it was compressed against. " * 3
OLD, NEW, NOTE = leaf(TEXT), leaf(TEXT + "And then some."), leaf(TEXT[::-1])
R1 = revision(node([OLD]))
R2 = revision(node([NEW]), R1)


def frame(*blocks, window_log=20):
    """A zstd frame of blocks, each a type and its content. It does not say its size."""
    def encoded(place, kind, content):
        head = len(content) << 3 | kind << 1 | (place == len(blocks) - 1)
        return head.to_bytes(3, "little") + content

    header = bytes.fromhex("28b52ffd00") + bytes([window_log - 10 << 3])
    return header + b"".join(encoded(place, *block) for place, block in enumerate(blocks))


def raw(content):
    return 0, content


def copy(distance, length):
    """A compressed block with no literals and one match, of at most 34 bytes."""
    offset = distance + 3
    code = offset.bit_length() - 1
    # Each of the three codes has one value, so the only bits to read are those of the offset.
    return 2, bytes([0, 1, 0x54, 0, code, length - 3]) + offset.to_bytes(code // 8 + 1, "little")


def plain(content):
    return varint(2 * len(content)) + content


def batch(size, zstd, bases=(), prefix=b"", proved=None):
    body = varint(size) + varint(len(bases)) + b"".join(varint(kind) + varint(n) for kind, n in bases)
    if bases:
        body += varint(len(prefix)) + hashlib.sha256(b"dagsync bases 1\n" + (proved or prefix)).digest()
    return varint(2 * len(body + zstd) + 1) + body + zstd


def stored(*nodes, **how):
    content = b"".join(map(section, nodes))
    return batch(len(content), frame(raw(content)), **how)


def batches(roots, *pieces):
    return message("batches") + plain(header(roots)) + b"".join(pieces) + b"\0"


def offer(root, acked=(), caps=BOTH):
    return hello(caps=caps) + message("refs", refs={"main": root}) + message("ack", roots=list(acked))


def delta(bases, prefix, **how):
    """The section of NEW, whose block starts with 34 bytes copied from OLD at the prefix's end."""
    whole = section(NEW)
    start = len(whole) - len(NEW.data)
    zstd = frame(raw(whole[:start]), copy(start + len(OLD.data), 34), raw(whole[start + 34:]))
    return batch(len(whole), zstd, bases, prefix, **how)


def live():
    def pair(name, rules, about, before, after, sink=BOTH, source=BOTH):
        sides = binds(before, after, caps=sink), side(after, caps=source)
        add(name, rules, about, *(sides if name.startswith("pull") else reversed(sides)))

    pair("pull-zstd", "14.1 14.2", "A cold pull of text.", {}, {"main": R2}, source=["zstd"])
    pair("pull-delta", "14.4 14.6", "An update of text.", {"main": R1}, {"main": R2})
    pair("push-delta", "14.4 14.6", "The same in a push.", {"main": R1}, {"main": R2})
    pair("pull-delta-alone", "14.1", "Without zstd, delta has no effect.", {"main": R1}, {"main": R2}, source=["delta"])
    other = revision(node([NEW]))
    add("pull-delta-hidden", "14.6", "The acked have is no longer advertised, so it gives no base.",
        binds({"main": R1}, {"main": other}, caps=BOTH, force=["main"]), side({"main": other}, R1.closure(), caps=BOTH))


def scripted_sources():
    def accepts(name, rules, about, before, *pieces):
        add(f"pull-{name}", rules, about, binds(before, {"main": R2}, caps=BOTH), script(offer(R2, before.values()), *pieces))

    def against(name, rules, about, ends, *pieces, caps=BOTH):
        add(f"pull-batch-{name}", rules, about, side(ends=f"sent {ends}", caps=caps), script(offer(NEW, caps=caps), batches([NEW], *pieces)))

    tree, old_tree, had = node([NEW]), node([OLD]), {"main": R1}
    under_have = [(0, 0), (2, 0), (2, 0)], R1.data + old_tree.data + OLD.data
    rest = section(R2) + section(tree)
    accepts("batches", "14.2 14.3", "Plain chunks cut anywhere, and frames with no bases.", {},
            batches([R2], plain(rest[:9]), plain(rest[9:]), stored(R1, old_tree), stored(OLD, NEW)))
    accepts("base-under-have", "14.4 14.5", "A match in the child of a child of a have.", had,
            batches([R2], plain(rest), delta(*under_have)))
    accepts("base-section", "14.4", "A match in an earlier section.", {},
            batches([R2], plain(rest), stored(R1, old_tree, OLD), delta([(1, 4)], OLD.data)))
    add("pull-wish", "14.8", "A sink has no use for the source's wish, and takes a plain pack too.",
        binds(to={"main": R2}, caps=BOTH), script(offer(R2, caps=[*BOTH, "zstd=19"]), pack([R2], R2.closure())))
    again = batches([R2], stored(NEW))
    for name, about, refused in [
        ("unproved", "The proof is false.", delta(*under_have, proved=b"a guess")),
        ("no-such-child", "A base is a child that its parent lacks.", delta([(0, 0), (2, 5)], R1.data + OLD.data)),
        ("no-such-have", "A base is a have that was not acked.", delta([(0, 1)], OLD.data)),
    ]:
        accepts(f"again-{name}", "14.5 14.7", about, had, batches([R2], plain(rest), refused, stored(NOTE)), again)

    whole = section(NEW)
    sound = frame(raw(whole))
    against("unnegotiated", "14.1", "Batches with no zstd in effect.", "PROTOCOL", stored(NEW), caps=[])
    against("bases-unnegotiated", "14.4", "Bases with no delta in effect.", "PROTOCOL",
            stored(NEW, bases=[(0, 0)], prefix=b"x"), caps=["zstd"])
    against("cut", "14.3", "The frame is cut short.", "CORRUPT", batch(len(whole), sound[:-1]))
    against("two-frames", "14.3", "Bytes follow the frame.", "CORRUPT", batch(len(whole), sound + frame(raw(b""))))
    against("larger", "14.3", "The frame holds more than is declared.", "CORRUPT", batch(len(whole) - 1, sound))
    against("smaller", "14.3", "The frame holds less.", "CORRUPT", batch(len(whole) + 1, sound))
    against("half-section", "14.3", "The batch ends inside a section.", "CORRUPT",
            batch(50, frame(raw(whole[:50]))), plain(whole[50:]))
    against("window", "14.3", "A window of 32 MiB.", "LIMIT", batch(len(whole), frame(raw(whole), window_log=25)))
    against("size", "14.3", "More than 8 MiB is declared.", "LIMIT", batch(2**23 + 1, sound))
    against("chunk", "14.2", "A compressed chunk of more than 9 MiB.", "LIMIT", varint(2 * (9 * 2**20 + 1) + 1))
    too_many = varint(len(whole)) + varint(2**16 + 1)
    against("many-bases", "14.3", "65,537 bases.", "LIMIT", varint(2 * len(too_many) + 1) + too_many)
    against("child-of-section", "14.4", "A base is the child of a section.", "CORRUPT",
            stored(NEW, bases=[(1, 0), (2, 0)], prefix=b"x"))


def scripted_sinks():
    def against(name, about, ends, *pieces):
        asked = hello("pull", BOTH) + message("want", roots=[R2], names={}, mode="add") + message("have", roots=[R1])
        add(f"pull-{name}", "14.7", about, script(asked, *pieces), side({"main": R2}, caps=BOTH, ends=ends))

    again = message("again", sections=1)
    against("again", "The pack is sent again from its second section.", "ok", again, message("done"))
    against("again-twice", "A second again.", "sent PROTOCOL", again, again)
    against("again-too-far", "More sections than were sent.", "sent PROTOCOL", message("again", sections=4))


for group in (live, scripted_sources, scripted_sinks):
    group()
