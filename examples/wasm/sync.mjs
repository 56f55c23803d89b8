// Syncs two WebAssembly instances over loopback TCP.
//
//     cargo build --target wasm32-unknown-unknown
//     node sync.mjs target/wasm32-unknown-unknown/debug/dagsync_wasm_example.wasm

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import net from "node:net";

// The module imports nothing: the core has no clock, entropy or I/O.
const module = await WebAssembly.compile(await readFile(process.argv[2]));
const instantiate = () => new WebAssembly.Instance(module, {}).exports;

// Any call may grow the memory, so a view lasts only until the next one.
function buffer(wasm, length) {
  const address = wasm.buffer(length);
  return new Uint8Array(wasm.memory.buffer, address, length);
}

async function run(wasm, socket, serve) {
  const step = (input) => {
    buffer(wasm, input.length).set(input);
    for (let length; (length = wasm.step()) > 0; wasm.buffer(0)) {
      socket.write(buffer(wasm, length).slice());
    }
    if (wasm.moved() >= 0) socket.end();
  };
  wasm.start(serve);
  step([]);
  for await (const input of socket.setTimeout(10_000, () => socket.destroy())) step(input);
  return wasm.moved();
}

const [origin, copy] = [instantiate(), instantiate()];
const server = net.createServer((socket) => run(origin, socket, true));
await once(server.listen(0, "127.0.0.1"), "listening");

for (const revisions of [100, 1]) {
  let content;
  for (let i = 0; i < revisions; i++) {
    content = new Uint8Array(randomBytes(50_000));
    buffer(origin, content.length).set(content);
    origin.commit();
  }
  const moved = await run(copy, net.connect(server.address().port, "127.0.0.1"), false);
  assert.equal(moved, 2 * revisions);
  assert.deepEqual(buffer(copy, copy.latest()), content);
  console.log(`pulled ${moved} blocks`);
}
server.close();
