//! Whether the API server reaches the webhook: by the controller's own dry run, or else by what its leader reports.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use kube::Client;
use kube::api::ListParams;
use rampmeter_controller::probe::{self, ProbeError};
use rampmeter_core::SECOND;

use super::command::Command;
use super::finding::{Check, Finding, Read};
use super::survey::{Survey, list_in};

/// The leader tries at least every 90 s.
const STILL_NEWS: SignedDuration = SignedDuration::from_secs(100);

pub async fn check(client: &Client, survey: &Survey) -> Read<Vec<Finding>> {
    let home = &survey.installation.as_ref()?.namespace;
    Ok(vec![match probe::until_reached(client, home, 2 * SECOND).await {
        Ok(()) => Check::Webhook.ok("The API server reaches the webhook."),
        Err(ProbeError::Unreachable) => unreachable(home, "The API server can't reach the webhook"),
        Err(ProbeError::Untried(cause)) => {
            let alarms = ListParams::default().fields("reason=WebhookUnreachable");
            if any_is_recent(&list_in(client, Some(home), alarms).await.unwrap_or_default(), survey.now) {
                unreachable(home, "The leader has just reported that the API server can't reach the webhook")
            } else {
                Check::Webhook.skipped(format!("The dry run on rampmeter's Lease could not be made: {cause}"))
            }
        }
    }])
}

fn unreachable(home: &str, message: &str) -> Finding {
    let remedy = "If replicas and certificate are good, let the API server through firewalls and network policies to \
                  the Service's endpoints, or set the chart's hostNetwork:";
    Check::Webhook.fault(format!("{message}, so new pods start unpaced."), remedy).run(Command::kubectl([
        "get",
        "services,endpointslices,networkpolicies",
        "-n",
        home,
    ]))
}

fn any_is_recent(events: &[Event], now: Timestamp) -> bool {
    events.iter().filter_map(|event| event.last_timestamp.as_ref()).any(|time| now.duration_since(time.0) < STILL_NEWS)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::fixtures::{ago, from, survey};

    #[test]
    fn an_alarm_that_the_leader_has_not_repeated_is_over() {
        let alarm = |age| from(json!({"lastTimestamp": ago(age)}));
        assert!(any_is_recent(&[alarm(600), alarm(80)], survey().now));
        assert!(!any_is_recent(&[alarm(600)], survey().now));
    }
}
