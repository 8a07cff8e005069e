//! Which tests run at the same time. All clusters give their pods the same core, so a test that times its pods runs
//! alone. The others mostly wait, and run side by side.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// More control planes than this would starve each other on two cores.
const SIDE_BY_SIDE: usize = 3;

/// In the order in which they go, so that no place stays empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    SharedForLong,
    Shared,
    Alone,
}

struct Places {
    taken: usize,
    /// How many tests wait, of each `Company`.
    waiting: [usize; 3],
}

static PLACES: Mutex<Places> = Mutex::new(Places { taken: 0, waiting: [0; 3] });
static CHANGED: Condvar = Condvar::new();

fn places() -> MutexGuard<'static, Places> {
    PLACES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The places that a test has, until it is dropped.
pub struct Turn(usize);

impl Turn {
    pub fn wait_for(company: Company) -> Self {
        let (rank, mut places) = (company as usize, places());
        let wanted = if company == Company::Alone { SIDE_BY_SIDE } else { 1 };
        places.waiting[rank] += 1;
        let must_wait =
            |own: &mut Places| own.taken + wanted > SIDE_BY_SIDE || own.waiting[..rank].iter().any(|&tests| tests > 0);
        let mut places = CHANGED.wait_while(places, must_wait).unwrap_or_else(PoisonError::into_inner);
        (places.taken, places.waiting[rank]) = (places.taken + wanted, places.waiting[rank] - 1);
        CHANGED.notify_all();
        Self(wanted)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        places().taken -= self.0;
        CHANGED.notify_all();
    }
}
