//! The report behind `status`. Its fields are the JSON document's.

pub mod gpus;
pub mod latency;
pub mod mps;
pub mod neighbours;

use crate::gpu::{host, meter, partition};
use crate::marker::abi::MATCHED;
use crate::marker::program::Program;
use crate::net::interface::ifb_name;
use crate::net::observe::Found;
use crate::net::tree::{LINK_CLASS, classid};
use crate::net::{Path, sizing};
use crate::policy::pods::Reason;
use crate::policy::{Direction, Policy};
use crate::queue::holds;
use crate::queue::shares::{self, Shares};
use crate::reconcile::pending;
use crate::reconcile::plan::Change;
use crate::reconcile::prepare::Prepared;
use crate::reconcile::target::Target;
use crate::reconcile::weights;
use crate::status::gpus::{Gpu, Reporter};
use crate::status::mps as mps_status;
use crate::status::neighbours::{Port, Pressure};
use crate::store::Store;
use crate::store::evictions::{self, Evicted};
use crate::store::heartbeat;
use crate::workload::Directory;
use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;
use std::net::IpAddr;
use std::time::Instant;

#[derive(Debug, Serialize)]
pub struct Status {
    pub policy: Option<Stored>,
    pub pending: Option<pending::Report>,
    /// `None` unless one is running.
    pub agent: Option<heartbeat::Report>,
    pub drift: bool,
    /// What `apply` of the stored policy would do.
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub weights: IndexMap<String, Weights>,
    pub classes: IndexMap<String, Class>,
    pub marker: Option<Marker>,
    pub links: Vec<Link>,
    pub gpus: Vec<Gpu>,
    pub gpu_shares: Vec<Shares>,
    /// Processes whose GPU memory `preempt --evict` took, whether or not the policy still has
    /// their class.
    pub evicted: Vec<Evicted>,
    pub mps: Option<mps_status::Report>,
    pub rdma: Vec<Port>,
    #[serde(skip)]
    taken: Instant,
}

#[derive(Debug, Serialize)]
pub struct Stored {
    pub name: String,
    pub applied_at: String,
}

