"""The vectors in encodings/. Each expected value is stated here, and none is recorded."""

from ipld import *

A, B = leaf("a"), leaf("b")
LIST, PB = node([A, B]), directory({"a": A, "b": B})
FOREIGN = leaf("a", hash="sha2-512")
SHORT = Node(b"\1\x55\x12\x14" + bytes(20))
FILES = {name: [] for name in ("varints", "messages", "streams", "filters", "packs", "blocks")}


def add(file, rules, about, data, **expected):
    FILES[file].append({"about": about, "rules": rules.split(), "bytes": data.hex(), **expected})


def varints():
    for value in (0, 1, 127, 128, 255, 300, 2**14 - 1, 2**14, 2**30, 2**32, 2**56, 2**63 - 1):
        add("varints", "1.1", f"The value {value}.", varint(value), value=str(value))
    for about, text in {
        "No bytes.": "",
        "Cut short.": "80",
        "Zero in two bytes.": "8000",
        "One in three bytes.": "818000",
        "Nine bytes that end in zero.": "ff" * 8 + "00",
        "2^63, which takes ten bytes.": "80" * 9 + "01",
        "Ten bytes that overflow 64 bits.": "ff" * 9 + "7f",
    }.items():
        add("varints", "1.1", about, bytes.fromhex(text), error="CORRUPT")


