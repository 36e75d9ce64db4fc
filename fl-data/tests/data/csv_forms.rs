//! The ways in which a table is saved.

use fl_core::Result;
use fl_core::data::Data;

use crate::support::{Folder, classes, gzip, inputs, noted, refused, warned};

const PLAIN: &str = "size,weight,kind\n1.5,-20,café\n0.25,300,tea\n7,4.125,café\n";
pub const RAW: &str = "name = 'csv'; scale = 'none'; test = 0";

pub fn read(bytes: impl AsRef<[u8]>, keys: &str) -> Result<Data> {
    (Folder::new().write("a.csv", bytes)).load(&format!("{RAW}; path = 'a.csv'; {keys}"))
}

#[test]
fn every_way_to_save_a_table_reads_alike() {
    let body = PLAIN.split_once('\n').unwrap().1;
    let german = PLAIN.replace(',', ";").replace('.', ",");
    let quote = |line: &str| format!("\"{}\"\n", line.replace(',', "\",\""));
    let utf16 =
        |text: String, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let texts = [
        PLAIN.into(),
        body.into(),
        german.clone(),
        german.split_once('\n').unwrap().1.into(),
        format!("sep=;\n{german}"),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', "|"),
        PLAIN.replace(',', "   "),
        PLAIN.replace(',', " , "),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', "\n\n,,\n"),
        PLAIN.replace('\n', ",\n"),
        body.replace('\n', ",\n"),
        PLAIN.trim_end().into(),
        PLAIN.lines().map(quote).collect(),
        format!("\u{feff}{PLAIN}"),
        format!("# {PLAIN}"),
        format!("```csv\n{PLAIN}```\n"),
        PLAIN.replace("-20", "(20)").replace("1.5", "１．５"),
        PLAIN.replace("-20", "20-"),
        PLAIN.replacen('\n', ",\n", 1),
        "size weight kind\n1 1.5 -20 café\n2 0.25 300 tea\n3 7 4.125 café\n".into(),
        format!("Drinks sold\nin,2024\nby hand,,\n\n{PLAIN}"),
        format!("Drinks sold\n{body}"),
        PLAIN
            .replace("1.5", "+15e-1")
            .replace("0.25", ".25")
            .replace("-20", "−20"),
        format!(",{}", PLAIN.trim_end().replace('\n', "\n0,")),
    ];
    let mut files: Vec<Vec<u8>> = texts.map(String::into_bytes).into();
    files.extend([
        gzip(PLAIN),
        PLAIN.chars().map(|latin| latin as u8).collect(),
        utf16(
            format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
            u16::to_le_bytes,
        ),
        utf16(format!("\u{feff}{PLAIN}"), u16::to_be_bytes),
        utf16(PLAIN.into(), u16::to_le_bytes),
    ]);
    for file in files {
        let text = String::from_utf8_lossy(&file);
        let data = read(&file, "").unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(
            inputs(&data.train),
            [[1.5, -20.0], [0.25, 300.0], [7.0, 4.125]],
            "{text}"
        );
        assert_eq!(classes(&data.train), [0, 1, 0], "{text}");
        assert_eq!(data.class_names, ["café", "tea"], "{text}");
    }
}

#[test]
fn the_run_is_told_what_was_inferred() {
    let data = read("Survey\nclient;age;town;y\na;1,5;Oslo;1\nb;?;Rome;0\n", "").unwrap();
    for note in [
        "delimiter \";\" and a header, below a title of 1",
        "decimal commas",
        "Label column: \"y\"",
        "Client column: \"client\"",
        "One-hot column: \"town\"",
        "Filled 1 missing",
    ] {
        noted(&data, note);
    }
}

#[test]
fn errors_name_the_line_whatever_comes_before_it() {
    let text = "Title\n\na,note,y\n1,\"two\nlines\",0\n2,x,1\n\n3,x,1\n4o,\"x\ny\",0\n";
    for text in [
        text.into(),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
    ] {
        for keys in ["ignore = ['note']", "ignore = [1]; skip = 2"] {
            refused(
                read(&text, keys),
                &["a.csv:9: column \"a\": \"4o\" is not a number"],
            );
        }
    }
}

