//! The server's side. It holds one sum, and asks for no share unless that can be unmasked.

use std::collections::{BTreeMap, BTreeSet};

use fl_core::privacy::Parties;
use fl_core::{ClientId, Error, Result};

use crate::graph::Graph;
use crate::messages::{Keys, Neighbours, Revealed, Sealed, Unmask, decode, encode};
use crate::primitives::{Share, agree, apply_mask, combine, public};
use crate::{KEYS, Masking, SHARES, UNMASKING};

type Clients = BTreeSet<ClientId>;

/// Leaves the function with the reason why the sum is abandoned.
macro_rules! unless_abandoned {
    ($check:expr) => {
        if let Err(reason) = $check {
            return Ok(Err(reason));
        }
    };
}

fn malformed<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::failed("its part of the masking is malformed"))
}

pub fn sum(
    masking: &Masking,
    len: usize,
    parties: &mut dyn Parties,
) -> Result<Result<Vec<u32>, String>> {
    let left = |parties: &dyn Parties| Clients::from_iter(parties.clients());
    let degree = masking.degree(left(parties).len());
    let (graph, threshold) = (
        Graph::new(parties.clients(), degree, &mut parties.stream()),
        masking.threshold(degree),
    );
    // Each of `owners` must have that many `holders` of its shares, itself among them.
    let enough = |owners: &Clients, holders: &Clients| {
        let count = |it: &ClientId| {
            graph.neighbours(*it, holders).len() + usize::from(holders.contains(it))
        };
        match owners.iter().map(count).min().unwrap_or(0) {
            fewest if fewest >= threshold => Ok(()),
            fewest => Err(format!(
                "{fewest} of a client and its neighbours are left, and the threshold is {threshold}"
            )),
        }
    };
    unless_abandoned!(enough(&left(parties), &left(parties)));

    let mut keys = BTreeMap::<_, Keys>::new();
    parties.exchange(KEYS, &mut |_| Vec::new(), &mut |id, reply| {
        decode(&reply).map(|it| _ = keys.insert(id, it))
    })?;
    let keyed = left(parties);
    unless_abandoned!(enough(&keyed, &keyed));

    let mut sealed = BTreeMap::<_, Sealed>::new();
    let mut ask = |id| {
        encode(&Neighbours {
            keys: graph
                .neighbours(id, &keyed)
                .into_iter()
                .map(|it| (it, keys[&it]))
                .collect(),
            threshold,
        })
    };
    parties.exchange(SHARES, &mut ask, &mut |id, reply| {
        let own = Some(decode::<Sealed>(&reply)?)
            .filter(|it| it.keys().eq(&graph.neighbours(id, &keyed)));
        malformed(own).map(|it| _ = sealed.insert(id, it))
    })?;
    let sharers = left(parties);
    unless_abandoned!(enough(&sharers, &sharers));

    let mut sum = vec![0u32; len];
    parties.collect(
        &mut |id| encode(&graph.neighbours(id, &sharers)),
        &mut |_, reply| {
            let words = malformed((reply.len() == 4 * len).then(|| reply.as_chunks().0))?;
            (sum.iter_mut().zip(words))
                .for_each(|(sum, it)| *sum = sum.wrapping_add(u32::from_le_bytes(*it)));
            Ok(())
        },
    )?;
    let survivors = left(parties);
    // One that has gone counts only if a survivor has a mask in common with it.
    let owners = Clients::from_iter(
        survivors
            .iter()
            .flat_map(|&it| graph.neighbours(it, &sharers).into_iter().chain([it])),
    );
    unless_abandoned!(enough(&owners, &survivors));
    if !graph.connects(&survivors) {
        return Ok(Err(
            "the clients that are left fall into groups with no mask in common".into(),
        ));
    }
    unless_abandoned!(parties.commit()?);

    let mut shares = BTreeMap::<_, Vec<Share>>::new();
    let mut ask = |id| {
        let sealed = graph
            .neighbours(id, &sharers)
            .into_iter()
            .map(|it| (it, sealed[&it][&id].clone()));
        encode(&Unmask {
            sealed: sealed.collect(),
            survivors: graph.neighbours(id, &survivors),
        })
    };
    parties.exchange(UNMASKING, &mut ask, &mut |id, reply| {
        let (revealed, mut due) = (decode::<Revealed>(&reply)?, graph.neighbours(id, &sharers));
        due.insert(id);
        malformed(revealed.keys().eq(&due).then_some(()))?;
        revealed
            .into_iter()
            .for_each(|(owner, share)| shares.entry(owner).or_default().push(share));
        Ok(())
    })?;
    unless_abandoned!(enough(&owners, &left(parties)));

    for owner in owners {
        let has_survived = survivors.contains(&owner);
        let secret = combine(&shares[&owner][..threshold]);
        let Some(secret) =
            secret.filter(|it| has_survived || public(*it) == keys[&owner].for_masks)
        else {
            return Ok(Err(format!("the shares of {owner} do not fit together")));
        };
        if has_survived {
            apply_mask(&mut sum, secret, false);
            continue;
        }
        for other in graph.neighbours(owner, &survivors) {
            apply_mask(
                &mut sum,
                agree(secret, keys[&other].for_masks)?,
                owner < other,
            );
        }
    }
    Ok(Ok(sum))
}
