//! Who shares masks with whom.

use std::collections::{BTreeMap, BTreeSet};

use fl_core::{ClientId, Stream};

/// A Harary graph: the clients stand in a ring in a random order, and each is joined to those nearest.
pub struct Graph {
    ring: Vec<ClientId>,
    places: BTreeMap<ClientId, usize>,
    /// How many on either side.
    reach: usize,
}

impl Graph {
    pub fn new(mut ring: Vec<ClientId>, degree: usize, stream: &mut Stream) -> Self {
        stream.shuffle(&mut ring);
        Self {
            places: ring.iter().copied().zip(0..).collect(),
            reach: degree.div_ceil(2),
            ring,
        }
    }

    /// The neighbours of `client` that are `among` some.
    pub fn neighbours(&self, client: ClientId, among: &BTreeSet<ClientId>) -> BTreeSet<ClientId> {
        let (size, place) = (self.ring.len(), self.places[&client]);
        let around =
            (0..=2 * self.reach).map(|step| self.ring[(place + size - self.reach + step) % size]);
        around
            .filter(|it| *it != client && among.contains(it))
            .collect()
    }

    /// Whether masks join all of `clients`. Otherwise each part's sum would come out by itself.
    pub fn connects(&self, clients: &BTreeSet<ClientId>) -> bool {
        let places =
            Vec::from_iter((0..self.ring.len()).filter(|&it| clients.contains(&self.ring[it])));
        let next = places
            .iter()
            .skip(1)
            .copied()
            .chain(places.first().map(|it| it + self.ring.len()));
        places
            .iter()
            .zip(next)
            .filter(|(place, next)| next - *place > self.reach)
            .count()
            < 2
    }
}
