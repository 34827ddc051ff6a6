//! The P4Runtime messages and fields in use. A `oneof` is declared as optional fields, which is the same on the wire.

use prost::Message;

// p4/config/v1/p4info.proto

#[derive(Clone, Message)]
pub(super) struct P4Info {
    #[prost(message, repeated, tag = "2")]
    pub tables: Vec<TableInfo>,
    #[prost(message, repeated, tag = "3")]
    pub actions: Vec<ActionInfo>,
    #[prost(message, repeated, tag = "5")]
    pub counters: Vec<CounterInfo>,
}

#[derive(Clone, Message)]
pub(super) struct Preamble {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, Message)]
pub(super) struct TableInfo {
    #[prost(message, optional, tag = "1")]
    pub preamble: Option<Preamble>,
    #[prost(message, repeated, tag = "2")]
    pub match_fields: Vec<MatchField>,
    #[prost(message, repeated, tag = "3")]
    pub action_refs: Vec<ActionRef>,
    #[prost(int64, tag = "8")]
    pub size: i64,
    #[prost(bool, tag = "10")]
    pub is_const_table: bool,
}

#[derive(Clone, Message)]
pub(super) struct MatchField {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "4")]
    pub bitwidth: u32,
    #[prost(int32, tag = "5")]
    pub match_type: i32,
}

#[derive(Clone, Message)]
pub(super) struct ActionRef {
    #[prost(uint32, tag = "1")]
    pub id: u32,
}

#[derive(Clone, Message)]
pub(super) struct ActionInfo {
    #[prost(message, optional, tag = "1")]
    pub preamble: Option<Preamble>,
    #[prost(message, repeated, tag = "2")]
    pub params: Vec<ParamInfo>,
}

#[derive(Clone, Message)]
pub(super) struct ParamInfo {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "4")]
    pub bitwidth: u32,
}

#[derive(Clone, Message)]
pub(super) struct CounterInfo {
    #[prost(message, optional, tag = "1")]
    pub preamble: Option<Preamble>,
    #[prost(int64, tag = "3")]
    pub size: i64,
}

// p4/v1/p4runtime.proto

#[derive(Clone, Message)]
pub(super) struct Uint128 {
    #[prost(uint64, tag = "1")]
    pub high: u64,
    #[prost(uint64, tag = "2")]
    pub low: u64,
}

#[derive(Clone, Message)]
pub(super) struct WriteRequest {
    #[prost(uint64, tag = "1")]
    pub device_id: u64,
    #[prost(message, optional, tag = "3")]
    pub election_id: Option<Uint128>,
    #[prost(message, repeated, tag = "4")]
    pub updates: Vec<Update>,
}

#[derive(Clone, Message)]
pub(super) struct Update {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(message, optional, tag = "2")]
    pub entity: Option<Entity>,
}

#[derive(Clone, Message)]
pub(super) struct ReadRequest {
    #[prost(uint64, tag = "1")]
    pub device_id: u64,
    #[prost(message, repeated, tag = "2")]
    pub entities: Vec<Entity>,
}

#[derive(Clone, Message)]
pub(super) struct ReadResponse {
    #[prost(message, repeated, tag = "1")]
    pub entities: Vec<Entity>,
}

#[derive(Clone, Message)]
pub(super) struct Entity {
    #[prost(message, optional, tag = "2")]
    pub table_entry: Option<TableEntry>,
    #[prost(message, optional, tag = "7")]
    pub counter_entry: Option<CounterEntry>,
    #[prost(message, optional, tag = "9")]
    pub replication_entry: Option<ReplicationEntry>,
}

#[derive(Clone, Message)]
pub(super) struct TableEntry {
    #[prost(uint32, tag = "1")]
    pub table_id: u32,
    #[prost(message, repeated, tag = "2")]
    pub fields: Vec<FieldMatch>,
    #[prost(message, optional, tag = "3")]
    pub action: Option<TableAction>,
    #[prost(int32, tag = "4")]
    pub priority: i32,
}

#[derive(Clone, Message)]
pub(super) struct FieldMatch {
    #[prost(uint32, tag = "1")]
    pub field_id: u32,
    #[prost(message, optional, tag = "2")]
    pub exact: Option<Exact>,
    #[prost(message, optional, tag = "3")]
    pub ternary: Option<Pair>,
    #[prost(message, optional, tag = "4")]
    pub lpm: Option<Lpm>,
    #[prost(message, optional, tag = "6")]
    pub range: Option<Pair>,
}

#[derive(Clone, Message)]
pub(super) struct Exact {
    #[prost(bytes, tag = "1")]
    pub value: Vec<u8>,
}

