use std::sync::Arc;

use fl_core::data::{Data, Dataset, PADDING};
use fl_data::{Vocabulary, bleu, words};

use crate::support::{Folder, inputs, noted, refused};

pub fn labels(rows: &Arc<dyn Dataset>, row: usize) -> Vec<u32> {
    let mut labels = vec![0; rows.schema().label_len()];
    rows.labels(row, &mut labels);
    labels
}

/// Each row's first input and its labels, as text.
pub fn texts(data: &Data, rows: &Arc<dyn Dataset>) -> Vec<String> {
    let vocabulary = Vocabulary::from_artifacts(&data.artifacts).unwrap();
    let text = |(row, input): (usize, &Vec<f32>)| {
        vocabulary.decode(&[vec![input[0] as u32], labels(rows, row)].concat())
    };
    inputs(rows).iter().enumerate().map(text).collect()
}

#[test]
fn windows_lie_end_to_end_and_the_last_is_padded() {
    let keys = "name = 'text'; path = 'a.txt'; length = 3; test = 0";
    let data = Folder::new()
        .write("a.txt", "\u{feff}bébc\r\n")
        .load(keys)
        .unwrap();
    assert_eq!(data.class_names, ["<unk>", "b", "\n", "c", "é"]);
    assert_eq!(inputs(&data.train), [[1., 4., 1.], [3., 0., 0.]]);
    assert_eq!(
        [0, 1].map(|row| labels(&data.train, row)),
        [[4, 1, 3], [2, PADDING, PADDING]]
    );
}

#[test]
fn the_end_of_each_clients_text_is_held_out_and_shapes_no_vocabulary() {
    let folder = Folder::new();
    folder
        .write("t/ann.txt", "ab\nbabaZa\n")
        .write("t/bob.txt", "bbbbbbbbbaa\nabab\nab\n");
    let data = folder
        .load("name = 'text'; path = 't'; test = 0.3; validation = 0.2")
        .unwrap();
    assert_eq!(texts(&data, &data.train), ["ab\nba", "bbbbbbbbba"]);
    assert_eq!(
        texts(&data, data.validation.as_ref().unwrap()),
        ["ba", "a\nab"]
    );
    assert_eq!(
        texts(&data, data.test.as_ref().unwrap()),
        ["<unk>a\n", "ab\nab\n"]
    );
    assert_eq!(data.owners.as_ref().unwrap().names, ["ann", "bob"]);
    refused(
        folder.split(&data, "name = 'dirichlet'", 0),
        &["text has none"],
    );
}

#[test]
fn json_lines_name_their_clients_and_the_vocabulary_is_capped() {
    let folder = Folder::new();
    let lines = "{\"who\": 7, \"text\": \"The cat\"}\n\n{\"who\": \"b\", \"text\": \"the the dog\"}\n{\"who\": 7, \"text\": \"cat sat\"}\n";
    let plain = "name = 'text'; path = 'a.jsonl'; test = 0";
    refused(
        folder.write("a.jsonl", lines).load(plain),
        &["a.jsonl:1", "data.client", "\"who\""],
    );
    let keys = format!("{plain}; client = 'who'; unit = 'words'; lowercase = true; vocabulary = 4");
    let data = folder.load(&keys).unwrap();
    assert_eq!(
        texts(&data, &data.train),
        ["the cat\ncat <unk>\n", "the the <unk>\n"]
    );
    let path = folder.write("new.txt", "Cat, the").path("new.txt");
    let unseen = folder
        .source(&keys)
        .unwrap()
        .load_unseen(&path, &data.artifacts)
        .unwrap();
    assert_eq!(texts(&data, &unseen), ["cat <unk> the\n"]);
    refused(
        folder
            .write("a.jsonl", format!("{lines}{{\"who\""))
            .load(&keys),
        &["a.jsonl:5"],
    );
}

#[test]
fn each_role_that_speaks_is_a_client() {
    let folder = Folder::new();
    let keys = "name = 'shakespeare'; path = '.'; download = false; test = 0";
    folder.write(
        "input.txt",
        "KING:\nSay thus:\nGo.\n\nGhost:\n\nAll:\nAy\n\n\nKING:\nNow\n",
    );
    let data = folder.load(keys).unwrap();
    assert_eq!(texts(&data, &data.train), ["Say thus:\nGo.\nNow\n", "Ay\n"]);
    assert_eq!(data.owners.unwrap().names, ["KING", "All"]);
    noted(
        &folder.load(&format!("{keys}; min_tokens = 4")).unwrap(),
        "Only 1 of 2 clients",
    );
    refused(
        folder.load(&format!("{keys}; min_tokens = 99")),
        &["enough text"],
    );
    refused(
        folder.write("input.txt", "A:\nx\n\nstray\n").load(keys),
        &["input.txt:4", "ROLE:"],
    );
}

#[test]
fn bleu_clips_counts_and_pools_them_over_the_corpus() {
    let score = |pairs: &[(&'static str, &'static str)]| {
        let split = |text| words(text).collect::<Vec<_>>();
        bleu(pairs.iter().map(|pair| (split(pair.0), split(pair.1))))
    };
    assert_eq!(score(&[("a b c d", "a b c d")]), 1.0);
    assert_eq!((score(&[("a b c x", "a b c d")]), score(&[])), (0.0, 0.0));
    // Of the n-grams, 4 + 1 of 9, 3 of 7, 2 of 5 and 1 of 3 match; 9 words stand for 12.
    let pooled = score(&[("a b c d e", "a b c d f g"), ("x x x x", "x y y y y y")]);
    let precision = (5.0 / 9.0 * 3.0 / 7.0 * 2.0 / 5.0 / 3.0f64).powf(0.25);
    assert!((pooled - precision * (1.0 - 12.0 / 9.0f64).exp()).abs() < 1e-12);
}
