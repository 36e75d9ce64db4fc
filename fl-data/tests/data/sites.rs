//! Clients that each read only their own file.

use std::sync::Arc;

use fl_core::data::{Data, Dataset, Disclosure};
use fl_core::{ClientId, ErrorKind, Result, Stream};

use crate::npz::{ARRAYS, KERAS, divided};
use crate::support::{Folder, inputs, refused};
use crate::text::labels;

fn rows(data: Option<&Arc<dyn Dataset>>) -> Vec<(Vec<f32>, Vec<u32>)> {
    let all = |data| {
        inputs(data)
            .into_iter()
            .zip((0..).map(move |row| labels(data, row)))
    };
    data.into_iter().flat_map(all).collect()
}

fn summaries(folder: &Folder, keys: &str, files: &[&str]) -> Result<Vec<Vec<u8>>> {
    let source = folder.source(keys)?;
    let summarise = |(client, file): (usize, &&str)| {
        (source.sites().unwrap()).summarise(
            &folder.path(file),
            ClientId::new(client),
            &Stream::new(0),
        )
    };
    files.iter().enumerate().map(summarise).collect()
}

fn agree(folder: &Folder, keys: &str, summaries: &[Vec<u8>]) -> Result<Data> {
    folder
        .source(keys)?
        .sites()
        .unwrap()
        .agree(summaries, &Stream::new(0))
}

/// The clients, with no `path` in their config, get what one process gives each from the folder.
#[track_caller]
fn assert_same_as_one_process(folder: &Folder, keys: &str, files: &[&str]) {
    let whole = folder.load(&format!("{keys}; path = 'd'")).unwrap();
    let agreed = agree(folder, keys, &summaries(folder, keys, files).unwrap()).unwrap();
    assert!(agreed.train.is_empty());
    assert_eq!(
        (agreed.train.schema(), &agreed.class_names),
        (whole.train.schema(), &whole.class_names)
    );
    assert!(
        agreed
            .artifacts
            .iter()
            .all(|(name, bytes)| whole.artifacts[name] == *bytes)
    );

    let (source, all) = (folder.source(keys).unwrap(), rows(Some(&whole.train)));
    let (mut test, mut validation) = (rows(agreed.test.as_ref()), rows(agreed.validation.as_ref()));
    for (client, own) in folder
        .split(&whole, "name = 'natural'", 0)
        .unwrap()
        .iter()
        .enumerate()
    {
        let (path, id) = (folder.path(files[client]), ClientId::new(client));
        let site = source
            .sites()
            .unwrap()
            .load_site(&path, id, &agreed.artifacts, &Stream::new(0))
            .unwrap();
        assert_eq!(
            rows(Some(&site.train)),
            Vec::from_iter(own.iter().map(|&row| all[row as usize].clone()))
        );
        test.extend(rows(site.test.as_ref()));
        validation.extend(rows(site.validation.as_ref()));
    }
    assert!(!test.is_empty());
    assert_eq!(
        (test, validation),
        (rows(whole.test.as_ref()), rows(whole.validation.as_ref()))
    );
}

const TABLES: [&str; 3] = ["d/0.csv", "d/1.csv", "d/2.csv"];

/// Tables that differ in their order of columns, their classes, and the columns that they fill.
fn tables() -> Folder {
    let (folder, mut random) = (Folder::new(), Stream::new(3));
    let mut body = |row: fn(f64, usize) -> String| -> String {
        (0..17).map(|n| row(random.uniform() * 9.0, n)).collect()
    };
    folder.write(
        TABLES[0],
        format!(
            "a,b,c,label\n{}",
            body(|x, n| format!("{x},?,?,{}\n", n % 2))
        ),
    );
    let second = body(|x, n| format!("{};{};{x};{n}\n", n % 3, ["z", "k"][n % 2]));
    folder.write(TABLES[1], format!("label;c;b;a\n{second}"));
    folder.write(
        TABLES[2],
        format!("a,b,c,label\n{}", body(|x, _| format!("?,{x},m,7\n"))),
    );
    folder.write("test.csv", "a,b,c,label\n1,?,new,9\n");
    folder
}

#[test]
fn clients_with_tables_of_their_own_get_the_numbers_of_a_simulation() {
    for keys in ["validation = 0.2", "scale = 'unit'", "test = 'test.csv'"] {
        assert_same_as_one_process(&tables(), &format!("name = 'csv'; {keys}"), &TABLES);
    }
}

