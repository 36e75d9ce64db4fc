//! Where data comes from, and how it is divided among clients and tasks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::{Dataset, Labelling, Schema, Tokenizer};
use crate::{ClientId, Error, Result, Stream};

/// Files that a run keeps in its folder, by name: a vocabulary, or fitted scaling.
pub type Artifacts = BTreeMap<String, Vec<u8>>;

/// What `[data]` selects.
///
/// ```
/// use std::sync::Arc;
/// use fl_core::data::{Data, InMemory, Input, Schema, Source};
/// use fl_core::{Result, Stream};
///
/// struct Xor;
///
/// impl Source for Xor {
///     fn load(&self, _: &Stream) -> Result<Data> {
///         let schema = Schema::new(Input::Features(vec![2]), 2);
///         let inputs = vec![0., 0., 0., 1., 1., 0., 1., 1.];
///         Ok(Data::new(Arc::new(InMemory::new(schema, inputs, vec![0, 1, 1, 0])?)))
///     }
/// }
///
/// assert_eq!(Xor.load(&Stream::new(0))?.train.len(), 4);
/// # Ok::<(), fl_core::Error>(())
/// ```
pub trait Source: Send + Sync {
    /// Reads the data. `stream` chooses any rows that are held out.
    fn load(&self, stream: &Stream) -> Result<Data>;

    /// Reads a file that a finished run has not seen, prepared as its training rows were.
    fn load_unseen(&self, path: &Path, _saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        let cause = "this run's kind of data cannot be read from another file";
        Err(Error::reading(path, cause))
    }

    /// As [`load_unseen`](Self::load_unseen), for the server's own rows, which need no labels. A
    /// row that has none gets [`PADDING`](super::PADDING).
    fn load_for_server(&self, path: &Path, saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        self.load_unseen(path, saved)
    }

    /// As [`load_for_server`](Self::load_for_server), but gives `visit` the rows in pieces, as the
    /// training rows of each, so that a file of any length can be read. Rows that do not say whose
    /// they are belong to `client`, if there is one.
    fn read_unseen(
        &self,
        path: &Path,
        saved: &Artifacts,
        _client: Option<&str>,
        visit: &mut dyn FnMut(Data) -> Result<()>,
    ) -> Result<()> {
        visit(Data::new(self.load_for_server(path, saved)?))
    }

    /// This source as it reads labels for an objective, if it can read them in several ways.
    fn with_labelling(&self, _labelling: Labelling) -> Option<Arc<dyn Source>> {
        None
    }

    /// This source as it cuts text by a model's own tokenizer, if it reads text.
    fn with_tokenizer(&self, _tokenizer: Arc<dyn Tokenizer>) -> Option<Arc<dyn Source>> {
        None
    }

    /// How clients read files of their own, if this kind of data has a file for each client.
    fn sites(&self) -> Option<&dyn Sites> {
        None
    }
}

/// Data of which each client holds a file that nobody else may read.
///
/// Each summarises its file, the coordinator merges the summaries, and each then prepares its rows
/// as agreed. [`Source::load`] takes the same steps over all the files, so a simulation trains on
/// the same numbers. `stream` is always the one that `load` gets.
pub trait Sites: Send + Sync {
    /// What the others must know of `client`'s file to agree on classes, scaling and vocabulary.
    /// The same file gives the same bytes, wherever it lies.
    fn summarise(&self, path: &Path, client: ClientId, stream: &Stream) -> Result<Vec<u8>>;

    /// What `summary`, from [`summarise`](Self::summarise), tells those who receive it.
    fn disclosure(&self, summary: &[u8]) -> Result<Disclosure> {
        let line = format!(
            "{} bytes, which their reader does not describe.",
            summary.len()
        );
        Ok(Disclosure::new(vec![line], Vec::new()))
    }

    /// Merges a summary for each client, in order. They have crossed a network, so check them.
    ///
    /// The result has no training rows. Its artifacts are the agreement, and it has test or
    /// validation rows where the config names a file of them.
    fn agree(&self, summaries: &[Vec<u8>], stream: &Stream) -> Result<Data>;

    /// Reads `client`'s file, and no other, as the `agreed` artifacts say. Its test and validation
    /// rows are the shares that the config holds out of it.
    fn load_site(
        &self,
        path: &Path,
        client: ClientId,
        agreed: &Artifacts,
        stream: &Stream,
    ) -> Result<Data>;
}

/// What a client's summary holds, for its operator to read before it is sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Disclosure {
    /// A sentence for each thing in it.
    pub lines: Vec<String>,
    /// The columns whose values are in it and look like names or ids.
    pub identifying: Vec<String>,
}

impl Disclosure {
    /// The summary holds what `lines` say, which includes the values of the `identifying` columns.
    pub fn new(lines: Vec<String>, identifying: Vec<String>) -> Self {
        Self { lines, identifying }
    }
}

