//! A data set's own training, validation and test parts.

use crate::support::{Folder, inputs, refused, sizes, warned};

/// A folder `d` of these files, the first with 10 rows and each other with one more.
fn tables(names: &[&str]) -> Folder {
    let folder = Folder::new();
    for (index, name) in names.iter().enumerate() {
        let rows = (0..10 + index).map(|row| format!("{},{}\n", 100 * index + row, row % 2));
        folder.write(
            &format!("d/{name}"),
            format!("a,y\n{}", String::from_iter(rows)),
        );
    }
    folder
}

#[test]
fn files_and_folders_that_are_named_for_parts_are_those_parts() {
    for (names, expected) in [
        (&["train.csv", "test.csv"][..], [10, 0, 11]),
        (
            &["Train.CSV", "Test.CSV", "Val.CSV", "sample_submission.csv"],
            [10, 12, 11],
        ),
        (&["mnist_train.csv", "mnist_test.csv"], [10, 0, 11]),
        (&["KDDTrain+.txt", "KDDTest+.txt"], [10, 0, 11]),
        (
            &["UNSW_training-set.csv", "UNSW_testing-set.csv"],
            [10, 0, 11],
        ),
        (&["adult.data", "adult.test", "adult.names"], [10, 0, 11]),
        (&["a9a", "a9a.t"], [10, 0, 11]),
        (&["north.csv", "south.csv", "test.csv"], [21, 0, 12]),
        (
            &["a_train.csv", "b_train.csv", "a_test.csv", "b_test.csv"],
            [21, 0, 25],
        ),
        (
            &["Training/a.csv", "Training/b.csv", "Testing/a.csv"],
            [21, 0, 12],
        ),
        (
            &["client_1.csv", "client_2.csv", "global_test.csv"],
            [21, 0, 12],
        ),
        (&["a.csv", "ServerVal.csv", "servertest.csv"], [10, 11, 12]),
        (&["a.csv", "b.csv", "test_1.csv"], [21, 0, 12]),
        (&["iristrain.csv", "iristest.csv"], [10, 0, 11]),
        (&["train_dev1.csv", "test_dev1.csv"], [10, 0, 11]),
        (
            &["A_train.csv", "A_test.csv", "B.csv", "New_C.csv"],
            [35, 0, 11],
        ),
        (
            &["iris_train.csv", "iris_test.csv", "iris.csv", "full.csv"],
            [10, 0, 11],
        ),
        (
            &["train.parquet", "test.parquet", "sample_submission.csv"],
            [10, 0, 11],
        ),
        (&["train.csv", "test.xlsx", "train.parquet"], [10, 0, 11]),
        (&["dev1.csv", "dev2.csv", "gateway.csv"], [27, 0, 6]),
        // Clients, of which a fifth is held out.
        (
            &["blood_test.csv", "latest.csv", "val_de_marne.csv"],
            [27, 0, 6],
        ),
    ] {
        for path in ["d", "d/*"]
            .into_iter()
            .take(1 + usize::from(!names[0].contains('/')))
        {
            let keys = format!("name = 'csv'; path = '{path}'");
            assert_eq!(
                sizes(&tables(names).load(&keys).unwrap()),
                expected,
                "{names:?} at {path}"
            );
        }
    }
}

#[test]
fn a_fraction_is_drawn_from_the_training_part_alone() {
    let (folder, keys) = (
        tables(&["train.csv", "test.csv"]),
        "name = 'csv'; path = 'd'",
    );
    folder.write("d/test.csv", "a,id\n1,1\n");
    refused(folder.load(keys), &["test.csv"]);
    assert_eq!(
        sizes(&folder.load(&format!("{keys}; test = 0.2")).unwrap()),
        [8, 0, 2]
    );
}

#[test]
fn text_has_parts_too_and_the_first_release_pooled_them() {
    let folder = tables(&["train.txt", "test.txt"]);
    let text = folder
        .load("name = 'text'; path = 'd'; length = 100")
        .unwrap();
    assert_eq!(
        (sizes(&text), text.owners.unwrap().names.len()),
        ([1, 0, 1], 1)
    );
    let first = folder
        .load("name = 'csv'; path = 'd'; as_release = 1")
        .unwrap();
    assert_eq!(sizes(&first), [17, 0, 4]);
    warned(&first, "own test");
}

