#!/bin/bash
# Every timed figure of docs/measurements.md, in its order. Takes 35 minutes, on a quiet machine.
# Needs root on Debian 12, and curl, hyperfine, python3, strace and GNU time.
#   benches/all.sh NHC_SOURCE_DIR PATH_TO_NODE_EXPORTER PATH_TO_RIPGREP
set -euo pipefail
nhc=$(realpath "${1:?give the directory that holds nhc and its scripts}")
exporter=$(realpath "${2:?give the path of node_exporter}")
ripgrep=$(realpath "${3:?give the path of rg}")
cd "$(dirname "$0")/.."
cargo xtask package
cargo build --locked --release --package fake-nvml
built=target/$(uname -m)-unknown-linux-gnu/release
cp target/release/libfake_nvml.so "$built"

# One that misses its aim stops none of the others.
status=0
measure() {
  printf '\n== %s\n' "$*"
  "$@" || status=$?
}

measure cargo xtask demo
measure benches/fleet.sh
measure benches/scale.sh "$built/nodemedic"
measure benches/agent.sh "$built/nodemedic" "$nhc" "$exporter"
measure cargo test --locked --workspace --test slurm -- --nocapture a_storm
measure env SOAK_ROUNDS=20 cargo test --locked --workspace --test service -- --nocapture in_a_soak
measure benches/hooks.sh "$built/nodemedic"
measure benches/isolation.sh "$built/nodemedic"
measure benches/doctor.sh "$built/doctor" "$ripgrep"
measure benches/nodes.sh "$built/doctor"
exit "$status"
