"""Our vectors in sessions/. Outcomes, statuses and names are stated here; live bytes are recorded."""

from ipld import *

ALL = ["ancestry", "filter", "mirror", "path-want", "push-intent"]
FILES = {}

A, B, C, SECRET = leaf("a"), leaf("b"), leaf("c"), leaf("secret")
TREE = node({"a": A, "dir": node([B, C])})
R1 = revision(TREE)
R2 = revision(node([A]), R1)
R3 = revision(node([B]), R2)
FORK = revision(node([C]), R1)


def side(refs=None, orphans=(), without=(), ends="ok", moves=None, statuses=None, **options):
    """A live side. `moves` are the names that change, with None for one that is deleted."""
    refs, moves = refs or {}, moves or {}
    nodes = [of for root in refs.values() for of in root.closure()] + list(orphans)
    blocks = sorted({of.data.hex() for of in nodes if of not in without})
    after = {name: str(to) for name, to in (refs | moves).items() if to}
    return {
        "options": readable({"caps": ALL} | options),
        "before": {"refs": readable(refs), "blocks": blocks},
        "outcome": ends,
        "statuses": statuses,
        "after": {"refs": after, "blocks": []},
    }


def script(*pieces):
    return {"scripted": True, "sends": b"".join(pieces).hex()}


def add(name, rules, about, client, server):
    op = name.split("-")[0]
    client.setdefault("options", {"caps": []})["op"] = op
    if op == "push" and "statuses" in client and "statuses" in server:
        client["statuses"] = server["statuses"]
    FILES[name] = dict(about=about, origin="dagsync", rules=rules.split(), client=client, server=server)


def binds(before=None, to=None, **more):
    """A sink at which every name in `to` moves."""
    statuses = {name: "ok" for name, target in to.items() if target}
    return side(before, moves=to, statuses=statuses, **more)


def refused(name, rules, about, code, client, server, by="client"):
    for role, this in (("client", client), ("server", server)):
        this["outcome"] = f"{'sent' if role == by else 'received'} {code}"
    add(name, rules, about, client, server)


