//! Speeds, links and availability from distributions and traces.

use fl_testing::{Finished, Trial};

/// A trial in which a client's turn takes one simulated second, and next to nothing for its work.
fn one_second() -> Trial {
    crate::fedavg().register(fl_fedbuff::register).set(&[
        "network.latency=0.5",
        "network.speeds=1e9",
        "local.steps=1",
    ])
}

fn with_trace<T>(text: impl AsRef<[u8]>, trial: Trial, end: fn(&Trial) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    end(&trial.set(&[&format!("network.trace={}", file.path().display())]))
}

fn times(run: &Finished) -> Vec<f64> {
    run.clients
        .iter()
        .map(|it| it.simulated_seconds.unwrap_or(0.0))
        .collect()
}

#[test]
fn each_client_keeps_one_draw_of_its_distribution() {
    let many = one_second().set(&[
        "partition.name=iid",
        "partition.clients=500",
        "rounds=2",
        "model.hidden=[2]",
    ]);
    for (distribution, quartiles) in [
        ("name = 'uniform', min = 1, max = 5", [2.0, 3.0, 4.0]),
        ("name = 'log-uniform', min = 1, max = 16", [2.0, 4.0, 8.0]),
        (
            "name = 'log-normal', scale = 3, sigma = 0.5",
            [2.141, 3.0, 4.203],
        ),
    ] {
        let all = times(
            &many
                .set(&[&format!("network.latency={{ {distribution} }}")])
                .run(),
        );
        assert_eq!(all[..500], all[500..]);
        for (quartile, share) in quartiles.into_iter().zip([0.25, 0.5, 0.75]) {
            let below = all.iter().filter(|&&it| it < 2.0 * quartile).count() as f64 / 1000.0;
            assert!(
                (below - share).abs() < 0.06,
                "{distribution}: {below} are below {quartile}"
            );
        }
    }
    for (value, reason) in [
        ("{ name = 'uniform', min = 2, max = 1 }", "min ≤ max"),
        ("{ name = 'uniform', min = 2 }", "takes `min` and `max`"),
        (
            "{ name = 'log-normal', scale = 1, sigma = 1, max = 2 }",
            "takes `scale` and `sigma`",
        ),
        ("{ name = 'normal' }", "expected a number, a list"),
        ("[]", "at least one"),
    ] {
        one_second()
            .set(&[&format!("network.speeds={value}")])
            .assert_refused(reason);
    }
}

#[test]
fn clients_are_online_for_their_share_of_the_time() {
    let keys = [
        "partition.name=iid",
        "partition.clients=200",
        "rounds=10",
        "model.hidden=[2]",
        "network.availability=0.3",
        "network.period_s=10",
    ];
    let trial = one_second().set(&keys);
    let run = trial.run();
    let share = |reason: Option<&str>| {
        run.clients
            .iter()
            .filter(|it| it.dropped.as_deref() == reason)
            .count() as f64
            / 2000.0
    };
    let found = [
        share(None),
        share(Some("it went offline")),
        share(Some("it is offline")),
    ];
    assert!(
        found
            .iter()
            .zip([0.2, 0.1, 0.7])
            .all(|(a, b)| (a - b).abs() < 0.01),
        "{found:?}"
    );
    run.assert_same(
        &trial.interrupted_after(&[4]).run(),
        "the time is part of a checkpoint",
    );
}

const TRACE: &str = "client,latency,online_from,online_until\n0,1,0,5\n0,,20,\n1,0.25,10,10.25\n";

#[test]
fn a_trace_sets_links_and_times_online_in_either_kind_of_round() {
    let two = one_second().set(&["partition.name=iid", "partition.clients=2", "rounds=5"]);
    // Client 0 replies at 2 and 4 and goes offline at 5, client 1 comes at 10 and goes too soon, and client 0 is back at 20.
    let lengths = |run: &Finished| {
        Vec::from_iter(
            run.rounds
                .iter()
                .map(|it| ((it.simulated_seconds.unwrap() * 100.0).round(), it.clients)),
        )
    };
    let run = with_trace(TRACE, two.clone(), Trial::run);
    assert_eq!(
        lengths(&run),
        [(200.0, 1), (200.0, 1), (100.0, 0), (525.0, 0), (1175.0, 1)]
    );
    let buffered = with_trace(
        TRACE,
        two.set(&["algorithm.name=fedbuff", "algorithm.buffer=1", "rounds=3"]),
        Trial::run,
    );
    assert_eq!(lengths(&buffered), [(200.0, 1), (200.0, 1), (1800.0, 1)]);
    assert_eq!(buffered.rounds[2].dropped, 2);

    let saved = format!(
        "\u{feff}{}\r\n,,,\r\n",
        TRACE
            .replace("client,", "\"Client\", ")
            .replace('\n', ",\r\n")
    );
    let utf16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for text in [saved.into_bytes(), utf16] {
        with_trace(text, two.clone(), Trial::run).assert_same(&run, "as a spreadsheet saves it");
    }
    let ending = "client,online_until\n0,1.5\n1,1.5";
    assert!(
        with_trace(ending, two.clone(), Trial::error)
            .to_string()
            .contains("no client is online after 1.5")
    );
    assert_eq!(
        with_trace(ending, two.set(&["network.period_s=4"]), Trial::run)
            .summary
            .dropped,
        4
    );
}

#[test]
fn a_faulty_trace_is_refused_with_its_line() {
    for (text, reason) in [
        ("client;speed\n0;1", ":1: unknown column"),
        ("speed\n1", "needs the column `client`"),
        ("client,speed\n", "no rows"),
        (
            "client,speed\n0,1\n6,1",
            ":3: no client has the name or number \"6\"",
        ),
        ("client,speed\n0,fast", ":2: speed must be a number"),
        ("client,speed\n0,NaN", ":2: speed must be a number"),
        ("client,speed\n0,1,5", "under no column"),
        ("client,speed,latency\n0,1", "it has 2 cells"),
        ("client,speed\n0,1\n0,2", ":3: a client has one speed"),
        ("client,online_from,online_until\n0,2,1", "must be after"),
    ] {
        let error = with_trace(text, one_second(), Trial::error).to_string();
        assert!(error.contains(reason), "{error}");
    }
}
