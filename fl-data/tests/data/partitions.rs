use std::collections::BTreeSet;
use std::sync::Arc;

use fl_core::Stream;
use fl_core::data::{Data, InMemory, Input, Owners, Pool, Schema};

use crate::support::{Folder, digits, inputs, refused};

/// `rows` rows whose classes take turns.
fn cyclic(rows: u32, classes: u32) -> Data {
    let schema = Schema::new(Input::Features(vec![1]), classes as usize);
    let labels = (0..rows).map(|row| row % classes).collect();
    let rows = InMemory::new(schema, vec![0.0; rows as usize], labels);
    Data::new(Arc::new(rows.unwrap()))
}

fn split(data: &Data, keys: &str) -> Vec<Vec<u32>> {
    Folder::new().split(data, keys, 0).unwrap()
}

fn held(data: &Data, rows: &[u32]) -> BTreeSet<u32> {
    (rows.iter().map(|&row| data.train.class(row as usize))).collect()
}

#[test]
fn every_partition_is_seeded_disjoint_and_covering() {
    let (folder, mut random) = (Folder::new(), Stream::new(1));
    for seed in 0..40 {
        let classes = 2 + random.below(8);
        let data = cyclic(600 + random.below(300) as u32, classes as u32);
        let rows = (0..data.train.len() as u32).filter(|_| random.below(4) > 0);
        let rows: Vec<u32> = rows.collect();
        let (clients, each) = (classes + random.below(20), 1 + random.below(classes));
        let (alpha, least) = ([0.001, 0.1, 1.0, 100.0][random.below(4)], random.below(12));
        let shares = format!("alpha = {alpha:?}; min_size = {least}");
        for keys in [
            "name = 'iid'".into(),
            format!("name = 'dirichlet'; {shares}"),
            format!("name = 'dirichlet'; {shares}; balance = true"),
            format!("name = 'quantity'; {shares}"),
            format!("name = 'shards'; per_client = {each}"),
            format!("name = 'labels'; per_client = {each}"),
        ] {
            let pool = Pool::new(&data, &rows, Some(clients));
            let split = |seed| folder.split_pool(pool, &keys, seed).unwrap();
            let parts = split(seed);
            let mut all = parts.concat();
            all.sort_unstable();
            assert_eq!((parts.len(), &all), (clients, &rows), "{keys}");
            assert!(parts == split(seed) && parts != split(seed + 1), "{keys}");
            let smallest = parts.iter().map(Vec::len).min().unwrap();
            assert!(smallest >= least || !keys.contains("min_size"), "{keys}");
        }
    }
}

#[test]
fn the_default_is_ten_equal_clients_and_spare_clients_are_empty() {
    let sizes = |parts: Vec<Vec<u32>>| parts.iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!(
        sizes(split(&cyclic(21, 3), "")),
        [3, 2, 2, 2, 2, 2, 2, 2, 2, 2]
    );
    assert_eq!(sizes(split(&cyclic(2, 2), "clients = 4")), [1, 1, 0, 0]);
}

#[test]
fn dirichlet_shares_have_the_variance_of_their_distribution() {
    let data = cyclic(200_000, 200);
    for alpha in [0.01, 0.5, 5.0] {
        let parts = split(&data, &format!("name = 'dirichlet'; alpha = {alpha:?}"));
        let mut shares = vec![0.0; 10 * 200];
        for (client, rows) in parts.iter().enumerate() {
            (rows.iter()).for_each(|row| shares[client * 200 + *row as usize % 200] += 1e-3);
        }
        let variance = shares.iter().map(|it| (it - 0.1f64).powi(2)).sum::<f64>() / 2000.0;
        let expected = 0.1 * 0.9 / (10.0 * alpha + 1.0);
        assert!(
            (variance / expected - 1.0).abs() < 0.12,
            "{alpha}: {variance}"
        );
    }
}