def pulls():
    def cold(name, rules, about, root, **options):
        add(name, rules, about, binds(to={"main": root}, **options), side({"main": root}, **options))

    for hash in ("sha2-512", "blake2b-256"):
        root = revision(leaf("a", hash=hash), hash=hash)
        cold(f"pull-{hash}", "2.1", f"Both stores use {hash}.", root, hash=hash)
    pb = directory({"a": A, "b": B})
    cold("pull-cidv0-twin", "2.3 2.6 7.3", "A CIDv0 and its twin: one section.", node([v0(pb), pb]))
    cold("pull-inline", "2.7 7.3", "An inline node is not sent, and its child is.", node([inline(DAG_CBOR, cbor([A]), [A]), B]))
    cold("pull-diamond", "7.3", "A shared subtree is sent once, where it is first met.", node([node([TREE, B]), TREE]))
    add("pull-same-root", "7.3 13.1", "Two names with one target give one root.",
        binds(to={"b": R1, "aa": R1, "c": A}), side({"b": R1, "aa": R1, "c": A}))
    add("pull-empty", "5.1 5.4", "A source with no names.", side(), side())
    add("pull-select", "2.9 13.1", "Only selected names are wanted.",
        binds(to={"t/1": A, "main": B}, select=["t/*", "main"]), side({"t/1": A, "main": B, "main2": C, "t": C}))
    add("pull-have-order", "6.2 13.2", "The three groups of haves; one is not acked.",
        binds({"a": SECRET, "b": B, "main": R1, "z": A}, {"main": R2, "new": A}, caps=[]), side({"main": R2, "new": A}))
    add("pull-have-selected", "13.2", "When names only move, unselected ones are not offered.",
        side({"main": R1, "same": B, "other": SECRET}, moves={"main": R2}, statuses={"main": "ok", "same": "ok"}),
        side({"main": R2, "same": B}))
    add("pull-have-incomplete", "6.2", "The source holds a have's block but not its closure.",
        binds({"old": TREE}, {"main": node([A])}, caps=[]), side({"main": node([A])}, [TREE]))
    add("pull-ahead", "6.3 10.1", "The sink is ahead: an ancestor is acked, and the pack is empty.",
        side({"main": R3}, statuses={"main": "conflict"}), side({"main": R1}))
    add("pull-unordered", "10.1", "Only revisions fast-forward; the other name still moves.",
        side({"x": A, "main": R1}, moves={"main": R3}, statuses={"x": "conflict", "main": "ok"}),
        side({"x": revision(B, A), "main": R3}))
    merge = revision(TREE, R2, FORK)
    add("pull-merged-forward", "2.8 10.1", "A name fast-forwards from either parent of a merge.",
        binds({"a": R2, "b": FORK}, {"a": merge, "b": merge}), side({"a": merge, "b": merge}))
    add("pull-merged-haves", "2.8 13.3", "The ancestors of both parents are offered, and the merged one is acked.",
        side({"main": merge}, statuses={"main": "conflict"}), side({"main": revision(B, FORK)}))
    add("pull-force-one", "10.2", "Force applies to one name of two.",
        side({"a": FORK, "b": FORK}, moves={"a": R2}, statuses={"a": "ok", "b": "conflict"}, force=["a"]),
        side({"a": R2, "b": R2}))
    add("pull-race-forward", "10.3", "The name moves meanwhile, to an ancestor of the new target.",
        binds({"main": R1}, {"main": R3}, race={"main": R2}), side({"main": R3}))
    add("pull-race-conflict", "10.3", "The name moves meanwhile, to a fork, and stays there.",
        side({"main": R1, "fork": FORK}, moves={"main": FORK}, statuses={"main": "conflict"}, race={"main": FORK}),
        side({"main": R2}))
    add("pull-race-mirror", "10.3 10.4", "A name that moves during a mirror is kept.",
        side({"x": A, "y": A}, moves={"main": R1, "x": B, "y": None}, statuses={"main": "ok"}, mirror=True, race={"x": B}),
        side({"main": R1}))
    sieve = {"m": 64, "k": 2, "bits": bloom([TREE.cid[-32:], C.cid[-32:]], 64, 2)}
    add("pull-false-hits", "7.4 8.1 8.2 13.5", "Two false hits, one below the other, take one round.",
        binds(to={"main": R1}, sieve=sieve), side({"main": R1}))
    add("pull-orphans-no-filter", "4.4 8.6", "With no filter in effect, orphans are sent again.",
        binds(to={"main": R1}, orphans=[A, TREE]), side({"main": R1}, caps=["ancestry"]))
    add("pull-hidden-have", "12.2", "A have that only a hidden name reaches is not acked.",
        binds({"x": SECRET, "y": A}, {"main": R1}, caps=[]), side({"main": R1, "private": SECRET}, select=["main"]))

    refused("pull-mirror-unsupported", "4.4", "A mirror never becomes a plain pull.", "UNSUPPORTED",
            side({"x": A}, mirror=True), side({"main": B}, caps=[]))
    refused("pull-mirror-empty", "10.5", "A mirror of an empty source.", "DENIED", side({"x": A}, mirror=True), side())
    refused("pull-store-fails", "3.3 7.6", "The source cannot read its blocks.", "INTERNAL",
            side(), side({"main": R1}, failing=True), by="server")
    refused("pull-source-lacks-block", "7.6 8.5", "A block is gone at the source.", "NOT_FOUND",
            side(), side({"main": R1}, without=[B]), by="server")
    add("pull-hash-mismatch", "4.3", "The stores use different hash functions.",
        side(ends="sent UNSUPPORTED"), side(ends="sent UNSUPPORTED", hash="sha2-512"))


