//! Flags that the commands of a real federation share. None takes a token itself, since a command
//! line can be read by every user of a machine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use fl_core::{Error, Result};
use fl_net::{Clients, Dial, Join, Listen};

#[derive(Args)]
pub struct Insecure {
    /// Do without TLS or a token beyond this machine
    #[arg(long)]
    insecure: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Serving")]
pub struct Listening {
    /// The host and port to listen on [default: 127.0.0.1:7450, or a resumed run's own]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The accepted tokens: one a line, each perhaps followed by its clients [default: $FL_TOKEN]
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
}

impl Listening {
    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.listen.is_some() || self.tls_cert.is_some() || self.tokens.is_some()
    }

    /// `listen` with these flags applied.
    pub fn over(self, mut listen: Listen, insecure: &Insecure) -> Result<Listen> {
        // A run's folder keeps the paths, and may be resumed from anywhere.
        let whole = |path: &Path| std::path::absolute(path).map_err(|it| Error::reading(path, it));
        if let Some((chain, key)) = self.tls_cert.zip(self.tls_key) {
            listen.tls = Some((whole(&chain)?, whole(&key)?));
        }
        if let Some(tokens) = self.tokens {
            listen.tokens = Some(whole(&tokens)?);
        }
        if let Some(address) = self.listen {
            // Leave to do without was for the old address.
            (listen.address, listen.insecure) = (address, false);
        }
        listen.insecure |= insecure.insecure;
        Ok(listen)
    }
}

#[derive(Args)]
pub struct Dialling {
    /// The coordinator or edge, as in https://example.org:7450
    url: String,
    /// For https: the certificates to trust, as PEM
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A file that holds the token to present [default: $FL_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Dialling {
    pub fn dial(self, insecure: &Insecure) -> Dial {
        let mut dial = Dial::default();
        (dial.url, dial.ca, dial.token_file) = (self.url, self.ca, self.token_file);
        dial.insecure = insecure.insecure;
        dial
    }
}

#[derive(Args)]
pub struct Joining {
    #[command(flatten)]
    dialling: Dialling,
    /// The clients to speak for, as in 0-3,7
    #[arg(long, value_name = "LIST")]
    clients: Clients,
    /// A path that differs on this machine, as in `--set data.path=/data/mnist`
    #[arg(long, value_name = "KEY=PATH")]
    set: Vec<String>,
    /// How long to go on calling a coordinator that does not answer
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    patience: u64,
}

impl Joining {
    pub fn join(self, insecure: &Insecure) -> Join {
        let mut join = Join::new(self.dialling.dial(insecure), self.clients);
        (join.paths, join.patience) = (self.set, Duration::from_secs(self.patience));
        join
    }
}
