//! `demo`: shows the tour's progress, and then its results.

use super::output::{self, Output, milliseconds, or_dash, rough_rate};
use crate::demo::{self, Phase, Report};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

pub fn run(out: Output) -> Result<()> {
    let style = ProgressStyle::with_template("{bar:24} {percent:>3}%  {msg}")?;
    let bar = ProgressBar::new(demo::LENGTH.as_millis() as u64).with_style(style);
    let report = demo::run(&mut |doing, elapsed| {
        // With no terminal there is no bar, so each phase gets a line.
        if bar.is_hidden() && bar.message() != doing {
            output::note(&format!("{doing}..."));
        }
        bar.set_message(doing.to_owned());
        bar.set_position(elapsed.as_millis() as u64);
    });
    bar.finish_and_clear();
    let report = report?;
    out.finish(&report, || render(&report))
}

fn render(report: &Report) -> String {
    let header = ["", "Request p50", "Request p99", "Inference", "Training"];
    let mut lines = vec![
        format!(
            "An inference pod and a training pod share a 1 Gbit/s veth. Measured on Linux {}:",
            report.kernel
        ),
        output::table(&header, 1, report.phases.values().map(row)),
        "The same weights on a GPU, with 100 requests a second of 4 ms. Simulated, not measured:"
            .into(),
        super::experiment::table(&report.simulated),
    ];
    for note in &report.notes {
        lines.push(format!("Note: {note}"));
    }
    let farewell = "Nothing was left behind. Next: write a policy and run `gpuwfq plan POLICY`.";
    lines.push(farewell.into());
    lines.join("\n")
}

fn row(phase: &Phase) -> Vec<String> {
    vec![
        phase.title.into(),
        or_dash(phase.p50_ms.map(milliseconds)),
        or_dash(phase.p99_ms.map(milliseconds)),
        or_dash(phase.inference_bps.map(rough_rate)),
        or_dash(phase.training_bps.map(rough_rate)),
    ]
}
