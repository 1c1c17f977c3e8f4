//! A spec for the Container Device Interface, with one device for each class.
//!
//! Any device brings the loader and the queue, and its own variable claims its class. Rootless
//! Podman lets every user name a device, so that of a *closed* class, one with `users` or `groups`,
//! has a hook that checks them. The hook is a shell script inside the spec, which goes on working
//! once gpuwfq has been removed.

use super::file::File;
use crate::placement::CLAIM_VARIABLE;
use crate::policy::{Class, Policy};
use crate::run::delivery;
use crate::store::Store;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::path::PathBuf;

/// The oldest in which a device's name may start with a digit. Podman 4.3 knows no newer one.
const VERSION: &str = "0.5.0";
const KIND: &str = "gpuwfq/class";
const ADMIT: &str = include_str!("admit.sh");

/// Purging the package cuts `containerEdits` out by its lines, so that must not come last.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    cdi_version: &'static str,
    kind: &'static str,
    container_edits: Edits,
    devices: Vec<Device>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

#[derive(Default, Serialize)]
struct Edits {
    env: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mounts: Vec<Mount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hooks: Vec<Hook>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: PathBuf,
    container_path: PathBuf,
    options: Vec<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    hook_name: &'static str,
    path: &'static str,
    args: Vec<String>,
    env: [&'static str; 1],
}

pub fn spec(policy: &Policy, store: &Store) -> Result<File> {
    let spec = Spec {
        cdi_version: VERSION,
        kind: KIND,
        container_edits: common_edits(store)?,
        devices: policy.classes.iter().map(device).collect::<Result<_>>()?,
    };
    Ok(File {
        path: "/etc/cdi/gpuwfq.json",
        text: serde_json::to_string_pretty(&spec)? + "\n",
    })
}

fn common_edits(store: &Store) -> Result<Edits> {
    let mut edits = Edits::default();
    for (name, value) in delivery::container_variables(None) {
        edits.env.push(format!("{name}={value}"));
    }
    for mount in delivery::container_mounts(store)? {
        edits.mounts.push(Mount {
            options: mount.options(),
            host_path: mount.source,
            container_path: mount.destination,
        });
    }
    Ok(edits)
}

fn device(class: &Class) -> Result<Device> {
    let name = &class.name;
    // A runtime would reject the whole spec. Class names keep every other rule of CDI's.
    ensure!(
        name.ends_with(|last: char| last.is_ascii_alphanumeric()),
        "export class {name}: a CDI device's name must end in a letter or a digit; rename the class"
    );
    Ok(Device {
        name: name.clone(),
        container_edits: Edits {
            env: vec![format!("{CLAIM_VARIABLE}={name}")],
            mounts: Vec::new(),
            hooks: admission_hook(class).into_iter().collect(),
        },
    })
}

/// Accounts are arguments of the script, so none is ever read as shell code.
fn admission_hook(class: &Class) -> Option<Hook> {
    if class.users.is_none() && class.groups.is_none() {
        return None;
    }
    let mut args = Vec::from(["sh", "-c", ADMIT, "gpuwfq", &class.name].map(String::from));
    let users = class.users.iter().flatten();
    args.extend(users.map(|user| format!("user:{user}")));
    let groups = class.groups.iter().flatten();
    args.extend(groups.map(|group| format!("group:{group}")));
    Some(Hook {
        hook_name: "createRuntime",
        path: "/bin/sh",
        args,
        env: ["PATH=/usr/bin:/bin"],
    })
}
