//! Which cluster a verb talks to, chosen as kubectl chooses it.

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde::de::DeserializeOwned;

const TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;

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

    /// The flags that aim kubectl, or another verb, at the same cluster.
    pub fn flags(&self) -> Vec<String> {
        let kubeconfig = self.kubeconfig.iter().map(|file| format!("--kubeconfig={}", file.display()));
        kubeconfig.chain(self.context.iter().map(|context| format!("--context={context}"))).collect()
    }
}

/// Lists in pages, so that no single answer strains the API server.
pub async fn list_all<K: Clone + DeserializeOwned + Debug>(api: &Api<K>, params: ListParams) -> kube::Result<Vec<K>> {
    let (mut params, mut items) = (params.limit(PAGE), Vec::new());
    loop {
        let page = api.list(&params).await?;
        items.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(items);
        }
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
