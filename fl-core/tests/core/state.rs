//! Stored state, as its types grow.

use std::collections::BTreeMap;

use fl_core::state::{decode, encode};
use fl_core::{Params, settings};
use serde::{Deserialize, Serialize};

settings! {
    /// As a first version had them.
    struct Keys {
        /// A key that stays.
        mu: f64 = 0.01;
    }
}

settings! {
    /// As a later one has them.
    struct MoreKeys {
        /// A new key, which format 1 can do without.
        #[serde(deserialize_with = "fl_core::state::added")]
        limit: Option<f64> = None;
        /// A key that stays.
        mu: f64 = 0.01;
    }
}

#[derive(Serialize, Deserialize)]
struct Client<K> {
    keys: K,
    c: Params,
}

fn client() -> Client<Keys> {
    let c = Params::from_named(&[("w", &[2], &[1.0, -0.0])]);
    Client {
        keys: Keys { mu: 0.5 },
        c,
    }
}

#[test]
fn new_fields_and_keys_get_their_defaults_and_old_ones_are_ignored() {
    settings! {
        /// With a key whose default is not zero.
        struct Warmer {
            /// A new key.
            temperature: f64 = 3.0;
            /// A key that stays.
            mu: f64 = 0.01;
        }
    }
    #[derive(Deserialize)]
    struct Later {
        #[serde(default)]
        visits: u32,
        keys: Warmer,
    }
    let later: Later = decode(&encode(&client()).unwrap()).unwrap();
    assert_eq!(
        (later.visits, later.keys.temperature, later.keys.mu),
        (0, 3.0, 0.5)
    );
}

#[test]
fn a_new_field_without_a_default_is_named() {
    #[derive(Debug, Deserialize)]
    struct Later {
        _visits: u32,
    }
    let error = decode::<Later>(&encode(&client()).unwrap()).unwrap_err();
    assert!(error.to_string().contains("_visits"), "{error}");
}

#[test]
fn format_1_is_read_by_position_without_what_was_added() {
    let format_1 = fl_core::runtime::encode(&client()).unwrap();
    let mut later: Client<MoreKeys> = decode(&format_1).unwrap();
    assert_eq!(
        (later.keys.limit, later.keys.mu, &later.c),
        (None, 0.5, &client().c)
    );
    later.keys.limit = Some(2.0);
    let stored: Client<MoreKeys> = decode(&encode(&later).unwrap()).unwrap();
    let sent: Client<MoreKeys> =
        fl_core::runtime::decode(&fl_core::runtime::encode(&later).unwrap()).unwrap();
    assert_eq!([stored.keys.limit, sent.keys.limit], [Some(2.0); 2]);
}

#[test]
fn every_value_that_format_1_could_hold_comes_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Phase {
        Idle,
        Busy { since: u128 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Odd {
        nested: [Option<Option<()>>; 3],
        by_pair: BTreeMap<(u8, i64), Phase>,
        empty: (Vec<()>, String, Params),
        large: Params,
    }
    let values = Vec::from_iter((0..50_000).map(|it| it as f32));
    let odd = Odd {
        nested: [None, Some(None), Some(Some(()))],
        by_pair: [
            ((0, -1), Phase::Idle),
            ((1, 0), Phase::Busy { since: u128::MAX }),
        ]
        .into(),
        empty: (vec![(); 3], String::new(), Params::default()),
        large: Params::from_named(&[("w", &[50_000], &values)]),
    };
    assert_eq!(decode::<Odd>(&encode(&odd).unwrap()).unwrap(), odd);
    let nan = f64::from_bits(0xfff8_0000_0000_0123);
    assert_eq!(
        decode::<f64>(&encode(&nan).unwrap()).unwrap().to_bits(),
        nan.to_bits()
    );
}

#[test]
fn a_type_that_borrows_while_it_is_decoded_comes_back() {
    #[derive(Debug, PartialEq, Serialize)]
    struct Name(String);

    impl<'de> Deserialize<'de> for Name {
        fn deserialize<D: serde::Deserializer<'de>>(name: D) -> Result<Self, D::Error> {
            <&str>::deserialize(name).map(|name| Self(name.into()))
        }
    }
    for state in [None, Some(Name("a".into()))] {
        assert_eq!(
            decode::<Option<Name>>(&encode(&state).unwrap()).unwrap(),
            state
        );
    }
}

#[test]
fn a_struct_with_no_fields_can_gain_one() {
    #[derive(Serialize, Deserialize)]
    struct Empty {}
    assert_eq!(
        decode::<Keys>(&encode(&Empty {}).unwrap()).unwrap().mu,
        0.01
    );
}
