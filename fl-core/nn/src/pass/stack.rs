use burn::tensor::{Int, Tensor};

use super::Pass;

/// The clients of a pass that runs several as one batch: client after client, each with as many
/// rows. Its weights have a row for each, or one for all.
pub(crate) struct Stack {
    pub clients: usize,
    pub rows: usize,
    /// The fewest of those that any client has of its own. The rest are copies, which count for nothing.
    pub fewest: usize,
    /// For each row, 0 if it is a copy and otherwise 1; if there are any copies.
    pub present: Option<Tensor<1, Int>>,
    /// The keys of each client's dropout masks, in order of use.
    pub keys: Option<Tensor<2, Int>>,
}

/// Ends the forward pass of a stack whose network does what only a single client's can.
pub(crate) struct Unstackable;

impl Unstackable {
    pub fn raise() -> ! {
        std::panic::resume_unwind(Box::new(Self))
    }
}

impl Pass {
    /// The number of clients among which a layer's input of this many `rows` is divided.
    pub(crate) fn clients(&self, rows: usize) -> usize {
        match &self.stack {
            None => 1,
            Some(stack) if rows.is_multiple_of(stack.clients * stack.rows) => stack.clients,
            Some(_) => Unstackable::raise(),
        }
    }

    /// Of `values` that are spread over the whole batch, the fewest that are one client's own.
    pub(crate) fn fewest(&self, values: usize) -> usize {
        (self.stack.as_ref()).map_or(values, |it| values / (it.clients * it.rows) * it.fewest)
    }

    /// Notes that the network uses what belongs to one client.
    pub(super) fn use_as_one_client(&mut self) {
        self.is_single = true;
        if self.stack.is_some() {
            Unstackable::raise();
        }
    }

    /// The keys of the next dropout mask. A stack has those of its clients on the device instead.
    pub(crate) fn draw_keys(&mut self) -> [u32; 2] {
        self.keys_drawn += 2;
        [(); 2].map(|()| rand::Rng::next_u32(&mut self.stream))
    }
}
