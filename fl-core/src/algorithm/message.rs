//! What server and clients send each other.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Update;
use crate::{NormStatistics, Params, Score};

/// One piece of a [`Message`], as the engine counts and checks it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// Tensors.
    Params(&'a Params),
    /// A buffer of this many bytes.
    Buffer(usize),
    /// Numbers that must be finite. They are counted by their `Buffer`, if they are in one.
    Floats(&'a [f32]),
    /// A number that must be finite, and is not counted.
    Number(f64),
}

/// Takes each piece of a message, with its kind.
pub type Visitor<'a> = dyn FnMut(&'static str, Payload) + 'a;

/// A request or a reply. Declare your own with [`message!`](crate::message).
///
/// The engine counts tensors and lists, as elements times element size. Single numbers, such as a
/// step count, are not payload.
///
/// ```
/// use fl_core::{Message, Payload};
///
/// fl_core::message! {
///     /// The largest entries of a vector.
///     pub struct Sparse {
///         /// Where they are.
///         indices: Vec<u32>,
///         /// How many there were in all.
///         length: usize,
///     }
/// }
///
/// let mut counted = Vec::new();
/// Sparse { indices: vec![3, 5], length: 9 }.visit("reply", &mut |kind, payload| {
///     if let Payload::Buffer(bytes) = payload {
///         counted.push((kind, bytes));
///     }
/// });
/// assert_eq!(counted, [("indices", 8)]);
/// ```
pub trait Message: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {
    /// Shows each piece to `visitor`. `kind` is the name of the field that holds `self`.
    fn visit(&self, kind: &'static str, visitor: &mut Visitor);

    /// Shows each [`Update`] to `visitor`, which may compress or expand it.
    fn updates(&mut self, _visitor: &mut dyn FnMut(&mut Update)) {}

    /// Whether one of this type may hold an [`Update`] within `depth` fields of fields, which bounds the search
    /// in a type that holds itself.
    #[doc(hidden)]
    fn may_hold_updates(_depth: usize) -> bool {
        true
    }

    /// Visits a list. Numbers override this, since a list of them is a buffer.
    #[doc(hidden)]
    fn visit_all(items: &[Self], kind: &'static str, visitor: &mut Visitor) {
        items.iter().for_each(|item| item.visit(kind, visitor));
    }
}

/// Declares a struct that is a [`Message`]. Its bytes are reported under its fields' names, so
/// name them for what they carry: `model`, `control_variate`, `importance`, `statistics`.
#[macro_export]
macro_rules! message {
    ($(
        $(#[$attribute:meta])*
        $vis:vis struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)? }
    )+) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, $crate::serde::Serialize, $crate::serde::Deserialize)]
        #[serde(crate = "::fl_core::serde")]
        $vis struct $name { $($(#[$doc])* pub $field: $type),* }

        #[allow(unused_variables)]
        impl $crate::Message for $name {
            fn visit(&self, _: &'static str, visitor: &mut $crate::Visitor) {
                $($crate::Message::visit(&self.$field, stringify!($field), visitor);)*
            }

            fn updates(&mut self, visitor: &mut dyn FnMut(&mut $crate::Update)) {
                $($crate::Message::updates(&mut self.$field, visitor);)*
            }

            fn may_hold_updates(depth: usize) -> bool {
                depth == 0 $(|| <$type as $crate::Message>::may_hold_updates(depth - 1))*
            }
        }
    )+};
}

macro_rules! holds_no_updates {
    () => {
        fn may_hold_updates(_: usize) -> bool {
            false
        }
    };
}

impl Message for Params {
    holds_no_updates!();

    fn visit(&self, kind: &'static str, visitor: &mut Visitor) {
        visitor(kind, Payload::Params(self));
    }
}

impl Message for NormStatistics {
    holds_no_updates!();

    fn visit(&self, kind: &'static str, visitor: &mut Visitor) {
        self.sums().visit(kind, visitor);
    }
}

impl Message for Score {
    holds_no_updates!();

    fn visit(&self, kind: &'static str, visitor: &mut Visitor) {
        visitor(kind, Payload::Number(self.loss_sum));
    }
}

impl Message for () {
    holds_no_updates!();

    fn visit(&self, _: &'static str, _: &mut Visitor) {}
}

impl<M: Message> Message for Option<M> {
    fn visit(&self, kind: &'static str, visitor: &mut Visitor) {
        self.iter().for_each(|item| item.visit(kind, visitor));
    }

    fn updates(&mut self, visitor: &mut dyn FnMut(&mut Update)) {
        self.iter_mut().for_each(|item| item.updates(visitor));
    }

    fn may_hold_updates(depth: usize) -> bool {
        M::may_hold_updates(depth)
    }
}

impl<M: Message> Message for Vec<M> {
    fn visit(&self, kind: &'static str, visitor: &mut Visitor) {
        M::visit_all(self, kind, visitor);
    }

    fn updates(&mut self, visitor: &mut dyn FnMut(&mut Update)) {
        self.iter_mut().for_each(|item| item.updates(visitor));
    }

    fn may_hold_updates(depth: usize) -> bool {
        M::may_hold_updates(depth)
    }
}

impl Message for f32 {
    holds_no_updates!();

    fn visit(&self, kind: &'static str, visitor: &mut Visitor) {
        visitor(kind, Payload::Number(f64::from(*self)));
    }

    fn visit_all(items: &[Self], kind: &'static str, visitor: &mut Visitor) {
        visitor(kind, Payload::Buffer(size_of_val(items)));
        visitor(kind, Payload::Floats(items));
    }
}

impl Message for f64 {
    holds_no_updates!();

    fn visit(&self, kind: &'static str, visitor: &mut Visitor) {
        visitor(kind, Payload::Number(*self));
    }

    fn visit_all(items: &[Self], kind: &'static str, visitor: &mut Visitor) {
        visitor(kind, Payload::Buffer(size_of_val(items)));
        items.iter().for_each(|item| item.visit(kind, visitor));
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Message for $type {
            holds_no_updates!();

            fn visit(&self, _: &'static str, _: &mut Visitor) {}

            fn visit_all(items: &[Self], kind: &'static str, visitor: &mut Visitor) {
                visitor(kind, Payload::Buffer(size_of_val(items)));
            }
        }
    )*};
}

integers!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64);
