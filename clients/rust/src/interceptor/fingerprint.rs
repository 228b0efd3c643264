//! The fingerprint of a request's meaning, which is the same in every language.
//!
//! `docs/reference/interceptors.md` gives the rules of the canonical form that is hashed.

use std::{cell::OnceCell, collections::HashSet};

use prost::encoding::{DecodeContext, WireType, encode_varint, key_len};
use prost_reflect::{
    DynamicMessage, FileDescriptor, Kind, MessageDescriptor, ReflectMessage, UnknownField, Value,
};
use sha2::{Digest, Sha256};

const MAX_LEVEL: u32 = 100;
/// Reading an `Any` copies its message, so only a few may be nested.
const LEVELS_OF_ANY: u32 = 10;
const ANY_TYPE_URL: u32 = 1;
const ANY_VALUE: u32 = 2;

pub(super) struct TooDeep;

pub(super) fn fingerprint(request: &DynamicMessage) -> Result<Vec<u8>, TooDeep> {
    let writer =
        Writer { file: request.descriptor().parent_file(), visible_files: OnceCell::new() };
    Ok(Sha256::digest(writer.message(request, 1)?).to_vec())
}

/// One field of the canonical form. `value` has neither the tag, nor a length or an end tag.
struct Field {
    number: u32,
    wire_type: WireType,
    value: Vec<u8>,
}

/// What a declared field and an extension have in common.
struct Declared {
    number: u32,
    kind: Kind,
    is_group: bool,
}

struct Writer {
    /// The file that declares the request.
    file: FileDescriptor,
    /// The names of that file and of all that it imports. Only an `Any` needs them.
    visible_files: OnceCell<HashSet<String>>,
}

impl Writer {
    fn message(&self, message: &DynamicMessage, level: u32) -> Result<Vec<u8>, TooDeep> {
        if level > MAX_LEVEL {
            return Err(TooDeep);
        }
        let repacked = self.repack(message, level)?;
        let message = repacked.as_ref().unwrap_or(message);

        let mut fields = Vec::new();
        for (it, value) in message.fields() {
            let declared =
                Declared { number: it.number(), kind: it.kind(), is_group: it.is_group() };
            fields.extend(self.fields(&declared, value, level)?);
        }
        for (it, value) in message.extensions() {
            let declared =
                Declared { number: it.number(), kind: it.kind(), is_group: it.is_group() };
            fields.extend(self.fields(&declared, value, level)?);
        }
        for field in message.unknown_fields() {
            fields.push(unknown(field, level)?);
        }
        Ok(join(fields))
    }

    /// An `Any` with its value in the canonical form, if the value's type is visible.
    fn repack(&self, any: &DynamicMessage, level: u32) -> Result<Option<DynamicMessage>, TooDeep> {
        let Some(packed_type) = self.packed_type(any) else { return Ok(None) };
        let value = any.get_field_by_number(ANY_VALUE).and_then(|it| it.as_bytes().cloned());
        let packed = match DynamicMessage::decode(packed_type, value.unwrap_or_default()) {
            Ok(packed) => packed,
            // Prost tells this error from the others only by its text.
            Err(error) if error.to_string().ends_with("recursion limit reached") => {
                return Err(TooDeep);
            }
            Err(_) => return Ok(None),
        };
        let canonical = self.message(&packed, level + LEVELS_OF_ANY)?;
        let mut any = any.clone();
        any.set_field_by_number(ANY_VALUE, Value::Bytes(canonical.into()));
        Ok(Some(any))
    }

    fn packed_type(&self, any: &DynamicMessage) -> Option<MessageDescriptor> {
        if any.descriptor().full_name() != "google.protobuf.Any" {
            return None;
        }
        let url = any.get_field_by_number(ANY_TYPE_URL)?;
        let name = url.as_str()?.rsplit('/').next()?;
        let packed_type = self.file.parent_pool().get_message_by_name(name)?;
        let visible_files = self.visible_files.get_or_init(|| with_imports(&self.file));
        let is_visible = visible_files.contains(packed_type.parent_file().name());
        (is_visible && packed_type.full_name() == name).then_some(packed_type)
    }