def messages():
    def good(rules, about, t, **fields):
        fields["t"] = t
        add("messages", rules, about, cbor(fields), message=readable(fields))

    def bad(rules, about, value, error="CORRUPT"):
        add("messages", rules, about, cbor(value), error=error)

    def hexed(text):
        return Verbatim(bytes.fromhex(text))

    greeting = {"v": 1, "hash": "sha2-256", "caps": []}
    want = {"roots": [A], "names": {"main": A}, "mode": "add"}
    good("3.1 4.1", "A server's hello.", "hello", **greeting)
    good("3.1 4.1", "A pull client's hello.", "hello", **greeting, op="pull")
    good("3.1 4.1", "A push client's hello.", "hello", **greeting, op="push")
    good("4.4", "Unknown and unsorted capabilities.", "hello", v=1, hash="blake3", caps=["z", "filter"])
    good("3.1 5.1", "No names.", "refs", refs={})
    good("1.4 1.5", "Shorter names come first.", "refs", refs={"b": A, "aa": B, "é": A, "ab": LIST})
    good("2.2", "A CIDv0.", "refs", refs={"main": v0(PB)})
    good("2.2", "A ref of an unknown codec.", "refs", refs={"main": block(0x78, b"")})
    good("2.9", "A name of 255 bytes.", "refs", refs={"n" * 255: A})
    good("2.9", "A name is not a path.", "refs", refs={"../a b\\*": A})
    good("11.3", "Force and mirror.", "refs", refs={"a": A}, force=["a"], mirror=["*", "b/*", "c"])
    good("2.9", "A pattern with a prefix of 255 bytes.", "refs", refs={}, mirror=["n" * 255 + "*"])
    good("3.1 5.2", "One name.", "want", **want)
    good("5.4", "Nothing wanted.", "want", roots=[], names={}, mode="add")
    good("5.2 10.4", "Force and mirror.", "want", **want | {"mode": "mirror"}, force=["main"])
    for path in ("/", "/a/b", "/.../é"):
        good("9.1", f"The path {path}.", "want", **want | {"roots": [A, {"path": path, "root": B}]})
    good("6.5", "The smallest filter.", "filter", m=1, k=1, bits=b"\1")
    good("6.5", "The most probes.", "filter", m=256, k=16, bits=bytes(range(32)))
    good("3.1 6.1", "An empty have.", "have", roots=[])
    good("6.3", "The last have.", "have", roots=[A, B], last=True)
    good("1.4", "A list whose length takes a byte.", "have", roots=[leaf(str(n)) for n in range(24)])
    good("3.1 6.2", "An ack.", "ack", roots=[A])
    proofs = [{"ref": A, "proof": [LIST.data]}, {"ref": B, "proof": []}]
    good("9.4", "An ack with proofs.", "ack", roots=[], resolved=proofs)
    add("messages", "3.1", "A pack.", cbor({"t": "pack"}), message={"t": "pack", "sections": []})
    good("3.1 8.1", "Missing refs.", "missing", refs=[A, LIST])
    good("3.1", "Done.", "done")
    for status in ("ok", "conflict", "denied"):
        good("11.2", f"The status {status}.", "ref-status", name="main", status=status)
    good("8.8", "The status incomplete.", "ref-status", name="main", status="incomplete")
    good("11.6", "A status in detail.", "ref-status", name="main", status="conflict", old=A, reason="ahead")
    good("11.7", "A request for a repair.", "refs", refs={}, repair=True)
    good("14.7", "Again.", "again", sections=300)
    good("15.1", "A thin name.", "refs", refs={"main": A}, holes={"main": {"thin": [B], "kept": [LIST]}})
    good("15.1 15.5", "A partial name.", "refs", refs={"a": A, "count": B}, partial=True,
         holes={"a": {"thin": [B]}, "count": {"count": 3, "missing": LIST}})
    bad("15.1", "A record of no holes.", {"t": "refs", "refs": {"main": A}, "holes": {"main": {}}})
    good("15.2 15.3", "A want with a depth.", "want", **want, holes=True, depth=2)
    bad("15.3", "A depth of zero.", {"t": "want", **want, "holes": True, "depth": 0})
    good("15.4", "Missing refs, declared.", "holes", names={"main": [A, B]})
    good("11.4", "Mirrored.", "mirrored", deleted=["a"], kept=["b", "c"])
    good("11.8", "A refused deletion.", "mirrored", deleted=[], kept=["b"], refused={"b": "frozen"})
    good("16.3", "Wait.", "wait")
    good("3.2 11.4", "Required lists may be empty.", "mirrored", deleted=[], kept=[])
    for code in "UNSUPPORTED CORRUPT PROTOCOL NOT_FOUND INCOMPLETE DENIED LIMIT INTERNAL LATER".split():
        good("3.3", f"The code {code}.", "error", code=code, message="text\n")

    greeting, want = {"t": "hello", **greeting}, {"t": "want", **want}
    bad("4.2", "Version 0.", greeting | {"v": 0}, "UNSUPPORTED")
    bad("4.2", "Version 2, with other fields.", {"t": "hello", "v": 2, "a": [1]}, "UNSUPPORTED")
    bad("3.1", "A version that is text.", greeting | {"v": "1"})
    bad("3.1", "An unknown op.", greeting | {"op": "fetch"})
    bad("3.1", "A capability that is a number.", greeting | {"caps": [1]})
    bad("3.1", "A hello with no caps.", {"t": "hello", "v": 1, "hash": "sha2-256"})
    bad("3.1", "No type.", {})
    bad("3.1", "An unknown type.", {"t": "ping"})
    bad("3.1", "A type that is bytes.", {"t": b"done"})
    bad("3.1", "An unknown field before the type.", {"t": "done", "a": 1})
    bad("3.1", "An unknown last field.", {"t": "have", "roots": [], "zzzzzz": 1})
    bad("3.1", "An unknown mode.", want | {"mode": "sync"})
    bad("3.1", "An unknown status.", {"t": "ref-status", "name": "a", "status": "fine"})
    bad("3.2", "An empty reason.", {"t": "ref-status", "name": "a", "status": "ok", "reason": ""})
    bad("3.2", "A repair that is false.", {"t": "refs", "refs": {}, "repair": False})
    bad("3.1", "An error with no message.", {"t": "error", "code": "LIMIT"})
    bad("3.1", "A path with no root.", want | {"roots": [{"path": "/"}]})
    bad("3.1", "A result with no proof.", {"t": "ack", "roots": [], "resolved": [{"ref": A}]})
    bad("3.1", "Nothing is missing.", {"t": "missing", "refs": []})
    bad("3.2", "`last` is false.", {"t": "have", "roots": [], "last": False})
    bad("3.2", "`last` is null.", {"t": "have", "roots": [], "last": None})
    bad("3.2", "`want.force` is empty.", want | {"force": []})
    bad("3.2", "`refs.force` is empty.", {"t": "refs", "refs": {}, "force": []})
    bad("3.2", "`mirror` is empty.", {"t": "refs", "refs": {}, "mirror": []})
    bad("3.2", "`resolved` is empty.", {"t": "ack", "roots": [], "resolved": []})

    bad("1.4", "Keys out of order.", ordered(("roots", []), ("t", "have")))
    bad("1.4", "A repeated key.", ordered(("t", "done"), ("t", "done")))
    bad("1.4", "Names in plain byte order.", {"t": "refs", "refs": ordered(("aa", A), ("b", A))})
    bad("1.4", "A repeated name.", {"t": "refs", "refs": ordered(("a", A), ("a", B))})
    bad("1.4", "A key that is a number.", ordered((0, 0), ("t", "done")))
    bad("1.4", "A long form of an integer.", greeting | {"v": hexed("1801")})
    bad("1.4", "A long form of a length.", {"t": hexed("7804646f6e65")})
    bad("1.4", "A float.", greeting | {"v": hexed("f93c00")})
    bad("1.4", "An indefinite map.", hexed("bf617464646f6e65ff"))
    bad("1.4", "An indefinite list.", {"t": "have", "roots": hexed("9fff")})
    bad("1.4", "Invalid UTF-8.", {"t": "error", "code": "LIMIT", "message": hexed("61ff")})
    bad("1.4", "A byte after the map.", hexed("a1617464646f6e6500"))
    bad("1.4", "A map that is cut short.", hexed("a2617464646f6e65"))
    bad("1.3", "A list of 2^60 items that are not there.", {"t": "have", "roots": Verbatim(head(4, 2**60))})

    for rules, about, link in [
        ("1.5", "A link with no tag.", b"\0" + A.cid),
        ("1.5", "Tag 43.", Verbatim(b"\xd8\x2b" + cbor(b"\0" + A.cid))),
        ("1.4", "A long form of the tag.", Verbatim(b"\xd9\0\x2a" + cbor(b"\0" + A.cid))),
        ("1.5", "A link with no zero byte.", Verbatim(b"\xd8\x2a" + cbor(A.cid))),
        ("1.5", "A link as text.", Verbatim(b"\xd8\x2a" + cbor(str(A)))),
        ("1.5", "A byte after the CID.", Node(A.cid + b"\0")),
        ("1.5", "A CID that is cut short.", Node(A.cid[:-1])),
        ("1.5", "A CID of version 2.", Node(b"\2" + A.cid[1:])),
        ("1.1 1.5", "A long form of a CID's codec.", Node(b"\1\xd5\0" + A.cid[2:])),
        ("2.2", "Another hash function.", FOREIGN),
        ("2.2", "A shortened digest.", SHORT),
        ("2.2 2.7", "An inline link.", inline(RAW, b"a")),
    ]:
        bad(rules, about, {"t": "have", "roots": [link]})
    names = {"is empty": "", "has 256 bytes": "é" * 128, "has a newline": "a\n", "has U+0085": "\x85"}
    for about, name in names.items():
        bad("2.9", f"A name that {about}.", {"t": "refs", "refs": {name: A}})
    bad("2.9", "A pattern with a control character.", {"t": "refs", "refs": {}, "mirror": ["\0*"]})
    for path in ("", "a", "/a/", "//", "/.", "/a/../b"):
        bad("9.1", f'The path "{path}".', want | {"roots": [{"path": path, "root": A}]})
    for m, k, size in [(0, 1, 0), (24, 1, 3), (2**33, 1, 1), (8, 0, 1), (8, 17, 1), (16, 1, 1), (8, 1, 2)]:
        fields = {"t": "filter", "m": m, "k": k, "bits": bytes(size)}
        bad("6.5", f"A filter with m = {m}, k = {k} and {size} bytes.", fields)


