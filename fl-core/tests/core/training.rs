use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fl_core::nn::Dense;
use fl_core::{Device, ErrorKind, Model, Params, Part, Stream};

use crate::networks::{Net, assert_near, config, local, model, model_on, rows};

fn hidden() -> (Model, Params) {
    let model = model(|_| Net {
        twice: Some(Dense::new(2, 2)),
        ..Net::default()
    });
    let x = model.init(&Stream::new(0));
    (model, x)
}

/// Where two steps take weights of 1 when all six of their gradients are 2.
#[track_caller]
fn assert_two_steps_reach(keys: &str, expected: f32) {
    for device in [Device::default(), Device::composed()] {
        let model = model_on(&device, 2, |_| Net::default()).unwrap();
        let x = Params::zeros(model.layout()) + 1.0;
        let mut client = local(&model, &format!("steps = 2; {keys}"), &rows(3));
        let y = client
            .train(&x)
            .gradient(|g, _| *g = g.full_like(2.0))
            .run()
            .unwrap()
            .model;
        assert_near(&y, "heads.0.weight", &[expected; 4]);
        assert_near(&y, "heads.1.weight", &[1.0; 4]);
    }
}

#[test]
fn momentum_has_no_dampening_and_takes_the_weight_decay() {
    assert_two_steps_reach("momentum = 0.9", 1.0 - 0.2 - 0.38);
    assert_two_steps_reach("momentum = 0.5; weight_decay = 1", 0.7 - 0.1 * (1.5 + 2.7));
}

#[test]
fn clipping_takes_the_norm_over_all_parameters_together() {
    assert_two_steps_reach("clip_norm = 1", 1.0 - 0.2 / 6_f32.sqrt());
    assert_two_steps_reach("clip_norm = 5", 0.6);
}

#[test]
fn adam_steps_by_the_rate_and_adamw_decays_apart_from_it() {
    assert_two_steps_reach("optimizer = 'adam'", 0.8);
    assert_two_steps_reach("optimizer = 'adamw'; weight_decay = 1", 0.8 * 0.9 - 0.1);
}

#[test]
fn steps_count_short_batches_and_tiny_clients_work() {
    let (model, x) = hidden();
    for (keys, count, steps, samples) in [
        ("epochs = 2; batch_size = 4", 9, 6, 18),
        ("steps = 4; batch_size = 4", 9, 4, 13),
        ("batch_size = 'full'", 9, 1, 9),
        ("", 1, 1, 1),
        ("steps = 4", 0, 0, 0),
    ] {
        let mut client = local(&model, keys, &rows(count));
        let trained = client.train(&x).run().unwrap();
        assert_eq!(
            (trained.steps, client.meter().samples),
            (steps, samples),
            "{keys}"
        );
        assert_eq!(
            client.meter().work,
            3 * samples as u64 * model.work(model.layout())
        );
        assert_eq!(trained.model == x, count == 0);
    }
}

#[test]
fn hooks_that_change_nothing_give_the_model_of_plain_training() {
    let model = model(|_| Net::default());
    let x = model.init(&Stream::new(0));
    let client = || local(&model, "batch_size = 2; weight_decay = 0.1", &rows(5));
    let (plain, shift) = (client().train(&x).run().unwrap().model, x.full_like(0.01));
    let mut other = client();
    let hooked = other
        .train(&x)
        .logits(|z| z)
        .loss(|f| Ok(f.loss.clone()))
        .gradient(|_, _| {})
        .after_step(|_| {});
    assert_eq!(hooked.run().unwrap().model, plain);

    let trainable = other.trainable(&shift);
    let stepwise = client()
        .train(&x)
        .gradient(|_, _| {})
        .after_step(|y| *y += &trainable)
        .run()
        .unwrap()
        .model;
    assert_eq!(
        client().train(&x).shift(&shift).run().unwrap().model,
        stepwise
    );
}

#[test]
fn a_loss_on_features_trains_the_trunk_and_not_the_frozen_model() {
    let (model, x) = hidden();
    let (target, mut distances) = (x.zeros_like(), Vec::new());
    let mut client = local(&model, "epochs = 20", &rows(4));
    let training = client.train(&x).unmetered().loss(|forward| {
        let frozen = forward.features_of(&target)?;
        assert!(!frozen.is_autodiff());
        let distance = (forward.features.clone() - frozen).square().mean();
        distances.push(distance.clone().into_scalar::<f32>());
        Ok(distance)
    });
    let y = training.run().unwrap().model;
    assert!(distances[19] < distances[0] / 10.0);
    assert_eq!(y.get("heads.0.weight"), x.get("heads.0.weight"));
    assert_eq!((client.meter().steps, client.meter().loss_count), (20, 0));
}

