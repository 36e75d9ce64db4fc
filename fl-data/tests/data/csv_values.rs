//! What cells mean, and what is fitted on them.

use fl_core::Stream;

use crate::csv_forms::read;
use crate::support::{Folder, classes, inputs, noted, refused};

fn column(text: &str, keys: &str) -> Vec<f32> {
    inputs(&read(text, keys).unwrap().train).concat()
}

#[test]
fn numbers_are_read_as_the_standard_library_reads_them() {
    let mut random = Stream::new(0);
    let spell = |_| {
        let value = (random.uniform() - 0.5) * 10f64.powi(random.below(14) as i32 - 4);
        match random.below(18) {
            17 => format!("{value:e}"),
            decimals => format!("{value:.decimals$}"),
        }
    };
    let cells: Vec<String> = (0..5000).map(spell).collect();
    let expected: Vec<f32> = cells
        .iter()
        .map(|it| it.parse::<f64>().unwrap() as f32)
        .collect();
    let text = cells.join(",0\n") + ",1";
    assert_eq!(column(&text, ""), expected);
    assert_eq!(
        column(&text.replace(',', ";").replace('.', ","), ""),
        expected
    );
}

#[test]
fn a_mark_that_may_separate_thousands_is_never_guessed() {
    let doubtful = "a;y\n7;0\n1.234;1\n";
    refused(
        read(doubtful, ""),
        &["a.csv:3: column \"a\": \"1.234\"", "data.decimal"],
    );
    assert_eq!(column(doubtful, "decimal = '.'"), [7.0, 1.234]);
    assert_eq!(column(doubtful, "decimal = ','"), [7.0, 1234.0]);
    refused(
        read("a,y\n\"1,234\",0\n", ""),
        &["a.csv:2:", "data.decimal"],
    );
    refused(
        read("a;y\n2,5;0\n1.234;1\n", ""),
        &["a.csv:3:", "data.decimal"],
    );
    refused(read("a;y\n1.5;1\n", "decimal = ','"), &["a.csv:2:"]);
    assert_eq!(column("a;y\n1.234,5;0\n2.000;1\n", ""), [1234.5, 2000.0]);
    assert_eq!(column("a;y\n1,234;0\n2,5;1\n", ""), [1.234, 2.5]);
    assert_eq!(column("a;y\n1.234,5;0\n1 000 000;1\n", ""), [1234.5, 1e6]);
}

#[test]
fn cells_that_are_neither_numbers_nor_categories_are_refused() {
    for (cells, cause) in [
        (["1", "1e39"], "not finite"),
        (["1", "many"], "not a number"),
        (["many", "1"], "column of text"),
        (["?", "$5.00"], "amount"),
        (["?", "2024-01-31"], "date"),
        (["Male", "male"], "data.spelling"),
        (["low", "low."], "data.spelling"),
        (["low", "ｌｏｗ"], "data.spelling"),
        (["low", "\u{1b}[0m"], "control character"),
    ] {
        let text = format!("a,y\n{},0\n{},1\n", cells[0], cells[1]);
        refused(read(text, ""), &["a.csv:3: column \"a\"", cause]);
    }
    let rows = |row: fn(usize) -> String| (0..30).map(row).collect::<String>();
    refused(
        read(format!("id,y\n{}", rows(|n| format!("p{n},0\n"))), ""),
        &["\"id\"", "data.ignore"],
    );
    refused(
        read(rows(|n| format!("{n},{n}.5\n")), ""),
        &["measurements"],
    );
}

#[test]
fn categories_are_one_hot_in_sorted_order() {
    assert_eq!(
        column("a,y\nred,0\n?,1\nblue,1\n", ""),
        [0., 1., 0., 0., 1., 0.]
    );
    assert_eq!(column("a,y\né,0\ne\u{301},1\n", ""), [1., 1.]);
    let numbered = "a,y\n10,0\n9,1\n10.0,1\n";
    assert_eq!(
        column(numbered, "categorical = ['a']"),
        [0., 1., 1., 0., 0., 1.]
    );
    assert_eq!(column("a,y\nM,0\nm,1\n", "spelling = 'merge'"), [1., 1.]);
    assert_eq!(
        column("a,y\nM,0\nm,1\n", "spelling = 'keep'"),
        [1., 0., 0., 1.]
    );
}