def streams():
    def stream(rules, about, data, types=None, **expected):
        add("streams", rules, about, data, **expected, **({"types": types.split()} if types else {}))

    start, whole = hello(), car([LIST], [LIST, A])
    stream("1.2", "Two messages.", start + message("done"), "hello done")
    stream("7.1", "A pack, and a message.", start + pack([A], [A]) + message("done"), "hello pack done")
    stream("7.1", "A pack in one chunk.", start + chunks(whole), "hello pack")
    stream("7.1", "A chunk for each byte.", start + chunks(*(bytes([b]) for b in whole)), "hello pack")
    stream("1.3", "A frame of 2^30 bytes is awaited.", start + varint(2**30) + b"\xa1", error="cut")
    stream("4.6", "A pack with no terminator.", start + pack([A], [A])[:-1], error="cut")
    stream("4.6", "Half of a length.", start + b"\x80", error="cut")
    stream("1.3", "A frame of 2^30 + 1 bytes.", start + varint(2**30 + 1), error="LIMIT")
    stream("1.3", "A chunk of 2^30 + 1 bytes.", start + message("pack") + varint(2**30 + 1), error="LIMIT")
    stream("1.2", "An empty frame.", start + b"\0", error="CORRUPT")
    stream("1.2", "A list, refused at its first byte.", start + b"\x7f\x81", error="CORRUPT")
    stream("1.2", "Another protocol.", b"SSH-2.0-", error="CORRUPT")
    stream("1.1", "A long form of a frame's length.", start + b"\x88\0" + cbor({"t": "done"}), error="CORRUPT")
    stream("1.1", "A long form of the terminator.", start + pack([])[:-1] + b"\x80\0", error="CORRUPT")
    alive = hello(caps=["keepalive"])
    stream("4.7", "Keepalives around a terminator.", alive + pack([])[:-1] + b"\x80\0\0\x80\0" + message("done"), "hello pack done")
    stream("4.7", "A zero in three bytes is no keepalive.", alive + b"\x80\x80\0", error="CORRUPT")
    stream("7.2", "A terminator inside a section.", start + chunks(whole[:-1]), error="CORRUPT")
    stream("7.2", "A pack with no chunks.", start + chunks(), error="CORRUPT")


