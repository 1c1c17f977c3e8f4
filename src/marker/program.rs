//! A loaded marker and its maps.

use super::abi::{ARRIVING_COUNTERS, Address, Block, BlockKey, Config, LAYOUT, Ports};
use super::diff::{Edits, Patch};
use super::tables::Tables;
use super::{NAME, Running, tcx};
use crate::policy::Direction;
use crate::policy::units::Dscp;
use anyhow::{Context, Result};
use aya::maps::{Array, HashMap, Map, MapData, PerCpuArray, PerCpuValues};
use aya::programs::SchedClassifier;
use aya::{EbpfLoader, Pod};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

const OBJECT: &[u8] = aya::include_bytes_aligned!("marker.bpf.o");

// SAFETY: each is `repr(C)`, is made of integers, and has no hidden padding.
unsafe impl Pod for Config {}
// SAFETY: as above.
unsafe impl Pod for BlockKey {}
// SAFETY: as above.
unsafe impl Pod for Address {}

/// FNV-1a of the object. It tells an older release's program from this one's.
fn build() -> u64 {
    OBJECT.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// A new loader parses the kernel's BTF, which takes 20 MB and most of a first apply, and which the marker does not
/// need. aya has no way to decline, so it is made on a thread of its own that cannot see the file.
fn loader() -> EbpfLoader<'static> {
    let blind = || {
        _ = nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS)
            .and_then(|()| nix::unistd::chroot("/proc"));
        EbpfLoader::new()
    };
    std::thread::Builder::new()
        .spawn(blind)
        .ok()
        .and_then(|thread| thread.join().ok())
        .unwrap_or_default()
}

pub struct Program {
    fd: OwnedFd,
    maps: BTreeMap<String, Map>,
}

impl Program {
    pub fn load() -> Result<Self> {
        let mut object = loader().btf(None).load(OBJECT)?;
        let program: &mut SchedClassifier = object
            .program_mut(NAME)
            .context("the object lacks it")?
            .try_into()?;
        program.load()?;
        let mut loaded = Self::from_fd(program.fd()?.as_fd().try_clone_to_owned()?)?;
        loaded.set_config(Config::default())?;
        Ok(loaded)
    }

    pub fn open(id: u32) -> Result<Self> {
        Self::from_fd(tcx::open(id)?)
    }

