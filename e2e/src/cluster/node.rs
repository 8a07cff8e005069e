//! The node: containerd and the kubelet, shown only the cluster's own cgroups and state directories.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::cgroups::{MOUNT_POINT, PODS};
use super::control_plane::BRIDGE;
use super::kubelet_api::CERTIFICATE_DIRECTORY;
use super::sandbox::daemon_group;
use super::{API_SERVICE_ADDRESS, Cluster, NODE_ADDRESS, NODE_NAME, REGISTRY};
use crate::{Image, Run, SLOW_STARTER_IMAGE, tools, wait_for};

pub(super) const PAUSE_IMAGE: &str = "rampmeter.test/pause:1";
/// Room for a hundred waiters beside a fleet.
const MAX_PODS: u32 = 140;
/// The kubelet writes these when it starts, and they belong to the whole machine.
const KERNEL_SETTINGS: [&str; 6] = [
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
];

impl Cluster {
    pub(super) fn start_node(&self) -> Result<()> {
        self.mount_own_cgroups()?;
        self.hide_machine_state()?;
        self.configure_containerd()?;
        self.configure_kubelet()?;
        if !self.options.self_signed_kubelets {
            self.give_kubelet_its_certificate()?;
        }
        self.start_containerd()?;
        self.import_image(PAUSE_IMAGE, &Image::slow_starter(&["pause"])?)?;
        self.import_image(SLOW_STARTER_IMAGE, &Image::slow_starter(&[])?)?;
        self.start_kubelet()?;
        self.wait_for_daemon("kubelet", || {
            // A node is registered with a taint that is lifted only once it is Ready.
            Ok(self.get(&["node", NODE_NAME])?["spec"]["taints"].is_null())
        })?;
        wait_for("the kubelet's cgroups", Duration::from_secs(60), || self.sandbox.cgroups().pin_pods().map(|()| true))
    }

    /// Cuts the node's power: its daemons and containers die at once, and its pods stay bound to it.
    ///
    /// Returns when the kubelet has been started again. Until that reports, pods show the status they had before.
    pub fn reboot_node(&self) -> Result<()> {
        self.sandbox.cgroups().kill(&[&daemon_group("kubelet"), &daemon_group("containerd"), PODS])?;
        self.start_containerd()?;
        self.start_kubelet()
    }

    /// Puts `image` on the node under the name `reference`.
    pub fn import_image(&self, reference: &str, image: &Image) -> Result<()> {
        self.import_image_archive(&image.archive(reference)?)
    }

    pub fn import_image_archive(&self, archive: &[u8]) -> Result<()> {
        self.sandbox
            .inside("ctr")
            .args(["--namespace=k8s.io", "images", "import", "-"])
            .run_with_input(archive)
            .map(drop)
    }

    fn start_containerd(&self) -> Result<()> {
        let log = self.directory().join("containerd.log");
        let starts = || fs::read_to_string(&log).map_or(0, |text| text.matches("Start streaming server").count());
        let earlier = starts();
        self.sandbox.start_daemon("containerd", &["--config=containerd.toml"])?;
        // Its socket opens before it has recovered its containers, and a kubelet that connects so early exits.
        self.wait_for_daemon("containerd", || Ok(starts() > earlier))
    }

    fn start_kubelet(&self) -> Result<()> {
        let (name, address) = (format!("--hostname-override={NODE_NAME}"), format!("--node-ip={NODE_ADDRESS}"));
        let certificates = format!("--cert-dir={}", self.directory().join(CERTIFICATE_DIRECTORY).display());
        let flags = ["--config=kubelet.json", "--kubeconfig=kubeconfig", &name, &address, &certificates];
        self.sandbox.start_daemon("kubelet", &flags)
    }

    pub(super) fn restart_kubelet(&self) -> Result<()> {
        self.sandbox.cgroups().kill(&[&daemon_group("kubelet")])?;
        self.start_kubelet()
    }

