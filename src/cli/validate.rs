//! `validate`.

use super::output::{self, Output, or_dash, rough_rate};
use super::slices;
use crate::gpu::models::{self, Model};
use crate::policy::units::Rate;
use crate::policy::{Link, Policy, Source, bandwidth};
use anyhow::Result;
use clap::ValueHint;
use serde_json::{Map, Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The policy file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    policy: PathBuf,
    /// Also lay out MIG on a node of eight of these
    #[arg(long, value_name = "MODEL", ignore_case = true)]
    gpu_model: Option<Model>,
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let source = Source::read(&args.policy)?;
    let policy = source.parse()?;
    let mut warnings = Vec::new();
    let mut text = vec![class_table(&policy)];
    let links = policy
        .links
        .iter()
        .map(|link| describe_link(&policy, link, &mut text, &mut warnings));
    let links = links.collect::<Result<Vec<_>>>()?;
    let layouts = args
        .gpu_model
        .map(|model| models::try_out(&policy, model, &mut warnings))
        .transpose()?;
    text.extend(
        layouts
            .iter()
            .filter(|it| !it.is_empty())
            .map(|it| slices::draw(it, true).trim_end().to_owned()),
    );
    if layouts.is_none() && policy.gpus.iter().any(|entry| entry.mig.is_some()) {
        text.push("MIG layouts depend on the GPU: `plan` checks them on the node, and `--gpu-model` here.".into());
    }
    text.push(format!("{} is valid.", source.name));

    let classes = policy.classes.iter().map(|class| {
        let dscp = class.dscp.map(|dscp| dscp.value());
        (
            class.name.clone(),
            json!({ "weight": class.weight.get(), "dscp": dscp, "rules": class.rules.count() }),
        )
    });
    output::warn(&warnings);
    let classes = Map::from_iter(classes);
    let report = json!({ "valid": true, "classes": classes, "links": links, "layouts": layouts, "warnings": warnings });
    out.finish(&report, || text.join("\n"))
}

fn class_table(policy: &Policy) -> String {
    let rows = policy.classes.iter().enumerate().map(|(index, class)| {
        let name = format!(
            "{}{}",
            class.name,
            if index == policy.default_class {
                " (default)"
            } else {
                ""
            }
        );
        vec![
            name,
            or_dash(class.dscp),
            class.weight.to_string(),
            class.rules.count().to_string(),
        ]
    });
    output::table(&["Class", "DSCP", "Weight", "Match rules"], 2, rows)
}

fn describe_link(
    policy: &Policy,
    link: &Link,
    text: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<Value> {
    let name = link.interface.as_str();
    let Rate::Fixed(rate) = link.rate else {
        text.push(format!(
            "{name}: {} of the NIC's speed, which `plan` checks on the node",
            link.rate
        ));
        return Ok(json!({ "interface": name, "rate_bps": null, "classes": null }));
    };
    let shares = bandwidth::divide(&policy.classes, rate, name)?;
    warnings.extend(bandwidth::warnings(&policy.classes, &shares, rate, name));
    let shares = || {
        policy
            .classes
            .iter()
            .map(|class| class.name.clone())
            .zip(&shares)
    };
    let rows = shares().map(|(name, it)| {
        vec![
            name,
            it.rate.to_string(),
            it.ceil.to_string(),
            rough_rate(it.busy.0),
        ]
    });
    text.push(format!(
        "{name}: {rate}\n{}",
        output::table(&["Class", "Rate", "Ceil", "All busy"], 1, rows)
    ));
    let figures = |it: &bandwidth::Share| json!({ "rate_bps": it.rate.0, "ceil_bps": it.ceil.0, "busy_bps": it.busy.0 });
    let classes = Map::from_iter(shares().map(|(name, share)| (name, figures(share))));
    Ok(json!({ "interface": name, "rate_bps": rate.0, "classes": classes }))
}
