//! The kernels that go over their values once.

use fl_kernels::math::quotients;
use fl_kernels::optimizer::Rule;
use fl_kernels::simd::Variant;

use crate::values;

#[test]
fn quotients_are_those_of_a_division() {
    let spread = values(700, 1, 0.0).into_iter().zip(values(700, 2, 0.0));
    let mut numbers = Vec::from_iter(spread.map(|(it, power)| it * 1e9_f32.powf(power)));
    numbers.extend((0..=255_u8).map(f32::from).chain([2.0_f32.next_down()]));
    for variant in Variant::all() {
        variant.choose();
        for &divisor in numbers.iter().filter(|&&it| it != 0.0) {
            let mut found = vec![0.0; numbers.len()];
            quotients(&mut found, &numbers, |it| it, divisor);
            let expected = Vec::from_iter(numbers.iter().map(|it| it / divisor));
            assert!(found == expected, "{variant:?}, over {divisor}");
        }
    }
}

#[test]
fn moments_decay_to_zero_without_becoming_subnormal() {
    let rule = Rule {
        lr: 0.01,
        momentum: 0.9,
        decay: 0.0,
        shrink: 1.0,
        clip: 1.0,
        corrected: [0.01, 1.0],
    };
    let first = Vec::from_iter((15..40).map(|power| 0.1_f32.powi(power)));
    for count in [1, 2] {
        let (mut y, mut state) = (vec![1.0; first.len()], vec![vec![0.0; first.len()]; count]);
        let mut g = first.clone();
        for step in 0..12_000 {
            let mut moments = Vec::from_iter(state.iter_mut().map(|it| &mut it[..]));
            rule.apply(&mut y, &g, &mut moments);
            g.fill(0.0);
            assert!(!state.iter().flatten().any(|it| it.is_subnormal()));
            assert!(step > 0 || state.iter().all(|it| it[0] > 0.0));
        }
        assert!(state.iter().flatten().all(|&it| it == 0.0));
    }
}
