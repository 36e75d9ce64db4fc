//! Files that are cut off, corrupted, or claim more than they hold.

use std::io::{Cursor, Write};

use fl_core::{ErrorKind, Stream};

use crate::formats::{PARQUET, XLSX};
use crate::named::{CIFAR, MNIST, binary_batch, cifar_files, folder_of, idx, mnist, python_batch};
use crate::npz::{COMPRESSED, RAW};
use crate::support::{Folder, gzip, inputs, png, refused};

/// Cutting the file `name` anywhere but at `whole` lengths is refused, and no change to it panics.
#[track_caller]
fn survives(folder: &Folder, name: &str, keys: &str, whole: &[usize]) {
    let (bytes, mut random) = (std::fs::read(folder.path(name)).unwrap(), Stream::new(0));
    folder.load(keys).unwrap();
    let cuts = random
        .sample(bytes.len(), 100)
        .into_iter()
        .chain([0, bytes.len() - 1]);
    for cut in cuts.filter(|cut| !whole.contains(cut)) {
        refused(folder.write(name, &bytes[..cut]).load(keys), &[name]);
    }
    mutate(folder, name, &bytes, keys);
}

fn mutate(folder: &Folder, name: &str, bytes: &[u8], keys: &str) {
    let mut random = Stream::new(1);
    for _ in 0..300 {
        let mut changed = bytes.to_vec();
        for _ in 0..=random.below(3) {
            // Mostly in the header, and often to a byte that means something in this format.
            let reach = [200, bytes.len()][random.below(2)].min(bytes.len());
            let other = [random.below(256) as u8, bytes[random.below(reach)]];
            changed[random.below(reach)] = other[random.below(2)];
        }
        match folder.write(name, changed).load(keys) {
            Ok(data) => assert!(inputs(&data.train).concat().iter().all(|it| it.is_finite())),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Input, "{error}"),
        }
    }
}

fn npy(shape: &str, bytes: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({shape}), }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &[header.len() as u8, 0][..],
        header.as_bytes(),
        bytes,
    ]
    .concat()
}

fn npz(x: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("x.npy", x), ("y.npy", &npy("2,", &[0, 1]))] {
        archive
            .start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn cut_or_changed_idx_files_are_refused_without_a_panic() {
    for name in ["train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"] {
        survives(&mnist(|it| it.into(), |bytes| bytes), name, MNIST, &[]);
        survives(&mnist(|it| it.into(), gzip), name, MNIST, &[]);
    }
}

#[test]
fn cut_or_changed_cifar_batches_are_refused_without_a_panic() {
    let binary = folder_of(&cifar_files("", ".bin", binary_batch));
    survives(&binary, "data_batch_2.bin", CIFAR, &[3073]);
    let python = folder_of(&cifar_files("", "", python_batch));
    survives(&python, "data_batch_2", CIFAR, &[]);
}

#[test]
fn cut_or_changed_npz_files_are_refused_without_a_panic() {
    let folder = Folder::new();
    survives(folder.write("a.npz", COMPRESSED), "a.npz", RAW, &[]);
    // Damage inside an archive that is itself sound.
    let (x, mut random) = (npy("2, 2, 3", &[7; 12]), Stream::new(2));
    folder.write("a.npz", npz(&x)).load(RAW).unwrap();
    for at in 0..x.len() {
        refused(
            folder.write("a.npz", npz(&x[..at])).load(RAW),
            &["array \"x\""],
        );
        let mut changed = x.clone();
        changed[at] = x[random.below(x.len())];
        if let Err(error) = folder.write("a.npz", npz(&changed)).load(RAW) {
            assert_eq!(error.kind(), ErrorKind::Input);
        }
    }
}

#[test]
fn cut_or_changed_tables_json_and_pictures_never_panic() {
    let (folder, table) = (
        Folder::new(),
        "T\nclient;a;b;y\nq;1,5;\"x y\";0\nr;?;z;1\nr;1.000,5;z;1\n",
    );
    let csv = "name = 'csv'; path = 'a.csv'";
    survives(folder.write("a.csv", gzip(table)), "a.csv", csv, &[]);
    for delimiter in [";", " ", "\t"] {
        mutate(
            &folder,
            "a.csv",
            table.replace(';', delimiter).as_bytes(),
            csv,
        );
    }
    let leaf = r#"{"users": ["u"], "user_data": {"u": {"x": [[1, 2], [3, 4]], "y": [0, 1]}}}"#;
    survives(
        folder.write("a.json", leaf),
        "a.json",
        "name = 'leaf'; path = 'a.json'",
        &[],
    );
    let picture = png(3, 2, |x, y| [x as u8, y as u8, 0]);
    mutate(
        &folder,
        "p/cat/a.png",
        &picture,
        "name = 'images'; path = 'p'; test = 0",
    );
}

#[test]
fn cut_or_changed_parquet_files_and_workbooks_never_panic() {
    for (name, bytes) in [("a.parquet", PARQUET), ("a.xlsx", XLSX)] {
        let keys = format!("name = 'csv'; path = '{name}'");
        survives(Folder::new().write(name, bytes), name, &keys, &[]);
    }
    let keys = "name = 'csv'; path = 'a.svm'";
    mutate(
        &Folder::new(),
        "a.svm",
        b"+1 1:0.5 3:1\n-1 2:-4 # c\n1 qid:2 1:1\n",
        keys,
    );
}

#[test]
fn a_header_that_claims_too_much_is_refused_without_the_memory() {
    let folder = mnist(|it| it.into(), |bytes| bytes);
    for (shape, cause) in [
        ([5_000_000, 28, 28], "cut off"),
        ([u32::MAX, 28, 28], "limit"),
        ([u32::MAX; 3], "must hold"),
        ([u32::MAX, 0, 1], "must hold"),
        ([1, 1, 1], "more than its header"),
    ] {
        let images = folder.write("train-images-idx3-ubyte", idx(&shape, &[0; 20]));
        refused(images.load(MNIST), &[cause]);
        let x = npy(
            &format!("{}, {}, {}", shape[0], shape[1], shape[2]),
            &[0; 20],
        );
        refused(folder.write("a.npz", npz(&x)).load(RAW), &[cause]);
    }
    let pickles = folder_of(&cifar_files("", "", |_| {
        b"\x80\x02T\xff\xff\xff\xff..".into()
    }));
    refused(pickles.load(CIFAR), &["cut off"]);
}
