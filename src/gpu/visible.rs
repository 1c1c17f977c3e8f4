//! The CUDA devices that a class's programs should use.
//!
//! A *device* is a whole GPU or a MIG device. The caller is *offered* those that its
//! `CUDA_VISIBLE_DEVICES` names or, without one, all that it can see. A class gets some of those
//! and never more. Whenever it gets fewer than a scheduler, a container or a user gave, a warning
//! says so.

use super::ledger::Ledger;
use super::mps::Mps;
use super::numbering::Numbering;
use super::partition::{self, Partition};
use super::selection::{LIST_VARIABLE, Order, Selection, abbreviates};
use super::{Observed, View, host, listed, nvml, observe};
use crate::policy::Policy;
use anyhow::{Result, bail};
use nvml_wrapper::Nvml;
use std::cell::OnceCell;
use std::fmt;

#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Of either kind. `None` leaves the caller's devices as they are.
    pub devices: Option<Vec<Device>>,
    pub warning: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub uuid: String,
    /// What the caller's list calls it.
    pub given_name: Option<String>,
    pub partition: Partition,
}

/// One reading of the GPUs in sight, under a policy.
pub struct Survey<'a> {
    policy: &'a Policy,
    mps: &'a Mps,
    nvml: Nvml,
    pub seen: Observed,
    devices: Vec<Device>,
    /// Each is found when first needed, since that may mean starting CUDA.
    by_bus: OnceCell<Numbering>,
    by_speed: OnceCell<Numbering>,
}

/// NVML is only started for a policy that has partitions.
pub fn for_each_class(policy: &Policy, ledger: &Ledger) -> Vec<Choice> {
    let count = policy.classes.len();
    if policy.gpus.is_empty() {
        return vec![Choice::default(); count];
    }
    let mps = Mps::find();
    match Survey::take(policy, ledger, &mps) {
        Ok(survey) => (0..count)
            .map(|class| survey.choose(class, &Selection::from_env()))
            .collect(),
        Err(error) => vec![Choice::ignoring_partitions(&error); count],
    }
}

impl Choice {
    pub fn ignoring_partitions(cause: &anyhow::Error) -> Self {
        Self {
            devices: None,
            warning: Some(format!(
                "the policy's GPU partitions are ignored, since {cause:#}"
            )),
        }
    }
}

impl Device {
    pub fn is_mig(&self) -> bool {
        self.partition.mig.is_some()
    }

    /// Whether a name that is not a number means this device itself.
    fn answers_to(&self, name: &str, gpu_uuid: &str) -> bool {
        // Drivers before 470 named a MIG device by its place, and later ones still accept that.
        let by_place = |(instance, part)| name == format!("MIG-{gpu_uuid}/{instance}/{part}");
        abbreviates(name, &self.uuid) || self.partition.mig.is_some_and(by_place)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.given_name {
            Some(name) => f.write_str(name),
            None if self.is_mig() => f.write_str(&self.uuid),
            None => write!(f, "the host's GPU {}", self.partition.gpu),
        }
    }
}

impl<'a> Survey<'a> {
    pub fn take(policy: &'a Policy, ledger: &Ledger, mps: &'a Mps) -> Result<Self> {
        let nvml = nvml::open()?;
        let mut seen = observe::observe(&nvml)?;
        for gpu in &mut seen.gpus {
            ledger.annotate(gpu);
        }
        host::renumber(&mut seen, policy, ledger);
        let device = |partition: Partition| {
            Some(Device {
                uuid: partition.uuid.clone()?,
                given_name: None,
                partition,
            })
        };
        let devices = partition::all(policy, &seen)
            .into_iter()
            .filter_map(device)
            .collect();
        Ok(Self {
            policy,
            mps,
            nvml,
            seen,
            devices,
            by_bus: OnceCell::new(),
            by_speed: OnceCell::new(),
        })
    }

    pub fn numbering(&self, order: Order) -> &Numbering {
        let cell = match order {
            Order::PciBus => &self.by_bus,
            Order::FastestFirst => &self.by_speed,
        };
        cell.get_or_init(|| Numbering::find(&self.seen, order, self.mps))
    }

    pub fn choose(&self, class: usize, given: &Selection) -> Choice {
        match self.offered(given) {
            Err(error) => Choice::ignoring_partitions(&error),
            // CUDA will find no device either, which may be what the caller wants.
            Ok(offered) if offered.is_empty() && given.list.is_some() => Choice::default(),
            Ok(offered) => self.choose_among(offered, class, given),
        }
    }

