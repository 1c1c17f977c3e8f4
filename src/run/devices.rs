//! Writes a class's devices as a list that CUDA and real programs both accept.
//!
//! Many programs call `int()` on each name, so whole GPUs go by number, and the order that makes
//! those numbers right goes with them. Names from the caller's own list stay as they are, under the
//! caller's order. MIG devices have only UUIDs, and never share a list with whole GPUs.
//!
//! `owner` says in messages whose devices they are, as in "class training".

use super::setting::Setting;
use crate::gpu::selection::{LIST_VARIABLE, ORDER_VARIABLE, Order, Selection};
use crate::gpu::visible::{Device, Survey};
use anyhow::{Context, Result, bail, ensure};
use tracing::info;

/// Gives the program the devices that the policy chose, or number `instance` of them.
pub fn give(
    setting: &mut Setting,
    survey: &Survey,
    devices: Vec<Device>,
    instance: Option<usize>,
    owner: &str,
) -> Result<()> {
    ensure!(
        !devices.is_empty(),
        "the policy leaves {owner} no GPU or MIG instance"
    );
    let allowed = devices.len();
    let devices = match instance {
        Some(instance) => vec![pick(devices, instance, owner)?],
        None => of_one_kind(setting, devices, owner),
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
    let list = names.join(",");
    info!(
        devices = list,
        reason = format!("the policy's partitions leave {owner} {allowed} of the caller's devices"),
        instance,
        "chose the program's devices"
    );
    setting.set(LIST_VARIABLE, list);
    Ok(())
}

/// Where the policy has no say, only `--instance` changes the caller's devices.
pub fn keep(setting: &mut Setting, instance: Option<usize>, owner: &str) -> Result<()> {
    let Some(instance) = instance else {
        return Ok(());
    };
    let given = Selection::from_env();
    let name = if given.list.is_some() {
        let names = given.names().filter(|name| !name.is_empty()).collect();
        pick(names, instance, owner)?.into()
    } else {
        instance.to_string()
    };
    info!(
        devices = name,
        reason = "--instance picks it from the caller's devices",
        instance,
        "chose the program's devices"
    );
    setting.set(LIST_VARIABLE, name);
    Ok(())
}

fn pick<T>(devices: Vec<T>, instance: usize, owner: &str) -> Result<T> {
    let count = devices.len();
    let device = devices.into_iter().nth(instance);
    device.with_context(|| format!("{owner} has {count} devices, so none is number {instance}"))
}

/// CUDA hides every whole GPU from a program that has a MIG device. Given both, we keep the whole
/// GPUs, which are the larger.
fn of_one_kind(setting: &mut Setting, mut devices: Vec<Device>, owner: &str) -> Vec<Device> {
    let mut mig_instances = Vec::new();
    for (instance, device) in devices.iter().enumerate() {
        if device.is_mig() {
            mig_instances.push(instance.to_string());
        }
    }
    if !mig_instances.is_empty() && mig_instances.len() < devices.len() {
        setting.warn(format!(
            "{owner} has both whole GPUs and MIG devices, which CUDA cannot use together, \
             so the program gets the whole GPUs; for a MIG device, pass --instance {}",
            mig_instances.join(" or ")
        ));
        devices.retain(|device| !device.is_mig());
    }
    devices
}

/// Names whole GPUs by number. In any doubt it uses UUIDs, which can never mean the wrong GPU.
fn by_number(setting: &mut Setting, survey: &Survey, devices: &[Device]) -> Vec<String> {
    match numbers(survey, devices) {
        Ok(numbers) => {
            let order = Order::PciBus.as_str();
            let overrides = std::env::var(ORDER_VARIABLE).is_ok_and(|given| given != order);
            if overrides && survey.seen.has_mixed_models() {
                setting.warn(format!(
                    "{ORDER_VARIABLE} becomes {order}, by which the class's GPUs are named"
                ));
            }
            setting.set(ORDER_VARIABLE, order);
            numbers
        }
        Err(why) => {
            setting.warn(format!(
                "{LIST_VARIABLE} holds UUIDs, which some programs cannot read: {why:#}"
            ));
            devices.iter().map(|device| device.uuid.clone()).collect()
        }
    }
}

fn numbers(survey: &Survey, devices: &[Device]) -> Result<Vec<String>> {
    let numbering = survey.numbering(Order::PciBus);
    if let Some(doubt) = &numbering.doubt {
        bail!("{doubt}");
    }
    let mut numbers = Vec::new();
    for device in devices {
        let Some(number) = numbering.number_of(&device.uuid) else {
            bail!(
                "CUDA does not offer {device}; \
                 if an MPS daemon is running, start it with that GPU too"
            );
        };
        numbers.push(number.to_string());
    }
    Ok(numbers)
}
