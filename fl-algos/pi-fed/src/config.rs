use fl_core::Optimizer;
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
        /// On each local step, after SPG (Konishi et al., 2023).
        Client = "client",
    }
}

settings! {
    /// Learns `[tasks]` in turn, holding back the parameters that earlier ones rely on (PI-Fed, 2024).
    pub struct PiFed {
        /// Whether importance comes from the current head alone, or from earlier ones too.
        importance: Importance = Importance::CurrentHead;
        /// Whether the server masks the mean update, or each client its steps.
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

    fn corrected_since(&self, revision: u32, setup: &Setup) -> Option<&'static str> {
        let local = setup.local();
        let is_linear = local.optimizer == Optimizer::Sgd
            && local.weight_decay == 0.0
            && local.clip_norm.is_none();
        (revision == 0 && self.mask == Mask::Client && !is_linear).then_some(
            "PI-Fed's client mask now scales the optimiser's whole step, and not the gradient, \
             on which Adam, weight decay and clipping weakened it",
        )
    }
}
