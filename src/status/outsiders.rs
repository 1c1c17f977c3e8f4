//! Names the processes that are ungoverned or in the wrong class, in a few lines however many
//! there are.
//!
//! A process that is on several GPUs is named once. Those with the same trouble share a line, and
//! the busiest come first, since they are the ones to stop.

use super::escape::Escape;
use super::report::Process;
use indexmap::IndexMap;
use serde::Serialize;
use std::fmt;

const NAMES_IN_A_LINE: usize = 3;
const MAX_FINDINGS: usize = 4;
const SEE_THE_REST: &str = "`gpuwfq status --json` has every process, with its cause";

/// An ungoverned process. The fields are the JSON document's.
#[derive(Debug, Serialize)]
pub struct Outsider {
    #[serde(flatten)]
    pub who: Who,
    pub escape: Escape,
}

#[derive(Debug, Serialize)]
pub struct Who {
    pub pid: u32,
    pub name: Option<String>,
    pub class: Option<String>,
    pub gpus: Vec<u32>,
    /// Its sampled shares, summed over those.
    #[serde(skip)]
    load: f64,
}

/// One line's worth of trouble.
pub struct Finding {
    pub detail: String,
    pub remedy: &'static str,
}

/// Gathers the processes for which `trouble` gives something. Each comes with its GPU's index.
fn gather<'a, T>(
    processes: impl Iterator<Item = (u32, &'a Process)>,
    trouble: impl Fn(&Process) -> Option<T>,
) -> Vec<(Who, T)> {
    let mut found = IndexMap::new();
    for (gpu, process) in processes {
        let Some(trouble) = trouble(process) else {
            continue;
        };
        let (who, _) = found.entry(process.pid).or_insert_with(|| {
            let who = Who {
                pid: process.pid,
                name: process.name.clone(),
                class: process.class.clone(),
                gpus: Vec::new(),
                load: 0.0,
            };
            (who, trouble)
        });
        if !who.gpus.contains(&gpu) {
            who.gpus.push(gpu);
        }
        who.load += process.sampled_share.unwrap_or(0.0);
    }
    found.sort_by(|_, (a, _), _, (b, _)| b.load.total_cmp(&a.load));
    found.into_values().collect()
}

pub fn list<'a>(processes: impl Iterator<Item = (u32, &'a Process)>) -> Vec<Outsider> {
    let found = gather(processes, |process| process.escape).into_iter();
    found
        .map(|(who, escape)| Outsider { who, escape })
        .collect()
}

/// Gives a finding for each cause, and one for all that are past the limit.
pub fn ungoverned(outsiders: &[Outsider]) -> Vec<Finding> {
    let mut by_cause: IndexMap<Escape, Vec<&Who>> = IndexMap::new();
    for Outsider { who, escape } in outsiders {
        by_cause.entry(*escape).or_default().push(who);
    }
    let rest = by_cause.split_off(MAX_FINDINGS.min(by_cause.len()));
    let mut findings = Vec::new();
    for (escape, group) in by_cause {
        findings.push(Finding {
            detail: format!("{} ungoverned: {}", subject(&group), escape.reason),
            remedy: escape.remedy,
        });
    }
    let rest: Vec<&Who> = rest.into_values().flatten().collect();
    if !rest.is_empty() {
        findings.push(Finding {
            detail: format!("{} ungoverned too", subject(&rest)),
            remedy: SEE_THE_REST,
        });
    }
    findings
}

/// Gives one finding for the governed processes that are not in the class of their pod or cgroup.
pub fn misclassed<'a>(processes: impl Iterator<Item = (u32, &'a Process)>) -> Option<Finding> {
    let found = gather(processes, |process| process.expected_class.clone());
    let (group, mut classes): (Vec<&Who>, Vec<&str>) =
        found.iter().map(|(who, class)| (who, &**class)).unzip();
    classes.sort();
    classes.dedup();
    (!group.is_empty()).then(|| Finding {
        detail: format!(
            "{} in a pod or cgroup of class {}, which a cgroup namespace hid from the shim",
            subject(&group),
            classes.join(" or ")
        ),
        remedy: "start the agent or run `gpuwfq apply` again, which tells running programs where \
                 they are",
    })
}

/// Lists the first few, and counts the rest.
pub fn some_of(all: &[impl ToString]) -> String {
    let first = all.iter().take(NAMES_IN_A_LINE);
    let mut names: Vec<String> = first.map(ToString::to_string).collect();
    if all.len() > names.len() {
        names.push(format!("{} more", all.len() - names.len()));
    }
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn subject(group: &[&Who]) -> String {
    let verb = if group.len() == 1 { "is" } else { "are" };
    format!("{} {verb}", some_of(group))
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("a process");
        let gpus: Vec<String> = self.gpus.iter().map(u32::to_string).collect();
        let plural = if gpus.len() == 1 { "" } else { "s" };
        write!(
            f,
            "{name} (pid {}, GPU{plural} {}",
            self.pid,
            gpus.join(",")
        )?;
        if let Some(class) = &self.class {
            write!(f, ", class {class}")?;
        }
        f.write_str(")")
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.detail, self.remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::escape::Cause;

    fn process(pid: u32, cause: Cause, share: f64) -> Process {
        Process {
            pid,
            name: Some("job".into()),
            class: Some("training".into()),
            escape: Some(cause.into()),
            sampled_share: Some(share),
            ..Process::default()
        }
    }

    #[test]
    fn a_thousand_processes_take_five_lines_and_the_busiest_comes_first() {
        use Cause::*;
        let causes = [NoLoader, Static, Musl, Setuid, NoPlugin, OldGlibc];
        let mut all: Vec<Process> = (0..1000)
            .map(|pid| process(pid, causes[pid as usize % 6], 0.0))
            .collect();
        all[5].sampled_share = Some(0.4);
        let on_two_gpus = [0, 3].map(|gpu| all.iter().map(move |process| (gpu, process)));
        let outsiders = list(on_two_gpus.into_iter().flatten());
        assert_eq!(outsiders.len(), 1000);

        let findings = ungoverned(&outsiders);
        assert_eq!(findings.len(), 5);
        assert_eq!(
            findings[0].detail,
            "job (pid 5, GPUs 0,3, class training), job (pid 11, GPUs 0,3, class training), \
             job (pid 17, GPUs 0,3, class training) and 163 more are ungoverned: \
             the loader stands aside below glibc 2.35"
        );
        assert!(findings[4].detail.ends_with("330 more are ungoverned too"));
    }
}