def extras():
    def fetch(name, rules, about, root, path, result, source=None, **options):
        options |= {"select": [], "extras": [["copy", root, path]]}
        source = source or side({"main": root})
        if result:
            add(name, rules, about, binds(to={"copy": result}, **options), source)
        else:
            refused(name, rules, about, "NOT_FOUND", side(**options), source, by="server")

    fetch("pull-ref", "5.2 12.1", "A ref below an advertised one.", TREE, None, TREE, side({"main": R2}))
    fetch("pull-ref-absent", "5.3", "A ref that the source lacks.", SECRET, None, None, side({"main": R1}))
    fetch("pull-ref-orphan", "12.1", "An orphan looks absent.", SECRET, None, None, side({"main": R1}, [SECRET]))
    fetch("pull-ref-hidden", "12.1 12.2", "So does the target of a hidden name.", SECRET, None, None,
          side({"main": R1, "private": SECRET}, select=["main"]))
    fetch("pull-ref-twin", "2.3 12.1", "So does the twin of a served node.", TREE, None, None,
          side({"main": block(RAW, TREE.data)}, [A]))
    fetch("pull-path-tree", "9.2 9.4", "A revision's tree without its history.", revision(TREE, R2), "/", TREE)
    fetch("pull-path-leaf", "9.4", "The path / under a leaf has an empty proof.", A, "/", A)
    fetch("pull-path-list", "9.2", "A map key, a link and a list index.", R1, "/dir/1", C)
    wrapped = node({"x": inline(DAG_CBOR, cbor({"y": A}), [A])})
    fetch("pull-path-inline", "2.7 9.2", "An inline node is crossed, and is not in the proof.", wrapped, "/x/y", A)
    fetch("pull-path-ends-inline", "9.2", "A path may not end on an inline node.", wrapped, "/x", None)
    fetch("pull-path-leading-zero", "9.2", "An index has one spelling.", R1, "/dir/01", None)
    fetch("pull-path-scalar", "9.2", "A path may not end on a number.", node({"n": 1}), "/n", None)
    fetch("pull-path-directory", "9.3", "Two UnixFS directories.", v0(directory({"d": directory({"a": A, "b": B})})), "/d/b", B)
    sharded = shard({name: leaf(name) for name in "abcdefghij"})
    fetch("pull-path-shard", "9.3", "A sharded directory.", sharded, "/c", C)
    fetch("pull-path-shard-absent", "9.3", "A name that no shard holds.", sharded, "/z", None)


def pushes():
    add("push-cold", "4.5 11.2", "An empty server.", side({"main": R1, "x": A}), binds(to={"main": R1, "x": A}))
    add("push-forward", "10.1 11.2", "A fast-forward, and a name that is there already.", side({"main": R3, "x": A}),
        side({"main": R1, "x": A}, moves={"main": R3}, statuses={"main": "ok", "x": "ok"}))
    add("push-resume", "8.6 13.4", "The server's filter keeps its orphans out of the pack.",
        side({"main": R1}), binds(to={"main": R1}, orphans=[R1, TREE, A], cut_push=["main"]))
    add("push-conflict-and-new", "6.3 11.5 13.3", "A new name keeps a conflict from being refused early.",
        side({"main": R2, "new": B}), side({"main": FORK}, moves={"new": B}, statuses={"main": "conflict", "new": "ok"}))
    add("push-force-refused-forward", "11.2 11.3", "A refused force does not stop a fast-forward.",
        side({"main": R2}, force=["main"]), binds({"main": R1}, {"main": R2}))
    add("push-mirror-kept", "11.4", "The server does not allow deletion.",
        side({"main": A}, mirror=True), binds({"x": B}, {"main": A}))
    add("push-mirror-hidden", "11.4 12.2", "A mirror neither deletes nor lists a hidden name.",
        side({"p/a": A}, mirror=True), binds({"p/b": B, "private": SECRET}, {"p/a": A, "p/b": None}, select=["p/*"], allow=["delete"]))
    refused("push-read-only", "11.1", "The server takes no pushes.", "DENIED", side({"main": A}), side(read_only=True), by="server")
    refused("push-force-unsupported", "4.4 11.3", "Force needs push-intent.", "UNSUPPORTED",
            side({"main": A}, force=["main"]), side({"main": B}, caps=[], allow=["force"]))
    refused("push-mirror-empty", "10.5", "A mirror of an empty client.", "DENIED",
            side(mirror=True), side({"x": A}, allow=["delete"]))


def receipts():
    add("push-orphans-unreceived", "12.3 13.4", "Orphans that no push delivered are sent again.",
        side({"main": R1}), binds(to={"main": R1}, orphans=[R1, TREE, A]))
    add("push-resume-hidden", "12.3", "A push resumes although the server hides names.",
        side({"p/a": R1}), binds(to={"p/a": R1}, orphans=[R1, TREE, A], cut_push=["p/a"], select=["p/*"]))
    add("push-resume-foreign", "12.3", "The cut push was also for a name that is hidden now.",
        side({"p/a": R1}), binds(to={"p/a": R1}, orphans=[R1, TREE, A], cut_push=["p/a", "x"], select=["p/*"]))
    thief = node([SECRET])
    add("push-link-to-deleted", "12.3", "The client links to a block that no name reaches, and cannot supply it.",
        script(hello("push"), message("refs", refs={"a": thief}), message("ack", roots=[]), pack([thief], [thief]), pack([SECRET])),
        side(orphans=[SECRET], ends="sent INCOMPLETE"))


