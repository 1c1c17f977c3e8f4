//! How the benchmarks measure and report.

/// The middle value, which one disturbed round cannot move.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50)
}

pub fn percentile(values: impl IntoIterator<Item = f64>, share: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() * share / 100]
}

/// Takes turns, so that a slow spell of the machine hits every contender alike. Returns each one's
/// results.
pub fn rounds<T, const N: usize>(count: usize, mut measure: impl FnMut(usize) -> T) -> [Vec<T>; N] {
    let mut results = std::array::from_fn(|_| Vec::new());
    (0..count * N).for_each(|turn| results[turn % N].push(measure(turn % N)));
    results
}

pub fn target(what: &str, met: bool) {
    println!("  {} {what}", if met { "met:   " } else { "MISSED:" });
}

/// A hypervisor takes milliseconds to wake a halted core, which would drown what we measure. So no
/// core may halt.
fn keep_cores_awake(cores: usize) {
    for core in 0..cores {
        std::thread::spawn(move || {
            let mut only = nix::sched::CpuSet::new();
            _ = only
                .set(core)
                .and_then(|()| nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &only));
            // SAFETY: the parameter outlives the call.
            unsafe {
                libc::sched_setscheduler(
                    0,
                    libc::SCHED_IDLE,
                    &libc::sched_param { sched_priority: 0 },
                )
            };
            loop {
                std::thread::yield_now();
            }
        });
    }
}

/// The ticks that the hypervisor gave to others, and all ticks.
fn stolen() -> (f64, f64) {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = stat
        .split_whitespace()
        .skip(1)
        .take(8)
        .map(|ticks| ticks.parse().unwrap())
        .collect();
    (ticks[7], ticks.iter().sum())
}

/// Runs the sections named on the command line, or all.
pub fn run(label: &str, sections: &[(&str, fn())]) {
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let cores = std::thread::available_parallelism().unwrap();
    println!("{label}, {cores} cores");
    keep_cores_awake(cores.get());
    for (name, run) in sections
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        println!("\n[{name}]");
        let before = stolen();
        run();
        let after = stolen();
        println!(
            "  ({:.1}% of CPU time was stolen)",
            100.0 * (after.0 - before.0) / (after.1 - before.1)
        );
    }
}