/// All that a [`Source`] read. The three sets have one schema.
#[derive(Clone)]
#[non_exhaustive]
pub struct Data {
    /// The rows that are divided among clients.
    pub train: Arc<dyn Dataset>,
    /// Rows to choose by.
    pub validation: Option<Arc<dyn Dataset>>,
    /// Rows to report by.
    pub test: Option<Arc<dyn Dataset>>,
    /// Whose each training row is, if the data says.
    pub owners: Option<Owners>,
    /// Whose each test row is, if the data says. Its names are matched with those of `owners`.
    pub test_owners: Option<Owners>,
    /// Whether the test rows come from files of their own, and are no share of the training files.
    pub has_test_files: bool,
    /// The name of each class, or of each target.
    pub class_names: Vec<String>,
    /// Files for the run's folder.
    pub artifacts: Artifacts,
    /// Further files that a [site](Sites::load_site) needs to read new rows, and that stay there.
    pub site_artifacts: Artifacts,
    /// What the reader inferred, a sentence each, for the user to check.
    pub notes: Vec<String>,
    /// What probably makes the results wrong, a sentence each.
    pub warnings: Vec<String>,
}

impl Data {
    /// Training rows alone, with classes named by their numbers.
    pub fn new(train: Arc<dyn Dataset>) -> Self {
        Self {
            class_names: (0..train.schema().classes).map(|c| c.to_string()).collect(),
            train,
            validation: None,
            test: None,
            owners: None,
            test_owners: None,
            has_test_files: false,
            artifacts: Artifacts::new(),
            site_artifacts: Artifacts::new(),
            notes: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Logs the notes and the warnings.
    pub fn report(&self) {
        self.notes.iter().for_each(|note| tracing::info!("{note}"));
        self.warnings.iter().for_each(|it| tracing::warn!("{it}"));
    }
}

/// The natural owners of the training rows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Owners {
    /// For each row, an index into `names`.
    pub of_row: Vec<u32>,
    /// The owners, in order of first appearance.
    pub names: Vec<String>,
}

impl Owners {
    /// `of_row` holds an index into `names` for each training row.
    pub fn new(of_row: Vec<u32>, names: Vec<String>) -> Self {
        Self { of_row, names }
    }
}

/// The rows that a [`Partitioner`] divides.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Pool<'a> {
    /// The data that they are training rows of.
    pub data: &'a Data,
    /// Their indices, ascending: all the training rows, or one task's.
    pub rows: &'a [u32],
    /// A task's own number of clients, in place of the configured one.
    pub clients: Option<usize>,
}

impl<'a> Pool<'a> {
    /// These training `rows` of `data`, for `clients` clients or else the configured number.
    pub fn new(data: &'a Data, rows: &'a [u32], clients: Option<usize>) -> Self {
        Self {
            data,
            rows,
            clients,
        }
    }
}

/// What `[partition]` selects.
///
/// ```
/// use fl_core::data::{Partitioner, Pool};
/// use fl_core::{Result, Stream};
///
/// /// Client 0 gets the even rows and client 1 the odd ones.
/// struct Alternate;
///
/// impl Partitioner for Alternate {
///     fn split(&self, pool: Pool, _: &mut Stream) -> Result<Vec<Vec<u32>>> {
///         let (even, odd) = pool.rows.iter().partition(|&row| row % 2 == 0);
///         Ok(vec![even, odd])
///     }
/// }
/// ```
pub trait Partitioner: Send + Sync {
    /// Each client's rows, as indices into the training set.
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>>;

    /// Whether its clients are the data's [owners](Data::owners), in order, and so have their names.
    fn follows_owners(&self) -> bool {
        false
    }
}

/// What `[tasks]` selects: the tasks that a federation learns one after another.
///
/// ```
/// use fl_core::data::{Schema, Task, TaskStream};
/// use fl_core::{Result, Stream};
///
/// /// The same task twice, each time with a head of its own.
/// struct Twice;
/// struct Whole;
///
/// impl Task for Whole {}
///
/// impl TaskStream for Twice {
///     fn tasks(&self, _: &Schema, _: &Stream) -> Result<Vec<Box<dyn Task>>> {
///         Ok(vec![Box::new(Whole), Box::new(Whole)])
///     }
/// }
/// ```
pub trait TaskStream: Send + Sync {
    /// The tasks, in order.
    fn tasks(&self, schema: &Schema, stream: &Stream) -> Result<Vec<Box<dyn Task>>>;
}

/// One task: some classes of the data, seen in some way.
pub trait Task: Send + Sync {
    /// Whether rows of this [class](Dataset::class) belong to the task.
    fn includes(&self, _class: u32) -> bool {
        true
    }

    /// `data` as the task sees it, with the same row numbers and the classes of the task's head.
    /// Only included rows are read from it.
    fn view(&self, data: Arc<dyn Dataset>) -> Arc<dyn Dataset> {
        data
    }
}
