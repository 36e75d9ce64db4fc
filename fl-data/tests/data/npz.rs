//! Files that NumPy wrote, by `fixtures/make_arrays.py`.

use fl_core::Result;
use fl_core::data::{Data, Input};

use crate::support::{Folder, classes, inputs, refused};

pub const COMPRESSED: &[u8] = include_bytes!("fixtures/compressed.npz");
pub const ARRAYS: &[u8] = include_bytes!("fixtures/arrays.npz");
pub const RAW: &str = "name = 'npz'; path = 'a.npz'; scale = 'none'; test = 0";
const TABLE: [[f32; 3]; 2] = [[0., 1., 2.], [3., 4., 100.]];

fn read(keys: &str) -> Result<Data> {
    (Folder::new().write("a.npz", ARRAYS)).load(&format!("{RAW}; {keys}"))
}

fn x(name: &str) -> Vec<Vec<f32>> {
    inputs(&read(&format!("x = '{name}'")).unwrap().train)
}

#[test]
fn every_usual_type_and_order_reads_alike() {
    for name in "u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 big_f8 big_i2 fortran".split(' ') {
        assert_eq!(x(name), TABLE, "{name}");
    }
    for name in ["negative_i1", "negative_f2"] {
        assert_eq!(x(name), TABLE.map(|row| row.map(|it| -it)), "{name}");
    }
    assert_eq!(x("flags"), [[0., 0., 1.], [1., 1., 1.]]);
}

#[test]
fn images_come_out_with_their_channels_first() {
    let shape = |keys| read(keys).unwrap().train.schema().input.clone();
    for name in ["first", "last", "last_fortran"] {
        assert_eq!(
            x(name).concat(),
            Vec::from_iter((0..180u8).map(f32::from)),
            "{name}"
        );
    }
    assert_eq!(shape("x = 'last'"), Input::Features(vec![3, 5, 6]));
    assert_eq!(
        shape("x = 'last'; channels = 'first'"),
        Input::Features(vec![5, 6, 3])
    );
    assert_eq!(shape("x = 'gray'"), Input::Features(vec![1, 5, 6]));
}

#[test]
fn labels_may_be_numbers_a_column_or_text() {
    for (y, names) in [
        ("y", ["9", "10"]),
        ("column", ["9", "10"]),
        ("names", ["cat", "żółw"]),
        ("ascii", ["ca", "dog"]),
    ] {
        let data = read(&format!("x = 'f4'; y = '{y}'")).unwrap();
        assert_eq!(
            (classes(&data.train), data.class_names),
            (vec![1, 0], names.map(String::from).into())
        );
    }
}

#[test]
fn a_compressed_file_gives_its_clients_and_can_be_read_again_as_unseen() {
    let folder = Folder::new();
    let keys = "name = 'npz'; path = 'a.npz'; test = 0";
    let data = folder.write("a.npz", COMPRESSED).load(keys).unwrap();
    assert_eq!(data.owners.unwrap().names, ["żółw", "cat"]);
    let unseen = folder
        .source(keys)
        .unwrap()
        .load_unseen(&folder.path("a.npz"), &data.artifacts);
    assert_eq!(inputs(&unseen.unwrap()), [[-1.0; 3], [1.0; 3]]);
}

#[test]
fn arrays_that_cannot_be_used_are_refused_by_name() {
    refused(read(""), &["no array \"x\"", "\"u1\""]);
    refused(
        read("x = 'not_finite'"),
        &["a.npz", "row 1, value 1 is inf"],
    );
    refused(read("x = 'complex'"), &["\"complex\"", "<c8"]);
    refused(read("x = 'objects'"), &["pickled"]);
    refused(read("x = 'names'"), &["text, not numbers"]);
    refused(read("x = 'f4'; y = 'one_hot'"), &["[2, 2]"]);
    refused(read("x = 'f4'; client = 'site'"), &["no array \"site\""]);
}
