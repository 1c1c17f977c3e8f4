//! `bench`.

use super::options::{Common, USUAL_RATE};
use super::results::{name, table};
use crate::cli::output::{self, Output};
use crate::experiment::bench::Bench;
use crate::sched::SECOND;
use anyhow::Result;
use serde_json::json;

#[derive(clap::Args)]
pub struct BenchArgs {
    #[command(flatten)]
    common: Common,
    /// Which CUDA device to fill. Choose one that nothing else needs
    #[arg(long, default_value = "0")]
    device: usize,
}

pub fn bench(args: &BenchArgs, out: Output) -> Result<()> {
    let policy = args.common.policy()?;
    let demand = args.common.demand(&policy, USUAL_RATE);
    let (workload, _) = args.common.workload(&policy, demand, 10 * SECOND)?;
    let words = args.common.describe(&workload, demand);
    let bench = Bench::calibrate(&policy, args.device, args.common.request, &workload)?;
    let results = args.common.each(|scheduler| {
        output::note(&format!("{}...", name(scheduler)));
        bench.run(&workload, scheduler)
    })?;
    let device = &bench.device.name;
    let report = json!({
        "simulated": false,
        "workload": words,
        "device": device,
        "results": results,
    });
    out.finish(&report, || {
        let heading = output::line(&format!("Measured on {device}: {words}."));
        format!("{heading}\n{}", table(&results))
    })
}
