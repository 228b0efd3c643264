//! Counts the entries of a request's lists and maps before it is decoded.
//!
//! An empty entry takes two bytes on the wire and hundreds in memory. The count follows the protos'
//! descriptors, so it covers every repeated field. The ledger applies each field's lower limit.

use foldhash::HashMap;
use prost::{
    Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_types::{DescriptorProto, FileDescriptorSet, field_descriptor_proto::Label};
use tonic::Status;

use super::{MAX_MESSAGE_BYTES, body::PREFIX_BYTES, discovery::DESCRIPTORS, method::Method};
use crate::ledger::Error;

/// The most entries in the lists and maps of one message, not counting the messages inside it.
const MAX_ENTRIES_IN_MESSAGE: usize = 32_768;
/// The most entries in a whole request.
const MAX_ENTRIES_IN_REQUEST: usize = 262_144;

pub struct Lists {
    /// By full name, such as `.semel.v1.Key`.
    messages: HashMap<String, DescriptorProto>,
    /// The name of each method's request.
    requests: HashMap<String, String>,
}

impl Lists {
    pub fn new() -> anyhow::Result<Self> {
        let mut lists = Self { messages: HashMap::default(), requests: HashMap::default() };
        for file in FileDescriptorSet::decode(DESCRIPTORS)?.file {
            let package = file.package();
            for service in &file.service {
                for method in &service.method {
                    let name = format!("{package}.{}/{}", service.name(), method.name());
                    lists.requests.insert(name, method.input_type().to_owned());
                }
            }
            lists.learn(&format!(".{package}"), &file.message_type);
        }
        Ok(lists)
    }

    fn learn(&mut self, parent: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{parent}.{}", message.name());
            self.learn(&name, &message.nested_type);
            self.messages.insert(name, message.clone());
        }
    }

    /// `request` starts with gRPC's prefix.
    pub fn check(&self, method: &Method, request: &[u8]) -> Result<(), Status> {
        // A shorter message cannot exceed a limit, and tonic refuses a longer or compressed
        // message.
        let lengths = 2 * MAX_ENTRIES_IN_MESSAGE..=MAX_MESSAGE_BYTES;
        match request.split_first_chunk::<PREFIX_BYTES>() {
            Some((&[0, length @ ..], message))
                if lengths.contains(&(u32::from_be_bytes(length) as usize)) =>
            {
                self.count(&self.messages[&self.requests[method.full_name]], message, &mut 0)
            }
            _ => Ok(()),
        }
    }

    /// Checks an encoded `StreamRequest.Call`.
    pub fn check_streamed(&self, call: &[u8]) -> Result<(), Status> {
        if call.len() < 2 * MAX_ENTRIES_IN_MESSAGE {
            return Ok(());
        }
        self.count(&self.messages[".semel.v1.StreamRequest.Call"], call, &mut 0)
    }

    fn count(
        &self,
        message: &DescriptorProto,
        mut bytes: &[u8],
        in_request: &mut usize,
    ) -> Result<(), Status> {
        let mut in_message = 0;
        while !bytes.is_empty() {
            // The decoder would find the same fault, but only after building all that precedes it.
            let (number, content) = next_field(&mut bytes)
                .ok_or_else(|| Status::internal("the request is not a valid protobuf message"))?;
            let field = message.field.iter().find(|field| field.number() as u32 == number);
            let Some(field) = field else { continue };
            if field.label() == Label::Repeated {
                in_message += 1;
                *in_request += 1;
                if in_message > MAX_ENTRIES_IN_MESSAGE || *in_request > MAX_ENTRIES_IN_REQUEST {
                    let problem = format!(
                        "has too many entries; whatever a field's own limit, lists and maps may \
                         have {MAX_ENTRIES_IN_MESSAGE} in one message and \
                         {MAX_ENTRIES_IN_REQUEST} in one request"
                    );
                    return Err(Error::bad(field.name(), problem).into());
                }
            }
            if let Some(inner) = self.messages.get(field.type_name()) {
                self.count(inner, content, in_request)?;
            }
        }
        Ok(())
    }
}

/// Takes one field off the front. Returns its number, and its content if it has a length.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    if wire_type != WireType::LengthDelimited {
        skip_field(wire_type, number, bytes, DecodeContext::default()).ok()?;
        return Some((number, &[]));
    }
    let length = decode_varint(bytes).ok()?.try_into().ok()?;
    Some((number, bytes.split_off(..length)?))
}
