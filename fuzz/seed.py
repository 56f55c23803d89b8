"""Fills fuzz/corpus/ from the vectors, for the targets that take plain bytes."""

import hashlib
import json
import pathlib

fuzz = pathlib.Path(__file__).parent
vectors = fuzz.parent / "vectors"


def seed(target, text):
    folder = fuzz / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    data = bytes.fromhex(text)
    (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


for name, target in {"messages": "wire", "streams": "wire", "packs": "car", "blocks": "links"}.items():
    for vector in json.loads((vectors / "encodings" / f"{name}.json").read_text()):
        seed(target, vector["bytes"])
        if target == "car":
            # The same payload as a CARv2: its pragma, its header, and a gap of one byte.
            place = (52).to_bytes(8, "little") + (len(vector["bytes"]) // 2).to_bytes(8, "little")
            seed(target, "0aa16776657273696f6e02" + "00" * 16 + place.hex() + "00" * 9 + vector["bytes"])

for file in (vectors / "sessions").glob("*.json"):
    session = json.loads(file.read_text())
    for side in (session["client"], session["server"]):
        seed("wire", side["sends"])
        for block in side.get("before", {}).get("blocks", []):
            seed("links", block)
