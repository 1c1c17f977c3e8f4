//! NVML's opaque handles. Each holds the ids of what it names, so none needs to be stored or freed.

use crate::state::*;

/// It is the size of a pointer, and never null. Its bytes, lowest first, are those of `Fields`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Handle(u64);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gpu = 1,
    MigDevice,
    GpuInstance,
    ComputeInstance,
}

struct Fields {
    kind: u8,
    gpu: u8,
    /// How often the GPU had been reset when the handle was made.
    resets: u8,
    gpu_instance: u8,
    compute_instance: u8,
}

impl Handle {
    pub fn of_gpu(state: &State, index: usize) -> Self {
        Self::pack(Fields {
            kind: Kind::Gpu as u8,
            gpu: index as u8,
            resets: state.gpus[index].resets as u8,
            gpu_instance: 0,
            compute_instance: 0,
        })
    }

    /// Makes a handle to something else on the same GPU.
    pub fn related(self, kind: Kind, gpu_instance: u32, compute_instance: u32) -> Self {
        Self::pack(Fields {
            kind: kind as u8,
            gpu_instance: gpu_instance as u8,
            compute_instance: compute_instance as u8,
            ..self.unpack()
        })
    }

    fn pack(fields: Fields) -> Self {
        let Fields {
            kind,
            gpu,
            resets,
            gpu_instance,
            compute_instance,
        } = fields;
        let bytes = [kind, gpu, resets, gpu_instance, compute_instance, 0, 0, 0];
        Self(u64::from_le_bytes(bytes))
    }

    fn unpack(self) -> Fields {
        let [kind, gpu, resets, gpu_instance, compute_instance, ..] = self.0.to_le_bytes();
        Fields {
            kind,
            gpu,
            resets,
            gpu_instance,
            compute_instance,
        }
    }

    pub fn is(self, kind: Kind) -> bool {
        self.unpack().kind == kind as u8
    }

    pub fn gpu_index(self) -> usize {
        self.unpack().gpu.into()
    }

    pub fn gpu_instance_id(self) -> u32 {
        self.unpack().gpu_instance.into()
    }

    pub fn compute_instance_id(self) -> u32 {
        self.unpack().compute_instance.into()
    }

    /// Refuses a handle of another kind, from before a reset, or to something destroyed.
    pub fn gpu<'a>(self, state: &'a mut State, kinds: &[Kind]) -> Result<&'a mut Gpu, Code> {
        let gpu = state
            .gpus
            .get_mut(self.gpu_index())
            .ok_or(INVALID_ARGUMENT)?;
        require(kinds.iter().any(|kind| self.is(*kind)), INVALID_ARGUMENT)?;
        require(self.unpack().resets == gpu.resets as u8, INVALID_ARGUMENT)?;
        require(!gpu.lost, GPU_IS_LOST)?;
        if self.is(Kind::GpuInstance) {
            gpu.instance(self.gpu_instance_id())?;
        } else if !self.is(Kind::Gpu) {
            self.instances(gpu).ok_or(INVALID_ARGUMENT)?;
        }
        Ok(gpu)
    }

    /// Returns the two instances that a MIG device is made of, or `None` for a whole GPU.
    pub fn instances(self, gpu: &Gpu) -> Option<(&Instance, &ComputeInstance)> {
        if self.is(Kind::Gpu) {
            return None;
        }
        let mut instances = gpu.instances.iter();
        let instance = instances.find(|instance| instance.id == self.gpu_instance_id())?;
        let mut computes = instance.parts.iter();
        let compute = computes.find(|compute| compute.id == self.compute_instance_id())?;
        Some((instance, compute))
    }
}
