use fl_core::data::Input;
use serde_json::{Value, json};

use crate::support::{Folder, classes, inputs, png, refused};
use crate::text::texts;

const KEYS: &str = "name = 'leaf'; path = 'a.json'; scale = 'none'; test = 0";

fn one_user(x: Value, y: Value) -> String {
    json!({"users": ["u"], "user_data": {"u": {"x": x, "y": y}}}).to_string()
}

#[test]
fn users_are_clients_in_the_order_of_their_list() {
    let users = json!({
        "users": ["b", "a"],
        "num_samples": [1, 2],
        "user_data": {"a": {"y": [3.0, 10], "x": [[3, 4], [5, 6]]}, "b": {"y": [3], "x": [[1, 2.5]]}},
    });
    let folder = Folder::new();
    folder.write("d/train/0.json", users.to_string());
    folder.write("d/test/0.json", one_user(json!([[0, 0]]), json!([10])));
    let data = folder
        .load("name = 'leaf'; path = 'd'; scale = 'none'")
        .unwrap();
    assert_eq!(inputs(&data.train), [[1.0, 2.5], [3.0, 4.0], [5.0, 6.0]]);
    assert_eq!(
        (classes(&data.train), classes(&data.test.unwrap())),
        (vec![0, 0, 1], vec![1])
    );
    assert_eq!(data.owners.unwrap().names, ["b", "a"]);
}

#[test]
fn images_are_numbers_or_the_names_of_files() {
    let folder = Folder::new();
    let shape = |keys: &str| {
        folder
            .load(&format!("{KEYS}; {keys}"))
            .map(|it| it.train.schema().input.clone())
    };
    folder.write("a.json", one_user(json!([vec![0.5; 784]]), json!([1])));
    assert_eq!(shape("").unwrap(), Input::Features(vec![1, 28, 28]));
    assert_eq!(shape("shape = [784]").unwrap(), Input::Features(vec![784]));
    refused(shape("shape = [3, 8, 8]"), &["784 numbers"]);
    folder
        .write("a.json", one_user(json!(["1.png"]), json!([1])))
        .write("raw/1.png", png(4, 2, |_, _| [0; 3]));
    refused(shape(""), &["data.images"]);
    assert_eq!(
        shape("images = 'raw'").unwrap(),
        Input::Features(vec![3, 2, 4])
    );
}

#[test]
fn overlapping_windows_are_joined_before_text_is_held_out() {
    let line = "abc defghijklmnopqrs";
    let (x, y): (Vec<_>, Vec<_>) = (3..20)
        .map(|at| (&line[at - 3..at], &line[at..=at]))
        .unzip();
    let keys = "name = 'leaf'; path = 'a.json'; length = 30; test = 0.25";
    let file = one_user(json!(x), json!(y)).replace(['p', 'q'], "a");
    let data = Folder::new().write("a.json", file).load(keys).unwrap();
    assert_eq!(texts(&data, &data.train), ["abc defghijklmn"]);
    assert_eq!(
        texts(&data, data.test.as_ref().unwrap()),
        ["<unk>aa<unk><unk>"]
    );
}

#[test]
fn labelled_text_becomes_a_bag_of_words() {
    let x = json!([
        ["1", "me", "Good, good day"],
        ["2", "you", "day good , GOOD"],
        ["3", "me", "bad"]
    ]);
    let data = Folder::new()
        .write("a.json", one_user(x, json!([1, 1, 0])))
        .load(KEYS)
        .unwrap();
    let rows = inputs(&data.train);
    assert!(rows[0] == rows[1] && rows[0] != rows[2]);
    assert_eq!(rows[0].iter().sum::<f32>(), 4.0);
}

#[test]
fn a_file_that_disagrees_with_itself_is_refused_with_the_user() {
    let read = |text: String| Folder::new().write("a.json", text).load(KEYS);
    let sound = one_user(json!([[1], [2]]), json!([0, 1]));
    refused(
        read(one_user(json!([[1], [2]]), json!([0]))),
        &["\"u\" has 2 inputs and 1 labels"],
    );
    refused(
        read(one_user(json!([[1], [2, 3]]), json!([0, 1]))),
        &["\"u\": sample 1", "shape"],
    );
    refused(
        read(one_user(json!([[1e300]]), json!([0]))),
        &["sample 0: value 0 is not finite"],
    );
    refused(
        read(sound.replace("[\"u\"]", "[\"u\"],\"num_samples\":[9]")),
        &["says 9"],
    );
    refused(read(sound.replace("[\"u\"]", "[\"v\"]")), &["\"v\""]);
    refused(read(sound.replace("[\"u\"]", "[]")), &["not in `users`"]);
}
