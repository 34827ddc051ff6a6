# shellcheck shell=bash
# What the demo and the benchmark share. Sourcing it moves the script into namespaces of its own.

# Every process, interface and file ends with the script, however that ends.
if [[ $$ != 1 ]]; then
    user=()
    unshare --net true 2>/dev/null || user=(--map-root-user)
    exec setpriv --pdeathsig KILL unshare "${user[@]}" --net --mount --pid --mount-proc --fork --kill-child "$0" "$@"
fi
trap 'exit 130' INT TERM

p4cep=$(realpath "${1:?give the path of p4cep}")
# shellcheck disable=SC2034
booking=$(realpath "$(dirname "$0")/../clicks/booking.cep")
PATH=$PATH:/usr/sbin:/sbin

p4cep() { "$p4cep" "$@"; }

need() {
    for program; do
        command -v "$program" >/dev/null || { echo "error: $program was not found on PATH" >&2; exit 1; }
    done
}

# Tries a command until it succeeds, for up to 30 s.
await() {
    for _ in {1..600}; do
        "$@" &>/dev/null && return
        sleep 0.05
    done
    echo "error: waited in vain for: $*" >&2
    exit 1
}

listens() { ss --no-header --listening --tcp "sport = $1" | grep -q .; }

# BMv2 passes frames on as they are, so the kernel may leave no checksum or splitting to a card.
link() {
    ip link add "$1" type veth peer name "$2"
    for end; do
        ethtool -K "$end" tx off tso off gso off gro off >/dev/null
        ip link set "$end" up
    done
}

need ip ss ethtool p4c-bm2-ss simple_switch
mount -t tmpfs tmpfs /run
cd /run || exit
ip link set lo up
