//! Finds out what the kernel can do by doing it, in a network namespace that ends with the question.

use crate::policy::Source;
use crate::reconcile::execute::Executor;
use crate::reconcile::observe::{Node, Scope};
use crate::reconcile::plan::Plan;
use crate::reconcile::want::want;
use anyhow::{Result, anyhow};
use nix::sched::{CloneFlags, unshare};

/// Applies a policy of one class to that namespace's loopback, with these top-level and `[[link]]` lines.
/// `None` without the privilege to make a namespace.
pub fn attempt(top: &str, link: &str) -> Option<Result<()>> {
    let classes = "version = 1\ndefault_class = 'all'\nclass.all = { weight = 1, dscp = 'BE' }";
    let text = format!("{top}\n{classes}\n[[link]]\ninterface = 'lo'\nrate = '1gbit'\n{link}");
    let apply = move || {
        let policy = Source {
            name: "trial".into(),
            text,
        }
        .parse()?;
        let mut node = Node::open(
            Scope {
                network: true,
                gpus: false,
            },
            Default::default(),
        )?;
        let seen = node.observe()?;
        let mut wanted = want(Some(&policy), &Default::default(), &mut node, &seen, &[])?;
        wanted.refusals.pop().map_or(Ok(()), Err)?;
        let plan = Plan::new(&wanted, &seen, &Default::default());
        let failure = Executor::new(&mut node, &plan).failures().next();
        failure.map_or(Ok(()), Err)
    };
    let thread = std::thread::spawn(|| unshare(CloneFlags::CLONE_NEWNET).ok().map(|()| apply()));
    thread
        .join()
        .unwrap_or_else(|_| Some(Err(anyhow!("the trial crashed"))))
}
