//! The machines of dagsync, for the TypeScript driver in `../src`, which declares every shape that
//! crosses here.

mod host;
mod machine;
mod results;
mod start;
mod value;