#[test]
fn rows_that_are_trained_on_and_scored_give_a_warning() {
    let folder = tables(&["a.csv", "b.csv", "c.csv"]);
    let load = |keys: &str| folder.load(&format!("name = 'csv'; {keys}")).unwrap();
    warned(
        &load("path = 'd/a.csv'; test = 'd/a.csv'"),
        "10 of its 10 rows are training rows",
    );
    warned(
        &load("path = 'd'; validation = 'd/b.csv'"),
        "the validation set repeats the training",
    );
    let twice = "path = 'd/a.csv'; test = 'd/b.csv'; validation = 'd/b.csv'";
    warned(&load(twice), "the test set repeats the validation set");
    let text = folder.load("name = 'text'; path = 'd/a.csv'; test = 'd/a.csv'; length = 8");
    warned(&text.unwrap(), "the test set repeats the training set");
    assert!(
        load("path = 'd/a.csv'; test = 'd/b.csv'")
            .warnings
            .is_empty()
    );
    // Few rows are possible here, so they recur by chance.
    folder
        .write("e", "1,0\n2,1\n".repeat(9))
        .write("f", "1,0\n2,1\n".repeat(5));
    assert!(load("path = 'e'; test = 'f'").warnings.is_empty());
    warned(&load("path = 'e'; test = 'e'"), "repeats");
}

#[test]
fn uci_adult_opens_as_it_is_published() {
    let folder = Folder::new();
    folder.write(
        "d/adult.data",
        "39, 11th, ?, <=50K\n50, 7th-8th, Cuba, >50K\n38, HS-grad, Cuba, <=50K\n\n",
    );
    folder.write(
        "d/adult.test",
        "|1x3 Cross validator\n25, 11th, Cuba, >50K.\n44, HS-grad, ?, <=50K.\n",
    );
    let keys = "name = 'csv'; path = 'd'; scale = 'none'";
    let data = folder.load(keys).unwrap();
    assert_eq!(data.class_names, ["<=50K", ">50K"]);
    let unseen =
        (folder.source(keys).unwrap()).load_unseen(&folder.path("d/adult.test"), &data.artifacts);
    for test in [data.test.unwrap(), unseen.unwrap()] {
        assert_eq!(
            inputs(&test),
            [[25., 1., 0., 0., 1.], [44., 0., 0., 1., 0.]]
        );
        assert_eq!([test.class(0), test.class(1)], [1, 0]);
    }
}

#[test]
fn the_folders_on_the_way_to_a_file_count_too() {
    for names in [
        ["train/A.csv", "train/B.csv", "test/A.csv"],
        ["A/train.csv", "B/train.csv", "A/test.csv"],
        ["A/train.csv", "B/data.csv", "A/test.csv"],
        ["A/data.csv", "B/data.csv", "global_test/data.csv"],
    ] {
        for path in ["d/*/*.csv", "d/**/*.csv", "d"] {
            let data = tables(&names).load(&format!("name = 'csv'; path = '{path}'"));
            let data = data.unwrap_or_else(|it| panic!("{names:?} at {path}: {it}"));
            assert_eq!(
                (sizes(&data), data.warnings.len()),
                ([21, 0, 12], 0),
                "{names:?} at {path}"
            );
            let clients = data.owners.unwrap().names;
            assert!(clients[0].starts_with('A') && clients[1].starts_with('B'));
        }
    }
    let folder = tables(&["train/a.csv", "test/a.csv", "old/a.csv"]);
    let load = |keys| folder.load(&format!("path = 'd/*/*.csv'; {keys}")).unwrap();
    assert_eq!(sizes(&load("name = 'csv'")), [10, 0, 11]);
    warned(&load("name = 'csv'"), "left out \"old/a.csv\"");
    assert_eq!(sizes(&load("name = 'text'; length = 100")), [1, 0, 1]);
    assert_eq!(sizes(&load("name = 'csv'; as_release = 1")), [27, 0, 6]);
}

#[test]
fn a_training_file_whose_name_says_test_gives_a_warning() {
    for (names, path) in [
        (&["blood_test.csv", "a.csv"][..], "d"),
        (&["iristest.csv", "a.csv"], "d"),
        (&["test_1.csv", "test_2.csv"], "d/*"),
        (&["lab_test/1.csv", "a/1.csv"], "d/*/*"),
        (&["train/a_test.csv", "test/a.csv"], "d"),
    ] {
        let data = tables(names)
            .load(&format!("name = 'csv'; path = '{path}'"))
            .unwrap();
        warned(&data, &format!("{}\"", names[0]));
    }
    let data = tables(&["latest.csv", "a.csv"]).load("name = 'csv'; path = 'd'");
    assert!(data.unwrap().warnings.is_empty());
}

#[test]
fn a_table_in_another_format_is_never_passed_over_in_silence() {
    let load = |names: &[&str]| tables(names).load("name = 'csv'; path = 'd'").unwrap();
    assert_eq!(
        sizes(&load(&["train.parquet", "submission.csv"])),
        [8, 0, 2]
    );
    warned(&load(&["a.csv", "b.xlsx"]), "\"b.xlsx\"");
    warned(&load(&["a.csv", "b.xlsx", "test.csv"]), "\"b.xlsx\"");
    assert!(load(&["a.csv", "a.xlsx"]).warnings.is_empty());
}
