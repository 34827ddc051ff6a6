// Looks a probe's fields up in its tables, and sends it back with the result.
#include <core.p4>
#include <v1model.p4>

const bit<8> VERSION = 1;

header probe_t {
    bit<112> ethernet;
    bit<8>   bank;
    bit<16>  state;
    bit<8>   symbol;
    bit<4>   padding;
    bit<12>  level;
    bit<32>  result;
    bit<8>   version;
    bit<8>   cloned;
}
struct headers_t { probe_t probe; }
struct metadata_t {}

parser Parse(packet_in packet, out headers_t h, inout metadata_t m, inout standard_metadata_t standard) {
    state start {
        packet.extract(h.probe);
        transition accept;
    }
}

control In(inout headers_t h, inout metadata_t m, inout standard_metadata_t standard) {
    counter(1500, CounterType.packets) seen;
    register<bit<64>>(4) wide;
    register<bit<12>>(4) narrow;

    action answer(bit<32> result, bit<9> extra) { h.probe.result = result + (bit<32>) extra; }
    action ignore() {}

    table scan {
        key = { h.probe.bank: exact; h.probe.state: exact; h.probe.symbol: lpm; }
        actions = { answer; ignore; }
        size = 8192;
    }
    table ranked {
        key = { h.probe.state: ternary; h.probe.level: range; h.probe.symbol: lpm; }
        actions = { answer; }
        size = 16;
    }
    table small {
        key = { h.probe.level: exact; }
        actions = { answer; }
        size = 2500;
    }

    apply {
        scan.apply();
        ranked.apply();
        small.apply();
        seen.count((bit<32>) h.probe.symbol);
        bit<64> word;
        wide.read(word, 0);
        wide.write(1, word >> 32);
        narrow.write(0, h.probe.level);
        h.probe.version = VERSION;
        standard.egress_spec = h.probe.bank == 0xfe ? 1 : standard.ingress_port;
        if (h.probe.bank == 0xff) {
            clone(CloneType.I2E, 7);
        }
    }
}

control Out(inout headers_t h, inout metadata_t m, inout standard_metadata_t standard) {
    apply { h.probe.cloned = (bit<8>) standard.instance_type; }
}
control Deparse(packet_out packet, in headers_t h) { apply { packet.emit(h.probe); } }
control Nothing(inout headers_t h, inout metadata_t m) { apply {} }

V1Switch(Parse(), Nothing(), In(), Out(), Nothing(), Deparse()) main;
