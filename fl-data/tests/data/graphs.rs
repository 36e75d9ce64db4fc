use fl_core::data::NodeRole::{self, Test, Train, Unlabelled, Validation};
use fl_core::data::{Data, Input};
use fl_core::{Result, Stream};

use crate::support::{Folder, classes, digits, inputs, noted, refused, tar_gz, warned};
use crate::tasks::tasks;

const NODES: &str = "id,x,label\nann,1,b\nbob,2,a\n7,3,\ndee,4,b\n";
const ALL: &str = "test = 0; validation = 0";

fn read(nodes: &str, edges: &str, keys: &str) -> Result<Data> {
    let files = "name = 'graph'; path = 'n.csv'; edges = 'e.txt'; scale = 'none'";
    (Folder::new().write("n.csv", nodes).write("e.txt", edges)).load(&format!("{files}; {keys}"))
}

fn roles(data: &Data) -> Vec<NodeRole> {
    let graph = data.train.graph().unwrap();
    (0..data.train.len() as u32)
        .map(|node| graph.role(node))
        .collect()
}

/// 400 nodes in 4 communities, which are also their classes. Every seventh has no label.
fn communities(keys: &str) -> Data {
    let mut random = Stream::new(0);
    let label = |node: usize| {
        if node.is_multiple_of(7) {
            "?".into()
        } else {
            (node % 4).to_string()
        }
    };
    let nodes: String = (0..400)
        .map(|node| format!("n{node},1,{}\n", label(node)))
        .collect();
    let edge = |edge: usize| {
        let community = if edge < 60 { random.below(4) } else { edge % 4 };
        format!("n{} n{}\n", edge % 400, 4 * random.below(100) + community)
    };
    read(&nodes, &(0..2400).map(edge).collect::<String>(), keys).unwrap()
}

#[test]
fn every_way_to_list_edges_gives_one_graph() {
    for edges in [
        "ann,bob\n7,ann\n",
        "from;to\r\nann;bob\r\n7;ann",
        "# Directed graph\n# From\tTo\nann\tbob\n7\tann\n",
        "ann  bob 0.5\n\n7 ann 2\n",
        ",a,b\n0,ann,bob\n1,7,ann\n",
        "weight,target,source\n7,ann,bob\n7,7,ann\n",
    ] {
        let data = read(NODES, edges, ALL).unwrap();
        let graph = data.train.graph().unwrap();
        assert_eq!(
            [0, 1, 2, 3].map(|node| graph.neighbours(node)),
            [&[1, 2][..], &[0], &[0], &[]],
            "{edges}"
        );
    }
}

#[test]
fn all_nodes_are_training_rows_and_the_run_is_told_what_was_left_out() {
    let data = read(NODES, "ann,bob\nbob,ann\ndee,dee\n7,ann\n", ALL).unwrap();
    assert_eq!(data.train.schema().input, Input::Nodes(1));
    assert_eq!(inputs(&data.train).concat(), [1., 2., 3., 4.]);
    assert_eq!(
        (roles(&data), &classes(&data.train)[..2]),
        (vec![Train, Train, Unlabelled, Train], &[1, 0][..])
    );
    assert!(data.test.is_none() && data.validation.is_none() && data.class_names == ["a", "b"]);
    noted(&data, "1 unlabelled; 1 isolated");
    noted(&data, "1 repeated and 1 self-loop");
    assert_ne!(
        data.train.fingerprint(),
        read(NODES, "", ALL).unwrap().train.fingerprint()
    );
}

#[test]
fn shares_are_of_the_labelled_nodes_unless_a_column_gives_the_split() {
    let drawn = roles(&communities(""));
    let count = |role| drawn.iter().filter(|it| **it == role).count();
    assert_eq!(
        [Train, Validation, Test, Unlabelled].map(count),
        [34, 34, 274, 58]
    );
    let without = roles(&communities("validation = 0"));
    assert!(
        drawn
            .iter()
            .zip(without)
            .all(|(a, b)| (*a == Test) == (b == Test))
    );

    let table = "node,x,y,split\na,1,0,train\nb,1,1,Val\nc,1,0,test\nd,1,1,\n";
    assert_eq!(
        roles(&read(table, "", "").unwrap()),
        [Train, Validation, Test, Unlabelled]
    );
    let drawn = roles(&read(&table.replace("Val", "train"), "", "").unwrap());
    assert!(drawn[..2].contains(&Train) && drawn[..2].contains(&Validation) && drawn[2] == Test);
    refused(
        read(&table.replace("Val", "dev"), "", ""),
        &["n.csv:3:", "\"dev\""],
    );
}

