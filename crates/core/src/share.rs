//! How the kernel divides a node's CPU among pods that all want it.
//!
//! The kubelet puts each Guaranteed pod beside two groups, one for all Burstable pods and one for all BestEffort pods.
//! Each level is shared by weight, and what a limit leaves unused goes to the others.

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

/// Start-up code is mostly serial; compiler and collector threads add about one more core.
const START_CORES: f64 = 2.0;

/// The cgroup shares that the kubelet writes for a request.
pub fn cpu_shares(request_millicores: u64) -> u64 {
    (request_millicores.saturating_mul(1024) / 1000).clamp(2, 262_144)
}

impl Share {
    /// The cores that a start can use when nothing competes.
    pub fn most_cores(&self) -> f64 {
        let wanted = START_CORES.max(self.request_millicores as f64 / 1000.0);
        // The kernel's smallest quota is 10 millicores.
        self.limit_millicores.map_or(wanted, |limit| wanted.min(limit.max(10) as f64 / 1000.0))
    }

    /// The cores that a start uses even if it has only one thread.
    pub(crate) fn least_cores(&self) -> f64 {
        self.most_cores().min(1.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cores: f64,
    /// The requests of all Burstable pods on the node, starting or not: their sum is that group's weight.
    pub burstable_millicores: u64,
}

impl Budget {
    /// The cores that a start gets on an otherwise idle node.
    pub(crate) fn alone(&self, share: &Share) -> f64 {
        share.most_cores().min(self.cores)
    }

    /// Whether one of the two would get much less than half of a core that they had to share.
    pub(crate) fn is_lopsided(&self, one: Share, other: Share) -> bool {
        let cores = Self { cores: 1.0, ..*self }.divide(&[one, other]);
        [one, other].iter().zip(cores).any(|(share, cores)| cores < 0.99 * share.least_cores().min(0.3))
    }

    /// The cores that each of these starts gets while all of them run.
    pub(crate) fn divide(&self, shares: &[Share]) -> Vec<f64> {
        self.divide_up_to(shares.iter().map(|share| (*share, share.most_cores())))
    }

    /// The same, where each comes with the most cores that it can use.
    pub fn divide_up_to(&self, wants: impl Iterator<Item = (Share, f64)> + Clone) -> Vec<f64> {
        let mut cores: Vec<f64> = wants.clone().map(|(_, most)| most).collect();
        if cores.iter().sum::<f64>() <= self.cores {
            return cores;
        }
        let claims = |tier| {
            let members = wants.clone().enumerate().filter(move |(_, (share, _))| share.tier == tier);
            members.map(|(index, (share, most))| Claim::new(index, share.request_millicores, most))
        };
        // The two groups get the places after the pods'.
        let groups =
            [(Tier::Burstable, self.burstable_millicores, cores.len()), (Tier::BestEffort, 0, cores.len() + 1)];
        let group = |(tier, millicores, index)| Claim::new(index, millicores, claims(tier).map(|own| own.most).sum());
        cores.extend([0.0; 2]);
        let mut level: Vec<_> = claims(Tier::Guaranteed).chain(groups.map(group)).collect();
        fill(self.cores, &mut level, &mut cores);
        for (tier, _, index) in groups {
            level.clear();
            level.extend(claims(tier));
            fill(cores[index], &mut level, &mut cores);
        }
        cores.truncate(cores.len() - 2);
        cores
    }
}

struct Claim {
    index: usize,
    weight: f64,
    most: f64,
}

impl Claim {
    fn new(index: usize, request_millicores: u64, most: f64) -> Self {
        Self { index, weight: cpu_shares(request_millicores) as f64, most }
    }
}

/// Serves the claims that are soonest satisfied first, so that their surplus passes on.
fn fill(mut cores: f64, claims: &mut [Claim], given: &mut [f64]) {
    claims.sort_by(|a, b| (a.most / a.weight).total_cmp(&(b.most / b.weight)));
    let mut weight: f64 = claims.iter().map(|claim| claim.weight).sum();
    for claim in claims {
        given[claim.index] = claim.most.min(cores * claim.weight / weight);
        cores -= given[claim.index];
        weight -= claim.weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divide(cores: f64, burstable_millicores: u64, shares: &[(Tier, u64, Option<u64>)]) -> Vec<u64> {
        let shares: Vec<_> = shares
            .iter()
            .map(|&(tier, request_millicores, limit_millicores)| Share { tier, request_millicores, limit_millicores })
            .collect();
        Budget { cores, burstable_millicores }.divide(&shares).iter().map(|c| (c * 100.0).round() as u64).collect()
    }

    #[test]
    fn a_large_request_starves_a_small_one() {
        assert_eq!(divide(1.0, 1000, &[(Tier::Burstable, 990, None), (Tier::Burstable, 10, None)]), [99, 1]);
    }

    #[test]
    fn what_a_limit_leaves_goes_to_the_others() {
        assert_eq!(divide(1.0, 1000, &[(Tier::Burstable, 200, Some(200)), (Tier::Burstable, 10, None)]), [20, 80]);
    }

    #[test]
    fn a_burstable_pod_borrows_the_weight_of_its_idle_neighbours() {
        assert_eq!(divide(1.0, 3000, &[(Tier::Guaranteed, 1000, Some(1000)), (Tier::Burstable, 10, None)]), [25, 75]);
    }

    #[test]
    fn best_effort_pods_get_only_what_is_left() {
        let shares = [(Tier::Burstable, 500, None), (Tier::BestEffort, 0, None), (Tier::BestEffort, 0, None)];
        assert_eq!(divide(1.0, 500, &shares), [100, 0, 0]);
        assert_eq!(divide(3.0, 500, &shares), [200, 50, 50]);
    }
}
