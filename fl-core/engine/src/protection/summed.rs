//! Whose updates each of the last rounds has summed.
//!
//! A served round is played again after a crash or a lost quorum, and a client then sends the same
//! update. Two sums that differed by one client would give it away. So before a sum is opened its
//! clients are put on the disk, and the round never opens one of others.

use std::collections::{BTreeMap, BTreeSet};

use fl_core::{Member, Result, Round};

use crate::store::checksummed;
use crate::{Host, RunFolder};

pub(crate) const SUMMED: &str = "summed.json";
/// The older of a run's two checkpoints is at most this many rounds behind.
const REACH: usize = 2;

pub(crate) struct SummedCohorts(RunFolder);

/// What stands for a client in the file, since who was drawn may be secret.
fn tag(host: &Host, round: Round, member: &Member) -> usize {
    host.secret_or_seeded("pledge")
        .index(round.index())
        .index(member.id().index())
        .below(usize::MAX)
}

impl SummedCohorts {
    pub fn of(folder: &RunFolder) -> Self {
        Self(folder.clone())
    }

    fn read(&self) -> Result<BTreeMap<usize, BTreeSet<usize>>> {
        Ok(checksummed::read(&self.0.file(SUMMED))?.unwrap_or_default())
    }

    /// Which clients may be in a sum of `round`.
    pub fn admits(&self, host: &Host, round: Round) -> Result<impl Fn(&Member) -> bool> {
        let pledged = self.read()?.remove(&round.number());
        Ok(move |member: &Member| {
            pledged
                .as_ref()
                .is_none_or(|it| it.contains(&tag(host, round, member)))
        })
    }

    /// Allows the sum of `members` to be opened, or says why not.
    pub fn commit(
        &self,
        host: &Host,
        round: Round,
        members: &[Member],
    ) -> Result<Result<(), String>> {
        let (mut all, tags) = (
            self.read()?,
            BTreeSet::from_iter(members.iter().map(|it| tag(host, round, it))),
        );
        if *all.entry(round.number()).or_insert_with(|| tags.clone()) != tags {
            return Ok(Err(
                "it has had a sum before, and not all of that one's clients are here".into(),
            ));
        }
        all.retain(|number, _| number + REACH >= round.number());
        self.0.write(SUMMED, &checksummed::encode(&all)?).map(Ok)
    }
}
