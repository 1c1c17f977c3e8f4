//! The two variables by which CUDA chooses a program's devices.
//!
//! A *selection* is their values. Its list holds *names*, each of which is a number in the given
//! order or the start of a UUID.

pub const LIST_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
pub const ORDER_VARIABLE: &str = "CUDA_DEVICE_ORDER";

/// The order in which CUDA numbers GPUs before it reads the list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// The default. NVIDIA does not say how it ranks different models.
    FastestFirst,
    PciBus,
}

#[derive(Clone, Debug)]
pub struct Selection {
    /// Numbers and UUIDs, with commas between. `None` selects every device.
    pub list: Option<String>,
    pub order: Order,
}

impl Order {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::FastestFirst => "FASTEST_FIRST",
            Self::PciBus => "PCI_BUS_ID",
        }
    }
}

impl Selection {
    pub fn from_env() -> Self {
        Self::read(|name| std::env::var(name).ok())
    }

    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let by_bus = variable(ORDER_VARIABLE).is_some_and(|order| order == Order::PciBus.as_str());
        Self {
            list: variable(LIST_VARIABLE),
            order: if by_bus {
                Order::PciBus
            } else {
                Order::FastestFirst
            },
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.list
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
    }

    pub fn has_numbers(&self) -> bool {
        self.names().any(|name| name.parse::<usize>().is_ok())
    }
}

/// CUDA takes the start of a UUID, with its `GPU-` or `MIG-`, for the whole.
pub fn abbreviates(name: &str, uuid: &str) -> bool {
    name.len() > "GPU-".len()
        && uuid
            .get(..name.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(name))
}
