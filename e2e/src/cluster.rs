//! A one-node Kubernetes cluster that lives as long as its [`Cluster`] value.
//!
//! Its API server listens only inside the cluster's own network namespace, and every program runs with an
//! environment of the cluster's making, so neither the user's kubeconfig nor another cluster can be reached.

mod cgroups;
mod client;
mod containers;
mod control_plane;
mod diagnostics;
mod guest_node;
mod guest_run;
mod kubelet_api;
mod metrics_api;
mod node;
mod prometheus;
mod registry;
mod sandbox;

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};

pub use self::client::policy;
pub use self::containers::ContainerUsage;
pub use self::guest_node::GuestNode;
pub use self::guest_run::{GuestRun, Runtime};
pub use self::kubelet_api::cryptography;
pub use self::metrics_api::MetricsApi;
pub use self::prometheus::{Prometheus, promtool};
pub(crate) use self::registry::ServedImage;
use self::sandbox::Sandbox;
use crate::tools;

pub const NODE_NAME: &str = "node-1";
/// The bridge's address: the node's own, and where pods and the control plane reach a test's servers.
pub const NODE_ADDRESS: &str = "10.88.0.1";
/// The node pulls images named `REGISTRY/...` over plain HTTP, from whatever a test serves there.
pub const REGISTRY: &str = "10.88.0.1:5000";
/// The address of the `kubernetes` Service. No other Service has a route, since there is no kube-proxy.
const API_SERVICE_ADDRESS: &str = "10.96.0.1";

/// Whether this process may start a cluster.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// How a cluster differs from the usual one.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Leaves out the kubelet and containerd, for tests that need only the API.
    pub without_node: bool,
    /// Leaves each kubelet to sign its own serving certificate, as kubeadm does.
    pub self_signed_kubelets: bool,
    /// Lets the daemons use the pods' core too, for a test that times nothing and runs beside others.
    pub shares_cores: bool,
    pub api_server_flags: Vec<String>,
    pub controller_manager_flags: Vec<String>,
}

impl Options {
    /// With an API server that serves MutatingAdmissionPolicy.
    pub fn with_mutating_policies() -> Self {
        let flags = [
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ];
        Self { api_server_flags: flags.map(String::from).into(), ..Self::default() }
    }
}

/// Real etcd, API server, scheduler, controller manager, kubelet and containerd. Pods have exactly one core.
pub struct Cluster {
    sandbox: Sandbox,
    options: Options,
}

impl Cluster {
    /// Returns once the node is Ready.
    pub fn start() -> Result<Self> {
        Self::start_with(Options::default())
    }

    /// Downloads the programs that a cluster needs. Clusters that start side by side would each do so.
    pub fn fetch_programs() -> Result<()> {
        tools::CONTROL_PLANE.iter().chain(tools::NODE).try_for_each(|tool| tool.locate().map(drop))?;
        tools::cni_plugins().map(drop)
    }

    pub fn start_without_node() -> Result<Self> {
        Self::start_with(Options { without_node: true, ..Options::default() })
    }

    pub fn start_with(options: Options) -> Result<Self> {
        ensure!(is_root(), "the embedded cluster needs root, to create namespaces and cgroups");
        let node_tools = if options.without_node { &[] } else { tools::NODE };
        let programs = tools::CONTROL_PLANE.iter().chain(node_tools).map(|tool| Ok((tool.name, tool.locate()?)));
        let cluster =
            Self { sandbox: Sandbox::create(&programs.collect::<Result<Vec<_>>>()?, options.shares_cores)?, options };
        cluster.diagnosed(|cluster| {
            cluster.start_control_plane().context("the control plane did not start")?;
            if !cluster.options.without_node {
                cluster.start_node().context("the node did not start")?;
            }
            Ok(())
        })?;
        Ok(cluster)
    }

    /// Holds the logs (`kubelet.log` and so on), the `kubeconfig`, and the API server's `tls.crt` and `tls.key`.
    pub fn directory(&self) -> &Path {
        self.sandbox.directory()
    }

    /// The cluster's own cgroup in each hierarchy. Every process of the cluster is in or under them.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.sandbox.cgroups().paths("")
    }

    /// The cluster's processes, by their IDs outside it.
    pub fn processes(&self) -> Vec<i32> {
        self.sandbox.cgroups().processes("")
    }

    /// Runs `work` on a thread in the cluster's network. A socket that it opens stays there, whoever uses it later.
    pub fn spawn_in_network<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<JoinHandle<Result<T>>> {
        self.sandbox.spawn_in_network(work)
    }
}
