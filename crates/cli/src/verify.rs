use anyhow::Result;
use rampmeter_api::names::INSTALLATION;
use rampmeter_controller::probe;
use rampmeter_core::SECOND;

use crate::cluster;

#[derive(clap::Args)]
pub struct Arguments {
    /// The namespace that rampmeter is installed in
    #[arg(short, long, default_value = INSTALLATION)]
    namespace: String,
    /// How long to keep trying
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    timeout: u32,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.cluster.client().await?;
    probe::until_reached(&client, &arguments.namespace, u64::from(arguments.timeout) * SECOND).await?;
    println!("The API server reaches the webhook.");
    Ok(())
}
