//! The custom resources that users write and that the controller stores.

pub mod permit;
pub mod policy;
pub mod profile;
pub mod start_log;
