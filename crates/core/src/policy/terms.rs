//! An operator's rules for starts. Every policy that selects a pod applies to it, on top of its node's budget.

use std::fmt::Debug;
use std::sync::Arc;

use super::boost::Boost;
use crate::protocol::ticket::POLICY_HOLD;
use crate::{Labels, Millis, Ticket};

pub trait Selector: Debug + Send + Sync {
    fn matches(&self, labels: &Labels) -> bool;
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub name: Arc<str>,
    /// `None` selects all.
    pub namespaces: Option<Arc<dyn Selector>>,
    pub pods: Option<Arc<dyn Selector>>,
    pub per_node: Limits,
    /// The percentage of a node's CPU that starts leave free. Below 100.
    pub headroom: u8,
    pub cluster: Limits,
    pub after: Vec<Dependency>,
    pub spread: Millis,
    pub max_wait: Option<Millis>,
    pub min_patience: Option<Millis>,
    pub hold_at: HoldAt,
    pub steer: bool,
    pub rescue: bool,
    pub rebalance: bool,
    pub boost: Option<Boost>,
    pub do_not_disrupt: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HoldAt {
    #[default]
    Node,
    Scheduling,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub rate: Option<Rate>,
    pub max_starting: Option<u32>,
    pub max_starting_millicores: Option<u64>,
    pub max_starting_bytes: Option<u64>,
}

/// No span of `per` holds more than `pods` starts. `pods` is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub pods: u32,
    pub per: Millis,
}

/// Pods that must be Ready first.
#[derive(Clone, Debug)]
pub struct Dependency {
    /// `None` looks in the policy's namespaces, or in the held pod's own if the policy names none.
    pub namespaces: Option<Arc<dyn Selector>>,
    pub pods: Arc<dyn Selector>,
}

impl Policy {
    pub fn selects(&self, namespace: &Labels, pod: &Labels) -> bool {
        let matches =
            |selector: &Option<Arc<dyn Selector>>, labels| selector.as_ref().is_none_or(|s| s.matches(labels));
        matches(&self.namespaces, namespace) && matches(&self.pods, pod)
    }

    /// The indices in `after` of the dependencies that select such a pod.
    pub(crate) fn dependencies_on(&self, namespace: &Labels, pod: &Labels) -> impl Iterator<Item = usize> {
        (0..self.after.len()).filter(move |&index| {
            let among = self.after[index].namespaces.as_ref().or(self.namespaces.as_ref());
            self.after[index].pods.matches(pod) && among.is_none_or(|among| among.matches(namespace))
        })
    }

    /// Its selectors that match such a pod: `None` for its own, and an index for each of `after`.
    pub fn matched_by(&self, namespace: &Labels, pod: &Labels) -> impl Iterator<Item = Option<usize>> {
        self.dependencies_on(namespace, pod).map(Some).chain(self.selects(namespace, pod).then_some(None))
    }

    fn can_hold(&self) -> bool {
        let has_limits = self.per_node != Limits::default() || self.cluster != Limits::default();
        has_limits || self.headroom > 0 || !self.after.is_empty() || self.spread > 0
    }
}

/// The policies that select one pod, and their combined effect. Every pod has one of these, so it is a single pointer
/// that replicas can share.
#[derive(Clone, Debug, Default)]
pub struct Terms(Option<Arc<Vec<Arc<Policy>>>>);

impl Terms {
    pub fn of<'a>(policies: impl IntoIterator<Item = &'a Arc<Policy>>, namespace: &Labels, pod: &Labels) -> Self {
        let selecting: Vec<_> = policies.into_iter().filter(|policy| policy.selects(namespace, pod)).cloned().collect();
        Self((!selecting.is_empty()).then(|| selecting.into()))
    }

    /// The policies that could select some pod of the namespace.
    pub fn of_any_pod<'a>(policies: impl IntoIterator<Item = &'a Arc<Policy>>, namespace: &Labels) -> Self {
        let covers = |policy: &&Arc<Policy>| policy.namespaces.as_ref().is_none_or(|own| own.matches(namespace));
        Self(Some(Arc::new(policies.into_iter().filter(covers).cloned().collect())))
    }

    /// Those of a policy that has `boost: {}` and nothing else, for advice on what that would do.
    pub fn boosting() -> Self {
        Self(Some(vec![Policy { boost: Some(Boost::default()), ..Policy::default() }.into()].into()))
    }

    pub fn policies(&self) -> &[Arc<Policy>] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.policies().iter().map(Arc::as_ptr).eq(other.policies().iter().map(Arc::as_ptr))
    }

    pub fn can_hold(&self) -> bool {
        self.policies().iter().any(|policy| policy.can_hold())
    }

    pub(crate) fn longest_spread(&self) -> Option<&Arc<Policy>> {
        self.policies().iter().filter(|policy| policy.spread > 0).max_by_key(|policy| policy.spread)
    }

    pub(crate) fn stated_max_wait(&self) -> Option<Millis> {
        self.policies().iter().filter_map(|policy| policy.max_wait).min()
    }

    pub(crate) fn max_wait(&self, default: Millis) -> Millis {
        self.stated_max_wait().unwrap_or(default + self.longest_spread().map_or(0, |policy| policy.spread))
    }

    pub fn min_patience(&self) -> Option<Millis> {
        self.policies().iter().filter_map(|policy| policy.min_patience).max()
    }

    /// Where the pod is held. A policy asks for a gate because the pod can't take a waiter, so one such policy decides.
    pub fn hold_at(&self) -> HoldAt {
        self.policies().iter().map(|policy| policy.hold_at).find(|&at| at == HoldAt::Scheduling).unwrap_or_default()
    }

    /// A pod that is moved needs steering to get to its new node.
    pub fn steers(&self) -> bool {
        self.policies().iter().any(|policy| policy.steer || policy.rebalance)
    }

    pub fn asks_for_rebalance(&self) -> bool {
        self.policies().iter().any(|policy| policy.rebalance)
    }

    pub fn asks_for_rescue(&self) -> bool {
        self.policies().iter().any(|policy| policy.rescue)
    }

    /// The lowest limit that any of them states holds.
    pub fn boost(&self) -> Option<Boost> {
        let boosts = self.policies().iter().filter_map(|policy| policy.boost);
        boosts.min_by_key(|boost| boost.millicores.unwrap_or(u64::MAX))
    }

    pub fn headroom(&self) -> u8 {
        self.policies().iter().map(|policy| policy.headroom).max().unwrap_or(0)
    }

    pub fn asks_for_shield(&self) -> bool {
        self.policies().iter().any(|policy| policy.do_not_disrupt)
    }

    /// The hold that a pod is created with: see [`Ticket::first`].
    pub fn first_ticket(&self, backlog: usize, default_max_wait: Millis) -> Ticket {
        let mut ticket = Ticket::first(backlog, self.max_wait(default_max_wait));
        ticket.hold_ms += if self.can_hold() { POLICY_HOLD } else { 0 };
        ticket
    }

    /// The first ticket of a pod that is created while no replica runs. Its place is unknown and no controller may ever
    /// answer, so it paces itself at once, unless a policy could hold it.
    pub fn unattended_ticket(&self, default_max_wait: Millis) -> Ticket {
        let mut ticket = Ticket::first(0, self.max_wait(default_max_wait));
        (ticket.place, ticket.hold_ms) = (None, if self.can_hold() { POLICY_HOLD } else { 0 });
        ticket
    }
}
