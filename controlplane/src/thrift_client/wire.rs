//! The Thrift structures in use, as BMv2's standard.thrift and simple_switch.thrift number them.

use crate::{Entry, Match};
use std::io::Read;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier, TMessageIdentifier,
    TMessageType, TOutputProtocol, TType,
};
use thrift::{Error, Result};

type Output<'a> = TBinaryOutputProtocol<&'a mut Vec<u8>>;
pub(super) type Input<'a> = TBinaryInputProtocol<&'a mut dyn Read>;

/// A result, or the code of the exception that the call declares.
pub(super) type Reply<T> = std::result::Result<T, i32>;

pub(super) enum Arg<'a> {
    I32(i32),
    I64(i64),
    Bool(bool),
    Text(&'a str),
    Bytes(&'a [u8]),
    ByteLists(&'a [Vec<u8>]),
    Key(&'a [Match]),
    Struct(&'a [Arg<'a>]),
}

/// Calls that are sent together, before any reply is read.
#[derive(Default)]
pub(super) struct Calls {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Calls {
    pub(super) fn one(method: &str, args: &[Arg]) -> Self {
        let mut calls = Self::default();
        calls.push(method, args);
        calls
    }

    /// `method` is `service:name`, as the multiplexed protocol spells it.
    pub(super) fn push(&mut self, method: &str, args: &[Arg]) {
        let out = &mut TBinaryOutputProtocol::new(&mut self.bytes, true);
        out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))
            .and_then(|()| write_struct(out, args))
            .expect("writing to memory cannot fail");
        self.count += 1;
    }
}

/// BMv2 lets the lowest number win. This is the mapping of its own P4Runtime server, and its own inverse.
pub(super) fn invert_priority(priority: i32) -> i32 {
    i32::MAX.saturating_sub(priority)
}

fn write_struct(out: &mut Output, fields: &[Arg]) -> Result<()> {
    fields.iter().zip(1..).try_for_each(|(arg, id)| write_field(out, id, arg))?;
    out.write_field_stop()
}

fn write_field(out: &mut Output, id: i16, arg: &Arg) -> Result<()> {
    let field_type = match arg {
        Arg::I32(_) => TType::I32,
        Arg::I64(_) => TType::I64,
        Arg::Bool(_) => TType::Bool,
        Arg::Text(_) | Arg::Bytes(_) => TType::String,
        Arg::ByteLists(_) | Arg::Key(_) => TType::List,
        Arg::Struct(_) => TType::Struct,
    };
    out.write_field_begin(&TFieldIdentifier { name: None, field_type, id: Some(id) })?;
    match *arg {
        Arg::I32(value) => out.write_i32(value),
        Arg::I64(value) => out.write_i64(value),
        Arg::Bool(value) => out.write_bool(value),
        Arg::Text(text) => out.write_string(text),
        Arg::Bytes(bytes) => out.write_bytes(bytes),
        Arg::ByteLists(items) => {
            out.write_list_begin(&TListIdentifier::new(TType::String, items.len() as i32))?;
            items.iter().try_for_each(|item| out.write_bytes(item))
        }
        Arg::Key(key) => {
            out.write_list_begin(&TListIdentifier::new(TType::Struct, key.len() as i32))?;
            key.iter().try_for_each(|field| write_match(out, field))
        }
        Arg::Struct(fields) => write_struct(out, fields),
    }
}

/// A BmMatchParam: its type, then the one optional field that the type selects.
fn write_match(out: &mut Output, field: &Match) -> Result<()> {
    let (kind, parts): (i16, &[Arg]) = match field {
        Match::Exact(value) => (0, &[Arg::Bytes(value)]),
        Match::Lpm(value, length) => (1, &[Arg::Bytes(value), Arg::I32(*length as i32)]),
        Match::Ternary(value, mask) => (2, &[Arg::Bytes(value), Arg::Bytes(mask)]),
        Match::Range(low, high) => (4, &[Arg::Bytes(low), Arg::Bytes(high)]),
    };
    write_field(out, 1, &Arg::I32(kind.into()))?;
    write_field(out, kind + 2, &Arg::Struct(parts))?;
    out.write_field_stop()
}

/// A call's result. That of a call which returns nothing is the default.
pub(super) trait Decode: Default + Send + 'static {
    fn decode(input: &mut Input) -> Result<Self>;
}