#[test]
fn a_line_end_or_a_character_may_straddle_two_reads() {
    for pad in 0..8 {
        let text = format!(
            "\u{feff}a{},y\r\n{}x,1\r\n",
            "a".repeat(pad),
            "1,😀\r\n".repeat(9000)
        );
        refused(read(&text, ""), &["a.csv:9002:"]);
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        refused(read(utf16, ""), &["a.csv:9002:"]);
    }
}

#[test]
fn a_broken_table_is_refused_with_its_place() {
    refused(
        read("a,b,y\n1,2,0\n3,4,1\n5,6", ""),
        &["a.csv:4:", "2 fields"],
    );
    refused(read("1,2\n3,4,1\n5,6,0\n", ""), &["a.csv:1:", "2 fields"]);
    refused(
        read("a,y\n1,0\n2,1\n3,5,1\n", ""),
        &["a.csv:4:", "3 fields"],
    );
    let open = "a,y,note\n1,0,x\n2,1,\"x\n3,0,x\n";
    refused(read(open, "ignore = [2]"), &["a.csv:3:", "never closed"]);
    refused(
        read("a,y,y\n1,0,0\n", ""),
        &["columns 1 and 2 are both \"y\"", "data.ignore"],
    );
    for keys in ["", "header = true", "skip = 0"] {
        for header in ["a,y", "a,b,c,y"] {
            refused(
                read(format!("{header}\n5,2,0\n3,4,1\n5,6,1\n"), keys),
                &["its rows have 3 fields"],
            );
        }
    }
    refused(read("", ""), &["no rows"]);
    refused(read("a,y\n", ""), &["no rows"]);
    refused(read("1\n2\n", ""), &["one column"]);
    refused(read("PK\u{3}\u{4}", ""), &["workbook"]);
    refused(read([1, 2, 3, 0, 0, 0], ""), &["not text"]);
    refused(read(PLAIN, "label = 'knid'"), &["data.label", "\"kind\""]);
    refused(read(PLAIN, "ignore = [3]"), &["data.ignore", "no column 3"]);
    refused(Folder::new().load("name = 'csv'"), &["data.path"]);
}

#[test]
fn a_first_row_that_may_be_a_header_must_be_declared() {
    for text in ["0,1,2\n5,6,0\n7,8,1\n", "3,x,0\n5,6,0\n7,8,1\n"] {
        refused(read(text, ""), &["data.header"]);
        assert_eq!(read(text, "header = true").unwrap().train.len(), 2);
    }
    assert_eq!(
        read("0,1,2\n5,6,0\n", "header = false")
            .unwrap()
            .train
            .len(),
        2
    );
    assert_eq!(
        read("0,1,target\n5,6,0\n7,8,1\n", "").unwrap().train.len(),
        2
    );
    assert_eq!(read("cap,odor\nx,a\nx,b\n", "").unwrap().train.len(), 2);
    assert_eq!(read("x,a\nx,b\n", "").unwrap().train.len(), 2);
}

#[test]
fn a_folder_or_a_pattern_gives_a_client_for_each_file() {
    let folder = Folder::new();
    folder.write("[d]/site.10.csv", "y;b;a\n1;4;3\n0;6;5\n");
    folder.write("[d]/site.9.csv", "a,b,y\n1,2,0\n");
    folder
        .write("[d]/README.md", "Notes")
        .write("[d]/._site.9.csv", [0]);
    for path in ["[d]", "[d]/site.*"] {
        let data = folder.load(&format!("{RAW}; path = '{path}'")).unwrap();
        assert_eq!(inputs(&data.train), [[1., 2.], [3., 4.], [5., 6.]]);
        let owners = data.owners.unwrap();
        assert_eq!(
            (owners.of_row, owners.names),
            (vec![0, 1, 1], vec!["9".into(), "10".into()])
        );
    }
    refused(folder.load(&format!("{RAW}; path = '*.tsv'")), &["no file"]);
    folder.write("[d]/site.11.csv", "a,b,y\n");
    refused(
        folder.load(&format!("{RAW}; path = '[d]'")),
        &["site.11.csv", "no rows"],
    );
    folder.write("[d]/site.11.csv", "a,y\n1,0\n");
    refused(
        folder.load(&format!("{RAW}; path = '[d]'")),
        &["site.11.csv", "no column \"b\""],
    );
}