#[test]
fn a_few_edges_to_unknown_nodes_are_left_out_and_counted() {
    let data = read(NODES, "ann,bob\nbob,eve\n7,dee\n", ALL).unwrap();
    assert_eq!(data.train.graph().unwrap().edges(), 2);
    warned(&data, "left out 1 edge(s)");
    warned(&data, "e.txt:2: no node has the id \"eve\"");
}

#[test]
fn a_broken_graph_is_refused_with_its_line() {
    refused(
        read(NODES, "a,b\nann,bob\n\nbob,eve\n", ALL),
        &["e.txt:4:", "\"eve\""],
    );
    refused(read(NODES, "8,9\nann,bob\n", ALL), &["e.txt:1:", "\"8\""]);
    refused(
        read(NODES, "ann,bob\n7,ann\ndee", ALL),
        &["e.txt:3:", "1 fields"],
    );
    refused(
        read(&format!("{NODES}bob,5,a\n"), "", ALL),
        &["n.csv:6:", "earlier node"],
    );
    refused(
        read("id,x,label\na,1,\n", "", ALL),
        &["no node has a label"],
    );
    refused(read(NODES, "", ""), &["none to train on"]);
    refused(read(NODES, "", "missing = 'drop'"), &["data.missing"]);
    refused(tasks(&communities(""), ""), &["a graph"]);
}

#[test]
fn cora_opens_packed_or_unpacked_with_rows_that_sum_to_one() {
    let files = [
        ("content", "35\t1\t1\tTheory\r\n9\t0\t1\tCase_Based\r\n"),
        ("cites", "9\t35\r\n"),
    ];
    let files = files.map(|(name, text)| (format!("cora/cora.{name}"), text.into()));
    for files in [files.to_vec(), vec![("cora.tgz".into(), tar_gz(&files))]] {
        let keys = format!("name = 'cora'; path = '.'; download = false; {ALL}");
        let data = crate::named::folder_of(&files).load(&keys).unwrap();
        assert_eq!(inputs(&data.train), [[0.5, 0.5], [0.0, 1.0]]);
        assert_eq!(
            (classes(&data.train), data.train.graph().unwrap().edges()),
            (vec![1, 0], 1)
        );
    }
}

#[test]
fn partitions_of_nodes_are_seeded_disjoint_and_covering() {
    let (folder, data) = (Folder::new(), communities(""));
    for name in ["iid", "dirichlet", "shards", "labels", "neighbours"] {
        for clients in [3, 7, 50] {
            let split = |seed| {
                folder
                    .split(
                        &data,
                        &format!("name = '{name}'; clients = {clients}"),
                        seed,
                    )
                    .unwrap()
            };
            let mut all = split(0).concat();
            all.sort_unstable();
            assert_eq!(
                (split(0).len(), all),
                (clients, (0..400).collect()),
                "{name}"
            );
            assert!(split(0) == split(0) && split(0) != split(1), "{name}");
        }
    }
    for nodes in folder
        .split(&data, "name = 'labels'; clients = 4; per_client = 1", 0)
        .unwrap()
    {
        let (unlabelled, labelled): (Vec<u32>, Vec<u32>) =
            nodes.iter().partition(|&node| node % 7 == 0);
        assert!(
            (14..=15).contains(&unlabelled.len())
                && labelled.iter().all(|node| node % 4 == labelled[0] % 4)
        );
    }
}

#[test]
fn neighbours_cuts_far_fewer_edges_than_chance_in_equal_parts() {
    let (folder, data) = (Folder::new(), communities(""));
    let graph = data.train.graph().unwrap();
    for seed in 0..5 {
        let parts = folder
            .split(&data, "name = 'neighbours'; clients = 4", seed)
            .unwrap();
        assert!(parts.iter().all(|nodes| nodes.len() == 100));
        let leaving = |nodes: &Vec<u32>| {
            (nodes.iter().flat_map(|&node| graph.neighbours(node)))
                .filter(|it| !nodes.contains(it))
                .count()
        };
        // Chance cuts three edges in four.
        let cut = parts.iter().map(leaving).sum::<usize>() / 2;
        assert!(cut < graph.edges() / 10, "{cut} of {}", graph.edges());
    }
    let spare = folder
        .split(&data, "name = 'neighbours'; clients = 500", 0)
        .unwrap();
    assert!(spare.iter().all(|nodes| nodes.len() <= 1));
    refused(
        folder.split(&digits(), "name = 'neighbours'", 0),
        &["needs a graph"],
    );
}
