//! Writes a class's devices as a list that CUDA and real programs both accept.
//!
//! Many programs call `int()` on each name, so whole GPUs go by number, and the order that makes
//! those numbers right goes with them. Names from the caller's own list stay as they are, under the
//! caller's order. MIG devices have only UUIDs, and never share a list with whole GPUs.

use super::Setting;
use crate::gpu::selection::{LIST_VARIABLE, ORDER_VARIABLE, Order, Selection};
use crate::gpu::visible::{Device, Survey};
use anyhow::{Context, Result, ensure};

/// Gives the program the devices that the policy chose, or one of them.
pub fn give(
    setting: &mut Setting,
    survey: &Survey,
    devices: Vec<Device>,
    instance: Option<usize>,
    whose: &str,
) -> Result<()> {
    ensure!(
        !devices.is_empty(),
        "the policy leaves {whose} no GPU or MIG instance"
    );
    let devices = match instance {
        Some(instance) => vec![pick(devices, instance, whose)?],
        None => of_one_kind(devices, whose, &mut setting.warnings),
    };
    let needs_numbers = devices
        .iter()
        .all(|device| !device.is_mig() && device.given_name.is_none());
    let names = if needs_numbers {
        by_number(setting, survey, &devices)
    } else {
        devices
            .into_iter()
            .map(|device| device.given_name.unwrap_or(device.uuid))
            .collect()
    };
    setting.environment.insert(LIST_VARIABLE, names.join(","));
    Ok(())
}

/// Where the policy has no say, only `--instance` changes the caller's devices.
pub fn keep(setting: &mut Setting, instance: Option<usize>, whose: &str) -> Result<()> {
    let Some(instance) = instance else {
        return Ok(());
    };
    let given = Selection::from_env();
    let name = match given.list {
        None => instance.to_string(),
        Some(_) => pick(
            given.names().filter(|name| !name.is_empty()).collect(),
            instance,
            whose,
        )?
        .into(),
    };
    setting.environment.insert(LIST_VARIABLE, name);
    Ok(())
}

fn pick<T>(devices: Vec<T>, instance: usize, whose: &str) -> Result<T> {
    let count = devices.len();
    let device = devices.into_iter().nth(instance);
    device.with_context(|| format!("{whose} has {count} devices, so none is number {instance}"))
}

/// CUDA hides every whole GPU from a program that has a MIG device, and whole GPUs are the larger.
fn of_one_kind(mut devices: Vec<Device>, whose: &str, warnings: &mut Vec<String>) -> Vec<Device> {
    if devices.iter().all(Device::is_mig) {
        return devices;
    }
    let migs = devices
        .iter()
        .enumerate()
        .filter(|(_, device)| device.is_mig());
    let instances: Vec<String> = migs.map(|(instance, _)| instance.to_string()).collect();
    if !instances.is_empty() {
        warnings.push(format!(
            "{whose} has both whole GPUs and MIG devices, which CUDA cannot use together, so the program gets \
             the whole GPUs; for a MIG device, pass --instance {}",
            instances.join(" or ")
        ));
    }
    devices.retain(|device| !device.is_mig());
    devices
}

/// Falls back to UUIDs, which can never mean the wrong GPU.
fn by_number(setting: &mut Setting, survey: &Survey, devices: &[Device]) -> Vec<String> {
    match numbers(survey, devices) {
        Ok(numbers) => {
            let order = Order::PciBus.as_str();
            let overrides = std::env::var(ORDER_VARIABLE).is_ok_and(|given| given != order);
            if overrides && survey.seen.has_mixed_models() {
                setting.warnings.push(format!(
                    "{ORDER_VARIABLE} becomes {order}, by which the class's GPUs are named"
                ));
            }
            setting.environment.insert(ORDER_VARIABLE, order.into());
            numbers
        }
        Err(why) => {
            setting.warnings.push(format!(
                "{LIST_VARIABLE} holds UUIDs, which some programs cannot read: {why:#}"
            ));
            devices.iter().map(|device| device.uuid.clone()).collect()
        }
    }
}

fn numbers(survey: &Survey, devices: &[Device]) -> Result<Vec<String>> {
    let numbering = survey.numbering(Order::PciBus);
    if let Some(doubt) = &numbering.doubt {
        anyhow::bail!("{doubt}");
    }
    let number = |device: &Device| {
        let number = numbering.number_of(&device.uuid).with_context(|| {
            format!("CUDA does not offer {device}; if an MPS daemon is running, start it with that GPU too")
        })?;
        Ok(number.to_string())
    };
    devices.iter().map(number).collect()
}
