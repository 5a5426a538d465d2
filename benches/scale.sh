#!/bin/bash
# On a real Slurm with an agent on each node: the time from a fatal Xid to its drain, and the
# simulated fleet's troubles. Needs root.
#   benches/scale.sh PATH_TO_NODEMEDIC [NODES...]
set -euo pipefail
NODEMEDIC_LAB_AGENT=$(realpath "${1:?give the path of a release build of nodemedic}")
shift
cd "$(dirname "$0")/.."
tests/lab/scripts/install.sh
export NODEMEDIC_LAB_AGENT SIZES=${*:-50 150}
cargo test --locked --workspace --test slurm -- --ignored --nocapture time_from_a_fatal_line
cargo test --locked --workspace --test slurm -- --ignored --nocapture scale::benchmark
