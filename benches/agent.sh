#!/bin/bash
# What the agent costs, beside NHC and node_exporter. Takes about ten minutes.
#   cargo build --release -p nodemedic -p fake-nvml
#   benches/agent.sh target/release/nodemedic NHC_SOURCE_DIR PATH_TO_NODE_EXPORTER
# Needs root, curl, strace and python3. It runs in pid and mount namespaces of its own, so that it
# sets the number of processes and mounts, and leaves nothing behind.
set -euo pipefail
agent=$(realpath "${1:?give the path of a release build of nodemedic}")
nhc_dir=$(realpath "${2:?give the directory that holds nhc and its scripts}")
exporter=$(realpath "${3:?give the path of node_exporter}")
if [ $$ != 1 ]; then
  exec unshare --pid --mount --fork --kill-child --mount-proc "$0" "$agent" "$nhc_dir" "$exporter"
fi
repo=$(dirname "$(realpath "$0")")/..
passes=${PASSES:-40} idle_seconds=${IDLE_SECONDS:-120}
dir=$(mktemp -d)
trap 'cd /; umount -l "$dir"; rmdir "$dir"' EXIT
mount -t tmpfs -o mode=755 bench "$dir"
cd "$dir"
mkdir conf.d nvml
cp "${agent%/*}/libfake_nvml.so" nvml/libnvidia-ml.so.1

calc() { awk "BEGIN { printf \"%.${2:-2}f\", $1 }"; }
row() { printf '  %-52s %s\n' "$1" "$2"; }
# A label, a figure, its unit and the most that it may be.
target() {
  row "$1" "$2$3 (at most $4$3: $(awk "BEGIN { print $2 <= $4 ? \"met\" : \"MISSED\" }"))"
}

family() { ps -o pid= -p "$1" --ppid "$1"; }

# Milliseconds of CPU so far, of a process and its children, living or not.
cpu() {
  family "$1" | python3 -c '
import os, sys, time
total = 0
for pid in map(int, sys.stdin):
    reaped = open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[13:15]
    total += time.clock_gettime(~pid << 3 | 2) + sum(map(int, reaped)) / os.sysconf("SC_CLK_TCK")
print(total * 1000)'
}

# Milliseconds of CPU for one run of a command, children included. It must succeed.
cpu_of_command() {
  python3 -c '
import resource, subprocess, sys
def used(): return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
before = used()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print((used() - before) * 1000)' "$@"
}

# MiB of Pss or Rss, summed over the pids on standard input.
memory() {
  while read -r pid; do cat "/proc/$pid/smaps_rollup"; done |
    awk -v key="$1:" '$1 == key { sum += $2 } END { printf "%.1f", sum / 1024 }'
}

# The median of 500 scrapes, in milliseconds, each on a new connection.
scrape() {
  curl -sf --noproxy '*' -H 'Connection: close' -w '%{stderr}%{time_total}\n' \
    "http://$1/metrics?[1-500]" 2>&1 >/dev/null | sort -n | awk 'NR == 250 { printf "%.2f", $1 * 1000 }'
}

await_address() {
  until grep -om1 '127\.0\.0\.1:[1-9][0-9]*' "$1"; do kill -0 "$2" && sleep 0.1 || exit 1; done
}

# With the settings on standard input.
configure() {
  cat >config.toml
  printf '%s\n' "state_dir = '$dir/state'" "socket = '$dir/agent.sock'" \
    "http.listen = '127.0.0.1:0'" "scheduler.kind = 'none'" >conf.d/bench.toml
}

start() {
  : >agent.log
  "$agent" run --config config.toml 2>agent.log &
  service=$!
  address=$(await_address agent.log $service)
  # A figure counts only if every check has run and passed.
  "$agent" recheck --wait --config config.toml >status || { cat status >&2 && exit 1; }
}

stop() { kill $service && wait $service; }