#[derive(Debug, Serialize)]
pub struct Weights {
    pub policy: u64,
    pub current: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Class {
    pub default: bool,
    pub dscp: Option<u8>,
    #[serde(skip)]
    pub dscp_name: Option<String>,
    pub latency_slo_ms: Option<f64>,
    pub marked: Option<Marked>,
    /// `None` with no driver, and empty if no device is left for the class.
    pub cuda_visible_devices: Option<String>,
    /// What is left of a hold.
    pub held_seconds: Option<f64>,
    pub preemptions: u64,
    /// As `tune` lately read it.
    pub latency_ms: Option<f64>,
    pub saturated: Option<bool>,
    /// Only while its SLO is missed.
    pub likely_cause: Option<&'static str>,
    pub pressure: Pressure,
    pub pods: Vec<Pod>,
    /// Cgroups that `assign` put in it.
    pub assigned: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub by: Reason,
    pub cgroup: Option<String>,
    pub addresses: Vec<IpAddr>,
}

/// Packets that a match rule gave to the class, over all links.
#[derive(Debug, Serialize)]
pub struct Marked {
    pub egress: u64,
    pub ingress: u64,
}

#[derive(Debug, Serialize)]
pub struct Marker {
    pub program_id: u32,
    pub attach: &'static str,
    pub hooks: usize,
    pub cgroups: usize,
}

#[derive(Debug, Serialize)]
pub struct Link {
    pub interface: String,
    pub direction: Direction,
    /// Where `tc` shows the tree.
    pub device: String,
    pub leaf: String,
    pub rate_bps: u64,
    pub unshaped_packets: u32,
    pub classes: IndexMap<String, LinkClass>,
}

#[derive(Debug, Serialize)]
pub struct LinkClass {
    pub classid: String,
    pub rate_bps: u64,
    pub ceil_bps: u64,
    pub quantum: u32,
    pub throughput_bps: Option<u64>,
    pub bytes: u64,
    pub packets: u64,
    pub drops: u64,
    pub ecn_marks: Option<u64>,
    pub backlog_bytes: u64,
}

impl Status {
    /// Takes no lock and writes nothing. Throughput is measured since `earlier`. A first reading is only for the next
    /// to measure from, so it leaves out the GPUs.
    pub fn read(store: &Store, earlier: Option<&Self>) -> Result<Self> {
        let mut now = Prepared::new(
            store,
            Target::Current {
                gpus: earlier.is_some(),
            },
            &[],
        )?;
        if let Some(policy) = now.policy.as_ref().filter(|policy| !policy.gpus.is_empty()) {
            host::renumber(&mut now.seen.gpu, policy, &now.node.ledger);
        }
        let unfinished = now.boot.unfinished(&now.state);
        let stored = now.state.current.as_ref();
        let mut status = Self {
            policy: stored.map(|it| Stored {
                name: it.source.name.clone(),
                applied_at: it.applied_at.clone(),
            }),
            pending: now
                .state
                .pending
                .as_ref()
                .map(|pending| pending.report(&now.boot)),
            agent: None,
            drift: !now.plan.steps.is_empty()
                || !now.wanted.refusals.is_empty()
                || now.queue_drift.is_some()
                || now.next.is_some(),
            changes: now
                .plan
                .changes()
                .into_iter()
                .chain(now.queue_drift.clone())
                .chain(now.next.iter().map(|(_, it)| it.clone()))
                .collect(),
            warnings: now
                .wanted
                .refusals
                .iter()
                .map(|refusal| format!("{refusal:#}"))
                .collect(),
            weights: IndexMap::new(),
            classes: IndexMap::new(),
            marker: None,
            links: Vec::new(),
            gpus: Vec::new(),
            gpu_shares: Vec::new(),
            evicted: Vec::new(),
            mps: None,
            rdma: neighbours::ports(),
            taken: now.observed_at,
        };
        status.warnings.extend(now.wanted.warnings.iter().cloned());
        status.warnings.extend(unfinished.map(|journal| {
            format!("a change by process {} has not finished; if it died, run `apply` again or `restore`", journal.pid)
        }));
        status.add_agent(store, &now);
        status.add_evictions(store);
        let left_out = |what| {
            format!("without root {what} cannot be read, so its figures and drift are left out")
        };
        status
            .warnings
            .extend(now.unseen().into_iter().map(left_out));
        let partitions = now
            .policy
            .as_ref()
            .map(|policy| partition::all(policy, &now.seen.gpu))
            .unwrap_or_default();
        if let Some(policy) = &now.policy {
            status.gpu_shares = shares::read(
                store,
                policy,
                &partitions,
                earlier.map_or(&[], |it| &it.gpu_shares),
            );
            status.add_classes(policy, &now)?;
            status.add_holds(store)?;
            status.add_members(store, &now)?;
            for path in now.wanted.net.trees.keys() {
                let link = now
                    .seen
                    .net
                    .found(*path)
                    .map(|found| link(policy, *path, now.seen.net.name(path.0), found));
                status.links.extend(link);
            }
        }
        if let Some(earlier) = earlier {
            status.add_throughput(earlier);
            status.add_gpus(store, &now, &partitions);
            status.mps = mps_status::read(
                now.policy.as_ref(),
                &now.seen.gpu,
                &status.gpus,
                &mut status.warnings,
            );
            now.policy
                .iter()
                .for_each(|policy| status.add_latency(store, policy, &now.workloads, earlier));
        }
        Ok(status)
    }

