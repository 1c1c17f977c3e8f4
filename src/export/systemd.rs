//! Drop-ins that give services the loader.
//!
//! `Environment=LD_AUDIT=` would make glibc complain in every process while the loader is missing,
//! as it is early in a boot with a separate `/var`. For a service started by a socket, that
//! complaint goes to the client. So the variables come from the loader's environment file.

use super::file::File;
use super::loader::Loader;

/// For every service, so it may not order them or give them a mount namespace.
pub fn drop_in(loader: &Loader) -> File {
    let path = "/etc/systemd/system/service.d/gpuwfq.conf";
    let text = format!(
        "# gpuwfq: governs the GPU programs of services, at their cgroup's class.\n\
         # Save as {path}, or in NAME.service.d for one service.\n\
         # Then run `systemctl daemon-reload`. Each service is governed from its next start.\n\
         [Service]\n{}",
        environment_setting(loader)
    );
    File { path, text }
}

/// For one service whose view of the file system is read-only.
pub fn sandboxed_drop_in(loader: &Loader) -> File {
    let path = "/etc/systemd/system/NAME.service.d/gpuwfq.conf";
    let text = format!(
        "# gpuwfq: governs one service that has ProtectSystem=strict or DynamicUser=.\n\
         # Save as {path}, and run `systemctl daemon-reload`.\n\
         # Never put it in service.d, where it would give every service a mount namespace.\n\
         [Unit]\nAfter=gpuwfq-restore.service\n\n\
         [Service]\n{}ReadWritePaths={}\n",
        environment_setting(loader),
        quoted_word(&format!("-{}", loader.queue_file))
    );
    File { path, text }
}

fn environment_setting(loader: &Loader) -> String {
    format!(
        "# This sets LD_AUDIT. It lies beside the loader, so without a loader nothing is set.\n\
         EnvironmentFile=-{}\n",
        literal_glob(&loader.environment_file)
    )
}

/// `EnvironmentFile=` takes no quotes. It expands specifiers, and then a glob.
fn literal_glob(path: &str) -> String {
    escaped(path, &['\\', '*', '?', '[', '{'])
}

fn quoted_word(word: &str) -> String {
    format!("\"{}\"", escaped(word, &['\\', '"']))
}

fn escaped(text: &str, special: &[char]) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character == '%' {
            escaped.push('%');
        } else if special.contains(&character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
