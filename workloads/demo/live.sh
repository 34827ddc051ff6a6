#!/usr/bin/env bash
# Clients browse a booking site through a BMv2 switch, which reports who matched which pattern.
#
#   clients ---- port 0 [ switch ] port 2 ---- web server
#                        port 1 ---- p4cep watch
#
# Usage: live.sh PATH-OF-P4CEP
set -euo pipefail
# shellcheck source=workloads/demo/common.sh
source "$(dirname "$0")/common.sh"
need curl python3

declare -A visits=(
    [10.0.0.11]="index form1 form2 form3 confirm thankyou1"
    [10.0.0.12]="form1 form3 confirm form2 confirm thankyou2"
    [10.0.0.13]="form1 form2 offers"
    [10.0.0.14]="index offers index"
)

link port0 clients
link port1 reports
link port2 server
for side in clients server; do
    ip netns add $side
    ip link set $side netns $side up
done
ip -n server address add 10.0.0.1/24 dev server

mkdir site
for page in index offers form{1..3} confirm thankyou{1..3}; do
    echo "<h1>$page</h1>" >"site/$page.html"
done
# The plain TCPServer looks up no host name, which nothing here would answer.
ip netns exec server env -C site python3 -c '
from http.server import SimpleHTTPRequestHandler
from socketserver import ThreadingTCPServer
ThreadingTCPServer(("10.0.0.1", 80), SimpleHTTPRequestHandler).serve_forever()' 2>server.log &

simple_switch -i 0@port0 -i 1@port1 -i 2@port2 --notifications-addr inproc://none --no-p4 -- --enable-swap &>switch.log &
p4cep gen "$booking" --inline 0,2 -o booking
await listens 9090
p4cep load booking --switch 127.0.0.1:9090
"$p4cep" watch booking --iface reports --format table >rows.txt 2>watch.log &
watch=$!
await grep -q watching watch.log

fetch() {
    ip netns exec clients curl --disable --noproxy '*' -fsS --max-time 10 -o /dev/null --interface "$1" "http://10.0.0.1/$2"
}

browse() {
    for page in ${visits[$1]}; do
        fetch "$1" "$page.html"
        sleep 0.1
    done
}

for client in "${!visits[@]}"; do
    ip -n clients address add "$client/24" dev clients
done
await fetch 10.0.0.11 ""
printf '\nThe clients browse:\n'
browsers=()
for client in $(printf '%s\n' "${!visits[@]}" | sort); do
    echo "  $client: ${visits[$client]}"
    browse "$client" &
    browsers+=($!)
done
for browser in "${browsers[@]}"; do
    wait "$browser"
done

kill -TERM $watch
wait $watch || { cat watch.log >&2; exit 1; }
printf '\nThe switch reports:\n'
cat rows.txt
echo
p4cep status booking --switch 127.0.0.1:9090
