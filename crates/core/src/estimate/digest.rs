//! A compact form of a profile, for keeping in memory for weeks. It has the cost, which every round reads, and the
//! starts packed into a few bytes each.

use crate::{Basis, Cost, Profile, Sample, Tail};

#[derive(Debug, PartialEq)]
pub(super) struct Digest {
    pub cost: Option<Cost>,
    /// The number of samples, their figures, and then those of the tails.
    figures: Box<[u8]>,
}

impl Digest {
    pub fn of(profile: &Profile) -> Self {
        let samples = profile.samples.iter().flat_map(figures_of);
        let tails = profile.tails.iter().flat_map(|tail| [tail.cpu, tail.lasts]);
        let mut bytes = Vec::new();
        [profile.samples.len() as u64].into_iter().chain(samples).chain(tails).for_each(|own| write(own, &mut bytes));
        // Copying makes an allocation of exactly the right size. Shrinking the vector would fragment the heap.
        Self { cost: profile.cost(), figures: bytes.as_slice().into() }
    }

    pub fn profile(&self) -> Profile {
        let mut bytes = &*self.figures;
        let samples = (0..read(&mut bytes)).map(|_| sample_of(std::array::from_fn(|_| read(&mut bytes)))).collect();
        let mut tails = Vec::new();
        while !bytes.is_empty() {
            tails.push(Tail { cpu: read(&mut bytes), lasts: read(&mut bytes) });
        }
        Profile { samples, tails, relies_on_kill: false }
    }
}

fn figures_of(&Sample { least, most, basis, wait, most_wait, millicores, cpu_after, was_killed }: &Sample) -> [u64; 8] {
    let (kind, cpu) = match basis {
        Basis::Hint => (0, 0),
        Basis::WallTime(cpu) => (1, cpu),
        Basis::Counters(cpu) => (2, cpu),
    };
    let flags = (kind << 2) | (u64::from(millicores.is_some()) << 1) | u64::from(was_killed);
    [flags, cpu, least, most, wait, most_wait, millicores.unwrap_or(0), cpu_after]
}

fn sample_of([flags, cpu, least, most, wait, most_wait, millicores, cpu_after]: [u64; 8]) -> Sample {
    let basis = match flags >> 2 {
        0 => Basis::Hint,
        1 => Basis::WallTime(cpu),
        _ => Basis::Counters(cpu),
    };
    let (millicores, was_killed) = ((flags & 2 != 0).then_some(millicores), flags & 1 != 0);
    Sample { least, most, basis, wait, most_wait, millicores, cpu_after, was_killed }
}

/// LEB128: seven bits a byte, lowest first, with the top bit set on all but the last.
fn write(mut figure: u64, bytes: &mut Vec<u8>) {
    while figure >= 0x80 {
        bytes.push(figure as u8 | 0x80);
        figure >>= 7;
    }
    bytes.push(figure as u8);
}

fn read(bytes: &mut &[u8]) -> u64 {
    let (own, rest) = bytes.split_at(bytes.iter().take_while(|&&byte| byte >= 0x80).count() + 1);
    *bytes = rest;
    own.iter().rev().fold(0, |figure, byte| (figure << 7) | u64::from(byte & 0x7f))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn figure() -> impl Strategy<Value = u64> {
        (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
    }

    fn sample() -> impl Strategy<Value = Sample> {
        let basis =
            prop_oneof![Just(Basis::Hint), figure().prop_map(Basis::WallTime), figure().prop_map(Basis::Counters)];
        ([(); 5].map(|()| figure()), basis, proptest::option::of(figure()), any::<bool>()).prop_map(
            |([least, most, wait, most_wait, cpu_after], basis, millicores, was_killed)| Sample {
                least,
                most,
                basis,
                wait,
                most_wait,
                millicores,
                cpu_after,
                was_killed,
            },
        )
    }

    proptest! {
        #[test]
        fn any_profile_comes_back_as_it_was(samples in vec(sample(), 0..8), tails in vec((figure(), figure()), 0..4)) {
            let profile = Profile { samples, tails: tails.into_iter().map(|(cpu, lasts)| Tail { cpu, lasts }).collect(), relies_on_kill: false };
            prop_assert_eq!(Digest::of(&profile).profile(), profile);
        }
    }
}