def details():
    caps = ALL + ["status-detail"]
    add("push-detail-forced", "11.6", "A forced name and a new one.", side({"main": R2, "new": A}, force=["main"], caps=caps),
        binds({"main": FORK}, {"main": R2, "new": A}, allow=["force"], caps=caps))
    add("push-detail-behind", "11.5 11.6", "An early refusal says that the server is ahead.",
        side({"main": R1}, caps=caps), side({"main": R3}, statuses={"main": "conflict"}, caps=caps))
    add("push-detail-not-in-effect", "4.4 11.6", "`old` without its capability.", side({"main": A}, ends="sent PROTOCOL"),
        script(hello(), message("want", roots=[], names={}, mode="add"), message("have", roots=[]), message("done"),
               message("ref-status", name="main", status="ok", old=B)))


def repairs():
    caps = ALL + ["repair"]
    partly = dict(moves={"x": A}, statuses={"main": "incomplete", "x": "ok"}, caps=caps)
    for op in ("pull", "push"):
        for name, about, lost in (("leaf", "A block is gone at the source.", B), ("target", "So is a target.", R1)):
            sides = side(**partly), side({"main": R1, "x": A}, without=[lost], caps=caps)
            add(f"{op}-lost-{name}", "8.7 8.8", f"{about} The other name moves.", *(sides if op == "pull" else sides[::-1]))
    root = node([B])
    add("pull-spoiled-section", "8.8", "A section does not match its hash. The other name moves.", side(**partly),
        script(hello(caps=["repair"]), message("refs", refs={"x": A, "main": root}), message("ack", roots=[]),
               chunks(header([A, root]), section(A), section(root), section(B, b"rotten"))))
    add("pull-missing-withheld", "8.7 12.1", "A hidden ref is left out of the repair pack.",
        script(hello("pull", ["repair"]), message("want", roots=[], names={}, mode="add"), message("have", roots=[]),
               message("missing", refs=[SECRET]), message("done")), side({"main": R1}, [SECRET], caps=caps))
    add("push-repair", "11.7", "The server lacks a block under a name that does not move.",
        side({"main": R1}, repair=True, caps=caps), binds({"main": R1}, {"main": R1}, without=[B], caps=caps))
    refused("push-repair-unsupported", "4.4 11.7", "A repair never becomes a plain push.", "UNSUPPORTED",
            side({"main": A}, repair=True, caps=caps), side())


def keepalives():
    beat, listed = b"\x80\0", hello(caps=["keepalive"])
    rest = [message("refs", refs={"main": A}), message("ack", roots=[]), message("pack"), varint(len(header([A]))) + header([A]),
            varint(len(section(A))) + section(A), b"\0"]
    add("pull-keepalives", "4.7", "Keepalives between frames and between chunks.",
        binds(to={"main": A}, caps=["keepalive"]), script(listed, *(2 * beat + piece for piece in rest)))
    add("pull-keepalive-not-in-effect", "4.7", "A keepalive without its capability.",
        side(ends="sent CORRUPT"), script(listed, beat))


