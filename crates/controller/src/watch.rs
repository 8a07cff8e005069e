//! Watching the cluster: the streams, the feed that turns them into news for the core, and the view that the rest of
//! the controller reads.

mod autoscalers;
mod boosts;
mod by_hand;
mod feed;
mod first_ready;
mod follow;
mod guards;
mod lean;
mod mirror;
mod missed;
mod movables;
mod policies;
mod profiles;
mod starts;
mod stream;
mod view;

pub use self::movables::Movables;
pub(crate) use boosts::Owed;
pub use feed::{Change, Feed};
pub(crate) use follow::follow_all;
pub(crate) use guards::Failure;
pub(crate) use policies::Stored;
pub(crate) use profiles::Subject;
pub(crate) use stream::named;
pub use stream::{Watchable, attempts, events, list_each, optional};
pub(crate) use view::View;
