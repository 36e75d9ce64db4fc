//! The parts of the training loop, one by one, on both executors.

use fl_core::data::{InMemory, Rows};
use fl_core::local::Training;
use fl_core::nn::{Dense, Dropout, Norm, NormKind, cross_entropy};
use fl_core::{Device, Error, ErrorKind, Local, Model, OptimizerState, Params, Stream};

use crate::networks::{Net, assert_near, config, local, model_on, rows};

/// A model with running statistics on each executor, and its starting weights.
fn models() -> impl Iterator<Item = (Model, Params)> {
    [Device::default(), Device::composed()]
        .into_iter()
        .map(|device| {
            let net = |_: &_| Net {
                norm: Some(Norm::new(2, NormKind::Batch)),
                twice: Some(Dense::new(2, 2)),
                ..Net::default()
            };
            let model = model_on(&device, 2, net).unwrap();
            let x = model.init(&Stream::new(0));
            (model, x)
        })
}

const OPTIMIZERS: [&str; 4] = [
    "optimizer = 'sgd'",
    "momentum = 0.9; weight_decay = 0.1",
    "clip_norm = 0.1",
    "optimizer = 'adamw'; weight_decay = 0.1",
];

fn client(model: &Model, keys: &str) -> Local {
    local(model, &format!("batch_size = 3; {keys}"), &rows(8))
}

#[track_caller]
fn assert_close(found: &Params, expected: &Params) {
    assert_eq!(found.layout(), expected.layout());
    assert!(
        (found - expected).norm() < 1e-5,
        "{found:?} is not {expected:?}"
    );
}

#[test]
fn a_loop_or_a_step_made_of_the_pieces_trains_as_the_usual_one() {
    for (model, x) in models() {
        for keys in OPTIMIZERS.map(|keys| format!("epochs = 2; {keys}")) {
            let [mut usual, mut stepped, mut looped] = [(); 3].map(|()| client(&model, &keys));
            let expected = usual.train(&x).run().unwrap();
            assert_ne!(expected.model.statistics(), x.statistics());

            let training = stepped
                .train(&x)
                .step(|step| step.gradient().and_then(|g| step.apply(&g)));
            assert_close(&training.run().unwrap().model, &expected.model);

            let (mut y, mut optimizer) = (x.clone(), looped.optimizer());
            for batch in looped.batches() {
                let found = looped.batch_gradient(&y, &batch).unwrap();
                optimizer.step(&mut y, &found.gradient).unwrap();
                y.assign(&found.statistics);
                looped.log_step(&batch, found.loss);
            }
            assert_close(&y, &expected.model);
            for meter in [stepped.meter(), looped.meter()] {
                assert_eq!(
                    (meter.steps, meter.samples, meter.work),
                    (6, 16, usual.meter().work)
                );
                assert!((meter.loss_sum / meter.loss_count as f64 - expected.loss).abs() < 1e-5);
            }
        }
    }
}

#[test]
fn a_gradient_at_other_weights_leaves_no_trace() {
    for (model, x) in models() {
        let (other, keys) = (&x * 0.5, "steps = 1; shuffle = false");
        let mut alone = client(&model, keys);
        let batch = alone.batches().next().unwrap();
        let expected = alone.batch_gradient(&other, &batch).unwrap().gradient;
        let mut looking = client(&model, keys);
        let training = looking.train(&x).step(|step| {
            assert_close(&step.gradient_at(&other)?, &expected);
            step.gradient().and_then(|g| step.apply(&g))
        });
        let (found, usual) = (
            training.run().unwrap(),
            client(&model, keys).train(&x).run().unwrap(),
        );
        assert_close(&found.model, &usual.model);
        assert_eq!((found.steps, found.loss), (1, usual.loss));
    }
}

#[test]
fn an_optimiser_that_is_kept_goes_on_where_it_stopped() {
    for (model, x) in models() {
        for keys in OPTIMIZERS {
            let mut local = client(&model, &format!("shuffle = false; {keys}"));
            let whole = local.train(&x).epochs(2).run().unwrap();
            let half = local.train(&x).run().unwrap();
            let stored = fl_core::state::encode(&half.optimizer).unwrap();
            let kept: OptimizerState = fl_core::state::decode(&stored).unwrap();
            let rest = local.train(&half.model).optimizer(kept).run().unwrap();
            assert_eq!(
                (rest.model, rest.optimizer.steps),
                (whole.model, 6),
                "{keys}"
            );
        }
    }
}

#[test]
fn an_optimiser_refuses_other_tensors_than_it_had() {
    let mut y = Params::from_named(&[("a", &[1], &[1.0]), ("b", &[1], &[1.0])]);
    let mut optimizer = OptimizerState::new(&config("momentum = 0.5").unwrap(), 0.1);
    let [a, b] = ["a", "b"].map(|name| y.select(|entry| entry.name() == name));
    (0..2).for_each(|_| optimizer.step(&mut y, &a).unwrap());
    assert!(optimizer.step(&mut y, &b).is_err());
    assert_near(&y, "a", &[1.0 - 0.1 - 0.15]);
    assert_near(&y, "b", &[1.0]);
}