def scripted_sinks():
    def against(name, rules, about, ends, *pieces, op="pull"):
        sink, source = script(*pieces), side({"main": R1}, ends=ends)
        add(f"{op}-{name}", rules, about, *((sink, source) if op == "pull" else (source, sink)))

    def want(*roots, **fields):
        return message("want", **{"roots": list(roots), "names": {}, "mode": "add"} | fields)

    def have(*roots, **fields):
        return message("have", roots=list(roots), **fields)

    core, full, done = hello("pull"), hello("pull", ALL), message("done")
    protocol, asked = "sent PROTOCOL", core + want(R1) + have()
    against("version-2", "4.2", "A later version.", "sent UNSUPPORTED", message("hello", v=2, new=True))
    against("no-op", "4.1", "The client's hello has no op.", protocol, hello())
    against("no-hello", "4.1 4.5", "The first message is not hello.", protocol, want())
    against("not-a-map", "1.2", "Another protocol.", "sent CORRUPT", b"GET / HTTP/1.1\r\n")
    against("huge-frame", "1.3", "A frame over the limit.", "sent LIMIT", core, varint(2**30 + 1))
    against("unknown-field", "3.1", "A want with an unknown field.", "sent CORRUPT", core, want(x=1))
    against("unknown-capability", "4.4", "It is ignored.", "ok", hello("pull", ["later"]), want(), have(), done)
    against("bytes-after-done", "4.6", "They are not read.", "ok", asked, done, b"\xff\xff")
    against("cut-before-done", "4.6", "The sink never says done.", "cut", asked)
    against("unknown-error", "3.3", "An error of an unknown code is not answered.", "received UNKNOWN",
            core, message("error", code="LATER", message=""))
    against("no-have", "6.1", "Done in place of the first have.", protocol, core, want(R1), done)
    against("early-done", "11.5", "Only a push server may refuse early.", protocol, full, want(R1), have(SECRET), done)
    against("unadvertised", "5.2", "A binding that was not advertised.", protocol, core, want(R1, names={"main": TREE}), have())
    against("force-unwanted", "5.2", "A forced name that is not wanted.", protocol, core, want(R1, force=["main"]), have())
    sieve = message("filter", m=8, k=1, bits=b"\xff")
    against("filter-not-in-effect", "4.4", "A filter without its capability.", protocol, core, want(R1), sieve)
    against("last-not-in-effect", "4.4", "`last` without ancestry.", protocol, core, want(R1), have(last=True))
    against("mirror-not-in-effect", "4.4", "Mirror mode without its capability.", protocol, core, want(mode="mirror"))
    against("path-not-in-effect", "4.4", "A path without its capability.", protocol, core, want({"path": "/", "root": R1}))
    against("two-filters", "4.5 6.5", "A second filter.", protocol, full, want(R1), sieve, sieve)
    against("repeats", "6.2 7.3", "Repeated wants and haves count once.", "ok", full, want(TREE, R1, TREE), have(B, A, B), done)
    against("have-unknown-codec", "6.2 6.3", "A have that cannot be walked is not acked.", "ok",
            full, want(R1), have(block(0x78, A.data), B), have(C), done)
    against("32-rounds", "6.3 6.4", "Acks add up over 32 rounds.", "ok",
            full, want(R1), have(A, SECRET), have(SECRET) * 30, have(B, SECRET, last=True), done)
    against("33-rounds", "6.4", "One round too many.", "sent LIMIT", full, want(R1), have(SECRET) * 33)
    against("repair-under-have", "8.2", "A repair root overrides an ack, and its children do not.", "ok",
            core, want(R1), have(TREE), message("missing", refs=[TREE]), done)
    against("repair-elsewhere", "7.3 8.2", "A repair root that the wants did not reach, above an acked block.", "ok",
            core, want(A), have(TREE.children[1]), message("missing", refs=[TREE]), done)
    against("missing-again", "8.3", "A block that was sent.", protocol, asked, message("missing", refs=[A]))
    against("missing-absent", "8.2", "A block that the source lacks.", "sent NOT_FOUND", asked, message("missing", refs=[SECRET]))

    server = hello() + want(R1, names={"main": R1}) + have() + done
    against("cut-before-status", "4.6", "The client cannot know the result.", "cut", server, op="push")
    status = message("ref-status", name="other", status="ok")
    against("wrong-status", "11.2", "A status for another name.", protocol, server, status, op="push")
    add("push-wrong-mirrored", "11.4", "The server says that it deleted an advertised name.",
        side({"main": A}, mirror=True, ends=protocol),
        script(hello(caps=ALL), want(mode="mirror"), have(), done, message("ref-status", name="main", status="ok"),
               message("mirrored", deleted=["main"], kept=[])))


