//! Which tests run at the same time. All clusters give their pods the same core, so a test that times its pods runs
//! alone. The others mostly wait, and run side by side.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// More control planes than this would starve each other on two cores.
const SIDE_BY_SIDE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    Alone,
    Shared,
}

struct Places {
    taken: usize,
    /// Tests that can share go first, so that no place stays empty.
    sharers_waiting: usize,
}

static PLACES: Mutex<Places> = Mutex::new(Places { taken: 0, sharers_waiting: 0 });
static CHANGED: Condvar = Condvar::new();

fn places() -> MutexGuard<'static, Places> {
    PLACES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The places that a test has, until it is dropped.
pub struct Turn(usize);

impl Turn {
    pub fn wait_for(company: Company) -> Self {
        let (shares, mut places) = (company == Company::Shared, places());
        let wanted = if shares { 1 } else { SIDE_BY_SIDE };
        places.sharers_waiting += usize::from(shares);
        let must_wait = |own: &mut Places| own.taken + wanted > SIDE_BY_SIDE || (!shares && own.sharers_waiting > 0);
        let mut places = CHANGED.wait_while(places, must_wait).unwrap_or_else(PoisonError::into_inner);
        (places.taken, places.sharers_waiting) = (places.taken + wanted, places.sharers_waiting - usize::from(shares));
        Self(wanted)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        places().taken -= self.0;
        CHANGED.notify_all();
    }
}
