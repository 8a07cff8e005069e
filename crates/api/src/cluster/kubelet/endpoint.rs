//! Where a node's kubelet listens.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::NodeStatus;

/// The most direct first.
const ADDRESS_TYPES: [&str; 5] = ["InternalIP", "ExternalIP", "InternalDNS", "Hostname", "ExternalDNS"];
const DEFAULT_PORT: u16 = 10250;

/// A host and port, as a URL has them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Box<str>);

impl Endpoint {
    pub fn of(status: &NodeStatus) -> Option<Self> {
        let stated = status.daemon_endpoints.as_ref().and_then(|daemons| daemons.kubelet_endpoint.as_ref());
        let port = match stated.map_or(0, |kubelet| kubelet.port) {
            0 => DEFAULT_PORT,
            port => port.try_into().ok()?,
        };
        let addresses = status.addresses.as_deref()?;
        let of_type = |type_| addresses.iter().filter(move |address| address.type_ == type_);
        ADDRESS_TYPES.into_iter().flat_map(of_type).find_map(|address| Self::new(&address.address, port))
    }

    /// The API server takes any text for an address, and other characters would change the URL's path.
    fn new(host: &str, port: u16) -> Option<Self> {
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
        match host.parse::<IpAddr>() {
            Ok(address) => Some(Self(SocketAddr::new(address, port).to_string().into())),
            Err(_) => is_name.then(|| Self(format!("{host}:{port}").into())),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_direct_usable_address_is_taken_with_the_kubelets_port() {
        let (name, external) = (("Hostname", "node-1"), ("ExternalIP", "192.0.2.1"));
        for (addresses, port, wanted) in [
            (vec![name, external, ("InternalIP", "10.0.0.1")], 10250, Some("10.0.0.1:10250")),
            (vec![("InternalIP", "fd00::1"), ("InternalIP", "10.0.0.1")], 4000, Some("[fd00::1]:4000")),
            (vec![name, external], 0, Some("192.0.2.1:10250")),
            (vec![("InternalIP", "10.0.0.1/pods?"), ("ExternalIP", ""), name], 10250, Some("node-1:10250")),
            (vec![name], 70_000, None),
            (vec![], 10250, None),
        ] {
            let addresses: Vec<_> =
                addresses.iter().map(|(type_, own)| json!({"type": type_, "address": own})).collect();
            let status = json!({"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
            let found = Endpoint::of(&serde_json::from_value(status).unwrap());
            assert_eq!(found.map(|endpoint| endpoint.to_string()).as_deref(), wanted, "{addresses:?}");
        }
    }
}
