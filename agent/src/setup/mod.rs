//! Putting the agent on a node and taking it off: what to add to the scheduler, whether that was
//! done, and handing the node back.

mod advice;
mod live;
mod withdraw;

pub use advice::advise;
pub use live::verify;
pub use withdraw::withdraw;
