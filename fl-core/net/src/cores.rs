//! Dividing cores among the MPI ranks of one machine.

/// The most cores that Linux can have.
const MAX_CORES: usize = 8192;

/// For each core, 1 if this process may run on it. Where the system does not say, that is all.
pub fn affinity() -> Vec<u32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = (status.lines()).find_map(|line| line.strip_prefix("Cpus_allowed:"));
    mask.map_or_else(|| vec![1; MAX_CORES], parse_mask)
}

/// From hexadecimal, in which core 0 comes last.
fn parse_mask(mask: &str) -> Vec<u32> {
    let digits = mask.chars().rev().filter_map(|digit| digit.to_digit(16));
    let bits = digits.flat_map(|digit| (0..4).map(move |bit| (digit >> bit) & 1));
    bits.chain(std::iter::repeat(0)).take(MAX_CORES).collect()
}

/// The fraction of its `own` cores that falls to a rank, when each core is divided evenly among the
/// `ranks` that may run on it.
pub fn fraction(own: &[u32], ranks: &[u32]) -> f64 {
    let sharing = own.iter().zip(ranks).filter(|(own, _)| **own == 1);
    let parts = Vec::from_iter(sharing.map(|(_, &ranks)| 1.0 / f64::from(ranks)));
    parts.iter().sum::<f64>() / parts.len().max(1) as f64
}

/// That `fraction` of the `usable` cores, rounded down, and at least one.
pub fn share(usable: usize, fraction: f64) -> usize {
    // Six thirds must be 2, whatever the rounding.
    ((usable as f64 * fraction + 1e-6) as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The workers of ranks with these masks.
    fn workers(masks: &[&str]) -> Vec<usize> {
        let masks = Vec::from_iter(masks.iter().map(|mask| parse_mask(mask)));
        let ranks = (0..MAX_CORES).map(|core| masks.iter().map(|mask| mask[core]).sum());
        let ranks: Vec<u32> = ranks.collect();
        let usable = |mask: &[u32]| mask.iter().sum::<u32>() as usize;
        let each = masks
            .iter()
            .map(|it| share(usable(it), fraction(it, &ranks)));
        each.collect()
    }

    #[test]
    fn a_rank_that_is_alone_keeps_all_its_cores() {
        let (own, usable) = (affinity(), std::thread::available_parallelism().unwrap());
        assert!(own.iter().sum::<u32>() as usize >= usable.get());
        assert_eq!(share(usable.get(), fraction(&own, &own)), usable.get());
    }

    #[test]
    fn a_core_is_divided_among_the_ranks_that_may_run_on_it() {
        assert_eq!(workers(&["\t00000000,000000ff"; 4]), [2; 4], "one job's");
        assert_eq!(workers(&["3f"; 3]), [2; 3]);
        assert_eq!(workers(&["0f", "f0", "1,00000000"]), [4, 4, 1], "bound");
        assert_eq!(workers(&["00ff", "00ff", "ff00"]), [4, 4, 8], "by socket");
        assert_eq!(workers(&["0f", "ff"]), [2, 6], "overlapping");
        assert_eq!(workers(&["3"; 3]), [1; 3], "more ranks than cores");
    }
}