#[test]
fn with_balance_a_client_that_has_its_share_gets_no_more() {
    let keys = "name = 'dirichlet'; alpha = 1e-6; balance = true";
    let parts = split(&cyclic(1000, 10), keys);
    assert!(parts.iter().all(|rows| rows.len() == 100));
}

#[test]
fn a_minimum_that_no_draw_meets_is_met_if_it_can_be_and_refused_if_not() {
    let data = cyclic(10_000, 10);
    let keys = "name = 'dirichlet'; alpha = 0.001; clients = 1000; min_size = ";
    assert!((split(&data, &format!("{keys}10")).iter()).all(|rows| rows.len() == 10));
    let impossible = Folder::new().split(&data, &format!("{keys}11"), 0);
    refused(impossible, &["min_size", "the most is 10"]);
}

#[test]
fn shards_and_labels_give_each_client_few_classes() {
    let data = cyclic(2100, 7);
    for rows in split(&data, "name = 'shards'; clients = 35") {
        assert!(rows.len() == 60 && held(&data, &rows).len() <= 2);
    }
    for rows in split(&data, "name = 'labels'; clients = 35; per_client = 3") {
        assert_eq!((rows.len(), held(&data, &rows).len()), (60, 3));
    }
    let folder = Folder::new();
    let few = folder.split(&data, "name = 'labels'; clients = 3", 0);
    refused(few, &["from 3 to 7"]);
    let many = folder.split(&data, "name = 'shards'; clients = 2000", 0);
    refused(many, &["need 4000 rows"]);
}

#[test]
fn a_natural_partition_follows_the_owners_and_needs_them() {
    let (folder, mut data) = (Folder::new(), cyclic(4, 2));
    refused(folder.split(&data, "name = 'natural'", 0), &["data.client"]);
    data.owners = Some(Owners::new(vec![0, 1, 0, 1], vec!["b".into(), "a".into()]));
    assert_eq!(split(&data, "name = 'natural'"), [[0, 2], [1, 3]]);
    for name in ["name = 'natural'", "name = 'file'"] {
        let pool = Pool::new(&data, &[0, 1], Some(3));
        refused(folder.split_pool(pool, name, 0), &["tasks.clients"]);
    }
}

const FILE: &str = "name = 'file'; path = 'split.json'";

#[test]
fn a_saved_partition_reads_back_and_counts_rows_as_the_files_do() {
    let (folder, data) = (Folder::new(), digits());
    let parts = split(&data, "name = 'dirichlet'; clients = 12");
    folder.write(
        "split.json",
        fl_data::partition_json(&data, &parts).unwrap(),
    );
    assert_eq!(folder.split(&data, FILE, 0).unwrap(), parts);

    let whole = folder.load("test = 0").unwrap();
    let (before, after) = (inputs(&data.train), inputs(&whole.train));
    let again = folder.split(&whole, FILE, 0).unwrap();
    for (old, new) in parts.concat().into_iter().zip(again.concat()) {
        assert_eq!(before[old as usize], after[new as usize]);
    }
}

#[test]
fn a_partition_file_is_ordered_by_number_and_checked() {
    let (folder, data) = (Folder::new(), cyclic(4, 2));
    let read = |text: &str| folder.write("split.json", text).split(&data, FILE, 0);
    assert_eq!(
        read(r#"{"10": [3, 0], "2": [1, 2]}"#).unwrap(),
        [[1, 2], [3, 0]]
    );
    assert_eq!(read("[[2], [0]]").unwrap(), [[2], [0]]);
    refused(
        read(r#"{"a": [0], "b": [0]}"#),
        &["\"b\" has row 0", "\"a\""],
    );
    refused(read(r#"{"a": [4]}"#), &["row 4", "4 rows"]);
    refused(read(r#"{"a": [0], "a": [1]}"#), &["twice"]);
    refused(read(r#"{"a": [-1]}"#), &["split.json", "line 1"]);
}
