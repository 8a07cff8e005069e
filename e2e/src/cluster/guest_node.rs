//! A second node, with many cores and cgroup v2: an emulated guest that joins the cluster and ends with it.
//!
//! It has the first node's settings, at the same paths, and differs only in its cores, its addresses and its runtime.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Cluster;
use super::cgroups::GUEST;
use super::control_plane::BRIDGE;
use super::node::PAUSE_IMAGE;
use crate::guest::{Disk, Guest};
use crate::tools::kernel::Kernel;
use crate::{Dist, Image, Run, SLOW_STARTER_IMAGE, tools, wait_for};

const SYSTEM_CORES: u32 = 2;
/// The guest and its pods have the upper half of the bridge's subnet, which the first node's pods never get to.
const FIRST_POD_ADDRESS: &str = "10.88.128.2";
const TAP: &str = "guest0";
/// Where a kubelet looks for its serving certificate by default.
const CERTIFICATE_DIRECTORY: &str = "/var/lib/kubelet/pki";
const CONSOLE: &str = "guest.log";
const IDLE_REPORT: &str = "guest: idle percent of the system's cores: ";
/// A kubelet at rest leaves more than this, and one that sets pods up or clears them away leaves far less.
const IDLE_PERCENT_AT_REST: u32 = 70;
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct GuestNode<'a> {
    cluster: &'a Cluster,
}

impl Cluster {
    /// Returns once the node is Ready. A chart that was installed before stays on the first node.
    pub fn add_guest_node(&self) -> Result<GuestNode<'_>> {
        ensure!(!self.options.without_node, "a guest node takes its settings from the first node");
        let node = GuestNode { cluster: self };
        node.power_on().context("the guest did not start")?;
        node.wait_for("to be Ready", || Ok(self.get(&["node", GuestNode::NAME])?["spec"]["taints"].is_null()))?;
        Ok(node)
    }
}

impl GuestNode<'_> {
    pub const IS_SUPPORTED: bool = Kernel::IS_SUPPORTED;
    pub const NAME: &'static str = "node-2";
    pub const ADDRESS: &'static str = "10.88.128.1";
    pub const POD_CORES: u32 = 8;

    /// Waits until its kubelet and containerd have little to do. They go on working long after a pod is gone.
    pub fn wait_for_rest(&self) -> Result<()> {
        let earlier = self.idle_reports().len();
        self.wait_for("to be at rest", || {
            // The next report began before this call.
            Ok(self.idle_reports().iter().skip(earlier + 1).any(|&idle| idle >= IDLE_PERCENT_AT_REST))
        })
    }

    fn idle_reports(&self) -> Vec<u32> {
        let console = fs::read(self.cluster.directory().join(CONSOLE)).unwrap_or_default();
        String::from_utf8_lossy(&console)
            .lines()
            .filter_map(|line| line.strip_prefix(IDLE_REPORT)?.parse().ok())
            .collect()
    }

    fn wait_for(&self, state: &str, mut reached: impl FnMut() -> Result<bool>) -> Result<()> {
        let is_off = || self.cluster.sandbox.cgroups().processes(GUEST).is_empty();
        wait_for(&format!("the guest node {state}"), TIMEOUT, || Ok(is_off() || reached()?))?;
        let complaint = fs::read_to_string(self.cluster.directory().join(format!("{}.log", tools::QEMU.name)))?;
        ensure!(!is_off(), "the guest has stopped. {complaint}");
        Ok(())
    }

    fn power_on(&self) -> Result<()> {
        let (sandbox, directory) = (&self.cluster.sandbox, self.cluster.directory());
        sandbox.add_program(tools::QEMU.name, &tools::QEMU.locate()?)?;
        let guest = Guest::new(directory)?;
        add_programs(&guest.disk)?;
        self.add_settings(&guest.disk)?;
        self.add_images(&guest.disk)?;

        let tap = format!("tuntap add {TAP} mode tap\nlink set {TAP} master {BRIDGE} up\n");
        sandbox.inside("ip").args(["-batch", "-"]).run_with_input(tap.as_bytes())?;

        let (directory, system_cores) = (directory.to_string_lossy(), SYSTEM_CORES.to_string());
        let arguments = ["node", &directory, Self::NAME, Self::ADDRESS, BRIDGE, &system_cores];
        let machine = guest.into_flags(SYSTEM_CORES + Self::POD_CORES, &arguments)?;
        let (console, network) =
            (format!("file:{CONSOLE}"), format!("tap,id=pods,ifname={TAP},script=no,downscript=no"));
        let own = ["-serial", &console, "-netdev", &network, "-device", "virtio-net-pci,netdev=pods,romfile="];
        let flags: Vec<_> = machine.iter().map(String::as_str).chain(own).collect();
        sandbox.start_in_group(GUEST, tools::QEMU.name, &flags)
    }

    fn add_settings(&self, disk: &Disk) -> Result<()> {
        let directory = self.cluster.directory();
        let certificates = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
        let certificates = certificates.filter(|path| path.extension().is_some_and(|kind| kind == "crt"));
        for path in certificates.chain(["kubeconfig", "containerd.toml"].map(|name| directory.join(name))) {
            disk.add_file(&path, &path)?;
        }
        if !self.cluster.options.self_signed_kubelets {
            for ending in ["crt", "key"] {
                let own = directory.join(format!("{}.{ending}", Self::NAME));
                disk.add_file(&own, format!("{CERTIFICATE_DIRECTORY}/kubelet.{ending}"))?;
            }
        }
        disk.add_tree(&directory.join("registries"), &directory.join("registries"))?;

        let amended = |name: &str, amend: fn(&mut Value)| {
            let mut settings = serde_json::from_slice(&fs::read(directory.join(name))?)?;
            amend(&mut settings);
            disk.write(directory.join(name), settings.to_string())
        };
        amended("kubelet.json", |kubelet| kubelet["systemReserved"] = json!({"cpu": SYSTEM_CORES.to_string()}))?;
        amended("cni/pods.conflist", |network| {
            network["plugins"][0]["ipam"]["ranges"][0][0]["rangeStart"] = FIRST_POD_ADDRESS.into();
        })
    }

    fn add_images(&self, disk: &Disk) -> Result<()> {
        let images = self.cluster.directory().join("images");
        disk.write(images.join("pause.tar"), Image::slow_starter(&["pause"])?.archive(PAUSE_IMAGE)?)?;
        disk.write(images.join("slowstart.tar"), Image::slow_starter(&[])?.archive(SLOW_STARTER_IMAGE)?)?;
        disk.add_file(&Dist::build()?.image_archive, images.join("rampmeter.tar"))
    }
}

fn add_programs(disk: &Disk) -> Result<()> {
    tools::NODE.iter().try_for_each(|tool| disk.add_command(tool.name, &tool.locate()?))?;
    // Emulated, runc takes seconds for each container.
    disk.add_command("runc", &tools::CRUN.locate()?)?;
    // The kubelet mounts volumes with these.
    ["mount", "umount"].into_iter().try_for_each(|name| disk.add_command(name, &which::which(name)?))?;
    disk.add_cni_plugins(&tools::cni_plugins()?)
}
