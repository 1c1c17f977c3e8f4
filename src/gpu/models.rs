//! Profiles of known boards, from NVIDIA's MIG guide and published listings. They serve when no driver can be asked.

use super::goal::{self, Wanted};
use super::picture::Picture;
use super::plan::Plan;
use super::{Gpu, Mode, Observed, Profile};
use crate::policy::Policy;
use crate::policy::gpus::{Identity, Selector};
use anyhow::Result;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Model {
    A30,
    #[value(name = "A100-40GB")]
    A100Small,
    #[value(name = "A100-80GB")]
    A100Large,
    #[value(name = "H100-80GB")]
    H100,
    H200,
    B200,
}

impl Model {
    /// Its name and PCI ids, and the gigabytes in the names of profiles with 1, 2, 4 and 8 memory slices.
    fn board(self) -> (&'static str, &'static [u32], [u32; 4]) {
        match self {
            Self::A30 => ("NVIDIA A30", &[0x20B7_10DE], [6, 12, 24, 0]),
            Self::A100Small => (
                "NVIDIA A100-SXM4-40GB",
                &[0x20B0_10DE, 0x20F1_10DE],
                [5, 10, 20, 40],
            ),
            Self::A100Large => (
                "NVIDIA A100-SXM4-80GB",
                &[0x20B2_10DE, 0x20B5_10DE],
                [10, 20, 40, 80],
            ),
            Self::H100 => ("NVIDIA H100 80GB HBM3", &[0x2330_10DE], [10, 20, 40, 80]),
            Self::H200 => ("NVIDIA H200", &[0x2335_10DE], [18, 35, 71, 141]),
            Self::B200 => ("NVIDIA B200", &[0x2901_10DE], [23, 45, 90, 180]),
        }
    }

    pub fn with_pci_id(id: u32) -> Option<Self> {
        <Self as clap::ValueEnum>::value_variants()
            .iter()
            .copied()
            .find(|model| model.board().1.contains(&id))
    }

    pub fn profiles(self) -> Vec<Profile> {
        // Compute slices, memory slices, places, and whether it takes the one set of media engines.
        let shapes: &[(u32, u32, u32, bool)] = match self {
            Self::A30 => &[
                (1, 1, 4, false),
                (1, 1, 4, true),
                (2, 2, 2, false),
                (2, 2, 2, true),
                (4, 4, 1, false),
            ],
            _ => &[
                (1, 1, 7, false),
                (1, 1, 7, true),
                (1, 2, 4, false),
                (2, 2, 3, false),
                (3, 4, 2, false),
                (4, 4, 1, false),
                (7, 8, 1, false),
            ],
        };
        let profile = |&(slices, size, places, media): &(u32, u32, u32, bool)| Profile {
            name: format!(
                "{slices}g.{}gb{}",
                self.board().2[size.ilog2() as usize],
                if media { "+me" } else { "" }
            ),
            slices,
            max: if media { 1 } else { places },
            size,
            starts: (0..places).map(|place| place * size).collect(),
        };
        shapes.iter().map(profile).collect()
    }

    /// An idle one with MIG off.
    pub fn gpu(self, index: u32, uuid: String) -> Gpu {
        let (name, pci_ids, _) = self.board();
        Gpu {
            id: Identity {
                index,
                uuid,
                name: name.into(),
                pci_id: pci_ids[0],
            },
            mode: Some(Mode {
                on: false,
                pending: false,
            }),
            profiles: self.profiles(),
            ..Gpu::default()
        }
    }
}

/// The layouts that a policy gives a node of eight. Each UUID that it names stands for one more.
pub fn try_out(policy: &Policy, model: Model, warnings: &mut Vec<String>) -> Result<Vec<Picture>> {
    let named = policy
        .gpus
        .iter()
        .flat_map(|entry| entry.devices.iter().flatten());
    let uuids = named
        .filter(|device| matches!(device, Selector::Uuid(_)))
        .map(Selector::to_string);
    let uuids: indexmap::IndexSet<String> = (0..8)
        .map(|index| format!("GPU-example-{index}"))
        .chain(uuids)
        .collect();
    let gpus = (0..)
        .zip(uuids)
        .map(|(index, uuid)| model.gpu(index, uuid))
        .collect();
    let seen = Observed {
        gpus,
        ..Observed::default()
    };
    for entry in policy.gpus.iter().filter(|entry| !entry.optional) {
        if let Some(why) = goal::missing(entry, &seen) {
            return Err(entry.place.invalid(why, "or set `optional = true`").into());
        }
    }
    let (goals, refusals) = goal::goals(policy, &seen);
    let plan = Plan::new(
        &Wanted {
            goals,
            disruptive: true,
        },
        &seen,
    );
    warnings.extend(plan.warnings);
    let pictures = plan.courses.iter().filter_map(Picture::of).collect();
    refusals
        .into_iter()
        .chain(plan.refusals)
        .next()
        .map_or(Ok(pictures), Err)
}
