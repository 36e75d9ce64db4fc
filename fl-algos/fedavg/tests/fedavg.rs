//! FedAvg's claims. Its known answers are among the CLI's tests.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_fedavg::register, "fedavg", &[]);
}

#[test]
fn full_batch_steps_on_any_split_are_gradient_descent_on_all_the_data() {
    let split = Trial::new(fl_fedavg::register).set(&["local.batch_size=full"]);
    let whole = split.set(&["partition.clients=1"]).run();
    assert!(split.run().distance(&whole) < 1e-6);
    assert!(
        split
            .set(&["algorithm.weighting=uniform"])
            .run()
            .distance(&whole)
            > 1e-4
    );
}