def scripted_sources():
    def against(name, rules, about, ends, *pieces, **options):
        add(f"pull-{name}", rules, about, side(ends=ends, **options), script(*pieces))

    def accepts(name, rules, about, root, *pieces):
        add(f"pull-{name}", rules, about, binds(to={"main": root}), script(offer(root), *pieces))

    def offer(root, acked=()):
        return hello() + message("refs", refs={"main": root}) + message("ack", roots=list(acked))

    def delivers(name, rules, about, ends, data):
        root = block(DAG_CBOR, data)
        against(name, rules, about, ends, offer(root), pack([root], [root]))

    root, corrupt, protocol = node([A]), "sent CORRUPT", "sent PROTOCOL"
    whole = car([root], [root, A])
    accepts("any-chunking", "7.1", "Chunks of seven bytes.", root, chunks(*(whole[i:i + 7] for i in range(0, len(whole), 7))))
    accepts("any-order", "7.5", "Sections out of order, repeated and unasked for.", root, pack([root], [A, B, root, A]))
    accepts("withheld", "8.1", "A block comes only when it is asked for.", root, pack([root], [root]), pack([A], [A]))
    accepts("stray-section", "8.1", "What a stray section links to is asked for too.", A, pack([A], [A, node([B])]), pack([B], [B]))
    against("server-op", "4.1", "The server's hello has an op.", protocol, hello("pull"))
    against("foreign-ref", "2.2", "A ref of another hash function.", corrupt, offer(leaf("a", hash="sha2-512")))
    against("intent-in-pull", "11.3", "A pull server asks for force.", protocol,
            hello(caps=ALL), message("refs", refs={"main": A}, force=["main"]))
    against("false-ack", "6.2", "An ack of what was not offered.", protocol, offer(root, [A]))
    against("other-roots", "7.5", "A pack of other roots.", protocol, offer(root), pack([A], [A]))
    against("forged-block", "7.5", "A block that does not match its hash.", corrupt,
            offer(root), chunks(header([root]), section(root), section(A, b"forged")))
    against("short-section", "7.2", "A terminator inside a section.", corrupt, offer(root), chunks(whole[:-1]))
    against("cut-in-pack", "4.6 8.6", "The stream ends inside a section.", "cut", offer(root), chunks(whole)[:-2])
    against("incomplete", "8.4 8.5", "A repair pack lacks its root.", "sent INCOMPLETE", offer(root), pack([root], [root]), pack([A]))
    against("incomplete-explained", "7.6 8.4", "The source then says why.", "received INTERNAL",
            offer(root), pack([root], [root]), pack([A]), message("error", code="INTERNAL", message=""))
    delivers("malformed-block", "2.5", "A block that matches its hash and does not parse.", corrupt, b"\x9f\xff")
    delivers("unknown-codec", "2.4", "A link of an unknown codec.", "sent UNSUPPORTED", cbor(block(0x78, b"")))
    delivers("foreign-link", "2.7", "A link of another hash function.", "sent UNSUPPORTED", cbor(leaf("a", hash="sha2-512")))
    delivers("long-inline", "2.7", "129 inline bytes.", "sent LIMIT", cbor(inline(RAW, bytes(129))))

    pair = node([A, B])
    for name, about, ends, resolved in [
        ("other-ref", "The proof leads elsewhere.", corrupt, [{"ref": B, "proof": [pair.data]}]),
        ("forged", "A block of the proof does not match its hash.", corrupt, [{"ref": B, "proof": [cbor([B])]}]),
        ("short", "The proof lacks a block.", corrupt, [{"ref": A, "proof": []}]),
        ("long", "The proof has a block too many.", corrupt, [{"ref": A, "proof": [pair.data, A.data]}]),
        ("absent", "The path is not resolved.", protocol, None),
        ("twice", "Two results for one path.", protocol, [{"ref": A, "proof": [pair.data]}] * 2),
    ]:
        ack = message("ack", roots=[], **({"resolved": resolved} if resolved else {}))
        against(f"proof-{name}", "9.4", about, ends, hello(caps=["path-want"]), message("refs", refs={"main": pair}), ack,
                select=[], extras=[["copy", pair, "/0"]])

    add("push-force-unadvertised", "11.3", "A forced name that is not advertised.",
        script(hello("push", ALL), message("refs", refs={}, force=["main"])), side(ends=protocol))
    thief = node([SECRET])
    add("push-link-to-hidden", "12.3", "The client links to a hidden block, and cannot supply it.",
        script(hello("push"), message("refs", refs={"p/a": thief}), message("ack", roots=[]), pack([thief], [thief]), pack([SECRET])),
        side({"private": SECRET}, select=["p/*"], ends="sent INCOMPLETE"))


for group in (pulls, extras, pushes, receipts, details, repairs, keepalives, scripted_sinks, scripted_sources):
    group()


def holes():
    caps = {"caps": sorted(ALL + ["holes", "repair"])}
    add("pull-thin-window", "15.1 15.2", "The sink needs no tree that the source has given up.",
        binds({"main": R2}, {"main": R3}, **caps), side({"main": R3}, keep=1, **caps))
    add("pull-depth", "15.3", "Three revisions, and one tree.",
        script(hello("pull", caps["caps"]), message("want", roots=[R3], names={"main": R3}, mode="add", holes=True, depth=1),
               message("have", roots=[]), message("done")), side({"main": R3}, **caps))
    add("push-thin-forward", "15.2", "A thin client acks the server's target.",
        side({"main": R3}, keep=1, **caps), binds({"main": R2}, {"main": R3}, **caps))
    add("push-thin-denied", "15.5", "The server does not allow holes.",
        side({"main": R3}, keep=1, **caps), side(statuses={"main": "denied"}, **caps))
    refused("pull-thin-unsupported", "15.6", "The sink knows no holes.", "UNSUPPORTED",
            side(), side({"main": R3}, keep=1, **caps), by="server")