# The agent spends less on a process that has not run since it last looked. So unless a figure says
# otherwise, they all have.
restless=true fillers=()
stir() {
  if $restless && [ ${#fillers[@]} -gt 0 ]; then
    kill -STOP "${fillers[@]}" && kill -CONT "${fillers[@]}" && sleep 0.1
  fi
}

# `recheck` runs every check and plugin. They are further apart than the agent keeps a list of
# processes, so each pass reads everything afresh.
run_passes() {
  for _ in $(seq "$1"); do
    stir
    "$agent" recheck --config config.toml >/dev/null
    sleep 0.6
  done
}

cpu_of_pass() {
  sleep 0.6
  before=$(cpu $service)
  run_passes "$passes"
  calc "($(cpu $service) - $before) / $passes"
}

have_processes() {
  local running=(/proc/[0-9]*)
  for _ in $(seq $(($1 - ${#running[@]}))); do
    sleep infinity &
    fillers+=($!)
    disown
  done
}

have_gpus() {
  python3 -c '
import json, sys
state = json.load(open(sys.argv[1]))
state["gpus"] = [state["gpus"][0] | {"uuid": f"GPU-{n:036}", "minor": n, "slot": f"0000:{n + 16:02x}:00"}
                 for n in range(int(sys.argv[2]))]
json.dump(state, sys.stdout)' "$repo/tests/fake-nvml/h200.json" "$1" >nvml/state.json
  echo "checks.nvidia = { library = '$dir/nvml/libnvidia-ml.so.1', count = $1 }"
}

# NHC's file, with this machine's hardware.
distinct() { lscpu -p="$1" | grep -v '^#' | sort -u | wc -l; }
meminfo() { awk -v key="$1:" '$1 == key { print $2 "kB", $2 "kB" }' /proc/meminfo; }
port=$(dirname "$(grep -lx up /sys/class/net/*/operstate | head -1)")
sed -e "s/check_hw_cpuinfo .*/check_hw_cpuinfo $(distinct socket) $(distinct socket,core) $(distinct cpu)/" \
  -e "s/check_hw_physmem .*/check_hw_physmem $(meminfo MemTotal) 5%/" \
  -e "s/check_hw_swap .*/check_hw_swap $(meminfo SwapTotal)/" \
  -e "s/check_hw_eth .*/check_hw_eth ${port##*/}/" \
  -e "s/-t ext4 -f /-t $(findmnt -no FSTYPE /) -f /" "$repo/tests/service/nhc/bench.conf" >nhc.conf
nhc=(bash "$nhc_dir/nhc" -D "$nhc_dir" -c "$dir/nhc.conf" -l - "RESULTFILE=$dir/nhc.status")
"$agent" import-nhc nhc.conf >imported.toml
for daemon in sshd slurmd munged; do
  cp "$(command -v sleep)" $daemon
  ./$daemon infinity &
  disown
done

# In turns, since a machine's speed drifts.
compare() {
  local theirs=0 once=0 before ours
  start
  sleep 0.6
  before=$(cpu $service)
  for _ in $(seq "$passes"); do
    run_passes 1
    theirs=$(calc "$theirs + $(cpu_of_command "${nhc[@]}") / $passes" 4)
    once=$(calc "$once + $(cpu_of_command "$agent" check --config config.toml) / $passes" 4)
  done
  ours=$(calc "($(cpu $service) - $before) / $passes")
  stop
  row NHC "$(calc "$theirs" 0) ms"
  target "The service, 1/$(calc "$theirs / $ours" 0) of NHC" "$ours" ' ms' "$(calc "$theirs / 50")"
  target "\`nodemedic check\`, 1/$(calc "$theirs / $once" 0) of NHC" "$(calc "$once")" ' ms' \
    "$(calc "$theirs / 50")"
}

configure <imported.toml
for processes in 100 1000; do
  have_processes $processes
  echo "CPU for one pass of the same checks, with $processes processes that sleep"
  restless=false compare
  echo "The same, where each process runs between passes"
  compare
done

echo "New processes in a pass"
forks() { grep -E '^[0-9]+ +(clone3?|v?fork)\(' trace | grep -vc CLONE_THREAD || true; }
tracer=(strace -f -qq -e 'trace=clone,clone3,fork,vfork' -o trace)
"${tracer[@]}" "${nhc[@]}"
row NHC "$(forks)"
forks_of_pass() {
  start
  "${tracer[@]}" -p "$(family $service | xargs)" &
  sleep 1
  run_passes 10
  kill $!
  wait $! || true
  stop
  forked=$(calc "$(forks) / 10" 1)
}
forks_of_pass
row "The service, with its plugin" "$forked"
{ echo "checks.skip = ['plugins']" && have_gpus 8 && cat imported.toml; } | configure
forks_of_pass
target "The service, native checks only, with eight GPUs" "$forked" '' 0

echo "Scrapes, and memory after them"
# As after a boot. A file that was just written is cached in larger pieces, and more of it is mapped.
for program in "$agent" "$exporter"; do
  sync "$program" && dd if="$program" iflag=nocache count=0 status=none
done
# Debian turns the systemd collector on, which upstream does not.
"$exporter" --no-collector.systemd --web.listen-address=127.0.0.1:0 2>exporter.log &
peer=$!
peer_address=$(await_address exporter.log $peer)
configure <imported.toml
start
run_passes 10
series() { curl -sf --noproxy '*' "http://$1/metrics" | grep -vc '^#'; }
theirs=$(scrape "$peer_address")
row "node_exporter, $(series "$peer_address") series" "$theirs ms"
target "The service, $(series "$address") series" "$(scrape "$address")" ' ms' "$(calc "$theirs / 10")"
theirs=$(family $peer | memory Pss)
row "node_exporter, PSS" "$theirs MiB"
target "The service and its child, PSS" "$(family $service | memory Pss)" ' MiB' 8
row "RSS of each, which counts shared pages in both" \
  "$(family $peer | memory Rss), and $(echo $service | memory Rss) + $(pgrep -P $service | memory Rss) MiB"
kill $peer
stop

echo "With eight GPUs through a stand-in for NVML, and 1000 processes"
{ have_gpus 8 && cat imported.toml; } | configure
start
for kind in Pss Rss; do
  row "$kind of the NVML child, without NVIDIA's library" "$(pgrep -f probe-nvml | memory $kind) MiB"
done
before=$(cpu $service)
began=$SECONDS
while [ $((SECONDS - began)) -lt "$idle_seconds" ]; do stir && sleep 5; done
target "Share of a core over $idle_seconds s at the default intervals" \
  "$(calc "($(cpu $service) - $before) / $((SECONDS - began)) / 10" 3)" % 0.1
stop

have_cpus() {
  python3 -c '
import os, sys
with open("stat", "w") as stat:
    for cpu in range(int(sys.argv[1])):
        os.makedirs(dir := f"cpus/cpu{cpu}/topology", exist_ok=True)
        open(f"{dir}/thread_siblings_list", "w").write(f"{cpu & ~1}-{cpu | 1}\n")
        open(f"{dir}/physical_package_id", "w").write(f"{cpu // 64}\n")
        print(f"cpu{cpu}", *[123456] * 10, file=stat)' "$1"
  mount --bind cpus /sys/devices/system/cpu
  mount --bind stat /proc/stat
  echo "checks.hardware.threads = $1"
}

have_mounts() {
  for n in $(seq "$1"); do
    [ -d "mounts/$n" ] || { mkdir -p "mounts/$n" && mount -t tmpfs bench "mounts/$n"; }
    echo "checks.mounts.required.'$dir/mounts/$n' = { type = 'tmpfs', writable = true }"
  done
}

# The kind of thing, the checks that read it, a few, and the usual number.
scale() {
  local costs=()
  for number in "$3" "$4" $(($4 * 10)); do
    "have_$1" "$number" >settings
    echo "checks.only = [$2]" >>settings
    configure <settings
    start
    costs+=("$(cpu_of_pass)")
    stop
  done
  row "A pass with $3, $4 and $(($4 * 10)) $1" "${costs[*]} ms"
  usual=$(calc "(${costs[1]} - ${costs[0]}) * 1000 / ($4 - $3)" 1)
  tenfold=$(calc "(${costs[2]} - ${costs[1]}) * 1000 / ($4 * 9)" 1)
  row "  each further one, up to $4 and from there" "$usual and $tenfold us"
}

echo "CPU at ten times the usual counts"
kill "${fillers[@]}"
fillers=()
scale gpus "'nvidia'" 1 8
scale mounts "'mounts', 'disk'" 1 50
scale cpus "'hardware', 'load'" 2 256
scale processes "'processes', 'services'" 10 1000