#[test]
fn classes_are_sorted_by_value_if_all_are_numbers() {
    let data = read("a,y\n1,10\n1,-1\n1,9.0\n1,09\n", "").unwrap();
    assert_eq!(data.class_names, ["-1", "9", "10"]);
    assert_eq!(classes(&data.train), [2, 0, 1, 1]);
    assert_eq!(
        read("a,y\n1,9\n1,10\n1,x\n", "").unwrap().class_names,
        ["10", "9", "x"]
    );
}

#[test]
fn missing_values_follow_the_policy() {
    let text = "a,y\n1,0\n,1\n2,0\nna,1\n9,0\n?,1\n";
    assert_eq!(column(text, ""), [1., 4., 2., 4., 9., 4.]);
    assert_eq!(column(text, "missing = 'median'"), [1., 2., 2., 2., 9., 2.]);
    assert_eq!(column(text, "missing = 'zero'"), [1., 0., 2., 0., 9., 0.]);
    assert_eq!(column(text, "missing = 'drop'"), [1., 2., 9.]);
    refused(read(text, "missing = 'error'"), &["a.csv:3:", "missing"]);
    assert_eq!(
        column("a,y\n3,0\n-99,1\n", "missing_values = ['-99']"),
        [3., 3.]
    );
    refused(read("a,y\n1,0\n2,\n", ""), &["a.csv:3:", "missing label"]);
    noted(
        &read("a,b,y\n1,?,0\n2,?,1\n", "").unwrap(),
        "value for \"b\"",
    );
}

const FITTED: &str = "name = 'csv'; path = 'a.csv'; test = 'b.csv'";

fn two_files() -> Folder {
    let folder = Folder::new();
    folder.write("a.csv", "n,same,c,y\n1,5,b,no\n3,5,c,yes\n");
    folder.write("b.csv", "n,same,c,y\n?,5,a,yes\n102,6,c,yes\n");
    folder
}

#[test]
fn scaling_imputation_and_categories_are_fitted_on_training_rows_alone() {
    let test = |keys: &str| {
        inputs(
            &two_files()
                .load(&format!("{FITTED}; {keys}"))
                .unwrap()
                .test
                .unwrap(),
        )
    };
    assert_eq!(test(""), [[0., 0., 0., 0.], [100., 1., 0., 1.]]);
    assert_eq!(
        test("scale = 'unit'"),
        [[0.5, 0., 0., 0.], [50.5, 1., 0., 1.]]
    );
    assert_eq!(test("scale = 'rows'")[0], [2. / 7., 5. / 7., 0., 0.]);

    let text: String = (0..50).map(|n| format!("{},{}\n", n * n, n % 2)).collect();
    let keys = "name = 'csv'; path = 'a.csv'; test = 0.3; validation = 0.1";
    let data = Folder::new().write("a.csv", text).load(keys).unwrap();
    let train = inputs(&data.train).concat();
    assert!(train.iter().sum::<f32>().abs() < 1e-4);
    assert!((train.iter().map(|it| it * it).sum::<f32>() - 30.0).abs() < 1e-3);
}

#[test]
fn a_new_file_is_prepared_from_the_artifacts_alone() {
    let folder = two_files();
    let (source, data) = (folder.source(FITTED).unwrap(), folder.load(FITTED).unwrap());
    std::fs::remove_file(folder.path("a.csv")).unwrap();
    let unseen = |text: &str| {
        source.load_unseen(&folder.write("c.csv", text).path("c.csv"), &data.artifacts)
    };
    let rows = unseen("y;c;same;n\nyes;a;5;?\nyes;c;6;102\n").unwrap();
    assert_eq!(inputs(&rows), inputs(data.test.as_ref().unwrap()));
    assert_eq!(
        (rows.schema(), classes(&rows)),
        (data.train.schema(), vec![1, 1])
    );
    refused(unseen("n,same,c,y\n1,5,b,maybe\n"), &["c.csv", "\"maybe\""]);
    refused(
        unseen("n,same,c,y\nx,5,b,no\n"),
        &["c.csv:2:", "not a number"],
    );
    refused(unseen("n,c,y\n1,b,no\n"), &["no column \"same\""]);

    let mut other = data.artifacts.clone();
    other.insert(
        "columns.json".into(),
        read("n,same,c,y\n1,5,0,no\n", "").unwrap().artifacts["columns.json"].clone(),
    );
    let path = folder
        .write("c.csv", "n,same,c,y\n1,5,77,no\n")
        .path("c.csv");
    refused(source.load_unseen(&path, &other), &["preprocessing.json"]);
}
