use fl_core::prelude::*;

use crate::{FedAvgClient, FedAvgServer, Weighting};

settings! {
    /// The mean of the clients' models (McMahan et al., 2017).
    pub struct FedAvg {
        /// Whether clients count by their samples, all alike, or by a weight that is listed for each.
        weighting: Weighting = Weighting::Samples, at_least(1e-12).at_most(1e12);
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
