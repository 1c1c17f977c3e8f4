//! A pod's UID, as the API server writes it and as the kubelet puts it in a cgroup's name.

/// Drops a UID's punctuation, since the systemd driver writes it with underscores.
pub fn bare(uid: &str) -> String {
    uid.replace(['-', '_'], "")
}

/// The UID in a cgroup's name, which is like `podUID` or `kubepods-burstable-podUID.slice`.
pub fn in_name(name: &str) -> Option<String> {
    let last_word = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit('-').next()?,
        None => name,
    };
    last_word.strip_prefix("pod").map(bare)
}
