use fl_core::data::Input;

use crate::support::{Folder, classes, inputs, noted, png, refused, sizes, warned};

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

/// Writes a picture unlike all the others at each of `paths` below `p`.
fn tree(paths: &[&str]) -> Folder {
    let folder = Folder::new();
    for (index, path) in paths.iter().enumerate() {
        folder.write(&format!("p/{path}/{index}.png"), plain(index as u8));
    }
    folder
}

#[test]
fn the_parts_have_any_usual_spelling_at_any_level() {
    for paths in [
        ["Train/a", "Train/b", "Val/a", "Test/b"],
        ["TRAINING/a", "TRAINING/b", "Validation/a", "Testing/b"],
        [
            "training_set/a",
            "training_set/b",
            "dev set/a",
            "test-set/b",
        ],
        ["seg_train/a", "seg_train/b", "seg_valid/a", "seg_test/b"],
        ["a/train", "b/train", "a/val", "b/test"],
        ["x/train/a", "y/train/b", "x/val/a", "y/test/b"],
        ["train/x/a", "train/y/b", "val/x/a", "test/y/b"],
        ["x/a", "y/b", "val/x/a", "test/y/b"],
        ["x/a", "y/b", "global_val/a", "external_test/b"],
        ["x_train/a", "y/b", "x_val/a", "x_test/b"],
    ] {
        let data = tree(&paths).load(KEYS).unwrap();
        assert_eq!(sizes(&data), [2, 1, 1], "{paths:?}");
        assert_eq!(data.class_names, ["a", "b"], "{paths:?}");
        assert_eq!(inputs(&data.test.unwrap())[0][0], 3.0 / 255.0, "{paths:?}");
    }
    warned(
        &tree(&["x/a", "blood_test/b"]).load(KEYS).unwrap(),
        "\"blood_test\", though",
    );
    let vehicles = tree(&["car", "train", "test_tube"]).load(&format!("{KEYS}; test = 0"));
    assert_eq!(vehicles.unwrap().class_names, ["car", "test_tube", "train"]);

    let first = tree(&["Train/a", "Test/a"])
        .load(&format!("{KEYS}; test = 0; as_release = 1"))
        .unwrap();
    assert_eq!(sizes(&first), [2, 0, 0]);
    warned(&first, "own test");
}

#[test]
fn sixteen_bits_are_all_kept_even_after_pictures_of_eight() {
    let gray = |picture: image::DynamicImage| {
        let mut bytes = std::io::Cursor::new(Vec::new());
        picture
            .write_to(&mut bytes, image::ImageFormat::Png)
            .unwrap();
        bytes.into_inner()
    };
    let deep = image::ImageBuffer::from_fn(2, 1, |x, _| image::Luma([1030 + x as u16]));
    let folder = Folder::new();
    folder.write("p/b/1.png", gray(deep.into()));
    let load = |keys| {
        folder
            .load(&format!("{KEYS}; test = 0; scale = 'none'; {keys}"))
            .unwrap()
    };
    assert_eq!(inputs(&load("").train), [[1030., 1031.]]);
    assert_eq!(inputs(&load("as_release = 1").train), [[4., 4.]]);
    warned(&load("as_release = 1"), "16 bits");
    for class in ["a", "c"] {
        let white = image::GrayImage::from_pixel(2, 1, [255].into());
        folder.write(&format!("p/{class}/1.png"), gray(white.into()));
    }
    assert_eq!(
        inputs(&load("").train),
        [[65535.; 2], [1030., 1031.], [65535.; 2]]
    );
}
