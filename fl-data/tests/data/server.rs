//! The server's own file, which needs no labels.

use std::sync::Arc;

use fl_core::data::{Dataset, PADDING};

use crate::npz::archive;
use crate::support::{Folder, classes, digits, inputs, png, refused};
use crate::tasks::tasks;

/// The rows of `file`, as the server of the data with these `keys` gets them.
fn served(folder: &Folder, keys: &str, file: &str) -> Arc<dyn Dataset> {
    let keys = format!("{keys}; scale = 'none'; test = 0");
    let (source, saved) = (
        folder.source(&keys).unwrap(),
        folder.load(&keys).unwrap().artifacts,
    );
    let rows = source.load_for_server(&folder.path(file), &saved).unwrap();
    if classes(&rows).contains(&PADDING) {
        refused(source.load_unseen(&folder.path(file), &saved), &[]);
    }
    rows
}

#[test]
fn a_table_may_lack_its_label_column_or_some_labels() {
    let folder = Folder::new();
    for (train, server, labels) in [
        ("a,y,b\n1,p,2\n3,q,4\n", "b,a\n6,5\n8,7\n", [PADDING; 2]),
        (
            "a,y,b\n1,p,2\n3,q,4\n",
            "a,b,y\n5,6,q\n7,8,\n",
            [1, PADDING],
        ),
        ("1,0,2\n3,1,4\n", "5,6\n7,8\n", [PADDING; 2]),
        ("1,0,2\n3,1,4\n", "5,1,6\n7,0,8\n", [1, 0]),
    ] {
        folder.write("a.csv", train).write("s.csv", server);
        let rows = served(&folder, "name = 'csv'; path = 'a.csv'; label = 1", "s.csv");
        assert_eq!(inputs(&rows), [[5., 6.], [7., 8.]], "{server}");
        assert_eq!(classes(&rows), labels, "{server}");
    }
}

#[test]
fn arrays_and_pictures_may_lack_labels() {
    let folder = Folder::new();
    let arrays = |arrays: &[(&str, &[usize])]| archive(arrays, |_, at| at as f32);
    folder
        .write("a.npz", arrays(&[("x", &[2, 3]), ("y", &[2])]))
        .write("s.npz", arrays(&[("x", &[2, 3])]));
    let picture = png(2, 1, |_, _| [7; 3]);
    for name in ["p/a/1.png", "p/b/2.png", "s/1.png", "s/2.png"] {
        folder.write(name, &picture);
    }
    for (name, own, bare) in [("npz", "a.npz", "s.npz"), ("images", "p", "s")] {
        let keys = format!("name = '{name}'; path = '{own}'");
        let [own, bare] = [own, bare].map(|file| served(&folder, &keys, file));
        assert_eq!(
            (classes(&own), classes(&bare)),
            (vec![0, 1], vec![PADDING; 2])
        );
        assert_eq!(inputs(&own), inputs(&bare));
    }
}

#[test]
fn a_row_without_a_label_has_none_in_any_task() {
    let folder = Folder::new();
    folder
        .write("a.csv", "a,b,y\n1,2,0\n3,4,1\n")
        .write("s.csv", "a,b\n5,6\n");
    let rows = served(&folder, "name = 'csv'; path = 'a.csv'", "s.csv");
    let task = &tasks(&digits(), "classes = [[1, 0]]").unwrap()[0];
    assert_eq!(classes(&task.view(rows)), [PADDING]);
}