    fn add_classes(&mut self, policy: &Policy, now: &Prepared) -> Result<()> {
        let running = now.seen.marker.running.as_ref();
        self.marker = running.map(|running| Marker {
            program_id: running.id,
            attach: if now.seen.marker.tcx { "tcx" } else { "clsact" },
            hooks: now.seen.marker.ours().count(),
            cgroups: running
                .tables
                .cgroups
                .values()
                .filter(|entry| *entry & MATCHED != 0)
                .count(),
        });
        // An apply may have replaced the program since we looked.
        let mut program = running.and_then(|running| Program::open(running.id).ok());
        for (index, class) in policy.classes.iter().enumerate() {
            let marked = program
                .as_mut()
                .zip(class.dscp)
                .map(|(program, dscp)| -> Result<_> {
                    let mut count = |direction| program.marked(dscp, direction);
                    Ok(Marked {
                        egress: count(Direction::Egress)?,
                        ingress: count(Direction::Ingress)?,
                    })
                });
            let summary = Class {
                default: index == policy.default_class,
                dscp: class.dscp.map(|dscp| dscp.value()),
                dscp_name: class.dscp.map(|dscp| dscp.to_string()),
                latency_slo_ms: class.latency_slo.map(|slo| slo.as_micros() as f64 / 1e3),
                marked: marked.transpose()?,
                cuda_visible_devices: None,
                held_seconds: None,
                preemptions: 0,
                latency_ms: None,
                saturated: None,
                likely_cause: None,
                pressure: Pressure::default(),
                pods: Vec::new(),
                assigned: Vec::new(),
            };
            self.classes.insert(class.name.clone(), summary);
            let set = now.overrides.get(&class.name);
            let weights = Weights {
                policy: class.written_weight.get(),
                current: class.weight.get(),
                set_by: set.map(|it| it.by.clone()),
                set_at: set.map(|it| weights::spell(it.at)),
                until: set.and_then(|it| it.until).map(weights::spell),
            };
            self.weights.insert(class.name.clone(), weights);
        }
        Ok(())
    }

    fn add_agent(&mut self, store: &Store, now: &Prepared) {
        let heartbeat = store
            .heartbeat()
            .ok()
            .filter(|it| it.at > 0 && it.age() < 3 * heartbeat::PERIOD);
        self.agent = heartbeat.map(|it| it.report);
        let problems = self.agent.iter().flat_map(|agent| &agent.problems);
        let news: Vec<String> = problems
            .filter(|it| !self.warnings.contains(it))
            .map(|it| format!("agent: {it}"))
            .collect();
        self.warnings.extend(news);
        if self.agent.as_ref().is_none_or(|it| it.kubernetes.is_none())
            && now.policy.iter().any(Policy::classes_pods)
        {
            self.warnings
                .push("no agent is watching Kubernetes, so changes to pods go unseen; start `gpuwfq agent`".into());
        }
        self.warnings
            .extend(self.pending.as_ref().map(ToString::to_string));
        self.warnings
            .extend(now.state.lapse.as_ref().map(ToString::to_string));
    }

    fn add_members(&mut self, store: &Store, now: &Prepared) -> Result<()> {
        for placed in &now.workloads.pods {
            let pod = placed.pod.clone();
            let cgroup = placed
                .cgroup
                .as_ref()
                .map(|(_, it)| it.display().to_string());
            let pod = Pod {
                namespace: pod.namespace,
                name: pod.name,
                by: placed.reason,
                cgroup,
                addresses: pod.addresses,
            };
            self.classes[placed.class].pods.push(pod);
        }
        for it in now
            .assigned
            .clone()
            .map_or_else(|| store.assigned(), Ok)?
            .cgroups
        {
            self.classes
                .get_mut(&it.class)
                .into_iter()
                .for_each(|class| class.assigned.push(it.cgroup.display().to_string()));
        }
        self.classes.values_mut().for_each(|it| {
            it.pods
                .sort_by_key(|pod| (pod.namespace.clone(), pod.name.clone()))
        });
        Ok(())
    }