macro_rules! decode_with {
    ($($type:ty: $read:ident),*) => {$(
        impl Decode for $type {
            fn decode(input: &mut Input) -> Result<Self> {
                input.$read()
            }
        }
    )*};
}
decode_with!(i32: read_i32, i64: read_i64, String: read_string);

impl<T: Decode> Decode for Vec<T> {
    fn decode(input: &mut Input) -> Result<Self> {
        read_list(input, T::decode)
    }
}

fn read_list<T>(input: &mut Input, item: impl Fn(&mut Input) -> Result<T>) -> Result<Vec<T>> {
    (0..input.read_list_begin()?.size).map(|_| item(input)).collect()
}

/// Hands each field of a struct to `field`, which must read or skip it.
fn read_fields(input: &mut Input, mut field: impl FnMut(&mut Input, i16, TType) -> Result<()>) -> Result<()> {
    loop {
        let header = input.read_field_begin()?;
        if header.field_type == TType::Stop {
            return Ok(());
        }
        field(input, header.id.unwrap_or(-1), header.field_type)?;
    }
}

pub(super) fn read_reply<T: Decode>(input: &mut Input) -> Result<Reply<T>> {
    if input.read_message_begin()?.message_type == TMessageType::Exception {
        return Err(Error::Application(Error::read_application_error_from_in_protocol(input)?));
    }
    let mut reply = Ok(T::default());
    read_fields(input, |input, id, kind| match id {
        0 => T::decode(input).map(|value| reply = Ok(value)),
        1 => read_fields(input, |input, id, kind| match id {
            1 => input.read_i32().map(|code| reply = Err(code)),
            _ => input.skip(kind),
        }),
        _ => input.skip(kind),
    })?;
    Ok(reply)
}

/// The packets of a BmCounterValue.
#[derive(Default)]
pub(super) struct Packets(pub u64);

impl Decode for Packets {
    fn decode(input: &mut Input) -> Result<Self> {
        let mut packets = 0;
        read_fields(input, |input, id, kind| match id {
            2 => input.read_i64().map(|count| packets = count as u64),
            _ => input.skip(kind),
        })?;
        Ok(Self(packets))
    }
}

/// A BmMtEntry.
pub(super) struct Stored {
    pub entry: Entry,
    pub handle: i32,
}

impl Default for Stored {
    fn default() -> Self {
        Self { entry: Entry { key: Vec::new(), action: String::new(), args: Vec::new(), priority: None }, handle: 0 }
    }
}

impl Decode for Stored {
    fn decode(input: &mut Input) -> Result<Self> {
        let Self { mut entry, mut handle } = Self::default();
        read_fields(input, |input, id, kind| match id {
            1 => read_list(input, read_match).map(|key| entry.key = key),
            2 => read_fields(input, |input, id, kind| match id {
                1 => input.read_i32().map(|priority| entry.priority = Some(invert_priority(priority) as u32)),
                _ => input.skip(kind),
            }),
            3 => input.read_i32().map(|value| handle = value),
            4 => read_fields(input, |input, id, kind| match id {
                2 => input.read_string().map(|name| entry.action = name),
                3 => read_list(input, |input| input.read_bytes()).map(|args| entry.args = args),
                _ => input.skip(kind),
            }),
            _ => input.skip(kind),
        })?;
        Ok(Self { entry, handle })
    }
}

fn read_match(input: &mut Input) -> Result<Match> {
    let (mut variant, mut first, mut second, mut length) = (0, Vec::new(), Vec::new(), 0);
    read_fields(input, |input, id, kind| {
        if kind != TType::Struct {
            return input.skip(kind);
        }
        variant = id;
        read_fields(input, |input, id, kind| match (id, kind) {
            (1, TType::String) => input.read_bytes().map(|bytes| first = bytes),
            (1, TType::Bool) => input.read_bool().map(|valid| first = vec![valid.into()]),
            (2, TType::String) => input.read_bytes().map(|bytes| second = bytes),
            (2, TType::I32) => input.read_i32().map(|value| length = value as u32),
            _ => input.skip(kind),
        })
    })?;
    Ok(match variant {
        3 => Match::Lpm(first, length),
        4 => Match::Ternary(first, second),
        6 => Match::Range(first, second),
        _ => Match::Exact(first),
    })
}
