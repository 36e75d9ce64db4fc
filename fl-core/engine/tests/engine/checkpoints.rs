//! What a checkpoint stores, and how it is read.

use std::collections::BTreeSet;

use fl_core::{ClientId, Stream};

use crate::{cohort, fedavg};

#[test]
fn a_checkpoint_adds_only_the_states_that_changed_and_none_for_stateless_clients() {
    let keys = [
        "selection.name=uniform",
        "selection.per_round=2",
        "checkpoint.every_s=0",
        "rounds=9",
    ];
    assert!(
        !fedavg()
            .set(&keys)
            .run()
            .path()
            .join("checkpoint/clients")
            .exists()
    );

    let run = fedavg().set(&["algorithm.name=scaffold"]).set(&keys).run();
    let before: BTreeSet<_> = (1..9).flat_map(|round| cohort(&run, round)).collect();
    let files = std::fs::read_dir(run.path().join("checkpoint/clients")).unwrap();
    assert_eq!(files.count(), before.len() + 2);
}

#[test]
fn states_that_outgrow_memory_go_to_disk_and_give_the_same_bytes() {
    // 64 states of 2.4 MB are past the 128 MiB that stay in memory.
    let keys = [
        "partition.name=iid",
        "partition.clients=64",
        "model.hidden=[8000]",
        "eval.every=9",
    ];
    let trial = fedavg().set(&["algorithm.name=scaffold"]).set(&keys);
    let run = trial.run();
    run.assert_same(&trial.interrupted_after(&[1]).run(), "states on disk");
    let files = std::fs::read_dir(run.path().join("checkpoint/clients")).unwrap();
    assert_eq!(files.count(), 64);
}

#[test]
fn a_checkpoint_cut_off_or_changed_anywhere_is_never_used() {
    let run = fedavg().set(&["algorithm.name=scaffold"]).run();
    let path = run.path().join("checkpoint/round-000000000003.ckpt");
    let (whole, mut stream) = (std::fs::read(&path).unwrap(), Stream::new(0));
    let usable = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        run.saved.personal_model(ClientId::new(0)).is_ok()
    };
    // Every fourth byte of the header, which holds the lengths, and places beyond it.
    for place in (0..64)
        .step_by(4)
        .chain((0..16).map(|_| stream.below(whole.len())))
    {
        let mut changed = whole.clone();
        changed[place] ^= 0xff;
        assert!(!usable(&changed) && !usable(&whole[..place]), "{place}");
    }
    assert!(usable(&whole));
}

#[cfg(fl_libtorch)]
#[test]
fn states_that_outgrow_the_device_leave_it_and_give_the_same_bytes() {
    // 64 states of 2.4 MB are past the 128 MiB that stay on the CPU as a device.
    let keys = [
        "partition.name=iid",
        "partition.clients=64",
        "model.hidden=[8000]",
        "eval.every=9",
    ];
    let trial = fedavg()
        .set(&["algorithm.name=scaffold", "rounds=2"])
        .set(&keys);
    let trial = trial.on(fl_core::Device::composed());
    let run = trial.run();
    let copies = run.rounds[1].copies_from_device.unwrap();
    assert!((8..128).contains(&copies), "{copies}");
    run.assert_same(&trial.encoded().run(), "a state is the same wherever it is");
}