#[test]
fn an_objective_takes_the_place_of_the_cross_entropy() {
    for (model, x) in models() {
        let mut doubled = client(&model, "lr = 0.05");
        let training = doubled
            .train(&x)
            .objective(|it, batch| Ok(cross_entropy(it.logits.clone(), batch) * 2.0));
        let (found, usual) = (
            training.run().unwrap(),
            client(&model, "lr = 0.1").train(&x).run().unwrap(),
        );
        assert_close(&found.model, &usual.model);
        assert!((found.loss - 2.0 * usual.loss).abs() < 1e-5);

        let training = doubled
            .train(&x)
            .objective(|it, _| Ok(it.features.clone().square().mean()));
        let y = training.run().unwrap().model;
        assert_eq!(y.get("heads.0.weight"), x.get("heads.0.weight"));
        assert_ne!(y.get("twice.weight"), x.get("twice.weight"));
    }
}

#[test]
fn hooks_see_the_batch_and_can_fail() {
    for (model, x) in models() {
        let (mut local, mut seen) = (client(&model, ""), Vec::new());
        let training = local.train(&x).try_after_step(|_, batch| {
            let classes = batch.positions().iter().map(|&row| row as u32 % 2);
            assert_eq!(batch.labels(), Vec::from_iter(classes));
            seen.extend_from_slice(batch.positions());
            Ok(())
        });
        training.run().unwrap();
        assert!(!seen.is_sorted());
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..8));

        let no = || Error::failed("on purpose");
        let errors = [
            local.train(&x).try_logits(|_, _| Err(no())).run(),
            local.train(&x).objective(|_, _| Err(no())).run(),
            local.train(&x).try_gradient(|_, _, _| Err(no())).run(),
            local.train(&x).try_after_step(|_, _| Err(no())).run(),
            local.train(&x).step(|_| Err(no())).run(),
        ];
        assert_eq!(
            errors.map(|it| it.unwrap_err().to_string()),
            ["on purpose"; 5]
        );
    }
}

#[test]
fn features_are_what_the_head_is_given() {
    for device in [Device::default(), Device::composed()] {
        let model = model_on(&device, 2, |_| Net::default()).unwrap();
        let features = model
            .features(&model.init(&Stream::new(0)), &rows(3), 0)
            .unwrap();
        assert_eq!(features, [[0.0, 1.0], [1.0, 0.0], [2.0, -1.0]]);
    }
}

#[test]
fn all_passes_of_a_step_share_their_dropout_and_later_training_is_unmoved() {
    for device in [Device::default(), Device::composed()] {
        let net = |_: &_| Net {
            dropout: Some(Dropout::new(0.5)),
            ..Net::default()
        };
        let model = model_on(&device, 2, net).unwrap();
        let x = model.init(&Stream::new(0));
        let [mut usual, mut looking] = [(); 2].map(|()| client(&model, "epochs = 2"));
        let training = looking
            .train(&x)
            .step(|step| step.gradient_at(&step.model()).and_then(|g| step.apply(&g)));
        assert_close(
            &training.run().unwrap().model,
            &usual.train(&x).run().unwrap().model,
        );
        assert_eq!(
            looking.train(&x).run().unwrap().model,
            usual.train(&x).run().unwrap().model
        );
    }
}

#[test]
fn what_does_not_fit_a_step_is_an_error() {
    for (model, x) in models() {
        let mut local = client(&model, "momentum = 0.5");
        let narrow = Params::from_named(&[("norm.weight", &[1], &[1.0])]);
        let training = local
            .train(&x)
            .step(|step| step.gradient_at(&narrow).map(drop));
        assert!(
            training
                .run()
                .unwrap_err()
                .to_string()
                .contains("has shape")
        );

        let nan = x.full_like(f64::NAN);
        let error = local
            .train(&x)
            .step(|step| step.gradient_at(&nan).map(drop))
            .run()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Diverged);

        let other = local
            .train(&x)
            .only(|entry| entry.name().starts_with("heads"))
            .run()
            .unwrap()
            .optimizer;
        let training = local.train(&x).step(|step| {
            *step.optimizer() = other.clone();
            step.gradient().and_then(|g| step.apply(&g))
        });
        assert!(
            training
                .run()
                .unwrap_err()
                .to_string()
                .contains("same tensors")
        );

        let inputs = fl_core::burn::tensor::Tensor::zeros([1, 3], &model.device().burn());
        assert!(
            model
                .outputs(&x, inputs, 0)
                .unwrap_err()
                .to_string()
                .contains("not 3")
        );
    }
}

#[test]
fn a_given_optimiser_outlasts_a_config() {
    let (model, x) = models().next().unwrap();
    let (keys, mut local) = (config("").unwrap(), client(&model, ""));
    let training = local.train(&x).optimizer(OptimizerState::new(&keys, 0.0));
    assert_eq!(
        training.config(&keys).run().unwrap().model.parameters(),
        x.parameters()
    );
}

#[test]
fn a_training_that_is_passed_on_takes_hooks_that_borrow() {
    fn finish(training: Training<'_>) -> usize {
        let mut steps = 0;
        training.after_step(|_| steps += 1).run().unwrap();
        steps
    }
    let (model, x) = models().next().unwrap();
    assert_eq!(finish(client(&model, "").train(&x)), 3);
}

#[test]
fn rows_with_no_labels_count_in_an_objective_of_ones_own() {
    let (model, x) = models().next().unwrap();
    let data = InMemory::unlabelled(model.schema().clone(), vec![0.0, 1.0, 2.0, 0.5]).unwrap();
    let mut local = local(&model, "", &Rows::all(std::sync::Arc::new(data)));
    let training = local
        .train(&x)
        .objective(|it, _| Ok(it.logits.clone().square().mean()));
    assert!(training.run().unwrap().loss > 0.0);
    assert_eq!(local.meter().loss_count, 2);
}
