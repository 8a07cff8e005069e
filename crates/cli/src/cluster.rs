//! Which cluster a verb talks to, chosen as kubectl chooses it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "cluster")]
pub struct Arguments {
    /// The kubeconfig file [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long)]
    context: Option<String>,
}

impl Arguments {
    pub async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        match (&self.kubeconfig, &self.context) {
            (Some(file), _) => Ok(Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?),
            (None, Some(_)) => Ok(Config::from_kubeconfig(&options).await?),
            (None, None) => Config::infer().await.context("no cluster is configured"),
        }
    }

    /// For a verb that makes a few requests and ends.
    pub async fn client(&self) -> Result<Client> {
        let mut config = self.config().await?;
        config.read_timeout = Some(TIMEOUT);
        Ok(Client::try_from(config)?)
    }
}

pub fn block_on(verb: impl Future<Output = Result<()>>) -> Result<()> {
    // The default, a thread for each of the node's cores, would cost memory for nothing.
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(verb)
}

/// The API server's own words where it gave any, without the client's dump of them.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!(status.message),
        other => anyhow::Error::new(other).context("could not reach the API server"),
    }
}