def filters():
    real = [leaf(str(n)).cid[-32:] for n in range(6)]
    for about, m, k, digests in [
        ("One probe.", 8, 1, real[:1]),
        ("One bit.", 1, 3, real[:1]),
        ("Less than a byte.", 4, 2, real[:1]),
        ("Our default size.", 4096, 7, real),
        ("Sixteen probes.", 512, 16, real[:2]),
        ("An even h2 is made odd.", 64, 4, [bytes(32)]),
        ("The sum passes 2^64.", 1024, 16, [b"\xff" * 32]),
        ("Both words are big-endian.", 256, 3, [bytes(range(1, 33))]),
        ("A digest of 20 bytes.", 128, 5, [real[0][:20]]),
        ("A digest of 64 bytes.", 128, 5, [FOREIGN.cid[-64:]]),
    ]:
        listed = [{"digest": digest.hex(), "probes": probes(digest, m, k)} for digest in digests]
        add("filters", "6.6", about, bloom(digests, m, k), m=m, k=k, digests=listed)


def packs():
    empty, large = leaf(""), leaf("x" * 200)
    for about, roots, sections in [
        ("No roots.", [], []),
        ("A root with no sections.", [A], []),
        ("A tree.", [LIST], [LIST, A, B]),
        ("Any order, and a repeat.", [A, LIST], [B, A, LIST, A]),
        ("An empty block.", [empty], [empty]),
        ("A length of two bytes.", [large], [large]),
        ("A CIDv0.", [v0(PB)], [v0(PB), A, B]),
    ]:
        listed = [{"cid": str(of), "bytes": of.data.hex()} for of in sections]
        add("packs", "7.2", about, car(roots, sections), roots=readable(roots), sections=listed)
    for rules, about, data in [
        ("7.2", "No bytes.", b""),
        ("7.2", "A header that is cut short.", header([A])[:-1]),
        ("7.2", "A header that is a list.", framed(cbor([]))),
        ("7.2", "A CARv2.", framed(cbor({"version": 2})) + bytes(40)),
        ("7.2", "A header with no roots field.", framed(cbor({"version": 1}))),
        ("7.2", "Null for the roots.", framed(cbor({"roots": None, "version": 1}))),
        ("7.2", "A third field.", framed(cbor({"roots": [], "version": 1, "x": 1}))),
        ("1.4", "A header's keys out of order.", framed(ordered(("version", 1), ("roots", [])))),
        ("7.2", "Padding.", car([A], [A]) + b"\0"),
        ("7.2", "A section that is cut short.", car([A], [A])[:-1]),
        ("7.2", "A section shorter than its CID.", header([A]) + framed(A.cid[:10])),
        ("7.5", "A block that does not match its hash.", header([A]) + section(A, b"b")),
        ("2.2", "A root of another hash function.", header([FOREIGN])),
        ("2.2", "A section of another hash function.", car([A], [FOREIGN])),
        ("2.2 2.7", "An inline section.", header([A]) + section(inline(RAW, b"a"), b"a")),
    ]:
        add("packs", rules, about, data, error="CORRUPT")
    add("packs", "1.3", "A section of 2^30 + 1 bytes.", header([A]) + varint(2**30 + 1), error="LIMIT")


