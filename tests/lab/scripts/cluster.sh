#!/bin/bash
# Runs a Slurm as pid 1 of fresh net, pid, mount, uts and ipc namespaces. Ending it
# ends every daemon and job. Only the GPUs are fake: they are device files with no driver.
#   RUN         an empty directory; $RUN/ready appears when the nodes are idle
#   NODES       their names
#   AGENT       a nodemedic binary, which every user then finds at $RUN/bin/nodemedic
#   ROOTFS      a tree with another release of Slurm, whose /usr replaces ours
#   EXTRA       more lines for slurm.conf
#   ACCOUNTING  1 to run slurmdbd, and enforce associations and limits
#   CONFIGLESS  1 to give the nodes no slurm.conf of their own
set -euo pipefail
[ $$ = 1 ] || { echo "run this only as pid 1 of new namespaces" >&2; exit 1; }
read -ra nodes <<<"${NODES:?}"

await() {
  for _ in $(seq 1200); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.05
  done
  echo "gave up on: $*" >&2
  exit 1
}

make_machine() {
  ip link set lo up
  ip addr add 127.0.0.2/8 dev lo # getaddrinfo(AI_ADDRCONFIG) does not count 127.0.0.1
  hostname ctl
  mkdir -p bin data dev etc/slurm hooks log pid state tmp
  mkdir -m 1777 work
  if [ -n "${AGENT:-}" ]; then
    touch bin/nodemedic
    mount --bind "$AGENT" bin/nodemedic
  fi
  mount -t tmpfs -o mode=755 tmpfs /run
  mount -t tmpfs -o ro tmpfs /sys/fs/cgroup # slurmd loads a cgroup plugin even with task/none
  if [ -n "${ROOTFS:-}" ]; then
    for path in etc/alternatives etc/ld.so.cache usr; do mount --bind "$ROOTFS/$path" "/$path"; done
    hash -r
  fi
  echo "root:x:0:0::/root:/bin/bash" >etc/passwd
  echo "root:x:0:" >etc/group
  local id=5001 user file
  for user in alice bob medic slurm; do
    echo "$user:x:$id:$id::$RUN/work:/bin/bash" >>etc/passwd
    echo "$user:x:$((id++)):" >>etc/group
  done
  echo "127.0.0.1 localhost ctl ${nodes[*]}" >etc/hosts
  echo "hosts: files" >etc/nsswitch.conf
  for file in passwd group hosts nsswitch.conf slurm; do mount --bind "etc/$file" "/etc/$file"; done
}

start_munge() {
  mkdir /run/munge /run/slurm
  (umask 077; head -c 128 /dev/urandom >/run/munge/key)
  munged -F --key-file=/run/munge/key --seed-file=/run/munge/seed >log/munged.log 2>&1 &
  await test -S /run/munge/munge.socket.2
}

configure_slurm() {
  cat >etc/slurm/slurm.conf <<CONF
ClusterName=lab
SlurmctldHost=ctl(127.0.0.1)
SlurmUser=root
StateSaveLocation=$RUN/state
SlurmdSpoolDir=$RUN/spool/%n
SlurmctldPidFile=$RUN/pid/slurmctld
SlurmdPidFile=$RUN/pid/slurmd-%n
SlurmctldLogFile=$RUN/log/slurmctld.log
SlurmdLogFile=$RUN/log/slurmd-%n.log
SlurmctldParameters=enable_configless
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
GresTypes=gpu
ReturnToService=1
PartitionName=shared-gpu Nodes=ALL Default=YES MaxTime=12:00:00
${EXTRA:-}
CONF
  local port=26820 node index hook
  for node in "${nodes[@]}"; do
    mkdir -p "spool/$node"
    echo "NodeName=$node NodeAddr=127.0.0.1 Port=$((port++)) CPUs=8 RealMemory=32000 Gres=gpu:ampere:4"
  done >>etc/slurm/slurm.conf
  for index in 0 1 2 3; do mknod "dev/nvidia$index" c 195 "$index"; done
  echo "Name=gpu Type=ampere File=$RUN/dev/nvidia[0-3]" >etc/slurm/gres.conf
  case $(slurmd -V) in # cgroup/v1 does nothing until it is used; "disabled" came with 24.05
    *" 2"[23].*) echo CgroupPlugin=cgroup/v1 ;;
    *) echo CgroupPlugin=disabled ;;
  esac >etc/slurm/cgroup.conf
  # Each hook runs a directory of scripts, which a test can change at any time.
  for hook in Prolog Epilog TaskProlog RebootProgram; do
    mkdir "hooks/$hook.d"
    cat >"hooks/$hook" <<HOOK
#!/bin/sh
for script in $RUN/hooks/$hook.d/*; do [ ! -x "\$script" ] || "\$script" || exit; done
HOOK
    chmod 755 "hooks/$hook"
    echo "$hook=$RUN/hooks/$hook" >>etc/slurm/slurm.conf
  done
}

start_accounting() {
  # Labs that run side by side have equal pids, so MariaDB's temporary names would collide.
  local db=(--no-defaults --datadir="$RUN/db" --tmpdir="$RUN/tmp"
    --innodb-flush-log-at-trx-commit=0 --innodb-log-file-size=16M)
  mariadb-install-db "${db[@]}" --skip-test-db >log/db-install.log 2>&1
  mariadbd "${db[@]}" --user=root --socket=/run/db.sock --bind-address=127.0.0.1 >log/db.log 2>&1 &
  await mariadb --no-defaults -S /run/db.sock -e "create user slurm@'127.0.0.1' identified by 'lab';
    grant all on slurm_acct_db.* to slurm@'127.0.0.1'"
  (umask 077; printf '%s\n' DbdHost=ctl SlurmUser=root "LogFile=$RUN/log/slurmdbd.log" \
    StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StorageUser=slurm StoragePass=lab \
    >etc/slurm/slurmdbd.conf)
  printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1 \
    AccountingStorageTRES=gres/gpu AccountingStorageEnforce=associations,limits,qos \
    >>etc/slurm/slurm.conf
  slurmdbd -D >log/slurmdbd.out 2>&1 &
  await sacctmgr -n list cluster
  sacctmgr -i add cluster lab
  sacctmgr -i add account physics
  sacctmgr -i add user alice,bob account=physics
}

all_idle() {
  [ "$(sinfo -hN -o '%N %T' | sort -u | grep -c ' idle$')" = ${#nodes[@]} ]
}

start_slurm() {
  local node start
  slurmctld -D -c -i >log/slurmctld.out 2>&1 &
  await sh -c 'ss -Hltn sport = 6817 | grep -q .'
  for node in "${nodes[@]}"; do # each with its own host name and mounts
    start="exec slurmd -D -N $node"
    if [ "${CONFIGLESS:-}" = 1 ]; then
      start="mount -t tmpfs none /etc/slurm; mount -t tmpfs none /run/slurm; $start --conf-server ctl"
    fi
    # Tests enter a node through the sleeper, since slurmd gets a new pid when it is reconfigured.
    start="(sleep infinity & echo \$! >pid/node-$node); $start"
    unshare --uts --mount sh -c "hostname $node; $start" >"log/slurmd-$node.out" 2>&1 &
  done
  await all_idle
}

cd "$RUN"
make_machine
start_munge
configure_slurm
[ "${ACCOUNTING:-}" != 1 ] || start_accounting
start_slurm
touch ready
# Standard input closes when the test ends, even if it is killed.
read -r _ || true
