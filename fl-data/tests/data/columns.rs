//! What a whole column is taken for, and who is blamed if it is nothing.

use fl_core::Result;
use fl_core::data::{Data, Input};
use serde_json::json;

use crate::csv_forms::read;
use crate::support::{Folder, inputs, noted, refused, warned};

/// A table of 100 rows whose one input, `a`, is `cell`.
fn column(cell: impl Fn(usize) -> String, keys: &str) -> Result<Data> {
    let rows = (0..100).map(|n| format!("\"{}\",{}\n", cell(n), n % 2));
    read(format!("a,y\n{}", String::from_iter(rows)), keys)
}

fn cycle(cells: &[&str]) -> Result<Data> {
    column(|n| cells[n % cells.len()].into(), "")
}

#[test]
fn categories_may_have_digits() {
    for cells in [
        &["9th", "1st-4th", "College"][..],
        &["20-29", "30-39", "0-2"],
        &["[70-80)", "[80-90)", "[90-100)"],
        &["$40K - $60K", "$120K +", "Less than $40K"],
        &["36 months", "10+ years", "< 1 year"],
        &["1990-1999", "0.5-1.5", "1,000-1,999"],
        &["2", "3", "4", "5more"],
        &["more", "2", "4"],
        &["4th", "5th", "6th", "7th"],
        &["1A", "1B", "2A", "2B"],
        &["36 months", "60 months"],
        &["2 years", "3 years", "4 years", "10+ years"],
    ] {
        let rows = inputs(&cycle(cells).unwrap_or_else(|it| panic!("{it}")).train);
        assert_eq!(rows[0].len(), cells.len(), "{cells:?}");
        for (n, row) in rows.iter().enumerate() {
            assert_eq!(row.iter().sum::<f32>(), 1.0);
            assert_eq!(row == &rows[0], n % cells.len() == 0, "{cells:?}");
        }
    }
}

#[test]
fn amounts_and_dates_are_no_categories() {
    for cell in [
        "$5",
        "5 €",
        "12%",
        "2.5 kg",
        "1/31/24",
        "31.01.2024",
        "31-Jan-24",
        "2024-01",
        "10:30",
        "3-Jan",
        "3rd March",
    ] {
        refused(cycle(&[cell]), &["a.csv:2:", "amount or a date"]);
    }
    refused(
        column(|n| format!("{} kg", n % 40), ""),
        &["40 different", "amounts"],
    );
    for unit in [" kg", "mg", "k", " °C", " km/h"] {
        refused(
            column(|n| format!("{}{unit}", 5 + n % 3), ""),
            &["3 different", "amounts"],
        );
    }
    refused(
        cycle(&["1", "2", "n.a."]),
        &["a.csv:4:", "data.missing_values"],
    );
}

#[test]
fn the_rarer_kind_of_cell_is_blamed_wherever_it_stands() {
    for odd in [0, 1, 99] {
        let line = format!("a.csv:{}: column \"a\"", odd + 2);
        let numbers = column(
            |n| {
                if n == odd {
                    "#DIV/0!".into()
                } else {
                    format!("{n}.5")
                }
            },
            "",
        );
        refused(numbers, &[&line, "\"#DIV/0!\" is not a number, as 99"]);
        let words = column(|n| if n == odd { "7" } else { "red" }.into(), "");
        refused(words, &[&line, "\"7\" is in a column of text, as 99"]);
    }
}

#[test]
fn all_the_faulty_columns_are_listed_at_once() {
    let row = |n| {
        format!(
            "p{n},{},2024-01-31,1,{}\n",
            ["1", "x"][usize::from(n == 7)],
            ["0", ""][usize::from(n == 9)]
        )
    };
    refused(
        read(
            format!("id,n,day,fine,y\n{}", String::from_iter((0..30).map(row))),
            "",
        ),
        &[
            "4 columns",
            "\"id\" has 30 different",
            ":9: column \"n\"",
            ":2: column \"day\"",
            ":11: column \"y\"",
        ],
    );
}

#[test]
fn infinite_cells_are_missing_and_counted() {
    let spellings = ["Infinity", "-inf", "+INF", "∞", "-∞", "1.#INF00", "1e999"];
    let cell = |n: usize| spellings.get(n).unwrap_or(&"2").to_string();
    let data = column(cell, "").unwrap();
    assert_eq!(inputs(&data.train).concat(), [2.0; 100]);
    noted(&data, "7 infinite value(s)");
    assert_eq!(column(cell, "missing = 'drop'").unwrap().train.len(), 93);
    refused(
        column(cell, "missing = 'error'"),
        &["a.csv:2:", "data.missing"],
    );
    assert_eq!(
        inputs(&cycle(&["Audi", "Infinity"]).unwrap().train)[1],
        [0., 1.]
    );
}

#[test]
fn a_file_whose_rows_are_all_dropped_says_so() {
    refused(
        read("a,b,y\n1,?,0\n?,?,1\n", "missing = 'drop'"),
        &["all its 2 rows", "data.missing", "\"b\", \"a\""],
    );
}