    fn fields(
        &self,
        declared: &Declared,
        value: &Value,
        level: u32,
    ) -> Result<Vec<Field>, TooDeep> {
        let delimited =
            |value| Field { number: declared.number, wire_type: WireType::LengthDelimited, value };
        match (value, &declared.kind) {
            (Value::Map(map), Kind::Message(entry)) => {
                let [of_key, of_value] =
                    [entry.map_entry_key_field(), entry.map_entry_value_field()].map(|it| {
                        Declared { number: it.number(), kind: it.kind(), is_group: false }
                    });
                let mut entries = Vec::new();
                for (key, value) in map {
                    let key = self.field(&of_key, &key.clone().into(), level)?;
                    entries.push(join(vec![key, self.field(&of_value, value, level)?]));
                }
                entries.sort();
                Ok(entries.into_iter().map(delimited).collect())
            }
            (Value::List(items), kind) => {
                let fields = items.iter().map(|item| self.field(declared, item, level));
                let fields: Vec<_> = fields.collect::<Result<_, _>>()?;
                if fields.is_empty()
                    || matches!(kind, Kind::String | Kind::Bytes | Kind::Message(_))
                {
                    return Ok(fields);
                }
                Ok(vec![delimited(fields.into_iter().flat_map(|field| field.value).collect())])
            }
            _ => Ok(vec![self.field(declared, value, level)?]),
        }
    }

    fn field(&self, declared: &Declared, value: &Value, level: u32) -> Result<Field, TooDeep> {
        let value = match value {
            Value::Message(message) => self.message(message, level + 1)?,
            _ => scalar(value, &declared.kind),
        };
        let wire_type =
            if declared.is_group { WireType::StartGroup } else { declared.kind.wire_type() };
        Ok(Field { number: declared.number, wire_type, value })
    }
}

fn with_imports(file: &FileDescriptor) -> HashSet<String> {
    let (mut names, mut unvisited) = (HashSet::new(), vec![file.clone()]);
    while let Some(file) = unvisited.pop() {
        if names.insert(file.name().to_owned()) {
            unvisited.extend(file.dependencies());
        }
    }
    names
}

fn scalar(value: &Value, kind: &Kind) -> Vec<u8> {
    let number: i64 = match *value {
        Value::String(ref text) => return text.as_bytes().into(),
        Value::Bytes(ref bytes) => return bytes.to_vec(),
        Value::F32(float) if float.is_nan() => 0x7fc0_0000,
        Value::F64(float) if float.is_nan() => 0x7ff8_0000_0000_0000,
        // Adding 0 turns -0 into 0, and changes nothing else.
        Value::F32(float) => (float + 0.0).to_bits().into(),
        Value::F64(float) => (float + 0.0).to_bits().cast_signed(),
        Value::Bool(truth) => truth.into(),
        Value::I32(number) | Value::EnumNumber(number) => number.into(),
        Value::I64(number) => number,
        Value::U32(number) => number.into(),
        Value::U64(number) => number.cast_signed(),
        Value::Message(_) | Value::List(_) | Value::Map(_) => unreachable!("it is no scalar"),
    };
    match (kind, kind.wire_type()) {
        (_, WireType::ThirtyTwoBit) => number.to_le_bytes()[..4].into(),
        (_, WireType::SixtyFourBit) => number.to_le_bytes().into(),
        (Kind::Sint32 | Kind::Sint64, _) => {
            varint(((number << 1) ^ (number >> 63)).cast_unsigned())
        }
        _ => varint(number.cast_unsigned()),
    }
}

fn unknown(field: &UnknownField, level: u32) -> Result<Field, TooDeep> {
    let (number, wire_type, mut encoded) = (field.number(), field.wire_type(), Vec::new());
    field.encode(&mut encoded);
    let mut rest = &encoded[key_len(number)..];
    let value = match wire_type {
        WireType::StartGroup if level >= MAX_LEVEL => return Err(TooDeep),
        WireType::StartGroup => {
            let mut fields = Vec::new();
            while rest.len() > key_len(number) {
                // These bytes were decoded before, so only their depth could be an error.
                let inner = UnknownField::decode(&mut rest, DecodeContext::default());
                fields.push(unknown(&inner.map_err(|_| TooDeep)?, level + 1)?);
            }
            join(fields)
        }
        WireType::LengthDelimited => {
            let length_bytes = rest.iter().take_while(|byte| **byte >= 0x80).count() + 1;
            rest[length_bytes..].into()
        }
        _ => rest.into(),
    };
    Ok(Field { number, wire_type, value })
}

/// Writes the fields in the order of their tags. Fields with one tag keep their order.
fn join(mut fields: Vec<Field>) -> Vec<u8> {
    let tag = |number: u32, wire_type: WireType| u64::from(number) << 3 | wire_type as u64;
    fields.sort_by_key(|field| tag(field.number, field.wire_type));
    let mut bytes = Vec::new();
    for Field { number, wire_type, value } in fields {
        encode_varint(tag(number, wire_type), &mut bytes);
        if wire_type == WireType::LengthDelimited {
            encode_varint(value.len() as u64, &mut bytes);
        }
        bytes.extend(value);
        if wire_type == WireType::StartGroup {
            encode_varint(tag(number, WireType::EndGroup), &mut bytes);
        }
    }
    bytes
}

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number, &mut bytes);
    bytes
}
