//! Creates the server's socket.
//!
//! Whoever can connect can run code as the server's user, so the socket is never open to others,
//! even for a moment.

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Group};
use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use tracing::{debug, info};

/// Listens on a socket that only its owner may use, or `group` too.
pub fn listen(path: &Path, group: Option<&str>) -> Result<UnixListener> {
    let gid = group.map(group_id).transpose()?;
    ensure!(
        UnixStream::connect(path).is_err(),
        "{}: another launcher is serving there",
        path.display()
    );
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        debug!(path = %path.display(), "removing a socket that no server listens on");
        fs::remove_file(path)?;
    }

    let usual_mask = umask(Mode::from_bits_truncate(0o177));
    let bound = UnixListener::bind(path);
    umask(usual_mask);
    let listener = bound
        .with_context(|| format!("listen on {} (--socket chooses another)", path.display()))?;
    if let Some(gid) = gid {
        chown(path, None, Some(gid.as_raw()))?;
        fs::set_permissions(path, Permissions::from_mode(0o660))?;
    }
    info!(path = %path.display(), group, "listening");
    Ok(listener)
}

fn group_id(name: &str) -> Result<Gid> {
    let group = Group::from_name(name)?.with_context(|| format!("there is no group {name}"))?;
    Ok(group.gid)
}
