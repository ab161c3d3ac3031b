#!/usr/bin/env bash
# Sourced by the scripts beside it: runs a broker on one CPU and its load on another.

self=$(readlink -f "$0")
root=$(dirname "$(dirname "$self")")
stock=$root/server/tests/peers/stock
target=${CARGO_TARGET_DIR:-$root/target}
bench=$target/release/ullage-bench
ullage=$target/release/ullage
flush=sync
# On one core the serial collector is the JVM's own choice. Touching the heap at the start keeps
# page faults out of the measurement.
jvm_options="-Xms2g -Xmx2g -Xmn1g -XX:+UseSerialGC -XX:+AlwaysPreTouch -XX:-UsePerfData"
jvm_round_seconds=5
servers=()
given_programs=''

fail() {
  echo "${self##*/}: $1" >&2
  exit 1
}

say() {
  echo "== $1" >&2
}

need() {
  local tool
  for tool in "$@"; do
    command -v "$tool" >/dev/null || fail "$tool is not installed"
  done
}

build() {
  need cargo
  cargo build --release --manifest-path "$root/Cargo.toml" "${@/#/--package=}"
}

# take_program --bench|--ullage FILE: uses that program, so that build_missing does not build it.
take_program() {
  [[ -f $2 && -x $2 ]] || fail "$2 is not a program"
  printf -v "${1#--}" %s "$(readlink -f -- "$2")"
  given_programs+=" $1"
}

