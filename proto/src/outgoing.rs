//! A reply that may have been encoded ahead, so that a change is encoded once however many receive it.

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

/// What a server sends where the protocol says `M`.
#[derive(Clone, Debug)]
pub enum Outgoing<M> {
    /// A message that is encoded as it is sent.
    Message(M),
    /// An `M` that is already encoded. Cloning it copies nothing.
    Encoded(Bytes),
}

impl<M: Message> Outgoing<M> {
    /// Encodes `message` now, to be sent many times.
    pub fn shared(message: &M) -> Self {
        Self::Encoded(message.encode_to_vec().into())
    }
}

impl<M> From<M> for Outgoing<M> {
    fn from(message: M) -> Self {
        Self::Message(message)
    }
}

impl<M: Message> Message for Outgoing<M> {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        match self {
            Self::Message(message) => message.encode_raw(buf),
            Self::Encoded(bytes) => buf.put_slice(bytes),
        }
    }

    fn encoded_len(&self) -> usize {
        match self {
            Self::Message(message) => message.encoded_len(),
            Self::Encoded(bytes) => bytes.len(),
        }
    }

    fn merge_field(&mut self, _: u32, _: WireType, _: &mut impl Buf, _: DecodeContext) -> Result<(), DecodeError> {
        unreachable!("decoding starts from `Default`, which `Outgoing` does not implement")
    }

    fn clear(&mut self) {
        *self = Self::Encoded(Bytes::new());
    }
}
