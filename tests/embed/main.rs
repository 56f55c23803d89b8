//! The library as a host meets it: the drivers, and the check of its own store.

mod contract;
