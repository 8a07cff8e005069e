//! Whether this machine can run the embedded cluster, and what to do if it cannot.

use anyhow::{Result, bail};

const ON_YOUR_OWN_CLUSTER: &str = "To try rampmeter on a cluster that you already have, follow the README.";

#[cfg(target_os = "linux")]
pub fn require_cluster_support() -> Result<()> {
    if !rampmeter_e2e::is_root() {
        bail!(
            "the embedded cluster needs root, to create namespaces and cgroups.\n\
             Run the command as root, or let sudo run the program that cargo has just built:\n\n    \
             sudo --preserve-env env \"PATH=$PATH\" {}\n\n\
             That leaves files of root's in target/ and in your caches. {ON_YOUR_OWN_CLUSTER}",
            std::env::args().collect::<Vec<_>>().join(" ")
        );
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn require_cluster_support() -> Result<()> {
    bail!(
        "the embedded cluster needs Linux.\n\
         Run the command as root in a Debian virtual machine with two cores. {ON_YOUR_OWN_CLUSTER}"
    )
}
