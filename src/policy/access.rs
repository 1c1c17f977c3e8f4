//! Who may claim a class by name, as `run --class` does.
//!
//! A class's `users` and `groups` hold *accounts*, each a name or a numeric id. Names are looked up
//! only when a claim is made, since one policy serves nodes that have different accounts.

use super::model::Class;
use super::problem::{Fault, fault, quoted};
use anyhow::{Result, ensure};
use nix::unistd::{Gid, Group, Uid, User};

const MAX_ACCOUNT_LENGTH: usize = 256;

pub(super) fn account(text: &str) -> Result<String, Fault> {
    let has_bad_character = text.contains(char::is_control) || text.contains(':');
    if text.is_empty() || text.len() > MAX_ACCOUNT_LENGTH || has_bad_character {
        return Err(fault(
            format!("{} is no account", quoted(text)),
            "write a name or a numeric id",
        ));
    }
    Ok(text.into())
}

impl Class {
    /// Fails unless this user may claim the class. Root always may.
    pub fn admit(&self, uid: Uid, gids: &[Gid]) -> Result<()> {
        let is_open = self.users.is_none() && self.groups.is_none();
        let mut users = self.users.iter().flatten().filter_map(|name| user_id(name));
        let mut groups = self
            .groups
            .iter()
            .flatten()
            .filter_map(|name| group_id(name));
        let allowed = uid.is_root()
            || is_open
            || users.any(|user| user == uid)
            || groups.any(|group| gids.contains(&group));
        ensure!(
            allowed,
            "user {uid} may not claim class {}; see its `users` and `groups` in the policy",
            self.name
        );
        Ok(())
    }
}

fn user_id(account: &str) -> Option<Uid> {
    if let Ok(id) = account.parse() {
        return Some(Uid::from_raw(id));
    }
    let user = User::from_name(account).ok()?;
    user.map(|user| user.uid)
}

fn group_id(account: &str) -> Option<Gid> {
    if let Ok(id) = account.parse() {
        return Some(Gid::from_raw(id));
    }
    let group = Group::from_name(account).ok()?;
    group.map(|group| group.gid)
}