    fn from_fd(fd: OwnedFd) -> Result<Self> {
        let mut maps = BTreeMap::new();
        for id in tcx::describe(fd.as_fd())?.1 {
            let map = MapData::from_id(id)?;
            maps.insert(
                map.info()?.name_as_str().unwrap_or_default().to_owned(),
                Map::from_map_data(map)?,
            );
        }
        Ok(Self { fd, maps })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    fn map(&mut self, name: &str) -> Result<&mut Map> {
        self.maps
            .get_mut(&format!("gpuwfq_{name}"))
            .with_context(|| format!("the marker has no map of {name}"))
    }

    fn array<V: Pod>(&mut self, name: &str) -> Result<Array<&mut MapData, V>> {
        Ok(self.map(name)?.try_into()?)
    }

    fn hash<K: Pod, V: Pod>(&mut self, name: &str) -> Result<HashMap<&mut MapData, K, V>> {
        Ok(self.map(name)?.try_into()?)
    }

    fn counters(&mut self) -> Result<PerCpuArray<&mut MapData, u64>> {
        Ok(self.map("marked")?.try_into()?)
    }

    fn entries<K: Pod + Ord, V: Pod>(&mut self, name: &str) -> Result<BTreeMap<K, V>> {
        Ok(self.hash(name)?.iter().collect::<Result<_, _>>()?)
    }

    fn set_config(&mut self, config: Config) -> Result<()> {
        Ok(self.array("config")?.set(
            0,
            Config {
                layout: LAYOUT,
                build: build(),
                ..config
            },
            0,
        )?)
    }

    /// `None` for a program with another layout of maps.
    pub fn read(&mut self, id: u32) -> Result<Option<Running>> {
        let Ok(config) = self.array::<Config>("config") else {
            return Ok(None);
        };
        let config = config.get(&0, 0)?;
        if config.layout != LAYOUT {
            return Ok(None);
        }
        let tables = Tables {
            config: Config {
                layout: 0,
                build: 0,
                ..config
            },
            ports: Box::new(self.array::<Ports>("ports")?.get(&0, 0)?),
            blocks: self.entries("blocks")?,
            cgroups: self.entries("cgroups")?,
            pod_addresses: if self.map("podips").is_ok() {
                self.entries("podips")?
            } else {
                BTreeMap::new()
            },
            roles: self.entries("roles")?,
        };
        Ok(Some(Running {
            id,
            same_build: config.build == build(),
            tables,
        }))
    }

    pub fn write(&mut self, patch: &Patch) -> Result<()> {
        if let Some([meanwhile, _]) = patch.config {
            self.set_config(meanwhile)?;
        }
        self.set("cgroups", &patch.cgroups)?;
        self.set::<BlockKey, Block>("blocks", &patch.blocks)?;
        self.set("podips", &patch.pod_addresses)?;
        self.set("roles", &patch.roles)?;
        if let Some((_, ports)) = &patch.ports {
            self.array::<Ports>("ports")?.set(0, ports.as_ref(), 0)?;
        }
        self.remove("cgroups", &patch.cgroups)?;
        self.remove("blocks", &patch.blocks)?;
        self.remove("podips", &patch.pod_addresses)?;
        self.remove("roles", &patch.roles)?;
        self.unlearn(patch)?;
        patch
            .config
            .map_or(Ok(()), |[_, config]| self.set_config(config))
    }

    /// Forgets the addresses that were learnt for cgroups and pods that have gone.
    fn unlearn(&mut self, patch: &Patch) -> Result<()> {
        if patch.cgroups.remove.is_empty() && patch.pod_addresses.remove.is_empty() {
            return Ok(());
        }
        let mut learnt = self.hash::<Address, u64>("pods")?;
        // Packets change this map as we read it, which can start the reading again.
        let entries: Vec<_> = learnt.iter().take(1 << 14).flatten().collect();
        for (address, cgroup) in entries {
            let gone = patch.cgroups.remove.binary_search(&cgroup).is_ok();
            if cgroup == 0 || gone || patch.pod_addresses.remove.binary_search(&address).is_ok() {
                _ = learnt.remove(&address);
            }
        }
        Ok(())
    }

    fn set<K: Pod, V: Pod>(&mut self, name: &str, edits: &Edits<K, V>) -> Result<()> {
        let mut map = self.hash::<K, V>(name)?;
        edits
            .set
            .iter()
            .try_for_each(|(key, value)| map.insert(key, value, 0))
            .with_context(|| format!("add {name}"))
    }

    fn remove<K: Pod, V: Pod>(&mut self, name: &str, edits: &Edits<K, V>) -> Result<()> {
        let mut map = self.hash::<K, V>(name)?;
        edits
            .remove
            .iter()
            .try_for_each(|key| map.remove(key))
            .with_context(|| format!("remove {name}"))
    }

    /// The packets that a rule has given this DSCP.
    pub fn marked(&mut self, dscp: Dscp, direction: Direction) -> Result<u64> {
        let index = u32::from(dscp.value())
            + if direction == Direction::Ingress {
                ARRIVING_COUNTERS
            } else {
                0
            };
        Ok(self.counters()?.get(&index, 0)?.iter().sum())
    }

    /// Takes over the counts of the program that this one replaces, and the addresses that it learnt.
    pub fn carry_over(&mut self, old: &mut Self) -> Result<()> {
        let mut learnt = self.hash::<Address, u64>("pods")?;
        for (address, cgroup) in old
            .hash::<Address, u64>("pods")?
            .iter()
            .take(1 << 14)
            .flatten()
        {
            learnt.insert(address, cgroup, 0)?;
        }
        let old = old.counters()?;
        let mut new = self.counters()?;
        for index in 0..old.len() {
            let values: PerCpuValues<u64> = old.get(&index, 0)?;
            if values.iter().any(|count| *count > 0) {
                new.set(index, values, 0)?;
            }
        }
        Ok(())
    }
}
