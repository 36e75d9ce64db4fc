//! Tables that are not delimited text. `fixtures/make_tables.py` wrote the files.

use crate::csv_forms::{RAW, read};
use crate::support::{Folder, classes, gzip, inputs, noted, refused, sizes};

pub const PARQUET: &[u8] = include_bytes!("fixtures/drinks.parquet");
pub const XLSX: &[u8] = include_bytes!("fixtures/drinks.xlsx");
const TYPES: &[u8] = include_bytes!("fixtures/types.parquet");
const CSV: &str = "size,count,hot,kind\n1.234,-20,True,café\n,300,False,tea\n7,4,True,café\n";

#[test]
fn parquet_and_workbooks_give_what_the_same_csv_gives_under_the_same_keys() {
    for keys in [
        "",
        "label = 'hot'; ignore = ['size']",
        "categorical = ['count']; missing = 'drop'",
        "missing_values = ['', '300']; missing = 'zero'",
        "client = 'count'",
    ] {
        let all = |bytes: &[u8]| {
            let data = read(bytes, keys).unwrap();
            (
                inputs(&data.train),
                classes(&data.train),
                data.owners.map(|it| it.names),
            )
        };
        for file in [PARQUET, XLSX] {
            assert_eq!(all(file), all(CSV.as_bytes()), "{keys}");
        }
    }
}

#[test]
fn parquet_has_many_types_and_codecs() {
    let data = read(TYPES, "ignore = ['day', 'list', 'point']").unwrap();
    let (u32_max, i64_max) = (4_294_967_040.0, 2f32.powi(63));
    assert_eq!(
        inputs(&data.train),
        [
            [1.5, 1.5, u32_max, i64_max, 1.5, 0., 1.],
            [-2., -2., 2., 2., -2., 1., 0.]
        ]
    );
    assert_eq!(
        data.owners.unwrap().names,
        ["1152921504606846977", "1152921504606846978"]
    );
    refused(
        read(TYPES, ""),
        &[
            "3 columns",
            "row 0 (from 0): column \"day\": the cell is a date",
            "\"list\"",
            "\"point\"",
            "data.ignore",
        ],
    );
}

#[test]
fn a_workbook_gives_its_first_visible_sheet_or_the_one_named() {
    noted(
        &read(XLSX, "").unwrap(),
        "sheet \"Drinks\", with a header, below a title of 1",
    );
    assert_eq!(read(XLSX, "skip = 3").unwrap().train.len(), 3);
    refused(read(XLSX, "sheet = 'Food'"), &["data.sheet", "\"Faults\""]);
    refused(
        read(XLSX, "sheet = 'Faults'"),
        &[
            "sheet \"Faults\", row 2: column \"a\": \"#DIV/0!\"",
            "\"2024-01-31 00:00:00\" looks like",
        ],
    );
}

#[test]
fn libsvm_rows_are_as_wide_as_the_widest_training_file() {
    let rows = [[0.5, 0., 1.], [0., -4., 0.], [0., 0., 0.]];
    for text in [
        "+1 1:0.5 3:1\n-1 2:-4\n1\n",
        "# from 0, as scikit-learn writes it\r\n1 qid:7 0:.5 2:1e0 # a\r\n\r\n-1 1:-4 \r\n1\r\n",
        "1\t3:1\t1:0.5\n-1\t2:-4\n1",
    ] {
        let data = read(gzip(text), "").unwrap();
        assert_eq!(
            (inputs(&data.train), classes(&data.train)),
            (rows.map(Vec::from).into(), vec![1, 0, 1])
        );
    }
    let folder = Folder::new();
    folder
        .write("d/a.svm", "1 1:1\n")
        .write("d/b.svm", "0 3:2\n")
        .write("t", "1 2:5 4:1\n");
    let data = folder
        .load("name = 'csv'; scale = 'none'; path = 'd'; test = 't'")
        .unwrap();
    assert_eq!(inputs(&data.train), [[1., 0., 0.], [0., 0., 2.]]);
    assert_eq!(inputs(data.test.as_ref().unwrap()), [[0., 5., 0.]]);
    noted(&data, "Left out 1 value");
    let wider = folder
        .load(&format!("{RAW}; path = 't'; shape = [5]"))
        .unwrap();
    assert_eq!(inputs(&wider.train), [[0., 5., 0., 1., 0.]]);

    refused(read("1 1:1\n0 2=1\n", ""), &["a.csv:2:", "\"2=1\""]);
    refused(read("1 1:1\n0,2 1:1\n", ""), &["a.csv:2:", "one label"]);
    refused(read("1 1:1 1:2\n", ""), &["a.csv:1:", "twice"]);
    refused(read("1 4000000000:1\n", ""), &["must hold from 1"]);
    refused(read("1 1:1\n0 100001:1\n", ""), &["a.csv:2:", "100000"]);
}

#[test]
fn a_format_that_is_not_read_is_named_with_a_way_to_convert_it() {
    let arff =
        "% A note\n@RELATION t\n@ATTRIBUTE a REAL\n@ATTRIBUTE y {p,q}\n@DATA\n1,p\n2,q\n3,p\n";
    refused(read(arff, ""), &["ARFF", "loadarff", "data.skip"]);
    assert_eq!(read(arff, "skip = 5").unwrap().train.len(), 3);
    refused(read("BZh91AY&SY", ""), &["bzip2", "unpack"]);
    refused(read(b"\x89HDF\r\n", ""), &["HDF5", "numpy.savez"]);
}

#[test]
fn times_of_day_are_not_libsvm() {
    let times = "0\t9:30\n1\t10:30\n";
    let rows = inputs(
        &read(times, "categorical = [1]; label = 0; header = false")
            .unwrap()
            .train,
    );
    assert_eq!(rows, [[0., 1.], [1., 0.]]);
    refused(read(times, "label = 0"), &["amount or a date"]);
    let stamped = read("a,y,t\n5,0,2024-01-31 9:30\n", "ignore = ['t']").unwrap();
    assert_eq!(inputs(&stamped.train), [[5.]]);
}

#[test]
fn a_32_bit_float_is_spelt_as_in_a_csv() {
    let folder = Folder::new();
    folder
        .write("a", include_bytes!("fixtures/singles.parquet"))
        .write("t", "a,label\n1,0.2\n");
    let keys = "name = 'csv'; path = 'a'; test = 't'; missing = 'drop'; missing_values = ['-9.9']";
    let data = folder.load(keys).unwrap();
    assert_eq!(sizes(&data), [2, 0, 1]);
    assert_eq!(data.class_names, ["0.1", "0.2"]);
}

#[test]
fn sheets_that_are_named_for_parts_are_those_parts() {
    let folder = Folder::new();
    folder.write("a", include_bytes!("fixtures/parts.xlsx"));
    let load = |keys| folder.load(&format!("name = 'csv'; path = 'a'; {keys}"));
    assert_eq!(sizes(&load("").unwrap()), [10, 0, 5]);
    assert_eq!(sizes(&load("sheet = 'test'").unwrap()), [4, 0, 1]);
    refused(
        load("sheet = 'far'"),
        &["\"far\" passes the limit", "100000000"],
    );
}
