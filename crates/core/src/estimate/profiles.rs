//! Every workload's profile: those of running pods, and those that are kept for the next wake.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cost::Cost;
use super::profile::{Need, Profile, Sample, TAILS_KEPT};
use super::tail::{LONGEST_TAIL, Reading, Tail, Watch};
use crate::{MINUTE, Millis, Pod, PodId};

/// Margin: a profile that can't be stored is dropped after this long. Only a stored one is deleted with its workload.
const UNSTORED_LIFE: Millis = 15 * MINUTE;
/// Margin: the most pods whose tails are watched at once, which bounds the readings that we ask for. Half of the places
/// are kept for workloads whose tail is uncertain.
const MOST_WATCHED: usize = 64;

/// A profile with the [`Pod::workload`] whose starts it tells of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Learned {
    pub workload: u64,
    pub profile: Profile,
}

/// A profile in the form in which it is kept for weeks: its cost and needs, which every round reads, and the rest in a few bytes.
#[derive(Debug, PartialEq)]
struct Digest {
    cost: Option<Cost>,
    needs: Box<[Need]>,
    bytes: Box<[u8]>,
}

impl Digest {
    fn of(profile: &Profile) -> Arc<Self> {
        let bytes = postcard::to_stdvec(profile).expect("a profile is plain data");
        Self { cost: profile.cost(), needs: profile.needs.as_slice().into(), bytes: bytes.as_slice().into() }.into()
    }

    fn profile(&self) -> Profile {
        postcard::from_bytes(&self.bytes).expect("these bytes were made from a profile")
    }
}

#[derive(Debug)]
struct Kept {
    workload: u64,
    digest: Arc<Digest>,
    /// When it last changed, unless that has been stored.
    unstored_since: Option<Millis>,
    is_in_cluster: bool,
    /// We have measured a tail that has not been stored.
    has_new_tail: bool,
}

impl Kept {
    fn learned(&self) -> Learned {
        Learned { workload: self.workload, profile: self.digest.profile() }
    }
}

#[derive(Debug, Default)]
struct Live {
    pods: u32,
    ready: u32,
    owner: Option<u64>,
    digest: Option<Arc<Digest>>,
}

#[derive(Debug)]
struct Watched {
    workload: u64,
    owner: u64,
    watch: Watch,
}

#[derive(Debug, Default)]
pub(crate) struct Profiles {
    /// By workload, while it has a pod. In a rollout the old version keeps its own.
    live: FxHashMap<u64, Live>,
    /// By owner.
    kept: FxHashMap<u64, Kept>,
    /// At most one pod of a workload.
    watched: BTreeMap<PodId, Watched>,
}

