use fl_core::prelude::*;

use crate::{FedAvgClient, FedAvgServer};

choice! {
    /// A client's weight pᵢ in the mean.
    pub enum Weighting {
        /// Its share of the cohort's samples.
        Samples = "samples",
        /// The same for all.
        Uniform = "uniform",
    }
}

settings! {
    /// The mean of the clients' models (McMahan et al., 2017).
    pub struct FedAvg {
        /// Whether clients count by their samples, or all alike.
        weighting: Weighting = Weighting::Samples;
    }
}

impl Algorithm for FedAvg {
    type Server = FedAvgServer<FedAvgClient>;

    fn server(&self, setup: &Setup) -> Result<Self::Server> {
        Ok(FedAvgServer::new(setup, self.weighting))
    }

    fn client(&self, _: &Setup) -> Result<FedAvgClient> {
        Ok(FedAvgClient)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_groups()
            .with_contributions()
            .with_compression()
    }
}
