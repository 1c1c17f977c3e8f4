//! Takes ungoverned processes' GPU time out of the classes' shares.
//!
//! The queue times a program's work between two events. The driver's slices for an ungoverned
//! process fall between them too, and the queue cannot see those. So while one is busy, every share
//! on its device comes from NVML's samples of each process. Where there are no samples, the queue's
//! figures stay, and are only upper bounds.

use super::report::{Process, Status};
use crate::gpu::Observed;
use crate::queue::shares::{Shares, Ungoverned};

/// Takes the processes from `status.gpus`, which must be filled in first.
pub fn add(status: &mut Status, observed: &Observed) {
    for (gpu, seen) in status.gpus.iter().zip(&observed.gpus) {
        for device in &mut status.gpu_shares {
            let processes: Vec<&Process> = (gpu.processes.iter())
                .filter(|process| process.device.as_ref() == Some(&device.device))
                .collect();
            // A driver that hides a GPU's processes does not say that there are none.
            if device.gpu == Some(gpu.index) && !(seen.hidden && processes.is_empty()) {
                divide(device, &processes);
            }
        }
    }
}

fn divide(device: &mut Shares, processes: &[&Process]) {
    let outsiders = processes.iter().filter(|process| process.escape.is_some());
    let outside = (outsiders.clone())
        .try_fold(0.0, |sum: f64, process| Some(sum + process.sampled_share?))
        .map(|sum| sum.min(1.0));
    device.ungoverned = Some(Ungoverned {
        processes: outsiders.count(),
        measured: outside,
    });
    // With nobody in between, the queue's timing is finer than NVML's whole percents.
    let Some(outside) = outside.filter(|share| *share > 0.0) else {
        return;
    };

    let mut sampled = vec![None; device.classes.len()];
    for process in processes {
        // A launcher's worker serves several classes, which all stretch alike.
        let timed = |class: &String| {
            let (index, _, share) = device.classes.get_full(class)?;
            Some((index, share.measured.unwrap_or(0.0)))
        };
        let classes: Vec<(usize, f64)> = process.queue_classes.iter().filter_map(timed).collect();
        let total: f64 = classes.iter().map(|(_, timed)| timed).sum();
        for (index, timed) in &classes {
            let part = if total > 0.0 {
                timed / total
            } else {
                1.0 / classes.len() as f64
            };
            *sampled[*index].get_or_insert(0.0) += part * process.sampled_share.unwrap_or(0.0);
        }
    }
    for (share, sampled) in device.classes.values_mut().zip(sampled) {
        // A class whose programs NVML does not list still cannot have had the outsiders' time.
        share.measured = sampled
            .or(share.measured)
            .map(|measured| measured.min(1.0 - outside));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::shares::Share;
    use crate::status::escape::Cause;

    /// Divides a device on which the queue timed classes `a` and `b` at 60% and 20%.
    fn divided(processes: &[(&[&str], Option<f64>)]) -> [Option<f64>; 3] {
        let mut device = Shares::default();
        for (class, timed) in [("a", 0.6), ("b", 0.2)] {
            let mut share = Share::default();
            share.measured = Some(timed);
            device.classes.insert(class.into(), share);
        }
        let process = |(classes, share): &(&[&str], Option<f64>)| Process {
            queue_classes: classes.iter().map(|class| class.to_string()).collect(),
            escape: classes.is_empty().then(|| Cause::NoLoader.into()),
            sampled_share: *share,
            ..Process::default()
        };
        let processes: Vec<Process> = processes.iter().map(process).collect();
        divide(&mut device, &Vec::from_iter(&processes));
        let [a, b] = [0, 1].map(|class| device.classes[class].measured);
        let all = [a, b, device.ungoverned.unwrap().measured];
        all.map(|share| share.map(|share| (share * 100.0).round()))
    }

    #[test]
    fn beside_a_busy_outsider_each_class_has_its_own_processes_samples() {
        let shares = divided(&[
            (&["a"], Some(0.2)),
            (&["a"], Some(0.1)),
            (&["b"], Some(0.1)),
            (&[], Some(0.3)),
            (&[], Some(0.25)),
        ]);
        assert_eq!(shares, [30.0, 10.0, 55.0].map(Some));
    }

    #[test]
    fn a_workers_sample_is_divided_as_the_queue_timed_its_classes() {
        let shares = divided(&[(&["a", "b"], Some(0.4)), (&[], Some(0.5))]);
        assert_eq!(shares, [30.0, 10.0, 50.0].map(Some));
    }

    #[test]
    fn the_queues_figures_stay_beside_an_idle_outsider_or_one_with_no_samples() {
        let idle = divided(&[(&["a"], Some(0.5)), (&[], Some(0.0))]);
        assert_eq!(idle, [60.0, 20.0, 0.0].map(Some));
        let unsampled = divided(&[(&["a"], None), (&[], None)]);
        assert_eq!(unsampled, [Some(60.0), Some(20.0), None]);
    }
}
