"""Encoders for the vectors, written from docs/protocol.md and sharing no code with the crate."""

import base64
import hashlib

RAW, DAG_CBOR, DAG_PB, DAG_JSON = 0x55, 0x71, 0x70, 0x0129
HASHES = {
    "sha2-256": (0x12, lambda data: hashlib.sha256(data).digest()),
    "sha2-512": (0x13, lambda data: hashlib.sha512(data).digest()),
    "blake2b-256": (0xB220, lambda data: hashlib.blake2b(data, digest_size=32).digest()),
}


class Verbatim(bytes):
    """Bytes that stand in CBOR as they are."""


class Node:
    """A binary CID, with its block and children where it has them."""

    def __init__(self, cid, data=None, children=()):
        self.cid, self.data, self.children = cid, data, children

    def __str__(self):
        if self.cid[0] == 1:
            return "b" + base64.b32encode(self.cid).decode().lower().rstrip("=")
        digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
        number = int.from_bytes(self.cid, "big")
        return "".join(digits[number // 58**place % 58] for place in reversed(range(46)))

    def closure(self):
        """Its stored nodes in preorder, with repeats."""
        if self.data is not None:
            yield self
        for child in self.children:
            yield from child.closure()


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def framed(body):
    return varint(len(body)) + body


def head(major, value):
    if value < 24:
        return bytes([major << 5 | value])
    size = next(size for size in range(4) if value < 1 << (8 << size))
    return bytes([major << 5 | 24 + size]) + value.to_bytes(1 << size, "big")


def cbor(value):
    if isinstance(value, Verbatim):
        return bytes(value)
    if value is None or isinstance(value, bool):
        return {False: b"\xf4", True: b"\xf5", None: b"\xf6"}[value]
    if isinstance(value, int):
        return head(0, value) if value >= 0 else head(1, ~value)
    if isinstance(value, bytes):
        return head(2, len(value)) + value
    if isinstance(value, str):
        return head(3, len(value.encode())) + value.encode()
    if isinstance(value, list):
        return head(4, len(value)) + b"".join(map(cbor, value))
    if isinstance(value, Node):
        return b"\xd8\x2a" + cbor(b"\0" + value.cid)
    return ordered(*sorted(value.items(), key=lambda entry: cbor(entry[0])))


def ordered(*entries):
    """A map with its entries as they are given."""
    return Verbatim(head(5, len(entries)) + b"".join(cbor(k) + cbor(v) for k, v in entries))


def readable(value):
    """The JSON for a message."""
    if isinstance(value, list):
        return [readable(item) for item in value]
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, Node) else value


def links(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=cbor)]
    if isinstance(value, list):
        return [link for item in value for link in links(item)]
    return [value] if isinstance(value, Node) else []


def block(codec, data, children=(), hash="sha2-256"):
    code, run = HASHES[hash]
    return Node(b"\1" + varint(codec) + varint(code) + framed(run(data)), data, children)


def leaf(text, **how):
    return block(RAW, text.encode(), **how)


def node(value, **how):
    return block(DAG_CBOR, cbor(value), links(value), **how)


def inline(codec, data, children=()):
    return Node(b"\1" + varint(codec) + b"\0" + framed(data), None, children)


def v0(twin):
    return Node(twin.cid[-34:], twin.data, twin.children)


def revision(root, prev=None, *merged, **how):
    parents = ({"prev": prev} if prev else {}) | ({"merged": list(merged)} if merged else {})
    return node({"t": "r", "root": root, **parents}, **how)


def field(number, value):
    """A protobuf field."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + framed(value)


def dag_pb(entries, data):
    pairs = sorted(entries.items())
    encoded = b"".join(field(2, field(1, to.cid) + field(2, name.encode())) for name, to in pairs)
    return block(DAG_PB, encoded + field(1, data), [to for _, to in pairs])


def directory(entries):
    return dag_pb(entries, field(1, 1))


def shard(entries, depth=0):
    """A sharded directory with eight slots."""
    slots = {}
    for name, to in entries.items():
        slots.setdefault(murmur(name.encode()) >> 61 - 3 * depth & 7, {})[name] = to
    named = {}
    for slot, group in slots.items():
        if len(group) == 1:
            named.update({f"{slot}{name}": to for name, to in group.items()})
        else:
            named[str(slot)] = shard(group, depth + 1)
    used = bytes([sum(1 << slot for slot in slots)])
    return dag_pb(named, field(1, 5) + field(2, used) + field(5, 0x22) + field(6, 8))


def murmur(key):
    """The first word of MurmurHash3 x64-128, for keys of up to eight bytes."""
    mask = 2**64 - 1

    def finish(h):
        for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            h = (h ^ h >> 33) * factor & mask
        return h ^ h >> 33

    k = int.from_bytes(key, "little") * 0x87C37B91114253D5 & mask
    k = (k << 31 | k >> 33) * 0x4CF5AD432745937F & mask
    h1 = (k ^ len(key)) + len(key) & mask
    return finish(h1) + finish(h1 + len(key) & mask) & mask


def probes(digest, m, k):
    h1, h2 = int.from_bytes(digest[:8], "big"), int.from_bytes(digest[8:16], "big") | 1
    return [(h1 + i * h2) % m for i in range(k)]


def bloom(digests, m, k):
    bits = sum({1 << bit for digest in digests for bit in probes(digest, m, k)})
    return bits.to_bytes((m + 7) // 8, "little")


def header(roots):
    return framed(cbor({"roots": roots, "version": 1}))


def section(of, data=None):
    return framed(of.cid + (of.data if data is None else data))


def car(roots, sections=()):
    return header(roots) + b"".join(map(section, sections))


def message(t, **fields):
    return framed(cbor({"t": t, **fields}))


def hello(op=None, caps=(), hash="sha2-256"):
    return message("hello", v=1, hash=hash, caps=list(caps), **({"op": op} if op else {}))


def chunks(*pieces):
    return message("pack") + b"".join(map(framed, pieces)) + b"\0"


def pack(roots, sections=()):
    return chunks(header(roots), *map(section, sections))
