use fl_core::prelude::*;

use crate::client::PiFedClient;
use crate::importance::shared;
use crate::server::PiFedServer;

choice! {
    /// Whose gradients make a parameter important.
    pub enum Importance {
        /// Those of the task's own loss.
        CurrentHead = "current-head",
        /// Also those of each earlier head's logits, on the task's inputs.
        AllHeads = "all-heads",
    }
}

choice! {
    /// Where importance holds parameters back.
    pub enum Mask {
        /// On the mean update.
        Server = "server",
        /// On each local gradient, as in SPG (Konishi et al., 2023).
        Client = "client",
    }
}

settings! {
    /// Learns `[tasks]` in turn, holding back the parameters that earlier ones rely on (PI-Fed, 2024).
    pub struct PiFed {
        /// Whether importance comes from the current head alone, or from earlier ones too.
        importance: Importance = Importance::CurrentHead;
        /// Whether the server masks the mean update, or each client its gradients.
        mask: Mask = Mask::Server;
    }
}

impl Algorithm for PiFed {
    type Server = PiFedServer;

    fn server(&self, setup: &Setup) -> Result<PiFedServer> {
        let (x, options) = (setup.initial().clone(), self.clone());
        let m = shared(&x).zeros_like();
        Ok(PiFedServer { x, m, options })
    }

    fn client(&self, _: &Setup) -> Result<PiFedClient> {
        Ok(PiFedClient)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_compression()
    }
}
