use fl_core::prelude::*;

use crate::client::TemplateClient;
use crate::server::TemplateServer;

// These comments are what `fl list template` shows.
settings! {
    /// FedAvg with a rate for the server.
    pub struct TemplateOptions {
        /// η_s, the server's rate.
        server_lr: f64 = 1.0, above(0);
    }
}

impl Algorithm for TemplateOptions {
    type Server = TemplateServer;

    fn server(&self, setup: &Setup) -> Result<TemplateServer> {
        Ok(TemplateServer {
            options: self.clone(),
            x: setup.initial().clone(),
        })
    }

    fn client(&self, _: &Setup) -> Result<TemplateClient> {
        Ok(TemplateClient {})
    }
}
