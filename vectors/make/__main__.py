"""Writes our vectors again. Run it from the top of the repository: python3 -B vectors/make"""

import json
import os
import pathlib
import subprocess

import batch_vectors  # noqa: F401 (it adds its sessions)
import encoding_vectors
import session_vectors

vectors = pathlib.Path(__file__).parent.parent
for file in (vectors / "sessions").glob("*.json"):
    if json.loads(file.read_text())["origin"] == "dagsync":
        file.unlink()
for folder, files in (("encodings", encoding_vectors.FILES), ("sessions", session_vectors.FILES)):
    for name, content in files.items():
        file = vectors / folder / f"{name}.json"
        assert folder == "encodings" or not file.exists(), f"{file} is not ours"
        file.write_text(json.dumps(content, indent=2) + "\n")

test = "cargo test --all-features --test vectors".split()
subprocess.run([*test, "up_to_date", "--", "--test-threads=1"], env=os.environ | {"DAGSYNC_RECORD": "1"}, check=True)
subprocess.run(test, check=True)
