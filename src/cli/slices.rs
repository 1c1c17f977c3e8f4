//! Draws MIG layouts as rows of boxes.
//!
//! A GPU's memory is divided into slices, and each gets a column. A block is a GPU instance, and
//! spans its slices with two lines: its profile, and the classes that own its devices.

use super::output;
use crate::gpu::picture::{Block, Picture};

/// The width of the labels at the left, in characters.
const LABEL_WIDTH: usize = 10;
/// The width of one slice, with its border.
const SLICE_WIDTH: usize = 12;

#[derive(Clone, Copy)]
pub enum View {
    BeforeAndAfter,
    /// There is no node to compare with, so only the wanted layout is drawn.
    WantedOnly,
}

/// GPUs that look alike share a drawing.
pub fn draw(pictures: &[Picture], view: View) -> String {
    let mut groups: Vec<Vec<&Picture>> = Vec::new();
    for picture in pictures {
        match groups.iter_mut().find(|group| alike(group[0], picture)) {
            Some(group) => group.push(picture),
            None => groups.push(vec![picture]),
        }
    }
    let mut text = String::new();
    for group in groups {
        for line in draw_group(&group, view) {
            text += &output::line(line.trim_end());
            text += "\n";
        }
    }
    text
}

fn alike(a: &Picture, b: &Picture) -> bool {
    a.name == b.name && a.before == b.before && a.after == b.after
}

fn draw_group(group: &[&Picture], view: View) -> Vec<String> {
    let picture = group[0];
    let slices = picture.memory_slices;
    let indices: Vec<String> = group.iter().map(|gpu| gpu.index.to_string()).collect();
    let mut ruler = margin("slice");
    for slice in 0..slices {
        ruler += &format!(" {slice:<width$}", width = SLICE_WIDTH - 1);
    }

    let mut lines = vec![
        format!("GPU {}: {}", indices.join(", "), picture.name),
        ruler,
    ];
    let before = picture.before.as_deref();
    let after = picture.after.as_deref();
    match view {
        View::WantedOnly => lines.extend(draw_layout("layout", after, slices)),
        View::BeforeAndAfter if before == after => {
            lines.extend(draw_layout("stays", after, slices));
        }
        View::BeforeAndAfter => {
            lines.extend(draw_layout("before", before, slices));
            lines.extend(draw_layout("after", after, slices));
        }
    }
    lines
}

fn margin(label: &str) -> String {
    format!("  {label:width$}", width = LABEL_WIDTH - 2)
}

/// `blocks` is `None` if MIG is off.
fn draw_layout(label: &str, blocks: Option<&[Block]>, slices: u32) -> Vec<String> {
    let mut profiles = margin(label);
    let Some(blocks) = blocks else {
        return vec![profiles + &cell("MIG off", slices) + "│"];
    };
    let mut owners = margin("");
    let mut slice = 0;
    while slice < slices {
        if let Some(block) = blocks.iter().find(|block| block.start == slice) {
            let size = block.size.max(1);
            profiles += &cell(&block.profile, size);
            owners += &cell(&owners_of(block), size);
            slice += size;
        } else {
            profiles += &cell("·", 1);
            owners += &cell("", 1);
            slice += 1;
        }
    }
    let mut lines = vec![profiles + "│"];
    if !blocks.is_empty() {
        lines.push(owners + "│");
    }
    lines
}

fn owners_of(block: &Block) -> String {
    let mut owners = Vec::new();
    for device in &block.devices {
        // A device `1c.3g.40gb` of the instance `3g.40gb` is shown as `1c CLASS`.
        let prefix = device.profile.strip_suffix(&block.profile);
        let compute_size = prefix.unwrap_or_default().replace('.', " ");
        owners.push(compute_size + device.class.as_deref().unwrap_or("-"));
    }
    if owners.is_empty() {
        owners.push("empty".into());
    }
    let owners = owners.join(", ");
    if block.busy {
        format!("busy: {owners}")
    } else {
        owners
    }
}

/// Draws a left border and the text, padded or cut to the width of `slices`.
fn cell(text: &str, slices: u32) -> String {
    let width = slices as usize * SLICE_WIDTH - 1;
    if text.chars().count() > width {
        format!("│{text:.kept$}…", kept = width - 1)
    } else {
        format!("│{text:width$}")
    }
}