/// A ternary value and mask, or the ends of a range.
#[derive(Clone, Message)]
pub(super) struct Pair {
    #[prost(bytes, tag = "1")]
    pub first: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub second: Vec<u8>,
}

#[derive(Clone, Message)]
pub(super) struct Lpm {
    #[prost(bytes, tag = "1")]
    pub value: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub prefix_len: u32,
}

#[derive(Clone, Message)]
pub(super) struct TableAction {
    #[prost(message, optional, tag = "1")]
    pub action: Option<Action>,
}

#[derive(Clone, Message)]
pub(super) struct Action {
    #[prost(uint32, tag = "1")]
    pub action_id: u32,
    #[prost(message, repeated, tag = "4")]
    pub params: Vec<Param>,
}

#[derive(Clone, Message)]
pub(super) struct Param {
    #[prost(uint32, tag = "2")]
    pub param_id: u32,
    #[prost(bytes, tag = "3")]
    pub value: Vec<u8>,
}

#[derive(Clone, Message)]
pub(super) struct CounterEntry {
    #[prost(uint32, tag = "1")]
    pub counter_id: u32,
    #[prost(message, optional, tag = "2")]
    pub index: Option<Index>,
    #[prost(message, optional, tag = "3")]
    pub data: Option<CounterData>,
}

#[derive(Clone, Message)]
pub(super) struct Index {
    #[prost(int64, tag = "1")]
    pub index: i64,
}

#[derive(Clone, Message)]
pub(super) struct CounterData {
    #[prost(int64, tag = "2")]
    pub packet_count: i64,
}

#[derive(Clone, Message)]
pub(super) struct ReplicationEntry {
    #[prost(message, optional, tag = "2")]
    pub clone_session: Option<CloneSession>,
}

#[derive(Clone, Message)]
pub(super) struct CloneSession {
    #[prost(uint32, tag = "1")]
    pub session_id: u32,
    #[prost(message, repeated, tag = "2")]
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Message)]
pub(super) struct Replica {
    #[prost(uint32, optional, tag = "1")]
    pub egress_port: Option<u32>,
    #[prost(uint32, tag = "2")]
    pub instance: u32,
}

/// Requests and responses number these two fields alike.
#[derive(Clone, Message)]
pub(super) struct StreamMessage {
    #[prost(message, optional, tag = "1")]
    pub arbitration: Option<Arbitration>,
    #[prost(message, optional, tag = "2")]
    pub packet: Option<Packet>,
}

#[derive(Clone, Message)]
pub(super) struct Arbitration {
    #[prost(uint64, tag = "1")]
    pub device_id: u64,
    #[prost(message, optional, tag = "3")]
    pub election_id: Option<Uint128>,
    #[prost(message, optional, tag = "4")]
    pub status: Option<Status>,
}

#[derive(Clone, Message)]
pub(super) struct Packet {
    #[prost(bytes, tag = "1")]
    pub payload: Vec<u8>,
}

#[derive(Clone, Message)]
pub(super) struct SetPipelineRequest {
    #[prost(uint64, tag = "1")]
    pub device_id: u64,
    #[prost(message, optional, tag = "3")]
    pub election_id: Option<Uint128>,
    #[prost(int32, tag = "4")]
    pub action: i32,
    #[prost(message, optional, tag = "5")]
    pub config: Option<PipelineConfig>,
}

#[derive(Clone, Message)]
pub(super) struct GetPipelineRequest {
    #[prost(uint64, tag = "1")]
    pub device_id: u64,
    #[prost(int32, tag = "2")]
    pub response_type: i32,
}

#[derive(Clone, Message)]
pub(super) struct GetPipelineResponse {
    #[prost(message, optional, tag = "1")]
    pub config: Option<PipelineConfig>,
}

/// `p4info` stays encoded, so that the fields not declared here reach the switch too.
#[derive(Clone, Message)]
pub(super) struct PipelineConfig {
    #[prost(bytes, tag = "1")]
    pub p4info: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub device_config: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub cookie: Option<Cookie>,
}

#[derive(Clone, Message)]
pub(super) struct Cookie {
    #[prost(uint64, tag = "1")]
    pub cookie: u64,
}

#[derive(Clone, Message)]
pub(super) struct UpdateError {
    #[prost(int32, tag = "1")]
    pub canonical_code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

// google/rpc/status.proto

#[derive(Clone, Message)]
pub(super) struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<Any>,
}

#[derive(Clone, Message)]
pub(super) struct Any {
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
}
