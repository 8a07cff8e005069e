//! The embedded cluster itself: other tests mean something only if it does what it says.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use rampmeter_e2e::{Cluster, Fleet, Image, NODE_NAME, REGISTRY, Service, Signal, wait_for, wait_for_value};
use rustix::process::{Pid, kill_process_group};
use serde_json::Value;

use crate::beside_others;
use crate::turns::Company;
use crate::{as_root, in_turn, on_cluster};

const TIMEOUT: Duration = Duration::from_secs(90);
const STARTUP_CPU: Duration = Duration::from_millis(300);

fn quick_starter(replicas: u32) -> Service {
    Service::new("quick", replicas, STARTUP_CPU, Duration::from_secs(60))
}

fn run_until_ready(cluster: &Cluster, service: &Service) -> Result<Value> {
    cluster.apply(&service.pod("default"))?;
    wait_for_value("the pod to be Ready", TIMEOUT, || {
        let pod = cluster.get(&["pod", &service.name])?;
        Ok((pod["status"]["containerStatuses"][0]["ready"] == true).then_some(pod))
    })
}

/// The cores that each slow starter and sandbox may run on.
fn cores_of_pods(cluster: &Cluster) -> Vec<String> {
    let statuses = cluster.processes().into_iter().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")));
    let cores = |status: String| Some(status.split_once("Cpus_allowed_list:")?.1.split_whitespace().next()?.to_owned());
    statuses.filter(|status| status.starts_with("Name:\tslowstart")).filter_map(cores).collect()
}

fn assert_pods_share_one_core(cluster: &Cluster) {
    let mut cores = cores_of_pods(cluster);
    cores.dedup();
    assert!(matches!(&cores[..], [core] if core.parse::<u32>().is_ok()), "pods may run on {cores:?}");
}

/// Paths that exist for as long as some part of the cluster does.
fn traces(cluster: &Cluster) -> Vec<PathBuf> {
    // A zombie has no namespace links, and reaping it may be up to a process that is not ours.
    let processes = cluster.processes().into_iter().map(|pid| PathBuf::from(format!("/proc/{pid}/ns/net")));
    processes.chain(cluster.cgroups()).chain([cluster.directory().to_owned()]).collect()
}

#[test]
fn a_pod_becomes_ready_on_one_core() -> Result<()> {
    on_cluster(|cluster| {
        let pod = run_until_ready(cluster, &quick_starter(1))?;
        assert_eq!(cluster.get(&["node", NODE_NAME])?["status"]["allocatable"]["cpu"], "1");
        assert_pods_share_one_core(cluster);

        let usage = cluster.container_usage(&pod, "app")?;
        assert!(usage.cpu >= STARTUP_CPU / 2 && usage.cpu < STARTUP_CPU * 2, "{usage:?}");
        assert!(usage.anonymous_bytes < 4 << 20, "{usage:?}");

        cluster.signal_pod(&pod, Signal::TERM)?;
        wait_for("the container to end by SIGTERM", TIMEOUT, || {
            let status = &cluster.get(&["pod", "quick"])?["status"]["containerStatuses"][0];
            Ok(status["lastState"]["terminated"]["exitCode"] == 143)
        })
    })
}

#[test]
fn nothing_is_left_after_a_drop() -> Result<()> {
    in_turn(Company::Shared, || {
        let cluster = Cluster::start()?;
        cluster.diagnosed(|cluster| run_until_ready(cluster, &quick_starter(1)))?;
        cluster.freeze_api_server()?;
        let mut traces = traces(&cluster);
        drop(cluster);
        traces.retain(|path| path.exists());
        assert!(traces.is_empty(), "left behind: {traces:?}");
        Ok(())
    })
}

/// The test runs itself again as the owner, and kills that process group, as a terminal or a CI runner would.
#[test]
#[ignore = "slow"]
fn nothing_is_left_after_the_owner_is_killed() -> Result<()> {
    const ROLE: &str = "RAMPMETER_TEST_IS_OWNER";
    const MARK: &str = "traces: ";
    if env::var_os(ROLE).is_some() {
        return on_cluster(|cluster| {
            run_until_ready(cluster, &quick_starter(1))?;
            println!("{MARK}{}", serde_json::to_string(&traces(cluster))?);
            Ok(io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
        });
    }
    in_turn(Company::Shared, || {
        let mut owner = Command::new(env::current_exe()?)
            .args(["--exact", "harness::nothing_is_left_after_the_owner_is_killed", "--ignored", "--nocapture"])
            .env(ROLE, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let mut lines = BufReader::new(owner.stdout.take().context("no pipe from the owner")?).lines();
        let report = lines.find_map(|line| Some(line.ok()?.split_once(MARK)?.1.to_owned()));
        kill_process_group(Pid::from_child(&owner), Signal::KILL)?;
        owner.wait()?;

        let traces: Vec<PathBuf> = serde_json::from_str(&report.context("the owner started no cluster")?)?;
        wait_for("the cluster to vanish", TIMEOUT, || Ok(!traces.iter().any(|path| path.exists())))
    })
}

#[test]
#[ignore = "slow"]
fn a_fleet_wakes_sleeps_and_comes_back_from_a_reboot() -> Result<()> {
    on_cluster(|cluster| {
        let fleet = Fleet { services: vec![quick_starter(3)] }.deploy(cluster, "fleet")?;
        let woken = fleet.wake(TIMEOUT, |_| {})?;
        fleet.sleep()?;
        fleet.wake_in_turn()?;
        for measurement in [woken, fleet.reboot(TIMEOUT, |_| {})?] {
            assert_eq!((measurement.ready, measurement.restarts), (3, 0), "{measurement:?}");
            assert!(measurement.over_floor() > Some(1.0), "{measurement:?}");
        }
        assert_pods_share_one_core(cluster);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn an_outage_of_the_api_server_spares_its_data_and_other_clusters() -> Result<()> {
    as_root(|| {
        let (cluster, other) = (Cluster::start_without_node()?, Cluster::start_without_node()?);
        let answers = |cluster: &Cluster, namespace: &str| {
            cluster.kubectl(&["get", &format!("--raw=/api/v1/namespaces/{namespace}"), "--request-timeout=3s"]).is_ok()
        };
        cluster.create_namespace("kept", &[])?;
        assert!(!answers(&other, "kept"));

        cluster.freeze_api_server()?;
        assert!(!answers(&cluster, "kept"));
        cluster.thaw_api_server()?;
        assert!(answers(&cluster, "kept"));

        cluster.stop_api_server()?;
        assert!(!answers(&cluster, "kept"));
        assert!(answers(&other, "default"));
        cluster.start_api_server()?;
        assert!(answers(&cluster, "kept"));
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn the_node_pulls_from_a_registry_that_a_test_serves() -> Result<()> {
    beside_others(|cluster| {
        // The argument makes it an image that the node does not have yet.
        cluster.serve_image(Image::slow_starter(&["pulled"])?, Duration::ZERO)?;
        run_until_ready(cluster, &Service { image: format!("{REGISTRY}/pulled:1"), ..quick_starter(1) }).map(drop)
    })
}
