//! What passes between the controller and a waiter, and what the waiter does with it.

pub mod delivery;
pub mod reason;
pub mod ticket;
pub mod waiter;