impl Profiles {
    pub fn add_pod(&mut self, pod: &Pod) {
        let live = self.live.entry(pod.workload).or_default();
        live.owner = pod.owner;
        live.pods += 1;
        live.ready += u32::from(pod.stage.is_ready());
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        if let Some(live) = self.live.get_mut(&pod.workload) {
            live.pods -= 1;
            live.ready -= u32::from(pod.stage.is_ready());
            if live.pods == 0 {
                self.live.remove(&pod.workload);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.kept.is_empty() && self.watched.is_empty()
    }

    /// Whether its workload has a Ready replica on any node.
    pub fn is_serving(&self, pod: &Pod) -> bool {
        self.live.get(&pod.workload).is_some_and(|live| live.ready > 0)
    }

    fn kept_for(&self, pod: &Pod) -> Option<&Kept> {
        self.kept.get(&pod.owner?)
    }

    /// Adds a start, or corrects the `old` one by what later counters have shown.
    pub fn learn(&mut self, now: Millis, pod: &Pod, old: Option<Sample>, new: Sample) {
        self.change(now, pod.workload, pod.owner.filter(|_| pod.is_learned()), |profile| match old {
            Some(old) => profile.samples.iter_mut().find(|own| **own == old).into_iter().for_each(|own| *own = new),
            None => profile.add(new),
        });
    }

    pub fn learn_reliance_on_kill(&mut self, now: Millis, pod: &Pod) {
        self.change(now, pod.workload, pod.owner.filter(|_| pod.is_learned()), |own| own.relies_on_kill = true);
    }

    pub fn learn_needs(&mut self, now: Millis, pod: &Pod, needs: Vec<Need>) {
        self.change(now, pod.workload, pod.owner, |own| own.needs = needs);
    }

    /// They hold for every version.
    pub fn needs(&self, owner: u64) -> &[Need] {
        self.kept.get(&owner).map_or(&[], |kept| &kept.digest.needs)
    }

    /// It is kept beyond the workload's pods only if it has an `owner`.
    fn change(&mut self, now: Millis, workload: u64, owner: Option<u64>, change: impl FnOnce(&mut Profile)) {
        let Some(live) = self.live.get_mut(&workload) else { return };
        let kept = owner.and_then(|owner| self.kept.get(&owner));
        let own = kept.filter(|kept| kept.workload == workload).map(|kept| &kept.digest);
        let mut profile = own.or(live.digest.as_ref()).map(|digest| digest.profile()).unwrap_or_default();
        // A new version is likely to warm up, to hang and to exit as the last one did.
        if let Some(last) = kept.map(|kept| kept.digest.profile()) {
            profile.tails.extend(last.tail().filter(|_| profile.tails.is_empty()));
            profile.relies_on_kill |= last.relies_on_kill;
            profile.needs = last.needs;
        }
        change(&mut profile);
        // A correction to a start that was deleted with its profile leaves nothing to keep.
        if profile == Profile::default() {
            return;
        }
        let digest = Digest::of(&profile);
        live.digest = Some(digest.clone());
        if let Some(owner) = owner.filter(|_| own != Some(&digest)) {
            let is_in_cluster = kept.is_some_and(|kept| kept.is_in_cluster);
            let has_new_tail = kept.is_some_and(|kept| kept.has_new_tail);
            self.kept.insert(owner, Kept { workload, digest, unstored_since: Some(now), is_in_cluster, has_new_tail });
        }
    }

    /// The pod has just turned Ready.
    pub fn watch(&mut self, now: Millis, pod: &Pod) {
        let Some(owner) = pod.owner.filter(|_| pod.is_learned()) else { return };
        self.end_watches(now);
        let known = self.kept_for(pod).filter(|kept| kept.workload == pod.workload).map(|kept| kept.digest.profile());
        let known = known.filter(|known| known.tails.len() == TAILS_KEPT).and_then(|known| known.tail());
        let (most, longest) = match known {
            Some(tail) => (MOST_WATCHED / 2, (2 * tail.lasts + 2 * MINUTE).min(LONGEST_TAIL)),
            None => (MOST_WATCHED, LONGEST_TAIL),
        };
        if self.watched.len() < most && self.watched.values().all(|other| other.workload != pod.workload) {
            let watched = Watched { workload: pod.workload, owner, watch: Watch::new(now, longest) };
            self.watched.insert(pod.id.clone(), watched);
        }
    }

    pub fn stop_watching(&mut self, pod: &PodId) {
        self.watched.remove(pod);
    }

    pub fn watched(&self, now: Millis) -> impl Iterator<Item = &PodId> {
        self.watched.iter().filter(move |(_, watched)| now < watched.watch.ends).map(|(pod, _)| pod)
    }

    fn end_watches(&mut self, now: Millis) {
        let ended: Vec<_> = self.watched.extract_if(.., |_, watched| now >= watched.watch.ends).collect();
        for (_, Watched { workload, owner, watch }) in ended {
            if let Some(tail) = watch.so_far() {
                self.learn_tail(now, workload, owner, tail);
            }
        }
    }

    pub fn measured(&mut self, now: Millis, pod: &PodId, reading: Reading) {
        let tail = self.watched.get_mut(pod).and_then(|watched| watched.watch.add(reading));
        if let Some((tail, watched)) = tail.and_then(|tail| Some((tail, self.watched.remove(pod)?))) {
            self.learn_tail(now, watched.workload, watched.owner, tail);
        }
    }

    fn learn_tail(&mut self, now: Millis, workload: u64, owner: u64, tail: Tail) {
        self.change(now, workload, Some(owner), |profile| profile.add_tail(tail));
        self.kept.get_mut(&owner).into_iter().for_each(|kept| kept.has_new_tail = kept.unstored_since.is_some());
    }

    /// What we have learned ourselves is usually newer than the stored profile. But only the leader reads counters, so
    /// a standby must take the stored measurements and tails over its own wall times.
    pub fn stored(&mut self, owner: u64, stored: Option<Learned>) {
        let Some(stored) = stored else { return self.forget(owner) };
        let newer = self.kept.remove(&owner).filter(|kept| kept.unstored_since.is_some()).and_then(|kept| {
            let (mut ours, is_same_version) = (kept.learned(), kept.workload == stored.workload);
            if is_same_version && stored.profile.is_measured() && !ours.profile.is_measured() {
                return None;
            }
            if is_same_version && !kept.has_new_tail {
                ours.profile.tails.clone_from(&stored.profile.tails);
            } else if ours.profile.tails.is_empty() {
                ours.profile.tails.extend(stored.profile.tail());
            }
            ours.profile.relies_on_kill |= stored.profile.relies_on_kill;
            (ours != stored).then_some((ours, kept.unstored_since, kept.has_new_tail))
        });
        let (Learned { workload, profile }, unstored_since, has_new_tail) = newer.unwrap_or((stored, None, false));
        let digest = Digest::of(&profile);
        if let Some(live) = self.live.get_mut(&workload) {
            live.digest = Some(digest.clone());
        }
        self.kept.insert(owner, Kept { workload, digest, unstored_since, is_in_cluster: true, has_new_tail });
    }

    /// Forgets every version of the workload, so that pods which still run do not bring the deleted profile back.
    fn forget(&mut self, owner: u64) {
        self.kept.remove(&owner);
        self.watched.retain(|_, watched| watched.owner != owner);
        for live in self.live.values_mut().filter(|live| live.owner == Some(owner)) {
            live.digest = None;
        }
    }

    /// Each with its owner and the time of its last change.
    pub fn unstored(&mut self, now: Millis) -> Vec<(u64, Millis, Learned)> {
        self.end_watches(now);
        self.kept.retain(|_, kept| {
            kept.unstored_since.take_if(|since| now > *since + UNSTORED_LIFE).is_none() || kept.is_in_cluster
        });
        let unstored =
            self.kept.iter().filter_map(|(&owner, kept)| Some((owner, kept.unstored_since?, kept.learned())));
        let mut unstored: Vec<_> = unstored.collect();
        unstored.sort_by_key(|&(owner, since, _)| (since, owner));
        unstored
    }

    /// The CPU time of its start, on a node that is not known yet.
    pub fn work(&self, pod: &Pod) -> f64 {
        self.cost(pod).job(pod.share, pod.patience, pod.share.most_cores().min(1.0), 0.0, 0.0).work
    }

    pub fn cost(&self, pod: &Pod) -> Cost {
        let of_replicas = self.live.get(&pod.workload).and_then(|live| live.digest.as_ref()?.cost);
        let of_owner = || {
            let kept = self.kept_for(pod)?;
            Some(kept.digest.cost?.in_version(kept.workload == pod.workload))
        };
        Cost::rank(pod.declared_cost, of_replicas.or_else(of_owner))
    }
}
