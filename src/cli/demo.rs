//! `demo`.

use super::output::{self, Output, or_dash, rough_rate};
use crate::demo::{self, Phase, Report};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

pub fn run(out: Output) -> Result<()> {
    let style = ProgressStyle::with_template("{bar:24} {percent:>3}%  {msg}")?;
    let bar = ProgressBar::new(demo::LENGTH.as_millis() as u64).with_style(style);
    let report = demo::run(&mut |doing, elapsed| {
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
    let row = |phase: &Phase| {
        let time = |ms: Option<f64>| or_dash(ms.map(|ms| format!("{ms:.2} ms")));
        let rate = |bits: Option<u64>| or_dash(bits.map(rough_rate));
        vec![
            phase.title.into(),
            time(phase.p50_ms),
            time(phase.p99_ms),
            rate(phase.inference_bps),
            rate(phase.training_bps),
        ]
    };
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
    lines.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    lines
        .push("Nothing was left behind. Next: write a policy and run `gpuwfq plan POLICY`.".into());
    lines.join("\n")
}
