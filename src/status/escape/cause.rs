//! The ways in which a process can be outside the fair queue, each with its words.
//!
//! The names are in the JSON and in a metric's label, so none may change. The words fit one process
//! or many, and hold nothing that a process chose.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    NoPolicy,
    Graphics,
    Setuid,
    Static,
    Musl,
    OldGlibc,
    NoLoader,
    ClearedEnvironment,
    NoPlugin,
    NoCdiDevice,
    LoaderMissing,
    QueueMissing,
    QueueReadOnly,
    QueueForbidden,
    OtherQueue,
    QueueDamaged,
    NoShim,
    NoLaunches,
    Unreadable,
}

/// The fields are the JSON document's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Escape {
    pub cause: &'static str,
    pub reason: &'static str,
    pub remedy: &'static str,
}

impl From<Cause> for Escape {
    fn from(cause: Cause) -> Self {
        let (cause, reason, remedy) = match cause {
            Cause::NoPolicy => (
                "no_policy",
                "no policy is applied",
                "run `gpuwfq apply POLICY`",
            ),
            Cause::Graphics => (
                "graphics",
                "graphics work does not go through CUDA",
                "keep displays and renderers off the shared GPUs",
            ),
            Cause::Setuid => (
                "setuid",
                "a program that is setuid, setgid or has file capabilities ignores the loader",
                "take the privilege off its file, or give its class a partition",
            ),
            Cause::Static => (
                "static",
                "a static program ignores the loader",
                "link it dynamically, or give its class a partition",
            ),
            Cause::Musl => (
                "musl",
                "a program built on musl ignores the loader",
                "use a build for glibc, or give its class a partition",
            ),
            Cause::OldGlibc => (
                "old_glibc",
                "the loader stands aside below glibc 2.35",
                "restart under `gpuwfq run`, which then preloads the shim, or use a newer image",
            ),
            Cause::NoLoader => (
                "no_loader",
                "the loader was never put in the environment",
                "restart under `gpuwfq run`, or install the drop-ins of `gpuwfq export systemd` \
                 and `export login` first",
            ),
            Cause::ClearedEnvironment => (
                "cleared_environment",
                "a parent has the loader, and the environment was cleared on the way",
                "pass LD_AUDIT and the GPUWFQ_ variables on, or put `gpuwfq run` after the sudo or \
                 env that clears them",
            ),
            Cause::NoPlugin => (
                "no_plugin",
                "the pod's container started without the plugin",
                "run the agent with --nri, and then restart the pod",
            ),
            Cause::NoCdiDevice => (
                "no_cdi_device",
                "the container started without the loader",
                "install the spec of `gpuwfq export cdi`, and restart with \
                 `--device gpuwfq/class=CLASS`",
            ),
            Cause::LoaderMissing => (
                "loader_missing",
                "the loader that LD_AUDIT names was missing from the mount namespace, or would not load",
                "mount its folder there without noexec, and restart",
            ),
            Cause::QueueMissing => (
                "queue_missing",
                "the queue's files are missing from the mount namespace",
                "mount control.1 and queue.1 where GPUWFQ_RUN_DIR says, and restart",
            ),
            Cause::QueueReadOnly => (
                "queue_read_only",
                "queue.1 is read-only in the mount namespace",
                "mount it writable, or add it to the unit's ReadWritePaths, and restart",
            ),
            Cause::QueueForbidden => (
                "queue_forbidden",
                "the user may not write to queue.1",
                "add the user to the file's group, and restart",
            ),
            Cause::OtherQueue => (
                "other_queue",
                "the queue.1 in sight is another run folder's, or was deleted after it was mounted",
                "check GPUWFQ_RUN_DIR, and restart",
            ),
            Cause::QueueDamaged => (
                "queue_damaged",
                "the queue's files are damaged or have no room",
                "run `gpuwfq apply`, or free space in the run folder",
            ),
            Cause::NoShim => (
                "no_shim",
                "the loader is there, but the driver was opened without the shim",
                "see that the shim is beside the loader and needs no newer glibc, or give the class \
                 a partition",
            ),
            Cause::NoLaunches => (
                "no_launches",
                "the shim is loaded, but no work passes through it",
                "if the program is not idle or stopped, read its standard error, and restart it",
            ),
            Cause::Unreadable => (
                "unreadable",
                "/proc does not show why",
                "run this as root, in the host's PID namespace",
            ),
        };
        Self {
            cause,
            reason,
            remedy,
        }
    }
}