#[test]
fn so_do_clients_with_arrays_or_text() {
    let folder = Folder::new();
    folder.write("d/0.npz", ARRAYS).write("d/1.npz", ARRAYS);
    for x in ["f4", "first"] {
        assert_same_as_one_process(
            &folder,
            &format!("name = 'npz'; x = '{x}'"),
            &["d/0.npz", "d/1.npz"],
        );
    }
    folder
        .write("d/0.npz", divided(KERAS))
        .write("d/1.npz", divided(KERAS));
    assert_same_as_one_process(&folder, "name = 'npz'", &["d/0.npz", "d/1.npz"]);
    let folder = Folder::new();
    folder
        .write("d/0.txt", "to be or not to be")
        .write("d/1.txt", "that is the question");
    for test in ["0.2", "'d/0.txt'"] {
        let keys = format!("name = 'text'; length = 4; vocabulary = 7; test = {test}");
        assert_same_as_one_process(&folder, &keys, &["d/0.txt", "d/1.txt"]);
    }
}

#[test]
fn what_clients_cannot_agree_on_is_refused_with_the_client() {
    let with = |table: &str, keys: &str| {
        let (folder, keys) = (tables(), format!("name = 'csv'; {keys}"));
        agree(
            &folder,
            &keys,
            &summaries(folder.write(TABLES[2], table), &keys, &TABLES)?,
        )
    };
    refused(with("a,b,c,label\nx,1,k,0\n", ""), &["client 2", "\"a\""]);
    refused(
        with("a,c,label\n1,k,0\n", ""),
        &["client 2", "no column \"b\""],
    );
    refused(
        with("a,b,c,label\n1,1,K,0\n", ""),
        &["client 2", "spelling"],
    );
    refused(
        with("a,b,c,label\n1,1,k,0\n", "missing = 'median'"),
        &["data.missing"],
    );
    refused(with("client,a,label\np,1,0\nq,1,0\n", ""), &["one client"]);
    refused(agree(&tables(), "name = 'csv'", &[]), &["no clients"]);
}

#[test]
fn a_damaged_summary_never_panics() {
    let (folder, keys) = (tables(), "name = 'csv'; test = 'test.csv'");
    let (sound, mut random) = (summaries(&folder, keys, &TABLES).unwrap(), Stream::new(0));
    for round in 0..1000 {
        let mut changed = sound.clone();
        let bytes = &mut changed[round % 3];
        let at = random.below(bytes.len());
        bytes[at] = bytes[random.below(bytes.len())];
        match agree(&folder, keys, &changed) {
            Ok(data) => assert_eq!(rows(data.test.as_ref()).len(), 1),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Input, "{error}"),
        }
    }
}

/// 40 patients, each with a name, a number, a ward and a note.
fn patients() -> Folder {
    let row = |n: usize| {
        format!(
            "Patient{n},{},{},\"seen on day {n}\",{}\n",
            900 + n,
            ["A", "B"][n % 2],
            n % 2
        )
    };
    let table = format!(
        "name,number,ward,note,label\n{}",
        String::from_iter((0..40).map(row))
    );
    let folder = Folder::new();
    folder.write("d/0.csv", &table).write("d/1.csv", table);
    folder
}

#[test]
fn a_summary_says_what_it_holds_and_which_columns_identify_people() {
    for (keys, identifying) in [
        ("ignore = ['name', 'note']", &[][..]),
        (
            "ignore = ['note']; categorical = ['name', 'number']",
            &["name", "number"],
        ),
        ("ignore = ['note']; label = 'name'", &["name"]),
        ("ignore = ['name', 'note']; label = 'number'", &["number"]),
        ("ignore = ['name']; text = 'note'", &["note"]),
    ] {
        let (folder, keys) = (patients(), format!("name = 'csv'; {keys}"));
        let summary = &summaries(&folder, &keys, &TABLES[..1]).unwrap()[0];
        let told = folder
            .source(&keys)
            .unwrap()
            .sites()
            .unwrap()
            .disclosure(summary)
            .unwrap();
        assert_eq!(told.identifying, identifying, "{keys}");
        let (told, sent) = (told.lines.concat(), String::from_utf8_lossy(summary));
        assert!(told.contains("\"ward\": \"A\", \"B\""), "{told}");
        for name in (0..40).map(|n| format!("\"Patient{n}\"")) {
            assert_eq!(told.contains(&name), sent.contains(&name), "{keys}");
        }
    }
}

