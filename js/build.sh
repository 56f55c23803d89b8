#!/bin/sh
# Builds dist/: the machines as WebAssembly, and then the TypeScript around them.
set -eu
cd "$(dirname "$0")/wasm"
# The toolchain that .ci/tools installs. Any Rust with the wasm32-unknown-unknown target will do.
PATH=${DAGSYNC_CI_TOOLS:-$HOME/.cache/dagsync-ci}/wasm/bin:$PATH
export CARGO_TARGET_DIR="$PWD/target"
# The module names its source files in panics, and those should say nothing of who built it.
export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}/registry/src= --remap-path-prefix=$(cd ../.. && pwd)="

cargo build --locked --release --target wasm32-unknown-unknown
rm -rf ../dist ../src/wasm
cargo run --locked --quiet --package bindgen -- target/wasm32-unknown-unknown/release/dagsync_wasm.wasm ../src/wasm

cd ..
npx tsc
cp -R src/wasm dist/
cp ../LICENSE-* .
