//! One reading of the node.

use crate::gpu::ledger::Ledger;
use crate::gpu::{self, nvml};
use crate::marker::program::Program;
use crate::marker::{self, Attached, Hook, Slot, tcx};
use crate::net::netlink::Netlink;
use crate::net::observe::{HookFilter, Job};
use crate::net::{self, execute::PROGRAM_PLACE};
use crate::policy::Direction;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::os::fd::AsFd;

/// The parts of the node that a command looks at. What is out of scope reads as empty and is left alone.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub network: bool,
    pub gpus: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub net: net::observe::Observed,
    pub marker: marker::Observed,
    pub gpu: gpu::Observed,
    /// We lack the privilege to open eBPF programs, so `marker` cannot say which are ours.
    pub marker_hidden: bool,
    /// Nor can we list them.
    pub tcx_hidden: bool,
}

/// The open connections to the kernel and the GPU driver.
pub struct Node {
    pub netlink: Netlink,
    /// `None` when out of scope.
    pub nvml: Option<Result<nvml_wrapper::Nvml>>,
    pub ledger: Ledger,
    scope: Scope,
}

impl Node {
    pub fn open(scope: Scope, ledger: Ledger) -> Result<Self> {
        Ok(Self {
            netlink: Netlink::open()?,
            nvml: scope.gpus.then(nvml::open),
            ledger,
            scope,
        })
    }

    pub fn observe(&mut self) -> Result<Observed> {
        let mut seen = Observed::default();
        if self.scope.network {
            seen.net = net::observe::observe(&mut self.netlink)?;
            observe_marker(&mut seen).context("read the eBPF programs")?;
        }
        seen.gpu = match &self.nvml {
            Some(Ok(nvml)) => gpu::observe::observe(nvml)
                .unwrap_or_else(|error| gpu::Observed::without_driver(&error)),
            Some(Err(error)) => gpu::Observed::without_driver(error),
            None => gpu::Observed::default(),
        };
        seen.gpu
            .gpus
            .iter_mut()
            .for_each(|gpu| self.ledger.annotate(gpu));
        Ok(seen)
    }
}

pub fn may_use_ebpf() -> bool {
    !matches!(
        tcx::open(u32::MAX).map_err(|error| error.raw_os_error()),
        Err(Some(libc::EPERM | libc::ENOSYS))
    )
}

pub fn is_our_program(filter: &HookFilter) -> bool {
    matches!(&filter.job, Job::Program { name, .. } if name == marker::NAME)
        && net::observe::FilterId {
            handle: 0,
            ..filter.id
        } == PROGRAM_PLACE
}

fn observe_marker(seen: &mut Observed) -> Result<()> {
    const LOOPBACK: Hook = (1, Direction::Ingress);
    seen.marker_hidden = !may_use_ebpf();
    match tcx::query(LOOPBACK).map_err(|error| (error.raw_os_error(), error)) {
        Ok(_) => seen.marker.tcx = true,
        Err((Some(libc::EINVAL | libc::ENOSYS), _)) => {}
        Err((Some(libc::EPERM), _)) => seen.tcx_hidden = true,
        Err((_, error)) => return Err(error.into()),
    }

    let mut names = BTreeMap::new();
    for index in seen.net.interfaces.keys() {
        for hook in [(*index, Direction::Egress), (*index, Direction::Ingress)] {
            let mut chain = Vec::new();
            for id in if seen.marker.tcx {
                tcx::query(hook)?
            } else {
                Vec::new()
            } {
                let name = names
                    .get(&id)
                    .cloned()
                    .map_or_else(|| program_name(id), Ok)?;
                names.insert(id, name.clone());
                chain.push(Attached {
                    id,
                    name,
                    slot: Slot::Tcx,
                });
            }
            chain.extend(
                seen.net
                    .filters(*index)
                    .iter()
                    .filter(|filter| filter.direction == hook.1)
                    .filter_map(classic),
            );
            if !chain.is_empty() {
                seen.marker.chains.insert(hook, chain);
            }
        }
    }
    if let Some(id) = seen
        .marker
        .ours()
        .map(|(_, attached)| attached.id)
        .max()
        .filter(|_| !seen.marker_hidden)
    {
        seen.marker.running = Program::open(id)?.read(id)?;
    }
    Ok(())
}

fn program_name(id: u32) -> Result<String> {
    match tcx::open(id) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOENT)) => {
            Ok(format!("program {id}"))
        }
        program => Ok(tcx::describe(program?.as_fd())?.0),
    }
}

fn classic(filter: &HookFilter) -> Option<Attached> {
    let (id, name) = match &filter.job {
        Job::Scaffold | Job::OurRedirect { .. } => return None,
        Job::Program { id, name } if is_our_program(filter) => (*id, name.clone()),
        Job::Program { id, name } => (*id, format!("{name} at priority {}", filter.id.priority)),
        Job::Other => (
            0,
            format!(
                "a {} filter at priority {}",
                filter.kind, filter.id.priority
            ),
        ),
    };
    Some(Attached {
        id,
        name,
        slot: Slot::Classic {
            handle: filter.id.handle,
        },
    })
}