#[test]
fn clients_come_in_order_of_appearance_and_a_test_file_needs_none() {
    for (train, test, keys) in [
        (
            "site,a,y\nz,1,0\nNA,2,1\nz,3,1\n",
            "y,a\n1,9\n",
            "client = 'Site'",
        ),
        ("7,1,0\n2,2,1\n7,3,1\n", "9,1\n", "client = 0; label = -1"),
    ] {
        let folder = Folder::new();
        folder.write("a.csv", train).write("b.csv", test);
        let files = "name = 'csv'; scale = 'none'; path = 'a.csv'; test = 'b.csv'";
        let data = folder.load(&format!("{files}; {keys}")).unwrap();
        assert_eq!(data.owners.unwrap().of_row, [0, 1, 0]);
        assert_eq!(inputs(&data.test.unwrap()), [[9.0]]);
    }
}

#[test]
fn data_encoding_names_any_other_encoding() {
    for (label, name) in [
        ("windows-1251", "кофе"),
        ("gbk", "咖啡"),
        ("shift_jis", "表"),
    ] {
        let text = format!("a,y\r\n1,{name}\r\n");
        let bytes = encoding_rs::Encoding::for_label(label.as_bytes())
            .unwrap()
            .encode(&text)
            .0;
        let data = read(&bytes, &format!("encoding = '{label}'")).unwrap();
        assert_eq!(data.class_names, [name]);
        refused(read(&bytes, "encoding = 'utf-8'"), &["a.csv", "not utf-8"]);
    }
    noted(&read(b"a,y\n1,caf\xe9\n", "").unwrap(), "data.encoding");
    for (label, bytes, class) in [
        ("latin-1", &b"a,y\n1,\xe9\n"[..], "é"),
        ("iso8859_15", b"a,y\n1,\xa4\n", "€"),
        ("cp932", b"a,y\n1,\x92\x83\n", "茶"),
        ("utf-8-sig", "\u{feff}a,y\n1,é\n".as_bytes(), "é"),
    ] {
        assert_eq!(
            read(bytes, &format!("encoding = '{label}'"))
                .unwrap()
                .class_names,
            [class]
        );
    }
    refused(read(PLAIN, "encoding = 'latin-99'"), &["data.encoding"]);
    refused(
        read(b"\xff\xfea\0,\0y\0\n\x001\0,\x001\x001", ""),
        &["cut off"],
    );
}

#[test]
fn a_header_of_numbers_is_never_a_row() {
    let rows: String = (0..20)
        .map(|n| format!("{n}.5,3,1,{}\n", ["oak", "elm"][n % 2]))
        .collect();
    let even = format!("400,410,420,class\n{rows}");
    assert_eq!(read(&even, "").unwrap().class_names, ["elm", "oak"]);
    let uneven = format!("400.2,413,420,class\n{rows}");
    refused(read(&uneven, ""), &["\"class\"", "data.header"]);
    assert_eq!(read(&uneven, "header = true").unwrap().train.len(), 20);
    assert_eq!(read(&uneven, "header = false").unwrap().train.len(), 21);
    assert_eq!(
        read(format!("1,2,3,oak\n{rows}"), "").unwrap().train.len(),
        21
    );
    let coded = rows.replace("oak", "0").replace("elm", "1");
    for header in ["400,410,420,999", "1,2,3,4", "400.2,413,420,999"] {
        let text = format!("{header}\n{coded}");
        refused(read(&text, ""), &["data.header"]);
        assert_eq!(read(&text, "as_release = 1").unwrap().train.len(), 21);
    }
    for row in ["1,2,3,0", "3,2,1,7"] {
        assert_eq!(read(format!("{row}\n{coded}"), "").unwrap().train.len(), 21);
    }
    for text in [even, uneven] {
        let first = read(text, "as_release = 1").unwrap();
        assert_eq!(first.class_names, ["class", "elm", "oak"]);
        warned(&first, "header of numbers");
    }
}

#[test]
fn a_row_of_units_is_passed_over_and_a_row_of_data_is_not() {
    let rows = "1,2,p\n3,4,q\n".repeat(3);
    let data = read(format!("a,b,y\ncm,kg,\n{rows}"), "").unwrap();
    assert_eq!(data.train.len(), 6);
    noted(&data, "units");
    refused(read(format!("a,b,y\n-,-,p\n{rows}"), ""), &["a.csv:2:"]);
}
