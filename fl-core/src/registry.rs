//! Everything that a config selects by name.

use std::sync::Arc;

use crate::config::{Config, Key, Section, Settings, nearest};
use crate::data::{Partitioner, Source, TaskStream};
use crate::privacy::{Privacy, SecureAggregation};
use crate::runtime::{AnyAlgorithm, AnySelector};
use crate::{Algorithm, Attack, Compressor, Selector};
use crate::{Architecture, Error, Metric, Objective, Result};

type Reader<T> = dyn Fn(&mut Section) -> Result<Arc<T>> + Send + Sync;

/// One selectable name, as `fl list` shows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The section whose `name` it is.
    pub section: &'static str,
    /// The name.
    pub name: String,
    /// What it does.
    pub about: String,
    /// Its keys.
    pub keys: Vec<Key>,
}

impl Listing {
    fn has(&self, key: &str) -> bool {
        self.keys.iter().any(|known| known.name == key)
    }
}

/// The implementations of one section, such as all the models.
pub struct Catalog<T: ?Sized> {
    section: &'static str,
    entries: Vec<(Listing, Arc<Reader<T>>)>,
}

impl<T: ?Sized> Clone for Catalog<T> {
    fn clone(&self) -> Self {
        let (section, entries) = (self.section, self.entries.clone());
        Self { section, entries }
    }
}

impl<T: ?Sized> Catalog<T> {
    fn new(section: &'static str) -> Self {
        let entries = Vec::new();
        Self { section, entries }
    }

    /// A later entry replaces an earlier one of the same name.
    fn insert<S: Settings>(
        &mut self,
        name: &str,
        about: &str,
        make: impl Fn(S) -> Arc<T> + Send + Sync + 'static,
    ) {
        let listing = Listing {
            section: self.section,
            name: name.into(),
            about: about.trim().into(),
            keys: S::keys(),
        };
        self.entries.retain(|(listing, _)| listing.name != name);
        let read = move |section: &mut Section| section.read().map(&make);
        self.entries.push((listing, Arc::new(read)));
    }

    /// Every name, in the order of registration.
    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.entries.iter().map(|(listing, _)| listing)
    }

    fn reader(&self, name: &str) -> Result<&Arc<Reader<T>>> {
        let names = || self.listings().map(|listing| &*listing.name);
        let Some((_, read)) = self.entries.iter().find(|(it, _)| it.name == name) else {
            let near = nearest(name, names()).unwrap_or_default();
            let all = names().collect::<Vec<_>>().join(", ");
            let cause = format!("unknown name {name:?}; the nearest is {near:?}, of: {all}");
            return Err(Error::input(cause));
        };
        Ok(read)
    }

    /// The implementation of this name, with each key at its default.
    pub fn get(&self, name: &str) -> Result<Arc<T>> {
        self.reader(name)?(&mut Config::default().section(self.section))
    }

    /// Reads this catalog's section of `config`: the implementation that it names (the first
    /// registered, by default), and the keys `C` that all implementations share.
    pub fn select<C: Settings>(&self, config: &Config) -> Result<(Arc<T>, C, Section)> {
        self.select_yielding(config, &[])
    }

    /// As [`select`](Self::select), but an implementation's own key hides a shared one that is
    /// among `yielding`.
    #[doc(hidden)]
    pub fn select_yielding<C: Settings>(
        &self,
        config: &Config,
        yielding: &[&str],
    ) -> Result<(Arc<T>, C, Section)> {
        let default = self.listings().next().map_or("", |listing| &listing.name);
        let mut section = config.section_after(self.section, |former, key| {
            let former = former.unwrap_or(default);
            self.listings().any(|it| it.name == former && it.has(key))
        });
        let name = section.key("name", default.to_owned(), None)?;
        let read = self
            .reader(&name)
            .map_err(|cause| section.error("name", cause))?;
        let chosen = read(&mut section)?;
        let shared = section.read_yielding(yielding)?;
        section.finish(|key| {
            let owner = self.listings().find(|listing| listing.has(key))?;
            Some(format!("{:?}", owner.name))
        })?;
        Ok((chosen, shared, section))
    }
}

macro_rules! catalogs {
    ($($(#[$doc:meta])* $field:ident: $section:literal, $bound:path => $object:ty;)*) => {
        /// Everything that a config can select by name.
        ///
        /// ```
        /// # use fl_core::data::{Data, Source};
        /// # use fl_core::{Error, Registry, Result, Stream};
        /// fl_core::settings! {
        ///     /// Readings from our sensors.
        ///     struct Sensors {}
        /// }
        /// # impl Source for Sensors {
        /// #     fn load(&self, _: &Stream) -> Result<Data> { Err(Error::input("none")) }
        /// # }
        ///
        /// let mut registry = Registry::default();
        /// registry.data.add::<Sensors>("sensors");
        /// assert_eq!(registry.listings()[0].about, "Readings from our sensors.");
        /// ```
        #[derive(Clone)]
        #[non_exhaustive]
        pub struct Registry {
            $($(#[$doc])* pub $field: Catalog<$object>,)*
        }

        impl Default for Registry {
            fn default() -> Self {
                Self { $($field: Catalog::new($section),)* }
            }
        }

        impl Registry {
            /// Every name in every section.
            pub fn listings(&self) -> Vec<&Listing> {
                std::iter::empty()$(.chain(self.$field.listings()))*.collect()
            }
        }

        $(impl Catalog<$object> {
            /// Registers `S` under `name`. The first name registered is the default.
            pub fn add<S: Settings + $bound + 'static>(&mut self, name: &str) {
                self.add_with(name, S::ABOUT, |settings: S| settings);
            }

            /// Registers what `make` builds from the keys `S`, for names that share their keys.
            pub fn add_with<S: Settings, I: $bound + 'static>(
                &mut self,
                name: &str,
                about: &str,
                make: impl Fn(S) -> I + Send + Sync + 'static,
            ) {
                self.insert(name, about, move |settings| Arc::new(make(settings)));
            }
        })*
    };
}

catalogs! {
    /// What `[data]` selects.
    data: "data", Source => dyn Source;
    /// What `[partition]` selects.
    partitions: "partition", Partitioner => dyn Partitioner;
    /// What `[model]` selects.
    models: "model", Architecture => dyn Architecture;
    /// What `[objective]` selects.
    objectives: "objective", Objective => dyn Objective;
    /// What `eval.metrics` and `eval.by` select. No section gives them keys.
    metrics: "metrics", Metric => dyn Metric;
    /// What `[algorithm]` selects.
    algorithms: "algorithm", Algorithm => dyn AnyAlgorithm;
    /// What `[selection]` selects.
    selectors: "selection", Selector => dyn AnySelector;
    /// What `[tasks]` selects.
    tasks: "tasks", TaskStream => dyn TaskStream;
    /// What `[compression]` selects.
    compressors: "compression", Compressor => dyn Compressor;
    /// What `[privacy]` selects.
    privacy: "privacy", Privacy => dyn Privacy;
    /// What `[secure_aggregation]` selects.
    secure_aggregation: "secure_aggregation", SecureAggregation => dyn SecureAggregation;
    /// What `[attack]` selects.
    attacks: "attack", Attack => dyn Attack;
}
