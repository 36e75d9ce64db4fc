use fl_core::{Axis, Device, Entry, Layout, Params, Part, Slice, Stream};

/// One tensor, whose values are their own indices.
fn counting(axes: Vec<Axis>) -> Params {
    let layout = Layout::new(vec![Entry::parameter("w", Part::Trunk, axes)]).unwrap();
    let values = (0..layout.len()).map(|index| index as f32).collect();
    Params::from_values(layout, vec![values]).unwrap()
}

#[test]
fn a_slice_keeps_every_head_and_carries_a_channel_through_flattening() {
    let full = counting(vec![
        Axis::width("a", 2).per_head(2),
        Axis::width("c", 3).flattened(2),
    ]);
    let slice = Slice::new(full.layout(), 0.5, |axis, _, _| {
        if axis == "a" { vec![1] } else { vec![2, 0] }
    });
    let narrow = slice.unwrap().take(&full);
    assert_eq!(narrow.entries()[0].shape(), [2, 4]);
    assert_eq!(
        *narrow.values(0),
        [10.0, 11.0, 6.0, 7.0, 22.0, 23.0, 18.0, 19.0]
    );
}

#[test]
fn adding_a_slice_back_puts_each_value_where_it_was_taken_from() {
    let mut stream = Stream::new(0);
    for _ in 0..50 {
        let axis = |name: usize| match stream.below(3) {
            0 => Axis::fixed(1 + stream.below(3)),
            _ => Axis::width(name.to_string(), 1 + stream.below(5))
                .per_head(1 + stream.below(2))
                .flattened(1 + stream.below(2)),
        };
        let mut axes: Vec<_> = (0..3).map(axis).collect();
        axes.insert(stream.below(4), Axis::width("always", 4));
        let full = counting(axes);
        let slice = Slice::new(full.layout(), 0.6, |_, units, keep| {
            stream.sample(units, keep)
        })
        .unwrap();
        let narrow = slice.take(&full);
        for device in [Device::default(), Device::composed()] {
            let full = full.to_device(&device);
            assert_eq!(slice.take(&full), narrow);
            let (mut sums, mut counts) = (full.zeros_like(), full.zeros_like());
            slice.add_into(&mut sums, &narrow);
            slice.add_into(&mut counts, &narrow.full_like(1.0));
            assert_eq!(counts.sum(), narrow.len() as f64);
            assert_eq!(sums, full * counts);
        }
    }
}

#[test]
fn the_units_kept_round_up_but_not_for_rounding_error() {
    let kept = |width, units| {
        let full = counting(vec![Axis::width("a", units)]);
        Slice::leading(full.layout(), width).unwrap().layout().len()
    };
    assert_eq!(
        [kept(0.07, 100), kept(0.0625, 200), kept(1e-9, 3)],
        [7, 13, 1]
    );
}

#[test]
fn bad_widths_and_choices_and_models_without_width_axes_are_refused() {
    let full = counting(vec![Axis::width("a", 4)]);
    for width in [0.0, 1.5, f64::NAN] {
        assert!(
            Slice::leading(full.layout(), width)
                .unwrap_err()
                .to_string()
                .contains("a width must be")
        );
    }
    for units in [vec![0], vec![1, 1], vec![0, 4]] {
        assert!(Slice::new(full.layout(), 0.5, |_, _, _| units.clone()).is_err());
    }
    let error = Slice::leading(counting(vec![Axis::fixed(4)]).layout(), 0.5).unwrap_err();
    assert!(error.to_string().contains("no width axes"));
}
