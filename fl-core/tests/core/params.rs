use fl_core::{Axis, Device, Entry, Layout, Params, Part, Stream, WeightedMean};

fn sample() -> Params {
    Params::from_named(&[
        ("layers.0.weight", &[2, 2], &[1.0, -2.0, 3.0, 4.0]),
        ("norms.0.running_var", &[1], &[5.0]),
        ("heads.1.bias", &[2], &[0.5, -0.5]),
    ])
}

fn flat(params: &Params) -> Vec<f32> {
    (0..params.entries().len())
        .flat_map(|index| params.values(index).into_owned())
        .collect()
}

#[test]
fn arithmetic_is_element_wise_and_leaves_clones_alone_on_every_device() {
    for device in [Device::default(), Device::composed()] {
        device.enter();
        let x = sample();
        let mut y = x.clone();
        y.add_scaled(2.0, &x);
        assert_eq!(
            flat(&((&y - &x) * &x / 2.0)),
            [1.0, 4.0, 9.0, 16.0, 25.0, 0.25, 0.25]
        );
        assert_eq!(flat(&(1.0 - &x)), [0.0, 3.0, -2.0, -3.0, -4.0, 0.5, 1.5]);
        assert_eq!(x.map(f32::abs), (&x * &x).sqrt());
        assert_eq!(
            x.map_tensors(|_, tensor| tensor.abs()),
            x.zip(&-&x, f32::max)
        );
        assert_eq!(
            (x.sum(), x.dot(&y), x.norm()),
            (11.0, 166.5, 55.5_f64.sqrt())
        );
        assert!(x.is_finite() && !(&x / 0.0).is_finite());
        assert_eq!(x, sample());
    }
}

#[test]
fn a_subset_changes_only_its_own_tensors() {
    let x = sample();
    assert_eq!(
        flat(&(&x + x.parameters())),
        [2.0, -4.0, 6.0, 8.0, 5.0, 1.0, -1.0]
    );
    assert_eq!(flat(&(x.statistics() + &x)), [10.0]);
    let mut y = x.zeros_like();
    y.assign(&x.select(|entry| entry.part() == Part::Head(1)));
    assert_eq!(flat(&y), [0.0, 0.0, 0.0, 0.0, 0.0, 0.5, -0.5]);
}

#[test]
#[should_panic(expected = "`heads.1.bias` has shape [1], where [2] was expected")]
fn operands_of_other_shapes_are_never_combined() {
    let _ = sample() + Params::from_named(&[("heads.1.bias", &[1], &[0.0])]);
}

#[test]
fn a_mean_weighs_its_terms_and_is_unchanged_by_one_that_it_refuses() {
    let (x, mut mean) = (sample(), WeightedMean::new());
    assert!(mean.clone().finish().is_none());
    mean.add(&x, 1.0).unwrap();
    assert!(
        mean.add(&x.parameters(), 1.0)
            .unwrap_err()
            .to_string()
            .contains("is missing")
    );
    assert!(mean.add(&x, f64::NAN).is_err());
    mean.add(&(&x * 5.0), 3.0).unwrap();
    assert_eq!(mean.finish().unwrap(), x * 4.0);
}

#[test]
fn encoding_keeps_values_and_axes_at_little_more_than_four_bytes_a_value() {
    let axes = vec![Axis::width("h", 10).per_head(2), Axis::fixed(50)];
    let layout = Layout::new(vec![Entry::parameter("w", Part::Trunk, axes)]).unwrap();
    let x = Params::from_values(layout, vec![(0..1000).map(|n| n as f32).collect()]).unwrap();
    let bytes = postcard::to_stdvec(&x).unwrap();
    assert!(bytes.len() < 4032);
    assert_eq!(postcard::from_bytes::<Params>(&bytes).unwrap(), x);
    assert_eq!(
        serde_json::from_str::<Params>(&serde_json::to_string(&x).unwrap()).unwrap(),
        x
    );
}

#[test]
fn cut_off_or_damaged_bytes_give_an_error_or_whole_tensors() {
    type Decode = fn(&[u8]) -> Option<Params>;
    let formats: [(Vec<u8>, Decode); 2] = [
        (postcard::to_stdvec(&sample()).unwrap(), |bytes| {
            postcard::from_bytes(bytes).ok()
        }),
        (sample().to_safetensors(), |bytes| {
            Params::from_safetensors(bytes, sample().layout()).ok()
        }),
    ];
    let mut stream = Stream::new(0);
    for (bytes, decode) in formats {
        assert_eq!(decode(&bytes), Some(sample()));
        assert!((0..bytes.len()).all(|end| decode(&bytes[..end]).is_none()));
        for _ in 0..2000 {
            let mut damaged = bytes.clone();
            for _ in 0..=stream.below(3) {
                damaged[stream.below(bytes.len())] = stream.below(256) as u8;
            }
            if let Some(params) = decode(&damaged) {
                assert_eq!(flat(&params).len(), params.len());
            }
        }
    }
}

#[test]
fn a_file_that_does_not_suit_the_model_is_refused_by_the_tensor_s_name() {
    let model = Params::from_named(&[("w", &[2], &[0.0; 2])]);
    let load = |tensors: &[(&str, &[usize], &[f32])]| {
        Params::from_safetensors(
            &Params::from_named(tensors).to_safetensors(),
            model.layout(),
        )
    };
    let refusal = |tensors| load(tensors).unwrap_err().to_string();
    assert!(refusal(&[("v", &[2], &[0.0; 2])]).contains("`w` is missing"));
    assert!(refusal(&[("w", &[1, 2], &[0.0; 2])]).contains("`w` has shape [1, 2]"));
    assert!(refusal(&[("w", &[2], &[0.0, f32::NAN])]).contains("`w` is not finite"));
    assert!(refusal(&[("w", &[2], &[0.0; 2]), ("v", &[1], &[0.0])]).contains("a tensor `v`"));
    assert!(
        load(&[
            ("w", &[2], &[0.0; 2]),
            ("norms.0.num_batches_tracked", &[], &[3.0])
        ])
        .is_ok()
    );
}

#[test]
fn a_file_may_hold_float64() {
    let header = br#"{"w":{"dtype":"F64","shape":[1],"data_offsets":[0,8]}}"#;
    let file = [
        &(header.len() as u64).to_le_bytes()[..],
        header,
        &0.25_f64.to_le_bytes(),
    ]
    .concat();
    let expected = Params::from_named(&[("w", &[1], &[0.25])]);
    assert_eq!(
        Params::from_safetensors(&file, expected.layout()).unwrap(),
        expected
    );
}

#[test]
fn a_device_that_is_unknown_or_absent_is_refused() {
    assert_eq!(
        Device::parse("auto").unwrap(),
        Device::parse(&Device::default().to_string()).unwrap()
    );
    assert!(
        Device::parse("gpu")
            .unwrap_err()
            .to_string()
            .contains("unknown device")
    );
    assert!(
        Device::parse("cuda:999")
            .unwrap_err()
            .to_string()
            .contains("`cuda")
    );
    assert!(Device::parse("flex").is_ok() != Device::parse("libtorch").is_ok());
}
