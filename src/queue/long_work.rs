//! The warning for work that no gate can keep out of a request's way.
//!
//! A kernel or graph cannot be recalled once it has begun. Until it ends, the driver slices the GPU
//! between it and any request that arrives.

/// One class's longest kernel or graph, which is more than another's SLO leaves room for.
pub struct LongWork<'a> {
    pub class: &'a str,
    pub longest_ms: f64,
    pub delayed_class: &'a str,
    pub slo_ms: f64,
}

impl std::fmt::Display for LongWork<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            class,
            longest_ms,
            delayed_class,
            slo_ms,
        } = self;
        write!(
            f,
            "class {class} runs one kernel or graph for {longest_ms:.1} ms, longer than class \
             {delayed_class}'s latency_slo of {slo_ms} ms allows, and no gate can interrupt it; \
             split it into smaller graphs or kernels, run both classes under MPS, or give \
             {delayed_class} a MIG instance or a GPU of its own with `reserve`"
        )
    }
}
