// The least that a program can do: parse Ethernet and drop. Costs on BMv2 are given as multiples of this one's.
#include <core.p4>
#include <v1model.p4>

header ethernet_t { bit<48> destination; bit<48> source; bit<16> ether_type; }
struct headers_t { ethernet_t ethernet; }
struct metadata_t { }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start { packet.extract(hdr.ethernet); transition accept; }
}
control Drop(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) { apply { mark_to_drop(std); } }
control Pass(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) { apply { } }
control Checksums(inout headers_t hdr, inout metadata_t meta) { apply { } }
control Deparse(packet_out packet, in headers_t hdr) { apply { } }

V1Switch(Parse(), Checksums(), Drop(), Pass(), Checksums(), Deparse()) main;
