//! The API server is down, slow or refusing in the middle of a wake.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rampmeter_e2e::Cluster;
use serde_json::Value;

use crate::api_proxy::{ApiProxy, Fault, Request};
use crate::wake::{Wake, fragile_fleet};
use crate::{on_cluster, replicas};

const LEASE: Duration = Duration::from_secs(15);
/// Longer than the controller waits for a ticket's write.
const SLOW: Fault = Fault::Delay(Duration::from_secs(5));

/// Of both replicas together.
fn requests_a_second(proxy: &ApiProxy, since: Instant) -> f64 {
    proxy.requests_since(since).len() as f64 / since.elapsed().as_secs_f64()
}

fn assert_no_replica_crashed(cluster: &Cluster) -> Result<()> {
    assert_eq!(replicas::both_ready(cluster)?.map(|pod| replicas::restarts(&pod)), [0, 0]);
    Ok(())
}

fn wait_for_release(proxy: &ApiProxy) -> Result<Duration> {
    let since = Instant::now();
    proxy.wait_for_request("the controller to release a pod again", since, Request::is_release)?;
    Ok(since.elapsed())
}

#[test]
#[ignore = "slow"]
fn a_minute_without_the_api_server_ends_in_no_crash_storm_or_burst() -> Result<()> {
    on_cluster(|cluster| {
        let proxy = ApiProxy::with_chart(cluster)?;
        let wake = Wake::midway(cluster, &fragile_fleet(30))?;

        cluster.stop_api_server()?;
        let stopped = Instant::now();
        thread::sleep(Duration::from_secs(60));
        let rate = requests_a_second(&proxy, stopped);
        cluster.start_api_server()?;
        let resumed = wait_for_release(&proxy)?;

        println!("{rate:.1} requests a second while it was down; the first release {resumed:.1?} after its return");
        assert!(rate < 6.0);
        wake.finish(0)?;
        assert_no_replica_crashed(cluster)
    })
}

#[test]
#[ignore = "slow"]
fn releases_go_on_after_refusals_and_slow_answers() -> Result<()> {
    const SHORTEST_FAULT: Duration = Duration::from_secs(3);
    on_cluster(|cluster| {
        let proxy = ApiProxy::with_chart(cluster)?;
        let wake = Wake::midway(cluster, &fragile_fleet(30))?;

        for fault in [409, 429, 500, 503].map(Fault::Status).into_iter().chain([SLOW, Fault::Status(410)]) {
            let began = Instant::now();
            let only_writes = matches!(fault, Fault::Status(409));
            proxy.fail(move |request| (request.is_write() || !only_writes).then_some(fault));
            proxy.wait_for_request("a ticket to meet the fault", began, |r| r.is_ticket() && r.fault.is_some())?;
            if matches!(fault, Fault::Status(410 | 429)) {
                proxy.end_watches();
            }
            thread::sleep(SHORTEST_FAULT);
            let rate = requests_a_second(&proxy, began);
            proxy.heal();
            let resumed = wait_for_release(&proxy)?;

            println!("{fault:?}: {rate:.1} requests a second; the next release {resumed:.1?} after its end");
            // In its first 3 s, back-off allows each of the 18 watches four tries, and the writers some more.
            assert!(rate < 35.0);
        }
        wake.finish(0)?;
        assert_no_replica_crashed(cluster)
    })
}

/// Only its lease is cut off. Its other writes would succeed, so nothing stops them but its own clock.
#[test]
#[ignore = "slow"]
fn a_leader_that_cannot_renew_stops_writing_before_its_lease_ends() -> Result<()> {
    on_cluster(|cluster| {
        let proxy = ApiProxy::with_chart(cluster)?;
        let began = Instant::now();
        let wake = Wake::midway(cluster, &fragile_fleet(20))?;
        let (leader, standby) = replicas::leader_and_standby(cluster)?;
        let (leader, standby) = (address(&leader)?, address(&standby)?);

        proxy.fail(move |request| (request.client == leader && request.is_for_lease()).then_some(Fault::Silence));
        wake.finish(0)?;

        let requests = proxy.requests_since(began);
        let times = |client: IpAddr, wanted: fn(&Request) -> bool| {
            let writes = requests.iter().filter(|request| request.is_write() && request.fault.is_none());
            writes.filter(move |request| request.client == client && wanted(request)).map(|request| request.at)
        };
        let renewed = times(leader, |request| request.line.starts_with("PUT") && request.is_for_lease()).max();
        let renewed = renewed.context("the leader never renewed")?;
        let last_write = times(leader, |_| true).max().context("the leader never wrote")? - renewed;
        let first_write = times(standby, |_| true).min().context("the standby never wrote")? - renewed;
        println!("after its last renewal it wrote for {last_write:.1?}; the standby began after {first_write:.1?}");
        assert!(last_write > Duration::ZERO && last_write < LEASE);
        assert!(first_write >= LEASE && first_write <= Duration::from_secs(20));
        assert!(times(standby, Request::is_release).count() > 0, "the standby released no pod");
        assert_no_replica_crashed(cluster)
    })
}

fn address(pod: &Value) -> Result<IpAddr> {
    Ok(pod["status"]["podIP"].as_str().context("the replica has no address")?.parse()?)
}
