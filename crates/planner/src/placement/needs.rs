//! What a pod takes of a node beside its CPU and memory: devices, huge pages, disk space and host ports.

use k8s_openapi::api::core::v1::PodSpec;
use rampmeter_api::pod::resources::{Counting, Side, is_sidecar, totals};

use crate::Machine;

const HOST_PORT: &str = "host port ";
const DISK: &str = "ephemeral-storage";
/// A node has each of its ports once. Amounts are in thousandths.
const ONE: u64 = 1000;

/// Each resource's name, and how much of it.
pub(crate) type Needs = Vec<(String, u64)>;

pub(crate) fn of(spec: &PodSpec) -> Needs {
    let mut needs = totals(spec, Side::Requests, Counting::default());
    needs.retain(|name, amount| *amount > 0 && !matches!(name.as_str(), "cpu" | "memory"));
    let running = spec.containers.iter().chain(spec.init_containers.iter().flatten().filter(|init| is_sidecar(init)));
    for port in running.flat_map(|own| own.ports.iter().flatten()) {
        let on_host = if spec.host_network == Some(true) { Some(port.container_port) } else { port.host_port };
        let protocol = port.protocol.as_deref().unwrap_or("TCP");
        needs.extend(
            on_host.filter(|&number| number > 0).map(|number| (format!("{HOST_PORT}{number}/{protocol}"), ONE)),
        );
    }
    needs.into_iter().collect()
}

/// Whether only some nodes have it.
pub(crate) fn is_device(name: &str) -> bool {
    name != DISK && !name.starts_with(HOST_PORT)
}

/// A node that was made up has no end of anything but ports.
pub(super) fn room(machine: &Machine, name: &str) -> u64 {
    match machine.resources.get(name) {
        Some(&amount) => amount,
        None if name.starts_with(HOST_PORT) => ONE,
        None if is_device(name) && machine.landing.is_some() => 0,
        None => u64::MAX,
    }
}