    fn offered(&self, given: &Selection) -> Result<Vec<Device>> {
        if self.seen.view == View::Unplaced {
            bail!(
                "only some of the host's GPUs are in sight, and their indices there are not on record; run \
                 `gpuwfq apply` on the host again"
            );
        }
        if given.list.is_none() {
            return Ok(self.devices.clone());
        }
        if given.has_numbers()
            && let Some(doubt) = &self.numbering(given.order).doubt
        {
            bail!("the numbers in {LIST_VARIABLE} could mean any GPU: {doubt}; give UUIDs instead");
        }
        Ok(self.selected(given))
    }

    fn choose_among(&self, offered: Vec<Device>, class: usize, given: &Selection) -> Choice {
        let name = &self.policy.classes[class].name;
        let preferred = partition::preferred(offered.iter().map(|device| &device.partition), class);
        let (kept, left): (Vec<_>, Vec<_>) = offered
            .iter()
            .cloned()
            .partition(|device| preferred(&device.partition));
        let giver = match &given.list {
            Some(list) => Some(format!("{LIST_VARIABLE}={list}")),
            None if self.seen.view == View::Part => Some("this container or job".into()),
            // With no record of the host, a container's few GPUs look like a small host's.
            None if self.seen.view == View::Assumed && self.seen.contained && kept.is_empty() => {
                Some("this container".into())
            }
            None => None,
        };
        let Some(giver) = giver.filter(|_| !left.is_empty()) else {
            return Choice {
                devices: Some(kept),
                warning: None,
            };
        };
        if kept.is_empty() {
            let warning =
                format!("{giver} holds only other classes' devices, so class {name} uses those");
            return Choice {
                devices: Some(left),
                warning: Some(warning),
            };
        }
        let warning = format!(
            "{giver} is narrowed to {}: under the policy's [[gpu]] entries, class {name} does not use {}",
            listed(&kept),
            listed(&left)
        );
        Choice {
            devices: Some(kept),
            warning: Some(warning),
        }
    }

    /// The devices that a selection gives, in its order. A GPU with MIG on stands for its MIG
    /// devices.
    pub fn selected(&self, selection: &Selection) -> Vec<Device> {
        if selection.list.is_none() {
            return self
                .numbering(selection.order)
                .uuids()
                .flat_map(|uuid| self.devices_on(uuid))
                .collect();
        }
        let meanings = selection
            .names()
            .map(|name| self.meaning(name, selection.order));
        // As CUDA does, stop at the first name that means nothing.
        meanings.map_while(|meaning| meaning).flatten().collect()
    }

    fn meaning(&self, name: &str, order: Order) -> Option<Vec<Device>> {
        let named = |device: Device| Device {
            given_name: Some(name.into()),
            ..device
        };
        let gpu_uuid = match name.parse() {
            Ok(number) => self.numbering(order).uuid_of(number),
            Err(_) => self
                .seen
                .gpus
                .iter()
                .map(|gpu| gpu.id.uuid.as_str())
                .find(|uuid| abbreviates(name, uuid)),
        };
        if let Some(uuid) = gpu_uuid {
            let devices = self.devices_on(uuid).into_iter();
            return Some(
                devices
                    .map(|device| {
                        if device.is_mig() {
                            device
                        } else {
                            named(device)
                        }
                    })
                    .collect(),
            );
        }
        let on_gpu = |uuid: &str| {
            self.devices_on(uuid)
                .into_iter()
                .find(|device| device.answers_to(name, uuid))
        };
        let device = self.seen.gpus.iter().find_map(|gpu| on_gpu(&gpu.id.uuid))?;
        Some(vec![named(device)])
    }

    fn devices_on(&self, gpu_uuid: &str) -> Vec<Device> {
        let index = self
            .seen
            .gpus
            .iter()
            .find(|gpu| gpu.id.uuid == gpu_uuid)
            .map(|gpu| gpu.id.index);
        self.devices
            .iter()
            .filter(|device| Some(device.partition.gpu) == index)
            .cloned()
            .collect()
    }

    pub fn memory_bytes(&self, device: &Device) -> Option<u64> {
        let gpu = self
            .seen
            .gpus
            .iter()
            .find(|gpu| gpu.id.index == device.partition.gpu)?;
        let mut handle = nvml::find(&self.nvml, &gpu.id.uuid).ok()?;
        if device.is_mig() {
            let mut migs = observe::mig_devices(&handle).ok()?.into_iter();
            handle = migs.find(|mig| mig.uuid().is_ok_and(|uuid| uuid == device.uuid))?;
        }
        Some(handle.memory_info().ok()?.total)
    }
}
