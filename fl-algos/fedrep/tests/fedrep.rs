//! FedRep's claims. Its known answer is among the CLI's tests.

use fl_core::Part;
use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_fedrep::register, "fedrep", &["algorithm.head_epochs=2"]);
}

#[test]
fn only_the_trunk_is_sent() {
    let run = Trial::new(fl_fedrep::register).run();
    let trunk = run.model().select(|it| it.part() == Part::Trunk).bytes();
    assert!((run.clients.iter()).all(|it| (it.bytes_down, it.bytes_up) == (trunk, trunk)));
    assert!(run.personal_model(0) != run.personal_model(1));
}

#[test]
fn a_client_has_a_head_for_each_task() {
    let trial = Trial::new(fl_fedrep::register);
    let run = trial.set(&["tasks.name=split", "tasks.count=2"]).run();
    let moved = run.personal_model(0) - run.model();
    for task in [0, 1] {
        assert!(moved.select(|it| it.part() == Part::Head(task)).norm() > 0.1);
    }
}

#[test]
fn a_model_that_is_all_head_is_refused() {
    let trial = Trial::new(fl_fedrep::register).set(&["model.hidden=[]"]);
    trial.assert_refused("this model has none");
}
