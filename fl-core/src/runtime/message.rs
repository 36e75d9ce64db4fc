//! A message of any type, and the encoding of messages.

use std::any::{Any, type_name};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Message, Params, Payload, Result, Update, Visitor};

/// The bytes that a value is sent as.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    postcard::to_stdvec(value)
        .map_err(|cause| Error::failed(format!("cannot encode {}: {cause}", type_name::<T>())))
}

/// The value that all of `bytes` [`encode`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let cause = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok((_, rest)) => format!("{} bytes are left over", rest.len()),
        Err(cause) => cause.to_string(),
    };
    let name = type_name::<T>();
    Err(Error::failed(format!("cannot decode {name}: {cause}")))
}

trait AnyMessage: Any + Send + Sync {
    fn visit_any(&self, visitor: &mut Visitor);
    fn updates_any(&mut self, visitor: &mut dyn FnMut(&mut Update));
    fn encode(&self) -> Result<Vec<u8>>;
    fn duplicate(&self) -> ErasedMessage;
}

impl<M: Message> AnyMessage for M {
    fn visit_any(&self, visitor: &mut Visitor) {
        self.visit("model", visitor);
    }

    fn updates_any(&mut self, visitor: &mut dyn FnMut(&mut Update)) {
        self.updates(visitor);
    }

    fn encode(&self) -> Result<Vec<u8>> {
        encode(self)
    }

    fn duplicate(&self) -> ErasedMessage {
        ErasedMessage::new(self.clone())
    }
}

/// A [`Message`] of any type. In one process it is moved, never encoded.
pub struct ErasedMessage(Box<dyn AnyMessage>);

impl ErasedMessage {
    /// Wraps a message.
    pub fn new(message: impl Message) -> Self {
        Self(Box::new(message))
    }

    /// Unwraps the message.
    pub fn open<M: Message>(self) -> Result<M> {
        let message = (self.0 as Box<dyn Any>).downcast::<M>();
        let wrong = |_| Error::failed(format!("expected a {}", type_name::<M>()));
        message.map(|message| *message).map_err(wrong)
    }

    /// The message's bytes, for a transport.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.0.encode()
    }

    /// Shows each piece to `visitor`. Tensors that are in no field are of the kind `model`.
    pub fn visit(&self, visitor: &mut Visitor) {
        self.0.visit_any(visitor);
    }

    /// Applies `change` to each [`Update`], up to the first error.
    pub fn updates(&mut self, mut change: impl FnMut(&mut Update) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        self.0.updates_any(&mut |update| {
            if result.is_ok() {
                result = change(update);
            }
        });
        result
    }

    /// The kind and payload bytes of each piece that has any.
    pub fn sizes(&self) -> Vec<(&'static str, u64)> {
        let mut sizes = Vec::new();
        self.visit(&mut |kind, payload| match payload {
            Payload::Params(params) => sizes.push((kind, params.bytes())),
            Payload::Buffer(bytes) => sizes.push((kind, bytes as u64)),
            Payload::Floats(_) | Payload::Number(_) => {}
        });
        sizes.retain(|(_, bytes)| *bytes > 0);
        sizes
    }

    /// Gives [`Error::diverged`] if any number in it is not finite.
    pub fn check_finite(&self) -> Result<()> {
        let (mut on_device, mut fault) = (Vec::new(), None);
        self.visit(&mut |kind, payload| {
            let finite = match payload {
                Payload::Params(params) if params.is_on_device() => {
                    return on_device.push((kind, params.clone()));
                }
                Payload::Params(params) => params.is_finite(),
                Payload::Floats(values) => values.iter().all(|value| value.is_finite()),
                Payload::Number(value) => value.is_finite(),
                Payload::Buffer(_) => true,
            };
            fault = fault.or((!finite).then_some(kind));
        });
        let (kinds, tensors): (Vec<_>, Vec<_>) = on_device.into_iter().unzip();
        if !Params::are_finite(&tensors) {
            fault = tensors
                .iter()
                .position(|it| !it.is_finite())
                .map(|it| kinds[it]);
        }
        fault.map_or(Ok(()), |kind| {
            let cause = format!("the {} in its reply is not finite", kind.replace('_', " "));
            Err(Error::diverged(cause))
        })
    }
}

impl Clone for ErasedMessage {
    fn clone(&self) -> Self {
        self.0.duplicate()
    }
}