    fn add_holds(&mut self, store: &Store) -> Result<()> {
        let record = store.preemptions()?;
        for (name, class) in &mut self.classes {
            class.preemptions = record.counts.get(name).copied().unwrap_or(0);
            class.held_seconds = holds::time_left(store, name).map(|time| time.as_secs_f64());
            self.warnings.extend(
                class
                    .held_seconds
                    .map(|time| format!("class {name} is held off the GPUs for {time:.0} s more")),
            );
        }
        self.warnings.extend(record.warning());
        Ok(())
    }

    fn add_evictions(&mut self, store: &Store) {
        match evictions::current(store) {
            Ok(evicted) => self.evicted = evicted,
            Err(error) => self
                .warnings
                .push(format!("evicted processes are left out: {error:#}")),
        }
        for process in &self.evicted {
            let is_held = holds::time_left(store, &process.class).is_some();
            self.warnings.extend(process.warning(is_held));
        }
    }

    fn add_gpus(&mut self, store: &Store, now: &Prepared, partitions: &[partition::Partition]) {
        let (Some(Ok(nvml)), seen, policy) = (&now.node.nvml, &now.seen.gpu, now.policy.as_ref())
        else {
            return;
        };
        for (index, (name, class)) in self.classes.iter_mut().enumerate() {
            let devices = partition::devices_for(partitions, index);
            if devices.is_empty() && !seen.gpus.is_empty() {
                self.warnings
                    .push(format!("class {name} has no GPU or MIG instance to run on"));
            }
            class.cuda_visible_devices = Some(devices.join(","));
        }
        let directory = Directory::read(store);
        let shares = &self.gpu_shares;
        let mut reporter = Reporter {
            policy,
            directory,
            partitions,
            shares,
            warnings: &mut self.warnings,
        };
        let readings = seen.gpus.iter().zip(meter::measure(nvml, &seen.gpus));
        self.gpus = readings
            .map(|(gpu, reading)| reporter.gpu(gpu, reading))
            .collect();
    }

    fn add_throughput(&mut self, earlier: &Self) {
        let seconds = (self.taken - earlier.taken).as_secs_f64();
        for link in &mut self.links {
            let Some(before) = earlier
                .links
                .iter()
                .find(|before| before.device == link.device)
            else {
                continue;
            };
            for (name, class) in &mut link.classes {
                let sent = before
                    .classes
                    .get(name)
                    .and_then(|before| class.bytes.checked_sub(before.bytes));
                class.throughput_bps = sent.map(|bytes| (bytes as f64 * 8.0 / seconds) as u64);
            }
        }
    }
}

fn link(policy: &Policy, (index, direction): Path, interface: String, found: &Found) -> Link {
    let mut classes = IndexMap::new();
    let mut leaves = Vec::new();
    for (position, (class, dscp)) in policy.marked_classes().enumerate() {
        let minor = sizing::minor(policy, position, dscp);
        let Some((live, counters)) = found
            .tree
            .classes
            .get(&minor)
            .zip(found.counters.get(&minor))
        else {
            continue;
        };
        if !leaves.contains(&live.leaf.name()) {
            leaves.push(live.leaf.name());
        }
        let figures = LinkClass {
            classid: classid(minor),
            rate_bps: live.shape.rate.0,
            ceil_bps: live.shape.ceil.0,
            quantum: live.shape.quantum,
            throughput_bps: None,
            bytes: counters.bytes,
            packets: counters.packets,
            drops: counters.drops,
            ecn_marks: counters.ecn_marks,
            backlog_bytes: counters.backlog_bytes,
        };
        classes.insert(class.name.clone(), figures);
    }
    Link {
        device: if direction == Direction::Ingress {
            ifb_name(index)
        } else {
            interface.clone()
        },
        interface,
        direction,
        leaf: leaves.join(", "),
        rate_bps: found
            .tree
            .classes
            .get(&LINK_CLASS)
            .map_or(0, |class| class.shape.rate.0),
        unshaped_packets: found.unshaped_packets,
        classes,
    }
}
