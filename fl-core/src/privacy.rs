//! What `[privacy]` and `[secure_aggregation]` select. The engine applies both, and sees to it that
//! nothing leaves a client by another way.

use crate::local::Releases;
use crate::{ClientId, Params, Result, Stream};

/// Whose presence differential privacy hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// A client's. The server clips each update, and adds noise to their sum.
    Client,
    /// A row's. In each step a client clips its rows' gradients, and adds noise to their sum.
    Row,
}

/// A way to add noise to clipped sums, and to account for it.
pub trait Privacy: Send + Sync {
    /// What it protects.
    fn unit(&self) -> Unit;

    /// Refuses keys that conflict.
    fn check(&self) -> Result<()>;

    /// C, the largest L2 norm of one unit's term.
    fn clip(&self) -> f64;

    /// δ.
    fn delta(&self) -> f64;

    /// The ε that must not be passed, if one was given.
    fn budget(&self) -> Option<f64>;

    /// z: as it was given, or else the least that keeps each of `planned` within the budget.
    fn noise_multiplier(&self, planned: &[Releases]) -> Result<f64>;

    /// `sum` with the noise of this multiplier.
    fn add_noise(&self, sum: &Params, noise_multiplier: f64, stream: &mut Stream) -> Params;

    /// The largest ε of any of `releases`, and never less than the truth. With no noise it is infinite.
    fn epsilon(&self, noise_multiplier: f64, releases: &[Releases]) -> f64;
}

/// A protocol by which a server learns the sum of its clients' vectors modulo 2³², and no one of them.
pub trait SecureAggregation: Send + Sync {
    /// The names of its [exchanges](Parties::exchange), which bytes and seconds are recorded under. The
    /// first begins a sum.
    fn phases(&self) -> &'static [&'static str];

    /// What each value of an update is clamped to, on either side of 0.
    fn range(&self) -> f64;

    /// The fewest clients that it forms a sum of, or why its keys conflict.
    fn least_cohort(&self) -> Result<usize>;

    /// The server's side of one sum of `len` numbers. The inner error says why it was abandoned.
    fn sum(&self, len: usize, parties: &mut dyn Parties) -> Result<Result<Vec<u32>, String>>;

    /// A client's side of one sum.
    fn party(&self, client: ClientId) -> Box<dyn Party>;
}

/// Makes a client's request.
pub type Ask<'a> = &'a mut dyn FnMut(ClientId) -> Vec<u8>;
/// Takes a client's reply.
pub type Take<'a> = &'a mut dyn FnMut(ClientId, Vec<u8>) -> Result<()>;

/// The clients of a secure sum, as its server reaches them. One that does not reply is asked no more.
pub trait Parties {
    /// Those that are left.
    fn clients(&self) -> Vec<ClientId>;

    /// For the server's public choices, which decide whether a sum can be formed and so must repeat.
    fn stream(&self) -> Stream;

    /// Has each [answer](Party::answer) a request.
    fn exchange(&mut self, phase: &'static str, ask: Ask, take: Take) -> Result<()>;

    /// Has each train and [hide](Party::hide) its vector. The request should be short.
    fn collect(&mut self, ask: Ask, take: Take) -> Result<()>;

    /// To be asked before anything is unmasked. It refuses if this round has had a sum of other clients.
    fn commit(&mut self) -> Result<Result<(), String>>;
}

/// One client's secrets during one sum. They are never stored.
pub trait Party: Send {
    /// Answers a request of an exchange.
    fn answer(&mut self, phase: &str, request: &[u8]) -> Result<Vec<u8>>;

    /// What is sent in place of `vector`.
    fn hide(&mut self, request: &[u8], vector: Vec<u32>) -> Result<Vec<u8>>;
}