#[test]
fn only_the_chosen_tensors_move() {
    let (model, x) = hidden();
    for part in [Part::Trunk, Part::Head(0)] {
        let mut client = local(&model, "weight_decay = 0.1", &rows(4));
        let moved = client
            .train(&x)
            .only(|entry| entry.part() == part)
            .run()
            .unwrap()
            .model
            - &x;
        assert!(moved.norm() > 0.0);
        assert_eq!(moved.select(|entry| entry.part() != part).norm(), 0.0);
    }
}

#[test]
fn the_gradient_over_all_rows_does_not_depend_on_the_batches() {
    let (model, x) = hidden();
    let whole = local(&model, "batch_size = 'full'", &rows(7))
        .gradient_sum(&x)
        .unwrap();
    assert!(
        (local(&model, "batch_size = 3", &rows(7))
            .gradient(&x)
            .unwrap()
            - &whole)
            .norm()
            < 1e-6
    );
    let of_logits =
        local(&model, "batch_size = 3", &rows(7)).gradient_sum_of(&x, 1, |logits, _| logits.sum());
    assert_near(&of_logits.unwrap(), "heads.1.bias", &[7.0, 7.0]);
}

#[test]
fn a_loss_that_is_not_finite_is_divergence_and_a_stop_is_an_interruption() {
    for device in [Device::default(), Device::composed()] {
        let model = model_on(&device, 2, |_| Net::default()).unwrap();
        let x = model.init(&Stream::new(0));
        let error = local(&model, "", &rows(4))
            .train(&(&x * f64::NAN))
            .run()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Diverged);
        let mut stopped = local(&model, "", &rows(4)).stop_when(Arc::new(AtomicBool::new(true)));
        assert_eq!(
            stopped.train(&x).run().unwrap_err().kind(),
            ErrorKind::Interrupted
        );
    }
}

#[test]
fn schedules_go_by_round() {
    let step = config("lr = 1; schedule = { name = 'step', at = [2, 3], factor = 0.5 }").unwrap();
    assert_eq!(
        [0, 1, 2, 3].map(|index| step.lr_at(index, 4)),
        [1.0, 1.0, 0.5, 0.25]
    );
    let cosine = config("lr = 1; schedule = 'cosine'").unwrap();
    assert_eq!([0, 2].map(|index| cosine.lr_at(index, 4)), [1.0, 0.5]);
    assert!(cosine.depends_on_rounds() && !step.depends_on_rounds());
}

#[test]
fn keys_that_conflict_or_mean_nothing_are_refused() {
    for (keys, cause) in [
        ("epochs = 2; steps = 3", "only one"),
        ("optimizer = 'adam'; momentum = 0.9", "is for sgd"),
        ("batch_size = 0", "at least 1"),
        ("batch_size = 'all'", "\"full\""),
        (
            "schedule = { name = 'step', at = [1], gamma = 0.1 }",
            "\"gamma\"",
        ),
        ("schedule = { name = 'step' }", "at = "),
    ] {
        let message = config(keys).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn factors_scale_the_whole_step_of_every_optimiser() {
    for (keys, step) in [
        ("", 0.2),
        ("momentum = 0.9", 0.2),
        ("weight_decay = 1", 0.3),
        ("clip_norm = 1", 0.1 / 6_f32.sqrt()),
        ("optimizer = 'adam'", 0.1),
        ("optimizer = 'adamw'; weight_decay = 1", 0.2),
    ] {
        for device in [Device::default(), Device::composed()] {
            let model = model_on(&device, 2, |_| Net::default()).unwrap();
            let x = Params::zeros(model.layout()) + 1.0;
            let factors = [0.0, 0.25, 0.5, 1.0];
            let mut client = local(&model, &format!("steps = 1; {keys}"), &rows(3));
            let training = client.train(&x).gradient(|g, _| *g = g.full_like(2.0));
            let named = Params::from_named(&[("heads.0.weight", &[2, 2], &factors)]);
            let y = training.step_factors(&named).run().unwrap().model;
            assert_near(&y, "heads.0.weight", &factors.map(|it| 1.0 - it * step));
            assert_near(&y, "heads.0.bias", &[1.0 - step; 2]);
        }
    }
}

#[test]
fn under_plain_sgd_factors_on_the_step_are_those_on_the_gradient_bit_for_bit() {
    let (model, x) = hidden();
    let factors = x.parameters().map(f32::abs);
    let client = || local(&model, "epochs = 3; batch_size = 2", &rows(5));
    let on_step = client().train(&x).step_factors(&factors).run().unwrap();
    let on_gradient = client()
        .train(&x)
        .gradient(|g, _| *g *= &factors)
        .run()
        .unwrap();
    assert_eq!(on_step.model, on_gradient.model);
    assert_ne!(on_step.model, client().train(&x).run().unwrap().model);
}
