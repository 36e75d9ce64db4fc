use fl_core::data::Input;
use serde_json::{Value, json};

use crate::support::{Folder, classes, inputs, noted, png, refused, sizes, warned};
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

/// A row as LEAF's `sent140/preprocess/data_to_json.py` writes it.
fn tweet(text: &str, source: &str) -> Value {
    json!([
        "1467810369",
        "Mon Apr 06 22:19:45 PDT 2009",
        "NO_QUERY",
        "u",
        text,
        source
    ])
}

#[test]
fn a_tweet_becomes_a_bag_of_its_words() {
    let x = json!([
        tweet("Good, good day", "training"),
        tweet("day good , GOOD", "test"),
        tweet("bad", "training"),
        ["4", "Mon", "NO_QUERY", "u", "bad"],
        "bad",
    ]);
    let folder = Folder::new();
    let data = folder
        .write("a.json", one_user(x, json!([1, 1, 0, 0, 0])))
        .load(KEYS);
    let rows = inputs(&data.unwrap().train);
    assert!(rows[0] == rows[1] && rows[0] != rows[2] && rows[2] == rows[3] && rows[3] == rows[4]);
    assert_eq!(rows[0].iter().sum::<f32>(), 4.0);

    let first = folder.load(&format!("{KEYS}; as_release = 1")).unwrap();
    assert_eq!(inputs(&first.train)[0], inputs(&first.train)[2]);
    warned(&first, "Sentiment140");
}

/// `utils/split_data.py` leaves out the test windows that overlap the training text but counts
/// them, keeps `hierarchies` and `raw`, and writes a file even if no user is left for it.
#[test]
fn shakespeare_opens_as_it_is_split() {
    let line = "to be or not to be, that";
    let file = |windows: std::ops::Range<usize>, count: usize| {
        let (x, y): (Vec<_>, Vec<_>) = windows
            .map(|at| (&line[at - 3..at], &line[at..=at]))
            .unzip();
        let user = json!({"HAMLET_HAMLET": {"raw": line, "x": x, "y": y}});
        json!({"users": ["HAMLET_HAMLET"], "hierarchies": ["HAMLET"], "num_samples": [count], "user_data": user})
    };
    let folder = Folder::new();
    let nobody = json!({"users": [], "num_samples": [], "user_data": {}});
    folder.write("d/train/all_data_0_train_9.json", nobody.to_string());
    folder.write(
        "d/train/all_data_1_train_9.json",
        file(3..13, 10).to_string(),
    );
    folder.write("d/test/all_data_1_test_9.json", file(16..19, 6).to_string());
    folder.write("d/all_data/all_data.json", file(3..19, 16).to_string());
    let data = folder
        .load("name = 'leaf'; path = 'd'; length = 30")
        .unwrap();
    assert_eq!(texts(&data, &data.train), ["to be or not "]);
    assert_eq!(texts(&data, data.test.as_ref().unwrap()), ["to be<unk>"]);
    noted(&data, "num_samples disagrees");
}

/// `celeba/preprocess/metadata_to_json.py` writes names of files, and labels as floats.
#[test]
fn celeba_finds_its_pictures_where_leaf_unpacks_them() {
    let folder = Folder::new();
    for (part, name, level) in [("train", "000001.png", 0), ("test", "000002.png", 9)] {
        folder.write(
            &format!("d/{part}/a.json"),
            one_user(json!([name]), json!([1.0])),
        );
        folder.write(
            &format!("d/raw/img_align_celeba/{name}"),
            png(2, 2, |_, _| [level; 3]),
        );
    }
    let data = folder.load("name = 'leaf'; path = 'd'").unwrap();
    assert_eq!(
        (sizes(&data), data.class_names),
        ([1, 0, 1], vec!["1".into()])
    );
}

/// Reddit's `x` is a comment or its tokens, and its `y` an object.
#[test]
fn reddit_is_text_to_be_continued() {
    let x = json!([
        [["<BOS>", "so", "it"], ["goes", "<EOS>", "<PAD>"]],
        "it goes"
    ]);
    let y = json!([{"target_tokens": [["so", "it", "goes"]], "count_tokens": [3]}, {"score": 1}]);
    let keys = "name = 'leaf'; path = 'a.json'; test = 0";
    let data = Folder::new()
        .write("a.json", one_user(x, y))
        .load(keys)
        .unwrap();
    assert_eq!(texts(&data, &data.train), ["so it goes\nit goes\n"]);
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
    refused(read(sound.replace("[\"u\"]", "[\"v\"]")), &["\"v\""]);
    refused(read(sound.replace("[\"u\"]", "[]")), &["not in `users`"]);
}
