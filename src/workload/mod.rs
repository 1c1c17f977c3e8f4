//! Which class a pod, a cgroup or a process is in, and why.
//!
//! The first of these decides: the pod's annotation, a `pods` rule, the deepest assigned cgroup,
//! the deepest cgroup rule, the default class. The marker and the shim follow the same order, so a
//! program's packets and its GPU work are in the same class.
//!
//! A change publishes the pods' classes and the assigned cgroups in files that any user can read,
//! and [`Directory`] answers from those. The shim reads them as one table, in `placement`.

pub mod assignments;
mod directory;
mod members;
pub mod reasons;
pub mod table;

pub use directory::Directory;
