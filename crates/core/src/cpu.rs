//! How the kernel divides a node's CPU among pods that all want it.
//!
//! The kubelet puts each Guaranteed pod beside two groups, one for all Burstable pods and one for all BestEffort pods.
//! Each level is shared by weight, and what a limit leaves unused goes to the others.

/// Margin: starts are planned with at least this part of a node. Even when serving pods want all the CPU, the kernel
/// gives starts a share by weight.
pub(crate) const LEAST_PART: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// A pod's claim on the CPU, overhead included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub tier: Tier,
    pub request_millicores: u64,
    pub limit_millicores: Option<u64>,
}

/// The `cpu.shares` that the kubelet writes for a request on cgroup v1.
pub fn cpu_shares(request_millicores: u64) -> u64 {
    (request_millicores.saturating_mul(1024) / 1000).clamp(2, 262_144)
}

/// cgroup v2's `cpu.weight` for v1's `cpu.shares`.
pub fn cpu_weight(shares: u64) -> u64 {
    1 + (shares - 2) * 9999 / 262_142
}

impl Share {
    /// The cores that its limit allows, which is infinite where it has none.
    pub fn most_cores(&self) -> f64 {
        // The kernel's smallest quota is 10 millicores.
        self.limit_millicores.map_or(f64::INFINITY, |limit| limit.max(10) as f64 / 1000.0)
    }

    /// Whether the static CPU manager, where it is on, gives it cores of its own.
    pub(crate) fn may_be_exclusive(&self) -> bool {
        self.tier == Tier::Guaranteed && self.request_millicores.is_multiple_of(1000)
    }
}

/// A pod that wants the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Claim {
    tier: Tier,
    weight: f64,
    pub cores: f64,
}

/// The cores that a node's pods share.
#[derive(Clone, Debug)]
pub(crate) struct Cpu {
    pub cores: f64,
    pub has_cgroup_v1: bool,
    /// The requests of all Burstable pods on the node, starting or not: their sum is that group's weight.
    pub burstable_millicores: u64,
    /// The load of the pods that are not starting.
    pub serving: Vec<Claim>,
}

impl Cpu {
    pub fn idle(cores: f64) -> Self {
        Self { cores, has_cgroup_v1: false, burstable_millicores: 0, serving: Vec::new() }
    }

    fn weight(&self, request_millicores: u64) -> f64 {
        let shares = cpu_shares(request_millicores);
        (if self.has_cgroup_v1 { shares } else { cpu_weight(shares) }) as f64
    }

    pub fn claim(&self, share: Share, cores: f64) -> Claim {
        Claim { tier: share.tier, weight: self.weight(share.request_millicores), cores }
    }

    pub fn load(&self) -> f64 {
        self.serving.iter().map(|claim| claim.cores).sum()
    }

    /// The cores that the other load leaves for starts.
    pub fn unused(&self) -> f64 {
        (self.cores - self.load()).max(self.cores * LEAST_PART)
    }

    /// Among these starts and the node's load, while all of them run.
    pub fn divide(&self, starts: impl Iterator<Item = Claim> + Clone) -> Division {
        let claims = starts.chain(self.serving.iter().copied());
        let mut wanted = [0.0; 3];
        claims.clone().for_each(|claim| wanted[claim.tier as usize] += claim.cores);
        if wanted.iter().sum::<f64>() <= self.cores {
            return Division([f64::INFINITY; 3]);
        }
        if wanted.iter().filter(|&&cores| cores > 0.0).count() == 1 {
            return Division([level(self.cores, claims); 3]);
        }
        let members = |tier| claims.clone().filter(move |claim| claim.tier == tier);
        let groups = [(Tier::Burstable, self.burstable_millicores), (Tier::BestEffort, 0)]
            .map(|(tier, millicores)| Claim { tier, weight: self.weight(millicores), cores: wanted[tier as usize] });
        let top = level(self.cores, members(Tier::Guaranteed).chain(groups));
        let [burstable, best_effort] = groups.map(|group| match top * group.weight {
            cores if cores >= group.cores => f64::INFINITY,
            cores => level(cores, members(group.tier)),
        });
        Division([top, burstable, best_effort])
    }
}

/// The cores for each unit of weight, by tier.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Division([f64; 3]);

impl Division {
    pub fn cores(&self, claim: Claim) -> f64 {
        claim.cores.min(self.0[claim.tier as usize] * claim.weight)
    }
}

/// The cores for each unit of weight at which the claims together use all `cores`. A claim that wants less than its
/// share leaves the rest to the others.
fn level(cores: f64, claims: impl Iterator<Item = Claim> + Clone) -> f64 {
    let mut level = 0.0;
    loop {
        let (left, weight) = claims.clone().fold((cores, 0.0), |(left, weight), claim| {
            let is_satisfied = claim.cores <= level * claim.weight;
            if is_satisfied { (left - claim.cores, weight) } else { (left, weight + claim.weight) }
        });
        if weight == 0.0 || left / weight <= level {
            return level;
        }
        level = left / weight;
    }
}

#[cfg(test)]
mod tests {
    use super::Tier::{BestEffort, Burstable, Guaranteed};
    use super::*;

    /// Each pod has its tier, its request and the cores that it wants. The result is in hundredths of a core.
    fn divide(cpu: Cpu, pods: &[(Tier, u64, f64)]) -> Vec<u64> {
        let claims = pods.iter().map(|&(tier, request_millicores, cores)| {
            cpu.claim(Share { tier, request_millicores, limit_millicores: None }, cores)
        });
        let division = cpu.divide(claims.clone());
        claims.map(|claim| (division.cores(claim) * 100.0).round() as u64).collect()
    }

    fn v1(cores: f64, burstable_millicores: u64) -> Cpu {
        Cpu { has_cgroup_v1: true, burstable_millicores, ..Cpu::idle(cores) }
    }

    #[test]
    fn a_large_request_starves_a_small_one() {
        assert_eq!(divide(v1(1.0, 1000), &[(Burstable, 990, 1.0), (Burstable, 10, 1.0)]), [99, 1]);
    }

    #[test]
    fn cgroup_v2_rounds_small_requests_to_the_same_weight() {
        let pods = [(Burstable, 25, 1.0), (Burstable, 5, 1.0)];
        assert_eq!([divide(v1(1.0, 30), &pods), divide(Cpu::idle(1.0), &pods)], [[83, 17], [50, 50]]);
    }

    #[test]
    fn what_a_limit_leaves_goes_to_the_others() {
        assert_eq!(divide(v1(1.0, 1000), &[(Burstable, 200, 0.2), (Burstable, 10, 1.0)]), [20, 80]);
    }

    #[test]
    fn a_burstable_pod_borrows_the_weight_of_its_idle_neighbours() {
        assert_eq!(divide(v1(1.0, 3000), &[(Guaranteed, 1000, 1.0), (Burstable, 10, 1.0)]), [25, 75]);
    }

    #[test]
    fn best_effort_pods_get_only_what_is_left() {
        let pods = [(Burstable, 500, 2.0), (BestEffort, 0, 2.0), (BestEffort, 0, 2.0)];
        assert_eq!(divide(v1(1.0, 500), &pods), [100, 0, 0]);
        assert_eq!(divide(v1(3.0, 500), &pods), [200, 50, 50]);
    }
}
