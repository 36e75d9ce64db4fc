//! How a graph model's layers use the edges.

/// Where a node's own row goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OwnRow {
    /// Into the sum, as if by a self-loop.
    Summed,
    /// Before the sum, unscaled, so that a layer's input is twice as wide. The network gives the
    /// layer each row and then as many zeros.
    Beside,
}

/// The rule of a graph model, whose graph layers are the [`Dense`](crate::nn::Dense) in each of
/// `layers.I` and in `heads.0`. The rest of its network runs as written, on each node by itself.
///
/// With d a node's degree and h the rows that the network gives a graph layer, that layer gives node
/// i the dense map of `receiver(dᵢ) · Σⱼ sender(dⱼ) · hⱼ` over its neighbours j, and of its own row.
/// No node needs another's degree, so a client needs only the rows that it is sent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Propagation {
    /// The factor on a node's row as its neighbours get it, by its degree.
    pub sender: fn(usize) -> f32,
    /// The factor on the sum that a node gets, by its degree.
    pub receiver: fn(usize) -> f32,
    /// Where a node's own row goes.
    pub own: OwnRow,
    /// The share that training drops of h, at each graph layer but the first. A network with
    /// [`Dropout`](crate::nn::Dropout) of its own has that instead.
    pub dropout: f64,
}

impl Propagation {
    /// The rule with these parts.
    pub fn new(
        sender: fn(usize) -> f32,
        receiver: fn(usize) -> f32,
        own: OwnRow,
        dropout: f64,
    ) -> Self {
        Self {
            sender,
            receiver,
            own,
            dropout,
        }
    }
}
