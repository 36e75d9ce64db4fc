//! The median's and the trimmed mean's claims.

use fl_core::Params;
use fl_robust::trimmed_mean;
use fl_testing::{Trial, conformance};

fn trial(name: &str) -> Trial {
    let trial = Trial::new(fl_robust::register).register(fl_fedavg::register);
    trial.set(&[&format!("algorithm.name={name}")])
}

fn of(values: &[f32], trim: f64) -> f32 {
    let term = |&value: &f32| Params::from_named(&[("w", &[2], &[value, -value])]);
    let mean = trimmed_mean(&values.iter().map(term).collect::<Vec<_>>(), trim).unwrap();
    assert_eq!(mean.values(0)[0], -mean.values(0)[1]);
    mean.values(0)[0]
}

#[test]
fn each_conforms() {
    conformance(fl_robust::register, "median", &[]);
    conformance(fl_robust::register, "trimmed-mean", &[]);
}

#[test]
fn the_median_gives_what_pytorch_does() {
    (trial("median").tiny().run()).assert_matches(include_str!("median.json"));
}

#[test]
fn the_ends_that_are_dropped_are_rounded_down_and_leave_the_middle() {
    let five = [1e30, 1.0, 9.0, -7.0, 2.0];
    assert_eq!(of(&five, 0.2), 4.0);
    assert_eq!(of(&five, 0.39), 4.0);
    assert_eq!(of(&five, 0.5), 2.0);
    assert_eq!(of(&five[1..], 0.2), 1.25);
    assert_eq!(of(&five[1..], 0.5), 1.5);
    assert_eq!(of(&[3.0], 0.5), 3.0);
    assert_eq!(of(&[[1.0; 71].as_slice(), &[1e9; 29]].concat(), 0.29), 1.0);
}

#[test]
fn it_is_uniform_fedavg_only_when_nothing_is_trimmed() {
    let fedavg = trial("fedavg").set(&["algorithm.weighting=uniform"]).run();
    let trimmed = |trim| trial("trimmed-mean").set(&[trim]).run();
    assert!(trimmed("algorithm.trim=0").distance(&fedavg) < 1e-6);
    assert!(trimmed("algorithm.trim=0.2").distance(&fedavg) > 1e-3);
    assert_eq!(
        trimmed("algorithm.trim=0.4").distance(&trial("median").run()),
        0.0
    );
}

#[test]
fn trimming_half_is_refused() {
    let trial = trial("trimmed-mean").set(&["algorithm.trim=0.5"]);
    trial.assert_refused("below 0.5");
}
