//! Who may claim a class by name.

use super::Class;
use super::problem::{Fault, fault, quoted};
use anyhow::{Result, ensure};
use nix::unistd::{Gid, Group, Uid, User};

/// Whether it exists is for each node to say.
pub(super) fn account(text: &str) -> Result<String, Fault> {
    let plain =
        (1..=256).contains(&text.len()) && !text.contains(|c: char| c.is_control() || c == ':');
    plain.then(|| text.into()).ok_or_else(|| {
        fault(
            format!("{} is no account", quoted(text)),
            "write a name or a numeric id",
        )
    })
}

impl Class {
    /// Root always may.
    pub fn admit(&self, uid: Uid, gids: &[Gid]) -> Result<()> {
        let user = |name: &String| {
            name.parse()
                .ok()
                .map(Uid::from_raw)
                .or_else(|| Some(User::from_name(name).ok()??.uid))
        };
        let group = |name: &String| {
            name.parse()
                .ok()
                .map(Gid::from_raw)
                .or_else(|| Some(Group::from_name(name).ok()??.gid))
        };
        let allowed = uid.is_root()
            || self.users.is_none() && self.groups.is_none()
            || self
                .users
                .iter()
                .flatten()
                .filter_map(user)
                .any(|allowed| allowed == uid)
            || self
                .groups
                .iter()
                .flatten()
                .filter_map(group)
                .any(|allowed| gids.contains(&allowed));
        ensure!(
            allowed,
            "user {uid} may not claim class {}; see its `users` and `groups` in the policy",
            self.name
        );
        Ok(())
    }
}
