//! Keeps each policy's status up to date, one write at a time, and apart from the tickets.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::{Api, Client};
use rampmeter_api::crd::policy::{
    BOOST_NOT_ENABLED, Condition, DepartedStart, MATCHED, READY, StartPolicy, StartPolicyStatus, unmatched,
};
use rampmeter_core::jitter::Backoff;
use rampmeter_core::{Millis, PolicyOutlook, SECOND};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::clock;
use crate::input::{Input, Outlooks};
use crate::lease::{Leadership, WRITE_TIMEOUT};
use crate::options::Options;
use crate::request::within;
use crate::watch::{Stored, View};

const PERIOD: Millis = SECOND;
const SPACING: Millis = 50;
/// Keeps the object small. Only a new controller misses the older ones.
const MOST_DEPARTED: usize = 200;

/// It keeps the stored time of transition while its status stays the same.
fn condition(stored: &Stored, r#type: &str, status: &str, reason: &str, message: String) -> Condition {
    let unchanged = stored.status.conditions.iter().flatten().find(|old| old.r#type == r#type && old.status == status);
    Condition {
        r#type: r#type.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: stored.generation,
        last_transition_time: unchanged.map_or_else(|| clock::wall_time(clock::now()), |old| old.last_transition_time),
    }
}

/// It stays true until the spec changes, so that a workload which is asleep doesn't look like a typo.
fn matched(stored: &Stored, outlook: Option<&PolicyOutlook>) -> Option<Condition> {
    let old = stored.status.conditions.iter().flatten().find(|old| old.r#type == MATCHED);
    let has_matched = old.is_some_and(|old| old.status == "True" && old.observed_generation == stored.generation);
    let (status, reason, message) = match unmatched(stored.compiled.as_ref().ok()?, &outlook?.matched)
        .filter(|_| !has_matched)
    {
        None => ("True", MATCHED, "No selector is without a match.".into()),
        Some(fields) => (
            "False",
            "NoMatch",
            format!("No pod has matched {fields} yet. `rampmeter doctor` tells a typo from a workload that is asleep."),
        ),
    };
    Some(condition(stored, MATCHED, status, reason, message))
}

fn status(stored: &Stored, outlook: Option<&PolicyOutlook>, options: &Options) -> StartPolicyStatus {
    let (is_ready, reason, message) = match &stored.compiled {
        Ok(policy) if policy.boost.is_some() && !options.boost => {
            ("True", BOOST_NOT_ENABLED, "The policy is in force, but boost needs the chart value boost.enabled.".into())
        }
        Ok(policy) if policy.rescue && !options.rescue => (
            "True",
            "RescueNotEnabled",
            "The policy is in force, but rescue needs the chart value rescue.enabled.".into(),
        ),
        Ok(policy) if policy.rebalance && !options.rebalance => (
            "True",
            "RebalanceNotEnabled",
            "The policy is in force, but rebalance needs the chart value rebalance.enabled.".into(),
        ),
        Ok(_) => ("True", "InForce", "The policy is in force.".into()),
        Err(error) => ("False", "Invalid", format!("The policy is ignored. {error}")),
    };
    let ready = condition(stored, READY, is_ready, reason, message);

    // Keep the times that are already stored. Converting one again could come out a second off, and cause a needless
    // write.
    let written = stored.status.departed_starts.iter().flatten();
    let written: BTreeMap<&str, Timestamp> = written.map(|start| (start.uid.as_str(), start.began)).collect();
    let mut departed: Vec<_> = outlook
        .into_iter()
        .flat_map(|outlook| &outlook.departed)
        .map(|start| DepartedStart {
            uid: start.uid.to_string(),
            node: start.node.to_string(),
            began: written.get(&*start.uid).copied().unwrap_or_else(|| clock::wall_time(start.began)),
        })
        .collect();
    departed.sort_by_key(|start| std::cmp::Reverse(start.began));
    departed.truncate(MOST_DEPARTED);
    StartPolicyStatus {
        observed_generation: stored.generation,
        held: Some(outlook.map_or(0, |outlook| outlook.held.into())),
        starting: Some(outlook.map_or(0, |outlook| outlook.starting.into())),
        conditions: Some(std::iter::once(ready).chain(matched(stored, outlook)).collect()),
        departed_starts: Some(departed).filter(|departed| !departed.is_empty()),
    }
}

fn patches(view: &View, outlooks: &Outlooks) -> Vec<(String, Value)> {
    let patch = |stored: &Stored| {
        let status = Some(status(stored, outlooks.get(stored.name.as_str()), &view.options))
            .filter(|new| *new != stored.status)?;
        Some((stored.name.clone(), json!({"metadata": {"uid": stored.uid}, "status": status})))
    };
    view.lock().feed.policies.all().filter_map(patch).collect()
}

pub async fn keep(client: Client, view: Arc<View>, inputs: mpsc::Sender<Input>, leadership: Leadership) {
    let (api, mut backoff) = (Api::<DeserializeGuard<StartPolicy>>::all(client), Backoff::new(SECOND, 30 * SECOND));
    loop {
        view.until(|cluster| cluster.feed.policies.all().next().is_some()).await;
        clock::pause(PERIOD).await;
        view.releases_first().await;
        let (reply, outlooks) = oneshot::channel();
        let _ = inputs.send(Input::AskOutlooks(reply)).await;
        let Ok(outlooks) = outlooks.await else { continue };
        let mut has_failed = false;
        for (name, patch) in patches(&view, &outlooks).into_iter().take_while(|_| leadership.may_write()) {
            let (parameters, patch) = (PatchParams::default(), Patch::Merge(patch));
            let write = api.patch_status(&name, &parameters, &patch);
            if let Err(error) = within(WRITE_TIMEOUT, write).await {
                tracing::warn!(policy = name, %error, "a StartPolicy's status was not written");
                has_failed = true;
            }
            clock::pause(SPACING).await;
        }
        if has_failed { clock::back_off(&mut backoff).await } else { backoff.reset() }
    }
}

#[cfg(test)]
mod tests {
    use rampmeter_api::crd::policy::compile;

    use super::*;

    #[test]
    fn a_selector_without_a_match_is_named_unless_this_spec_has_had_one() {
        let policy = json!({"metadata": {"name": "a"}, "spec": {"podSelector": {"matchLabels": {"tier": "bakend"}}}});
        let compiled = compile(&serde_json::from_value(policy).unwrap()).map(Arc::new);
        let mut stored =
            Stored { name: "a".into(), uid: None, generation: Some(1), compiled, status: Default::default() };
        let asleep = PolicyOutlook { held: 0, starting: 0, departed: Vec::new(), matched: Default::default() };
        let awake = PolicyOutlook { held: 0, starting: 0, departed: Vec::new(), matched: [None].into() };
        assert!(matched(&stored, Some(&asleep)).unwrap().message.contains("spec.podSelector"));
        stored.status.conditions = Some(vec![matched(&stored, Some(&awake)).unwrap()]);
        assert_eq!(matched(&stored, Some(&asleep)).unwrap().status, "True");
        stored.generation = Some(2);
        assert_eq!(matched(&stored, Some(&asleep)).unwrap().status, "False");
    }
}