    /// Mounted afresh from within the cgroup namespace, each hierarchy begins at the cluster's subtree.
    fn mount_own_cgroups(&self) -> Result<()> {
        let (sandbox, cgroups) = (&self.sandbox, self.sandbox.cgroups());
        sandbox.inside("umount").args(["--lazy", MOUNT_POINT]).run()?;
        if cgroups.is_v2() {
            return sandbox.inside("mount").args(["-t", "cgroup2", "cgroup2", MOUNT_POINT]).run().map(drop);
        }
        self.mount_tmpfs(MOUNT_POINT)?;
        for hierarchy in cgroups.hierarchies() {
            let name = hierarchy.controllers.trim_start_matches("name=");
            let options = format!("X-mount.mkdir,{}", hierarchy.controllers.replace("name=", "none,name="));
            let target = format!("{MOUNT_POINT}/{name}");
            sandbox.inside("mount").args(["-t", "cgroup", "-o", &options, "cgroup", &target]).run()?;
            for alias in name.split(',').filter(|controller| *controller != name) {
                sandbox.inside("ln").args(["-s", name, &format!("{MOUNT_POINT}/{alias}")]).run()?;
            }
        }
        Ok(())
    }

    fn hide_machine_state(&self) -> Result<()> {
        for setting in KERNEL_SETTINGS {
            let (real, copy) = (format!("/proc/sys/{setting}"), format!("sysctl/{setting}"));
            self.sandbox.write(&copy, fs::read(&real).with_context(|| format!("cannot read {real}"))?)?;
            self.sandbox.inside("mount").args(["--bind", &copy, &real]).run()?;
        }
        for directory in ["/run", "/run/locks", "/var/log", "/var/lib/kubelet", "/var/lib/cni"] {
            self.mount_tmpfs(directory)?;
        }
        // Volumes need shared mounts. These are shared only among themselves: `unshare` cut them off from the machine's.
        self.sandbox.inside("mount").args(["--make-rshared", "/"]).run().map(drop)
    }

    fn configure_containerd(&self) -> Result<()> {
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
            "type": "bridge",
            "bridge": BRIDGE,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": "10.88.0.0/16", "gateway": NODE_ADDRESS}]],
                "routes": [{"dst": format!("{API_SERVICE_ADDRESS}/32"), "gw": NODE_ADDRESS}],
            },
        }]});
        self.sandbox.write("cni/pods.conflist", network.to_string())?;
        let plain_http = format!("server = \"http://{REGISTRY}\"\n[host.\"http://{REGISTRY}\"]\n");
        self.sandbox.write(&format!("registries/{REGISTRY}/hosts.toml"), plain_http)?;

        let (directory, plugins) = (self.directory().display(), tools::cni_plugins()?);
        let config = format!(
            r#"version = 2
root = "{directory}/containerd"

[plugins."io.containerd.internal.v1.opt"]
path = "{directory}/opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
# Lowering an OOM score takes CAP_SYS_RESOURCE, which root in a container may lack.
restrict_oom_score_adj = true
cni = {{ bin_dir = {plugins:?}, conf_dir = "{directory}/cni" }}
registry = {{ config_path = "{directory}/registries" }}
"#
        );
        self.sandbox.write("containerd.toml", config)
    }

    fn configure_kubelet(&self) -> Result<()> {
        // The kubelet counts the machine's cores, whatever its cpuset. All but one are reserved away.
        let statistics = fs::read_to_string("/proc/stat")?;
        let cores = statistics.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count();
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "maxPods": MAX_PODS,
            "systemReserved": {"cpu": cores.saturating_sub(1).to_string()},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "authentication": {
                "anonymous": {"enabled": false},
                "webhook": {"enabled": true},
                "x509": {"clientCAFile": self.directory().join("kubelet-client-ca.crt")},
            },
            // It would otherwise go on granting a right for five minutes after a test has taken it away.
            "authorization": {"mode": "Webhook", "webhook": {"cacheAuthorizedTTL": "5s"}},
            "volumePluginDir": self.directory().join("flex"),
            "resolvConf": "",
            // Nothing answers there, but without an address every pod's events are buried in warnings.
            "clusterDNS": ["10.96.0.10"],
            "makeIPTablesUtilChains": false,
            // A developer's machine may have swap and a nearly full disk, and no image could be pulled again.
            "failSwapOn": false,
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            // These two let it run without CAP_SYS_RESOURCE.
            "oomScoreAdj": 0,
            "featureGates": {"KubeletInUserNamespace": true},
        });
        self.sandbox.write("kubelet.json", config.to_string())
    }
}
