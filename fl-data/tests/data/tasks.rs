use fl_core::data::{Data, Task};
use fl_core::{Result, Stream};

use crate::support::{Folder, NoKeys, classes, digits, inputs, refused, registry};

pub fn tasks(data: &Data, keys: &str) -> Result<Vec<Box<dyn Task>>> {
    let config = Folder::new().config("tasks", keys)?;
    let (stream, NoKeys {}, _) = registry().tasks.select(&config)?;
    stream.tasks(data.train.schema(), &Stream::new(0))
}

#[test]
fn a_count_divides_all_the_classes_in_order() {
    let included = |task: Box<dyn Task>| (0..10).filter(|&it| task.includes(it)).collect();
    let lists = tasks(&digits(), "count = 3").unwrap().into_iter();
    let lists: Vec<Vec<u32>> = lists.map(included).collect();
    assert_eq!(lists, [vec![0, 1, 2, 3], vec![4, 5, 6], vec![7, 8, 9]]);
}

#[test]
fn a_label_is_the_place_of_its_class_in_the_list() {
    let data = digits();
    let task = &tasks(&data, "classes = [[0, 1], [7, 1, 3]]").unwrap()[1];
    let view = task.view(data.train.clone());
    assert_eq!(view.schema().classes, 3);
    for (class, label) in classes(&data.train).into_iter().zip(classes(&view)) {
        assert_eq!(task.includes(class), class == [7, 1, 3][label as usize]);
    }
}

#[test]
fn impossible_tasks_are_refused_with_the_reason() {
    let data = digits();
    refused(tasks(&data, "count = 6"), &["10 classes", "at most 5"]);
    refused(tasks(&data, "classes = [[0, 10]]"), &["no class 10"]);
    refused(tasks(&data, "classes = [[1, 1]]"), &["each named once"]);
    refused(tasks(&data, "classes = []"), &["at least one"]);
    refused(tasks(&data, "count = 2; classes = [[0, 1]]"), &["`count`"]);
}

#[test]
fn each_permuted_task_after_the_first_moves_the_same_values_in_its_own_way() {
    let data = digits();
    let tasks = tasks(&data, "name = 'permuted'; count = 3").unwrap();
    let views: Vec<_> = tasks.iter().map(|it| it.view(data.train.clone())).collect();
    let [first, second, third] = [0, 1, 2].map(|task| inputs(&views[task]));
    assert_eq!(first, inputs(&data.train));
    assert!(first != second && second != third);
    assert_ne!(views[1].fingerprint(), views[2].fingerprint());
    // One order serves all rows, so each pixel's values over the data set stay together.
    let pixels = |rows: &[Vec<f32>]| {
        let pixel = |at: usize| rows.iter().map(|row| row[at].to_bits()).collect();
        let mut pixels: Vec<Vec<u32>> = (0..64).map(pixel).collect();
        pixels.sort();
        pixels
    };
    assert_eq!(pixels(&first), pixels(&second));
}