#[test]
fn a_repeated_name_is_numbered() {
    let text = "a,a,a.1,y\n1,2,3,0\n";
    let row = |keys| inputs(&read(text, keys).unwrap().train).concat();
    assert_eq!(row(""), [1., 2., 3.]);
    assert_eq!(row("ignore = ['a']"), [3.]);
    assert_eq!(
        (row("ignore = [1]"), row("ignore = ['a.2']")),
        (vec![1., 3.], vec![1., 3.])
    );
    noted(
        &read(text, "").unwrap(),
        "Column 1 repeats the name \"a\", so it is called \"a.2\"",
    );
}

#[test]
fn sentences_become_the_bag_of_words_that_leaf_makes() {
    let sentence = |n| format!("Order {n} was\n{}", ["awful", "lovely, LOVELY"][n % 2]);
    let x: Vec<_> = (0..100).map(sentence).collect();
    let leaf = json!({"users": ["u"], "user_data": {"u": {"x": x, "y": vec![0; 100]}}});
    let keys = "name = 'leaf'; path = 'a.json'; scale = 'none'; test = 0";
    let bags = inputs(
        &Folder::new()
            .write("a.json", leaf.to_string())
            .load(keys)
            .unwrap()
            .train,
    );
    assert_eq!(inputs(&column(sentence, "").unwrap().train), bags);

    let rows = (0..100).map(|n| format!("{n},\"{}\",0\n", sentence(n)));
    let table = format!("n,a,y\n{}", String::from_iter(rows));
    refused(read(&table, ""), &["\"a\"", "data.text"]);
    let mixed = inputs(&read(&table, "text = 'a'").unwrap().train);
    assert_eq!((mixed[7][0], &mixed[7][1..]), (7.0, &bags[7][..]));
}

#[test]
fn columns_of_pixels_are_images() {
    let row = |n: usize| String::from_iter((0..784).map(|at| format!("{},", at * n % 256))) + "0\n";
    let folder = Folder::new();
    folder.write("a.csv", String::from_iter((3..9).map(row)));
    let load = |keys| folder.load(&format!("name = 'csv'; path = 'a.csv'; test = 0; {keys}"));
    let [inferred, flat, given] =
        ["", "shape = [784]", "shape = [4, 14, 14]"].map(|it| load(it).unwrap().train);
    let shapes = [&inferred, &flat, &given].map(|it| it.schema().input.clone());
    assert_eq!(
        shapes,
        [vec![1, 28, 28], vec![784], vec![4, 14, 14]].map(Input::Features)
    );
    assert_eq!(inputs(&inferred), inputs(&flat));
    assert_eq!(inputs(&given)[0][..3], [0., 3. / 255., 6. / 255.]);
    refused(load("shape = [1, 8, 8]"), &["data.shape", "784"]);
}

#[test]
fn whole_numbers_that_are_measurements_give_a_warning() {
    let labels = |rows: usize, label: fn(usize) -> usize| {
        read(
            String::from_iter((0..rows).map(|n| format!("0.5,{}\n", label(n)))),
            "",
        )
        .unwrap()
    };
    warned(
        &labels(300, |n| 90 + n % 60),
        "60 different numbers, from 90 to 149",
    );
    warned(&labels(300, |n| n % 30 * 5), "measurements");
    warned(&labels(50, |n| n), "measurements");
    warned(
        &labels(300, |n| n.isqrt() + n % 3 * (n % 17)),
        "measurements",
    );
    assert!(labels(500, |n| n % 100).warnings.is_empty());
}

#[test]
fn each_letter_of_text_without_spaces_is_a_word() {
    let sentence = |n: usize| format!("这部电影{}看{}", ["好", "难"][n % 2], "啊".repeat(n));
    let bags = inputs(&column(sentence, "").unwrap().train);
    let spaced = inputs(
        &column(|_| "这 部 电 影 好 看".into(), "text = 'a'")
            .unwrap()
            .train,
    );
    assert_eq!((&bags[0], bags[3].iter().sum::<f32>()), (&spaced[0], 9.0));

    let x = ["这部电影好看", "这部 电影 好看"];
    let leaf = json!({"users": ["u"], "user_data": {"u": {"x": x, "y": [0, 1]}}});
    let folder = Folder::new();
    folder
        .write("a.json", leaf.to_string())
        .write("a.txt", "今天的天气非常好。".repeat(9));
    for (keys, words) in [("", [6.0, 3.0]), ("as_release = 1", [1.0, 3.0])] {
        let keys = format!("name = 'leaf'; path = 'a.json'; scale = 'none'; test = 0; {keys}");
        let bags = inputs(&folder.load(&keys).unwrap().train);
        assert_eq!([0, 1].map(|row| bags[row].iter().sum::<f32>()), words);
    }
    warned(
        &folder
            .load("name = 'text'; path = 'a.txt'; unit = 'words'")
            .unwrap(),
        "data.unit",
    );
}
