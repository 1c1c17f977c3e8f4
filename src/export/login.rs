//! What gives the loader to those who log in.
//!
//! A profile script is a file of its own, but only login shells of the Bourne family read it. PAM
//! covers every session, but takes an edit to the system's own files. Neither names the loader
//! outright, as `/etc/environment` would have to, since glibc complains in every process while a
//! named loader is missing. Each line of the rule has the word `gpuwfq`, so that one `sed` takes it
//! away.

use super::file::File;
use super::loader::Loader;

pub fn profile_script(loader: &Loader) -> File {
    let path = "/etc/profile.d/gpuwfq.sh";
    // No path of a `Loader` holds a single quote.
    let mut text = format!(
        "# gpuwfq: governs the GPU programs of login shells, at their cgroup's class.\n\
         # Save as {path}. For ssh with a command, cron, zsh, fish and csh,\n\
         # add what `gpuwfq export login --pam` prints.\n\
         if [ -r '{}' ]; then\n",
        loader.environment_file
    );
    for (name, value) in &loader.variables {
        text += &format!("    export {name}='{value}'\n");
    }
    text += "fi\n";
    File { path, text }
}

/// `optional` and the leading dash keep a missing file or module from refusing a login.
pub fn pam_rule(loader: &Loader) -> File {
    let path = "/etc/pam.d/common-session";
    let text = format!(
        "# gpuwfq: governs the GPU programs of every session, at their cgroup's class.\n\
         # gpuwfq: append to {path} and {path}-noninteractive.\n\
         -session optional pam_env.so conffile=/dev/null user_readenv=0 {}\n",
        pam_argument(&format!("envfile={}", loader.environment_file))
    );
    File { path, text }
}

fn pam_argument(argument: &str) -> String {
    if argument.contains(' ') {
        format!("[{}]", argument.replace(']', r"\]"))
    } else {
        argument.into()
    }
}