def blocks():
    def good(rules, about, codec, data, children, revision=None):
        expected = {"children": readable(children), "revision": readable(revision)}
        add("blocks", rules, about, data, codec=codec, **expected)

    def bad(rules, about, codec, data, error="CORRUPT"):
        add("blocks", rules, about, data, codec=codec, error=error)

    for name, codec in {"raw": RAW, "json": 0x0200, "cbor": 0x51}.items():
        good("2.3 2.4", f"A {name} block is not parsed.", codec, LIST.data, [])
    bad("2.4", "An unknown codec.", 0x78, b"", "UNSUPPORTED")
    good("2.4", "Encoded order, with repeats.", DAG_CBOR, cbor({"b": [B, {"c": A}], "aa": B}), [B, A, B])
    good("2.4", "A link inside a byte string is none.", DAG_CBOR, cbor(cbor(A)), [])
    good("2.4", "libp2p-key.", 0x72, LIST.data, [])
    good("2.4", "A signed payload.", 0x85, cbor({"payload": A.cid, "signatures": [{"header": {"key": B}}]}), [A, B])
    good("2.4", "Ciphertext.", 0x85, cbor({"ciphertext": A.cid}), [])
    bad("2.4", "dag-jose that is neither signed nor encrypted.", 0x85, cbor({"signatures": []}))
    good("2.4", "A bare link.", DAG_CBOR, cbor(A), [A])
    good("2.4", "dag-json.", DAG_JSON, f'[{{"/":"{B}"}},{{"/":{{"bytes":""}}}},{{"/":"{v0(PB)}"}}]'.encode(), [B, v0(PB)])
    bad("2.4", "dag-json that is cut short.", DAG_JSON, b"[1,")
    good("2.5", "Keys out of order.", DAG_CBOR, ordered(("b", B), ("a", A)), [B, A])
    good("2.5", "Long forms, a short float and invalid text.", DAG_CBOR, bytes.fromhex("98041800f93c0061ff") + cbor(A), [A])
    good("2.5", "Deep nesting.", DAG_CBOR, b"\x81" * 1000 + cbor(A), [A])
    for about, text in {
        "An empty block.": "",
        "An indefinite list.": "9fff",
        "A stray break.": "81ff",
        "Another tag.": "c100",
        "Two items.": "0000",
        "A reserved head.": "1c",
        "An ill-formed simple value.": "f81f",
        "A map of 2^64 - 1 entries that are not there.": "bb" + "ff" * 8,
        "Tag 42 around a number.": "d82a00",
    }.items():
        bad("2.5", about, DAG_CBOR, bytes.fromhex(text))

    link, data = field(2, field(1, A.cid)), field(1, b"")
    good("2.4 2.6", "A directory.", DAG_PB, PB.data, [A, B])
    good("2.6", "An empty node.", DAG_PB, b"", [])
    good("2.6", "Data before Links.", DAG_PB, data + link, [A])
    bad("2.6", "Data between Links.", DAG_PB, link + data + link)
    bad("2.6", "Data twice.", DAG_PB, data + data)
    bad("2.6", "An unknown field.", DAG_PB, field(3, 0))
    bad("2.6", "A link with no Hash.", DAG_PB, field(2, field(2, b"a")))
    bad("2.6", "Name before Hash.", DAG_PB, field(2, field(2, b"a") + field(1, A.cid)))
    bad("2.6", "A link that is cut short.", DAG_PB, link[:-1])

    nested = inline(DAG_CBOR, cbor([inline(DAG_CBOR, cbor(B))]))
    good("2.7", "Inline nodes are walked.", DAG_CBOR, cbor([A, nested, inline(RAW, b"x")]), [A, B])
    good("2.7", "128 inline bytes.", DAG_CBOR, cbor(inline(RAW, bytes(128))), [])
    bad("2.7", "129 inline bytes.", DAG_CBOR, cbor(inline(RAW, bytes(129))), "LIMIT")
    bad("2.7", "A malformed inline node.", DAG_CBOR, cbor(inline(DAG_CBOR, b"\xff")))
    bad("2.7", "Another hash function.", DAG_CBOR, cbor(FOREIGN), "UNSUPPORTED")
    bad("2.7", "A shortened digest.", DAG_CBOR, cbor(SHORT), "UNSUPPORTED")

    first = {"t": "r", "root": A}
    for about, value, children, found in [
        ("A first revision.", first, [A], {"root": A, "prev": None}),
        ("A null prev.", first | {"prev": None}, [A], {"root": A, "prev": None}),
        ("Other fields.", first | {"prev": LIST, "msg": 1, "x": B}, [B, LIST, A], {"root": A, "prev": LIST}),
        ("An inline prev ends the chain.", first | {"prev": inline(RAW, b"")}, [A], {"root": A, "prev": None}),
        ("A merge.", first | {"prev": LIST, "merged": [B]}, [LIST, A, B], {"root": A, "prev": LIST, "merged": [B]}),
        ("Only stored links in merged count.", first | {"merged": [1, inline(RAW, b""), [LIST], B]}, [A, LIST, B], {"root": A, "prev": None, "merged": [B]}),
        ("A merged that is no list.", first | {"merged": B}, [A, B], {"root": A, "prev": None}),
        ("A repeated merged.", ordered(("t", "r"), ("root", A), ("merged", [B]), ("merged", [LIST])), [A, B, LIST], {"root": A, "prev": None, "merged": [B]}),
        ("Another t.", first | {"t": "x"}, [A], None),
        ("No root.", {"t": "r", "prev": A}, [A], None),
        ("A prev that is text.", first | {"prev": "a"}, [A], None),
        ("A repeated root.", ordered(("t", "r"), ("root", A), ("root", B)), [A, B], None),
    ]:
        good("2.8", about, DAG_CBOR, cbor(value), children, found)
    good("2.8", "A revision's raw twin.", RAW, cbor(first), [])


for group in (varints, messages, streams, filters, packs, blocks):
    group()