#[test]
fn the_names_of_ignored_columns_stay_with_the_client() {
    let (folder, keys) = (patients(), "name = 'csv'; ignore = [0, 1]; text = 'note'");
    let sent = summaries(&folder, keys, &TABLES[..2]).unwrap();
    let text = String::from_utf8(sent.concat()).unwrap();
    assert!(text.contains("ward") && !text.contains("\"name\"") && !text.contains("\"number\","));
    let (agreed, source) = (
        agree(&folder, keys, &sent).unwrap(),
        folder.source(keys).unwrap(),
    );
    let (path, id) = (folder.path(TABLES[0]), ClientId::new(0));
    let site = (source.sites().unwrap()).load_site(&path, id, &agreed.artifacts, &Stream::new(0));
    let whole = folder.load(&format!("{keys}; path = 'd'")).unwrap();
    assert_eq!(
        rows(Some(&site.unwrap().train)),
        rows(Some(&whole.train))[..32]
    );
}

fn disclosure(table: &str, keys: &str) -> Disclosure {
    let (folder, keys) = (Folder::new(), format!("name = 'csv'; {keys}"));
    let summary = &summaries(folder.write("a.csv", table), &keys, &["a.csv"]).unwrap()[0];
    let source = folder.source(&keys).unwrap();
    source.sites().unwrap().disclosure(summary).unwrap()
}

/// `count` rows without a header, in which `people` names take turns.
fn visits(count: usize, people: usize) -> String {
    let row = |n: usize| {
        let (name, test) = (n % people, ["pos", "neg"][n % 2]);
        format!("Patient{name},{test},{},{}\n", 20 + n * 7 % 31, n / 2 % 2)
    };
    (0..count).map(row).collect()
}

#[test]
fn no_key_makes_a_row_pass_for_a_header_without_leave() {
    let bare = visits(40, 40);
    let headed = format!("name,test,age,label\n{bare}");
    let titled = format!("Ward 7\n{headed}");
    for (table, keys, is_flagged) in [
        (&headed, "header = true; skip = 5", true),
        (&headed, "skip = 5", true),
        (&bare, "header = true", true),
        (&bare, "label = 'pos'", true),
        (&bare, "header = false", false),
        (&headed, "header = true; skip = 0; label = 'test'", false),
        (&titled, "header = true; skip = 1", false),
    ] {
        for release in ["", "; as_release = 1"]
            .into_iter()
            .take(1 + usize::from(is_flagged))
        {
            let told = disclosure(table, &format!("ignore = [0]; {keys}{release}"));
            let has = told.identifying.contains(&"header".into());
            assert_eq!(has, is_flagged, "{keys}{release}: {told:?}");
        }
    }
}

#[test]
fn holding_rows_out_hides_no_column_of_names_and_few_rows_need_leave() {
    for (table, keys, identifying) in [
        (
            visits(40, 40),
            "test = 0.95; categorical = [0]",
            &["0", "rows"][..],
        ),
        (visits(399, 21), "test = 0.9; categorical = [0]", &["0"]),
        (
            visits(399, 21),
            "test = 0.9; categorical = [0]; as_release = 1",
            &["0"],
        ),
        (visits(9, 9), "test = 0; ignore = [0]", &["rows"]),
        (visits(10, 10), "test = 0; ignore = [0]", &[]),
    ] {
        let mut told = disclosure(&table, keys).identifying;
        // Which of its values the few rows have is a matter of chance.
        told.retain(|name| name != "1" && name != "3");
        assert_eq!(told, identifying, "{keys}");
    }
    let sparse = format!(
        "name,age,label\nAda,1,0\nBo,2,1\n{}",
        "?,3,0\n?,4,1\n".repeat(9)
    );
    assert_eq!(
        disclosure(&sparse, "test = 0; categorical = [0]").identifying,
        ["name"]
    );
}

#[test]
fn a_column_of_words_has_a_line_of_its_own() {
    let table = format!("name,test,age,label\n{}", visits(40, 40));
    let told = disclosure(&table, "text = 'name'");
    assert!(told.lines.concat().contains("the words of \"name\""));
    assert_eq!(told.identifying, ["name"]);
}

#[test]
fn the_first_releases_summary_keeps_its_form_and_its_ignored_names_need_leave() {
    let table = format!("name,test,age,label\n{}", visits(40, 40));
    let told = disclosure(&table, "ignore = [0, 1]; as_release = 1");
    assert_eq!(told.identifying, ["name of name", "name of test"]);
    let keys = "name = 'csv'; categorical = [0]; skip = 3; as_release = 1";
    let sent = summaries(Folder::new().write("a.csv", table), keys, &["a.csv"]).unwrap();
    assert!(!String::from_utf8_lossy(&sent[0]).contains("doubts"));
}
