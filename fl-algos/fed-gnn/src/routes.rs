//! Which boundary rows go to which client. The server passes them on through a table.

use std::collections::BTreeMap;

use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::matrix::Matrix;
use crate::messages::Boundary;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Routes {
    /// The table's row for each boundary node.
    rows: BTreeMap<u32, u32>,
    /// Each client's rows, of which so many are its exports.
    clients: BTreeMap<ClientId, (Vec<u32>, usize)>,
}

impl Routes {
    pub fn knows(&self, client: &Member) -> bool {
        self.clients.contains_key(&client.id())
    }

    pub fn learn(&mut self, client: &Member, boundary: Boundary) {
        let mut row = |&node| {
            let next = self.rows.len() as u32;
            *self.rows.entry(node).or_insert(next)
        };
        let rows: Vec<u32> = boundary.node_ids.iter().map(&mut row).collect();
        let exported = boundary.exported.min(rows.len());
        self.clients.entry(client.id()).or_insert((rows, exported));
    }

    /// A table of zeros, which is what the rows of an absent client stay.
    pub fn table(&self, width: usize) -> Matrix {
        Matrix::zeros(self.rows.len(), width)
    }

    pub fn exports(&self, client: &Member) -> &[u32] {
        self.clients
            .get(&client.id())
            .map_or(&[], |(rows, exported)| &rows[..*exported])
    }

    pub fn imports(&self, client: &Member) -> &[u32] {
        self.clients
            .get(&client.id())
            .map_or(&[], |(rows, exported)| &rows[*exported..])
    }
}
