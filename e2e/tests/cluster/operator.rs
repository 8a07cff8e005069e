//! The installation as its operator handles it: its Events and the command line.

use anyhow::{Context, Result};
use rampmeter_e2e::{Cluster, Dist, Run};
use serde_json::Value;

use crate::tenant::Tenant;

/// The namespace that rampmeter is installed in.
pub fn home(cluster: &Cluster) -> Tenant<'_> {
    Tenant { cluster, namespace: "rampmeter" }
}

/// Runs the released binary against the cluster, and returns what it printed.
pub fn rampmeter(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
    cluster.command(&binary()?).args(arguments).run()
}

pub fn rampmeter_json(cluster: &Cluster, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&rampmeter(cluster, &[arguments, &["-o", "json"]].concat())?)?)
}

/// The flag that makes a command act as `user`, with this namespace in its context.
pub fn as_user(cluster: &Cluster, user: &str, namespace: &str) -> Result<String> {
    let mut config: Value =
        serde_json::from_str(&cluster.kubectl(&["config", "view", "--flatten", "--output=json"])?)?;
    config["users"][0]["user"]["as"] = user.into();
    config["contexts"][0]["context"]["namespace"] = namespace.into();
    let file = cluster.directory().join(user);
    std::fs::write(&file, config.to_string())?;
    Ok(format!("--kubeconfig={}", file.display()))
}

pub fn binary() -> Result<String> {
    Ok(Dist::build()?.binary.to_str().context("the binary's path is not UTF-8")?.into())
}

/// The error of something that has to fail.
pub fn refusal<T>(outcome: Result<T>) -> Result<String> {
    Ok(format!("{:#}", outcome.err().context("it succeeded, and should have been refused")?))
}