build_missing() {
  local packages=()
  [[ $given_programs == *--bench* ]] || packages+=(ullage-bench)
  [[ $given_programs == *--ullage* ]] || packages+=(ullage-server)
  [[ ${#packages[@]} -eq 0 ]] || build "${packages[@]}"
}

is_isolated() {
  local network
  network=$(readlink /proc/self/ns/net)
  [[ ${BENCH_OUTER_NETWORK:-$network} != "$network" ]]
}

# isolate ARGUMENTS...: starts the script again, with a network and mounts of its own.
isolate() {
  local command=(unshare --net --mount)
  need findmnt ip jq taskset unshare
  [[ $EUID -eq 0 ]] || command+=(--map-root-user)
  "${command[@]}" true || fail "cannot make namespaces; run as root, or allow user namespaces"
  BENCH_OUTER_NETWORK=$(readlink /proc/self/ns/net) exec "${command[@]}" "$self" "$@"
}

# set_up DIR: makes the work directory under DIR, and gets the network and the CPUs ready.
set_up() {
  [[ -d $1 ]] || fail "$1 is not a directory"
  ip link set lo up
  choose_cpus
  work=$(mktemp -d "$(readlink -f "$1")/${self##*/}.XXXXXX")
  store=$work/store
}

# The last CPU for the broker, and for the load the first that is not its SMT sibling.
choose_cpus() {
  local range cpu ranges cpus=()
  IFS=, read -ra ranges < <(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
  for range in "${ranges[@]}"; do
    mapfile -t -O "${#cpus[@]}" cpus < <(seq "${range%-*}" "${range#*-}")
  done
  [[ ${#cpus[@]} -ge 2 ]] || fail "two CPUs are needed: one for the broker and one for the load"
  broker_cpu=${cpus[-1]} load_cpu=${cpus[0]}
  for cpu in "${cpus[@]}"; do
    if ! cmp -s /sys/devices/system/cpu/cpu{"$cpu","$broker_cpu"}/topology/thread_siblings_list; then
      load_cpu=$cpu
      return
    fi
  done
  say "CPUs $load_cpu and $broker_cpu share a core, so the load takes time from the broker"
}

# start NAME CPU READY COMMAND...: runs a server and waits until the function READY succeeds.
start() {
  local name=$1 cpu=$2 ready=$3 deadline=$((SECONDS + 120))
  log=$work/$name.log
  : >"$log"
  taskset --cpu-list "$cpu" "${@:4}" >>"$log" 2>&1 &
  server=$!
  servers+=("$server")
  until "$ready"; do
    if ! kill -0 "$server" 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$log" >&2
      fail "$name did not start"
    fi
    sleep 0.01
  done
}

has_booted() {
  grep -q 'boot success' "$log"
}

# A broker whose first registration timed out has booted all the same, and tries again later.
has_registered() {
  has_booted &&
    [[ $(STOCK_JAVA_OPTS='' "$stock" mqadmin "$work/admin" 127.0.0.1:9876 clusterList 2>&1) == *broker-a* ]]
}

is_listening() {
  (: <>/dev/tcp/127.0.0.1/9876 <>/dev/tcp/127.0.0.1/10911) 2>/dev/null
}

# The stores are thrown away, so there is nothing to shut down cleanly for.
stop_servers() {
  if [[ ${#servers[@]} -gt 0 ]]; then
    { kill -KILL "${servers[@]}"; wait "${servers[@]}"; } 2>/dev/null || true
  fi
  servers=()
}

# The settings that both brokers get.
common_settings() {
  cat <<END
brokerName=broker-a
brokerIP1=127.0.0.1
listenPort=10911
storePathRootDir=$store
flushDiskType=${flush^^}_FLUSH
END
}

# produce NAME WARM_UP SECONDS OPTIONS...: loads the server that was started last.
produce() {
  local result=$work/$1.json
  taskset --cpu-list "$load_cpu" "$bench" produce --json \
    --warm-up "$2s" --duration "$3s" --broker-pid "$server" "${@:4}" >"$result" || true
  [[ -s $result ]] || fail "the load on $1 failed"
  if ! jq -e '.results | .messages > 0 and .refusals == []' "$result" >/dev/null; then
    jq -c '.results.refusals[]' "$result" >&2
    fail "$1 did not accept every send, so its rate would mean nothing"
  fi
}

# run_whole NAME MESSAGES ARGUMENTS...: runs ullage-bench, which must move just that many messages.
run_whole() {
  local result=$work/$1.json
  taskset --cpu-list "$load_cpu" "$bench" "${@:3}" --duration 10m --json >"$result" ||
    fail "$1 failed"
  jq -e --argjson wanted "$2" '.results.messages == $wanted' "$result" >/dev/null ||
    fail "$1 did not move $2 messages: $(jq -c '.results | {messages, refusals}' "$result")"
}

# cpu_ms DIR...: the CPU time of these processes or threads, named by their directories in /proc.
cpu_ms() {
  sed 's/.*) //' "${@/%//stat}" |
    awk -v hz="$(getconf CLK_TCK)" '{ ticks += $12 + $13 } END { printf "%d", ticks * 1000 / hz }'
}

# pin CPU DIR...: moves these threads.
pin() {
  local thread
  for thread in "${@:2}"; do
    taskset --cpu-list --pid "$1" "${thread##*/}" >/dev/null
  done
}

# warm_jvm SECONDS OPTIONS...: loads RocketMQ until its compilers are nearly idle. Among a dozen
# busy threads on one core they would need minutes, so meanwhile they borrow the load's core.
warm_jvm() {
  local compilers spent before compiled_ms rate
  mapfile -t compilers < <(grep -l CompilerThre "/proc/$server/task/"*/comm | sed 's|/comm$||')
  [[ ${#compilers[@]} -gt 0 ]] || fail "the JVM has no compiler threads; a HotSpot JVM is needed"
  pin "$load_cpu" "${compilers[@]}"
  jvm_state="STILL COMPILING, so it looks slower than it is; raise --jvm-warm-up"
  for ((spent = 0; spent < $1; spent += jvm_round_seconds)); do
    before=$(cpu_ms "${compilers[@]}")
    produce rocketmq 0 "$jvm_round_seconds" "${@:2}"
    compiled_ms=$(($(cpu_ms "${compilers[@]}") - before))
    rate=$(jq '.results.messages_per_second | round' "$work/rocketmq.json")
    echo "   warming up: $rate messages/s, $compiled_ms ms of compiling" >&2
    # Under 2% of the round.
    if ((compiled_ms < jvm_round_seconds * 20)); then
      jvm_state="warm after $((spent + jvm_round_seconds)) s of load"
      break
    fi
  done
  pin "$broker_cpu" "${compilers[@]}"
}

# start_rocketmq KEY=VALUE...
start_rocketmq() {
  common_settings >"$work/rocketmq.conf"
  # Left alone, RocketMQ sheds the sends that have waited 200 ms, and all of them while an append
  # takes a second. Here they wait instead, as Ullage's do.
  cat >>"$work/rocketmq.conf" <<END
namesrvAddr=127.0.0.1:9876
brokerFastFailureEnable=false
osPageCacheBusyTimeOutMills=30000
syncFlushTimeout=30000
END
  printf '%s\n' "$@" >>"$work/rocketmq.conf"
  STOCK_JAVA_OPTS='' start namesrv "$load_cpu" has_booted "$stock" namesrv "$work/namesrv"
  STOCK_JAVA_OPTS=${STOCK_JAVA_OPTS:-$jvm_options} \
    start rocketmq "$broker_cpu" has_registered "$stock" broker "$work/broker" "$work/rocketmq.conf"
}

# start_ullage KEY=VALUE...
start_ullage() {
  common_settings >"$work/ullage.conf"
  printf '%s\n' namesrvListenPort=9876 shards=1 "$@" >>"$work/ullage.conf"
  start ullage "$broker_cpu" is_listening "$ullage" serve -c "$work/ullage.conf"
}

describe_host() {
  echo
  echo "host   $(awk -F': ' '/^model name/ { print $2; exit }' /proc/cpuinfo), Linux $(uname -r)"
  echo "disk   $(findmnt --noheadings --output FSTYPE,OPTIONS --target "$work" | tail -n 1 | tr -s ' ')"
}

# describe_run RESULT: the head of a report.
describe_run() {
  describe_host
  jq -r --arg flush "${flush^^}_FLUSH" '.settings | "load   \($flush), \(.body_bytes)-byte bodies, "
    + "\(.connections) × \(.in_flight) in flight, \(.queues) queues, \(.header) headers"
    + (if .rate then ", \(.rate) a second" else "" end)' "$1"
  echo "CPUs   broker on $broker_cpu, load on $load_cpu"
}

describe_jvm() {
  echo "RocketMQ's JVM:           $jvm_state"
}
