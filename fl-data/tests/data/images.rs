use fl_core::data::Input;

use crate::support::{Folder, classes, inputs, noted, png, refused};

const KEYS: &str = "name = 'images'; path = 'p'";

fn plain(level: u8) -> Vec<u8> {
    png(2, 1, |x, _| [level, 255 * x as u8, 0])
}

#[test]
fn subfolders_are_classes_within_the_parts() {
    let folder = Folder::new();
    folder
        .write("p/train/dog/1.png", plain(255))
        .write("p/train/cat/1.PNG", plain(51));
    folder
        .write("p/train/cat/notes.txt", "")
        .write("p/train/cat/.DS_Store", "");
    folder
        .write("p/test/dog/1.png", plain(0))
        .write("p/val/cat/1.png", plain(0));
    let data = folder.load(KEYS).unwrap();
    assert_eq!(data.train.schema().input, Input::Features(vec![3, 1, 2]));
    assert_eq!(inputs(&data.train)[0], [0.2, 0.2, 0.0, 1.0, 0.0, 0.0]);
    noted(&data, "notes.txt");
    let unseen = folder
        .source(KEYS)
        .unwrap()
        .load_unseen(&folder.path("p/test"), &data.artifacts);
    let parts = [
        data.train,
        data.validation.unwrap(),
        data.test.unwrap(),
        unseen.unwrap(),
    ];
    assert_eq!(
        parts.each_ref().map(classes),
        [vec![0, 1], vec![0], vec![1], vec![1]]
    );
}

#[test]
fn a_level_above_the_classes_names_the_clients() {
    let folder = Folder::new();
    for name in ["a/cat", "a/dog", "b/dog"] {
        folder.write(&format!("p/{name}/1.png"), plain(0));
    }
    let data = folder.load(&format!("{KEYS}; test = 0")).unwrap();
    assert_eq!(
        (classes(&data.train), data.owners.unwrap().of_row),
        (vec![0, 1, 1], vec![0, 0, 1])
    );
    refused(
        folder.write("p/b/1.png", plain(0)).load(KEYS),
        &["CLIENT/CLASS"],
    );
}

#[test]
fn pictures_of_other_sizes_need_a_size_and_keep_their_middle() {
    let folder = Folder::new();
    let striped = png(12, 4, |x, _| [if (4..8).contains(&x) { 255 } else { 0 }; 3]);
    folder
        .write("p/a/1.png", striped)
        .write("p/b/2.png", plain(0));
    refused(folder.load(KEYS), &["2.png", "data.size"]);
    let data = folder.load(&format!("{KEYS}; test = 0; size = [2, 2]; color = 'gray'"));
    assert_eq!(inputs(&data.unwrap().train)[0], [1.0; 4]);
    refused(
        folder.write("p/b/3.tiff", "").load(KEYS),
        &["3.tiff", "PNG"],
    );
}
