//! A rescue under way: it follows the cluster, plans from what it sees, and evicts.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use rampmeter_api::eviction::rescue::{Refusal, eviction, words};
use rampmeter_controller::watch::Change;
use rampmeter_core::PodId;
use rampmeter_core::rescue::{self, Case, Consent, Finding};

use super::ledger::{Ledger, Progress};
use super::owner::{self, Promise};
use super::plan::{Entry, Plan};
use crate::cluster::{self, explain};
use crate::hindrance::Hindrance;
use crate::survey::Survey;

const AT_ONCE: usize = 8;
/// How long an answer about an owner, or a refused eviction, stands before the API server is asked again.
const FRESH: Duration = Duration::from_secs(10);
const LONGEST_LIST: Duration = Duration::from_secs(300);

pub struct Scope {
    pub namespace: Option<String>,
    pub node: Option<String>,
}

impl Scope {
    fn covers(&self, node: &str, pod: &PodId) -> bool {
        self.node.as_ref().is_none_or(|own| own == node)
            && self.namespace.as_deref().is_none_or(|own| own == &*pod.namespace)
    }
}

pub struct Operation {
    client: Client,
    changes: BoxStream<'static, Change>,
    survey: Survey,
    ledger: Ledger,
    scope: Scope,
    consent: Consent,
    /// By the owner's UID.
    promises: HashMap<String, (Instant, Result<Promise, Hindrance>)>,
    refusals: HashMap<PodId, (Instant, Hindrance)>,
}

/// `Ok(false)` if the pod has changed since it was judged.
async fn try_to_evict(client: &Client, pod: &rescue::Pod, is_dry_run: bool) -> Result<bool, Hindrance> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.id.namespace);
    let refusal = match pods.evict(&pod.id.name, &eviction(&pod.id, &pod.revision, is_dry_run)).await {
        Ok(_) => return Ok(true),
        Err(kube::Error::Api(status)) => Refusal::of(&status),
        Err(error) => Refusal::Other(format!("{:#}", explain(error))),
    };
    let (cause, remedy) = words::refusal(&refusal);
    if refusal == Refusal::Changed { Ok(false) } else { Err(Hindrance::lasting(cause, remedy)) }
}

impl Operation {
    pub async fn begin(cluster: &cluster::Arguments, scope: Scope, consent: Consent) -> Result<Self> {
        let client = cluster.client_that_never_retries().await?;
        let own_namespace = scope.namespace.as_deref().unwrap_or(client.default_namespace());
        let survey = Survey::take(&client, own_namespace, None).await?;
        let changes = survey.changes(&cluster.watching_client().await?);
        let (ledger, promises, refusals) = Default::default();
        let mut operation = Self { client, changes, survey, ledger, scope, consent, promises, refusals };
        let listing = async {
            while !operation.ledger.is_listed() {
                operation.follow().await;
            }
        };
        tokio::time::timeout(LONGEST_LIST, listing).await.context("the API server did not list the pods")?;
        Ok(operation)
    }

    pub fn caveat(&self) -> Option<String> {
        self.survey.caveat()
    }

    async fn follow(&mut self) {
        let Some(change) = self.changes.next().await else { return std::future::pending().await };
        if let Change::Pod(event) = &change {
            self.ledger.note(event);
        }
        self.survey.apply(change);
    }

    pub async fn follow_until<T>(&mut self, end: impl Future<Output = T>) -> T {
        let mut end = pin!(end);
        loop {
            tokio::select! {
                outcome = &mut end => return outcome,
                () = self.follow() => {}
            }
        }
    }

    pub fn progress(&mut self) -> Progress {
        self.ledger.progress(self.survey.now())
    }

    /// With `tries_evictions`, a dry run of each shows which would be refused.
    pub async fn plan(&mut self, tries_evictions: bool) -> Result<Plan> {
        // Half a list would show pods as gone that are not.
        if !self.ledger.is_listed() {
            return Ok(Plan { still_starting: 1, ..Plan::default() });
        }
        self.survey.look_for_controller(&self.client).await;
        self.promises.retain(|_, (time, _)| time.elapsed() < FRESH);
        self.refusals.retain(|_, (time, _)| time.elapsed() < FRESH);
        let (now, mut plan) = (self.survey.now(), Plan::default());
        for (name, node) in self.survey.nodes_in_trouble() {
            let cases = node.cases(now);
            for case in &cases {
                if self.ledger.is_replacement(&case.pod.id) {
                    self.ledger.judge_replacement(case);
                } else if self.scope.covers(&name, &case.pod.id) && !self.ledger.is_evicted(&case.pod.id) {
                    plan.entries.push(Entry::of(&name, case, self.hindrance(case).await));
                }
            }
            let is_undecided = |pod: &&rescue::Pod| {
                cases.iter().all(|case| case.pod.id != pod.id || case.finding == Finding::Interrupted)
                    && self.scope.covers(&name, &pod.id)
            };
            let undecided = node.at_risk(now).map(|(pod, ..)| pod).filter(is_undecided);
            plan.still_starting += undecided.filter(|pod| self.ledger.is_original(&pod.id)).count();
        }
        if tries_evictions {
            self.try_each(&mut plan, true).await;
        }
        Ok(plan)
    }

    async fn hindrance(&mut self, case: &Case<'_>) -> Option<Hindrance> {
        let id = &case.pod.id;
        let refusal = || self.refusals.get(id).map(|(_, hindrance)| hindrance.clone());
        if let Some(known) = Hindrance::of(&self.survey, case, self.consent).or_else(refusal) {
            return Some(known);
        }
        let Some(owner) = self.ledger.owner(id).cloned() else {
            return Some(Hindrance::passing("it has only just been created", "Try again."));
        };
        if !self.promises.contains_key(&owner.uid) {
            let promise = owner::promise(&self.client, &id.namespace, &owner).await;
            self.promises.insert(owner.uid.clone(), (Instant::now(), promise));
        }
        match &self.promises[&owner.uid].1 {
            Ok(promise) => promise.hindrance(&id.name, self.ledger.revision(id), |name| self.ledger.is_ready(id, name)),
            Err(hindrance) => Some(hindrance.clone()),
        }
    }

    /// Returns the pods that were evicted. The plan is told of each refusal.
    pub async fn evict(&mut self, plan: &mut Plan) -> Vec<PodId> {
        let evicted = self.try_each(plan, false).await;
        evicted.iter().for_each(|pod| self.ledger.evicted(pod, self.survey.now()));
        evicted
    }

    async fn try_each(&mut self, plan: &mut Plan, is_dry_run: bool) -> Vec<PodId> {
        let client = &self.client;
        let entries = plan.entries.iter_mut().filter(|entry| entry.hindrance.is_none());
        let tries =
            stream::iter(entries).map(async |entry| (try_to_evict(client, &entry.pod, is_dry_run).await, entry));
        let mut accepted = Vec::new();
        for (outcome, entry) in tries.buffered(AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(is_accepted) => accepted.extend(is_accepted.then(|| entry.pod.id.clone())),
                Err(hindrance) => {
                    self.refusals.insert(entry.pod.id.clone(), (Instant::now(), hindrance.clone()));
                    entry.hindrance = Some(hindrance);
                }
            }
        }
        accepted
    }
}