holes()


def hubs():
    caps = ["ancestry", "select", "status-detail", "watch"]
    nothing = message("want", roots=[], names={}, mode="add") + message("have", roots=[]) + message("done")
    wait, many = message("wait"), {"t/1": A, "t/2": B, "main": C, "other": SECRET}

    add("pull-narrowed", "16.1", "Only names that are selected and exposed are advertised.",
        binds(to={"t/1": A, "main": C}, select=["t/*", "main"], caps=caps), side(many, select=["t/1", "main", "other"], caps=caps))
    add("pull-narrowed-not-in-effect", "4.4 16.1", "A server without `select` advertises every name.",
        binds(to={"main": C}, select=["main"], caps=caps), side(many, caps=[]))
    add("pull-narrowed-invalid", "16.1", "An entry that is no pattern.",
        script(hello("pull", ["select", "select="])), side(many, ends="sent CORRUPT", caps=caps))
    add("pull-narrowed-have", "16.2", "A have is acked for the sake of a name that was left out.",
        binds({"x": B, "z": SECRET}, {"main": node([A, C])}, select=["main"], caps=caps),
        side({"main": node([A, C]), "other": SECRET, "y": node([A, B])}, select=["main", "y"], caps=caps))
    add("pull-narrowed-want", "16.2", "What only such a name reaches is not served.",
        script(hello("pull", ["select", "select=main"]), message("want", roots=[A], names={}, mode="add"), message("have", roots=[B])),
        side(many, ends="sent NOT_FOUND", caps=caps))

    watcher = hello("pull", ["select", "select=main", "watch"])
    add("pull-watch-source", "16.3 16.4", "A name moves, and a second pull follows.",
        script(watcher, nothing, wait, message("want", roots=[R2], names={"main": R2}, mode="add"), message("have", roots=[R1]), message("done")),
        side({"main": R1}, R2.closure(), moves={"main": R2}, later={"main": R2}, caps=caps))
    add("pull-watch-unselected", "16.4", "Another name moves, and the server stays silent.", script(watcher, nothing, wait),
        side({"main": R1}, moves={"other": A}, later={"other": A}, caps=caps))
    add("pull-watch-sink", "16.3 16.5", "Two pulls, and then the server will wait no more.",
        binds(to={"a": A, "b": B}, watch=True, caps=caps),
        script(hello(caps=["watch"]), message("refs", refs={"a": A}), message("ack", roots=[]), pack([A], [A]),
               message("refs", refs={"a": A, "b": B}), message("ack", roots=[A]), pack([B], [B]), message("done")))
    add("pull-watch-declined", "16.5", "A server that cannot wait.", binds(to={"main": R1}, watch=True, caps=caps), side({"main": R1}, caps=caps))
    add("pull-watch-not-in-effect", "4.4 16.5", "A server without `watch` serves one pull.",
        binds(to={"main": R1}, watch=True, caps=caps), side({"main": R1}))
    add("pull-watch-out-of-turn", "16.3", "A `want` in place of `wait`.", script(watcher, nothing, nothing),
        side({"main": R1}, ends="sent PROTOCOL", caps=caps))
    add("push-watch", "16.3", "A push cannot watch.", script(hello("push", ["watch"])), side(ends="sent PROTOCOL", caps=caps))

    caps, statuses = ALL + ["status-detail"], {"a": "ok", "b": "denied"}
    add("push-refused", "11.8", "The host refuses one move of two.", side({"a": A, "b": B}, caps=caps),
        side(moves={"a": A}, statuses=statuses, refuse={"b": "frozen"}, caps=caps))
    add("push-refused-deletion", "11.8", "The host refuses one deletion of two.", side({"a": A}, mirror=True, caps=caps),
        side({"a": A, "b": B, "c": C}, moves={"c": None}, statuses={"a": "ok"}, allow=["delete"], refuse={"b": "frozen"}, caps=caps))


hubs()
