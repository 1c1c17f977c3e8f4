//! Each device's shares of GPU time, read from the queue. The fields are the JSON document's.

use crate::gpu::partition::Partition;
use crate::policy::Policy;
use crate::sched::board::{self, Board, Table};
use crate::sched::control::{self, Control};
use crate::sched::shared::{Mapped, now};
use crate::sched::{Nanos, key};
use crate::store::Store;
use indexmap::IndexMap;
use serde::Serialize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Serialize)]
pub struct Shares {
    /// The UUID of a GPU or a MIG device.
    pub device: String,
    /// The index of that GPU, if NVML knows it.
    pub gpu: Option<u32>,
    pub classes: IndexMap<String, Share>,
    #[serde(skip)]
    taken: Nanos,
}

#[derive(Debug, Default, Serialize)]
pub struct Share {
    /// With every class that may use the device busy.
    pub promised: f64,
    pub measured: Option<f64>,
    pub queue_depth: Option<u64>,
    pub delay_p50_ms: Option<f64>,
    pub delay_p99_ms: Option<f64>,
    /// Its longest kernel or graph lately, which is how long it can keep any other class waiting.
    pub longest_ms: Option<f64>,
    /// Its clients, each as it knows itself.
    #[serde(skip)]
    pub pids: Vec<u64>,
    #[serde(skip)]
    used: Option<Nanos>,
}

/// Every device that NVML lists or that has had a client lately. Shares are measured since `earlier`.
pub fn read(
    store: &Store,
    policy: &Policy,
    partitions: &[Partition],
    earlier: &[Shares],
) -> Vec<Shares> {
    let control = Mapped::<Control>::open(&store.run_dir.join(control::FILE), false).ok();
    let table = Mapped::<Table>::open(&store.run_dir.join(board::FILE), false).ok();
    let now = now();
    let boards = table.iter().flat_map(|table| &table.boards);
    let mut boards: IndexMap<String, &Board> = boards
        .filter_map(|board| Some((spell(board.device(now)?), board)))
        .collect();

    let mut devices = Vec::new();
    for (partition, uuid) in partitions
        .iter()
        .filter_map(|partition| Some((partition, partition.uuid.clone()?)))
    {
        devices.push((
            boards.shift_remove(bare(&uuid)),
            uuid,
            Some(partition.gpu),
            partition.classes.clone(),
        ));
    }
    devices.extend(boards.iter().map(|(uuid, board)| {
        (
            Some(*board),
            format!("GPU-{uuid}"),
            None,
            (0..policy.classes.len()).collect(),
        )
    }));

    let device = |(board, device, gpu, users): (Option<&Board>, String, _, Vec<usize>)| {
        let total: u64 = users
            .iter()
            .map(|class| policy.classes[*class].weight.get())
            .sum();
        let before = earlier
            .iter()
            .find(|before| bare(&before.device) == bare(&device));
        let classes = policy
            .classes
            .iter()
            .enumerate()
            .filter_map(|(index, class)| {
                let row = control
                    .as_ref()
                    .and_then(|control| control.row_of(key(class.name.as_bytes())));
                let mut share = board
                    .zip(row)
                    .map(|(board, row)| share(board, row, now))
                    .unwrap_or_default();
                let measured = |before: &Shares| {
                    Some(
                        share
                            .used?
                            .checked_sub(before.classes.get(&class.name)?.used?)?
                            as f64
                            / (now - before.taken) as f64,
                    )
                };
                share.measured = before.and_then(measured).map(|share| share.min(1.0));
                share.promised = if users.contains(&index) {
                    class.weight.get() as f64 / total as f64
                } else {
                    0.0
                };
                (share.promised > 0.0 || share.used > Some(0) || !share.pids.is_empty())
                    .then(|| (class.name.clone(), share))
            });
        Shares {
            classes: classes.collect(),
            device,
            gpu,
            taken: now,
        }
    };
    devices
        .into_iter()
        .map(device)
        .filter(|shares| !shares.classes.is_empty())
        .collect()
}

fn share(board: &Board, row: usize, now: Nanos) -> Share {
    let slots = || {
        board
            .live(now, board::PRESENCE)
            .filter(|(_, slot)| slot.row.load(Relaxed) == row as u64)
    };
    let delay = |percent| {
        board.accounts[row]
            .delays
            .percentile(now, percent)
            .map(|delay| delay as f64 / 1e6)
    };
    Share {
        queue_depth: Some(
            slots()
                .map(|(_, slot)| slot.depth.load(Relaxed))
                .fold(0, u64::saturating_add),
        ),
        delay_p50_ms: delay(50),
        delay_p99_ms: delay(99),
        longest_ms: board.accounts[row]
            .longest_lately(now)
            .map(|time| time as f64 / 1e6),
        pids: slots().map(|(_, slot)| slot.pid.load(Relaxed)).collect(),
        used: Some(board.accounts[row].used.load(Relaxed)),
        ..Share::default()
    }
}

/// Without its `GPU-` or `MIG-`, which CUDA does not tell us.
fn bare(uuid: &str) -> &str {
    uuid.get(4..).unwrap_or(uuid)
}

fn spell(uuid: board::Uuid) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}
