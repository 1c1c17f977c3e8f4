//! The CUDA devices that a class's programs should use.
//!
//! A *device* is a whole GPU or a MIG device. The caller is *offered* those that its
//! `CUDA_VISIBLE_DEVICES` names or, without one, all that it can see. A class gets some of those
//! and never more. Whenever it gets fewer than a scheduler, a container or a user gave, a warning
//! says so.

use super::driver::Driver;
use super::host;
use super::ledger::Ledger;
use super::mps::Mps;
use super::numbering::Numbering;
use super::partition::{self, Partition};
use super::selection::{LIST_VARIABLE, Order, Selection, abbreviates};
use super::state::{Observed, View};
use super::text::listed;
use crate::policy::Policy;
use anyhow::{Result, bail};
use std::cell::OnceCell;
use std::fmt;
use tracing::info;

#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Whole GPUs, MIG devices or both. `None` leaves the caller's devices as they are.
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
    driver: Driver,
    pub seen: Observed,
    devices: Vec<Device>,
    /// Each numbering is found when first needed, since that may mean starting CUDA.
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
        let by_place = |(instance, compute)| name == format!("MIG-{gpu_uuid}/{instance}/{compute}");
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
        let driver = Driver::open()?;
        let mut seen = driver.observe()?;
        for gpu in &mut seen.gpus {
            ledger.annotate(gpu);
        }
        host::renumber(&mut seen, policy, ledger);
        let mut devices = Vec::new();
        for partition in partition::all(policy, &seen) {
            if let Some(uuid) = partition.uuid.clone() {
                devices.push(Device {
                    uuid,
                    given_name: None,
                    partition,
                });
            }
        }
        Ok(Self {
            policy,
            mps,
            driver,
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
        if self.seen.view == View::UnknownIndices {
            bail!(
                "only some of the host's GPUs are in sight, and their indices there are not on \
                 record; run `gpuwfq apply` on the host again"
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
        let (own, others): (Vec<_>, Vec<_>) = offered
            .iter()
            .cloned()
            .partition(|device| preferred(&device.partition));

        let (devices, warning) = match self.source_of_offer(given, &own) {
            Some(source) if own.is_empty() && !others.is_empty() => {
                let warning = format!(
                    "{source} holds only other classes' devices, so class {name} uses those"
                );
                (others, Some(warning))
            }
            Some(source) if !others.is_empty() => {
                let warning = format!(
                    "{source} is narrowed to {}: under the policy's [[gpu]] entries, class {name} \
                     does not use {}",
                    listed(&own),
                    listed(&others)
                );
                (own, Some(warning))
            }
            _ => (own, None),
        };
        for device in &devices {
            let partition = &device.partition;
            let reason = if !partition.classes.contains(&class) {
                "only other classes' devices are on offer"
            } else if partition.reserved {
                "it is reserved for the class"
            } else {
                "it is open to all, and none on offer is reserved for the class"
            };
            info!(
                class = name,
                gpu = partition.gpu,
                uuid = device.uuid,
                reason,
                "chose a device"
            );
        }
        Choice {
            devices: Some(devices),
            warning,
        }
    }

    /// Names who limited the devices on offer, for a warning. `None` means that nobody did.
    fn source_of_offer(&self, given: &Selection, own: &[Device]) -> Option<String> {
        if let Some(list) = &given.list {
            return Some(format!("{LIST_VARIABLE}={list}"));
        }
        match self.seen.view {
            View::Subset => Some("this container or job".into()),
            // With no record of the host, a container's few GPUs look like a small host's.
            View::Assumed if self.seen.contained && own.is_empty() => Some("this container".into()),
            _ => None,
        }
    }

    /// The devices that a selection gives, in its order. A GPU with MIG on stands for its MIG
    /// devices.
    pub fn selected(&self, selection: &Selection) -> Vec<Device> {
        let mut devices = Vec::new();
        if selection.list.is_none() {
            for uuid in self.numbering(selection.order).uuids() {
                devices.extend(self.devices_on(uuid));
            }
        }
        for name in selection.names() {
            // CUDA stops at the first name that means nothing.
            let Some(named) = self.devices_named(name, selection.order) else {
                break;
            };
            devices.extend(named);
        }
        devices
    }

    fn devices_named(&self, name: &str, order: Order) -> Option<Vec<Device>> {
        if let Some(uuid) = self.gpu_named(name, order) {
            let mut devices = self.devices_on(uuid);
            for device in &mut devices {
                if !device.is_mig() {
                    device.given_name = Some(name.into());
                }
            }
            return Some(devices);
        }
        for gpu in &self.seen.gpus {
            for mut device in self.devices_on(&gpu.id.uuid) {
                if device.answers_to(name, &gpu.id.uuid) {
                    device.given_name = Some(name.into());
                    return Some(vec![device]);
                }
            }
        }
        None
    }

    /// The UUID of the GPU that a number or the start of a UUID means.
    fn gpu_named(&self, name: &str, order: Order) -> Option<&str> {
        if let Ok(number) = name.parse() {
            return self.numbering(order).uuid_of(number);
        }
        let mut uuids = self.seen.gpus.iter().map(|gpu| gpu.id.uuid.as_str());
        uuids.find(|uuid| abbreviates(name, uuid))
    }

    fn devices_on(&self, gpu_uuid: &str) -> Vec<Device> {
        let Some(gpu) = self.seen.gpu_with_uuid(gpu_uuid) else {
            return Vec::new();
        };
        let on_gpu = self
            .devices
            .iter()
            .filter(|device| device.partition.gpu == gpu.id.index);
        on_gpu.cloned().collect()
    }

    pub fn memory_bytes(&self, device: &Device) -> Option<u64> {
        let gpu = self
            .seen
            .gpus
            .iter()
            .find(|gpu| gpu.id.index == device.partition.gpu)?;
        let mig = device.is_mig().then_some(device.uuid.as_str());
        self.driver.memory_bytes(gpu, mig).ok()
    }
}
