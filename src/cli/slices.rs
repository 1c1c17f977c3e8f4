//! Draws GPUs' memory slices.

use crate::gpu::picture::{Block, Picture};

const LABEL: usize = 10;
const CELL: usize = 12;

/// GPUs that look alike share a drawing. With `only_after`, the present layout is left out.
pub fn draw(pictures: &[Picture], only_after: bool) -> String {
    let mut groups: Vec<(Vec<String>, &Picture)> = Vec::new();
    for picture in pictures {
        let alike = |other: &Picture| {
            (&other.name, &other.before, &other.after)
                == (&picture.name, &picture.before, &picture.after)
        };
        match groups.iter_mut().find(|(_, other)| alike(other)) {
            Some((indices, _)) => indices.push(picture.index.to_string()),
            None => groups.push((vec![picture.index.to_string()], picture)),
        }
    }
    let drawing = |(
        indices,
        Picture {
            name,
            memory_slices,
            before,
            after,
            ..
        },
    ): &(Vec<String>, &Picture)| {
        let ruler: String = (0..*memory_slices)
            .map(|slice| format!(" {slice:<0$}", CELL - 1))
            .collect();
        let mut lines = vec![
            format!("GPU {}: {name}", indices.join(", ")),
            format!("{:LABEL$}{ruler}", "  slice"),
        ];
        if only_after || before == after {
            lines.extend(rows(
                if only_after { "layout" } else { "stays" },
                after,
                *memory_slices,
            ));
        } else {
            lines.extend(
                rows("before", before, *memory_slices)
                    .into_iter()
                    .chain(rows("after", after, *memory_slices)),
            );
        }
        lines
            .iter()
            .map(|line| format!("{}\n", line.trim_end()))
            .collect::<String>()
    };
    groups.iter().map(drawing).collect()
}

fn rows(label: &str, blocks: &Option<Vec<Block>>, slices: u32) -> Vec<String> {
    let mut lines = vec![format!("  {label:0$}", LABEL - 2), " ".repeat(LABEL)];
    let Some(blocks) = blocks else {
        return vec![format!("{}{}│", lines[0], cell("MIG off", slices))];
    };
    let mut slice = 0;
    while slice < slices {
        let block = blocks.iter().find(|block| block.start == slice);
        let size = block.map_or(1, |block| block.size.max(1));
        for (line, text) in lines
            .iter_mut()
            .zip(block.map_or(["·".into(), String::new()], captions))
        {
            line.push_str(&cell(&text, size));
        }
        slice += size;
    }
    lines.truncate(if blocks.is_empty() { 1 } else { 2 });
    lines.into_iter().map(|line| line + "│").collect()
}

fn captions(block: &Block) -> [String; 2] {
    let owners = block.devices.iter().map(|device| {
        let part = device
            .profile
            .strip_suffix(&block.profile)
            .unwrap_or_default()
            .replace('.', " ");
        part + device.class.as_deref().unwrap_or("-")
    });
    let owners = if block.devices.is_empty() {
        "empty".into()
    } else {
        owners.collect::<Vec<_>>().join(", ")
    };
    [
        block.profile.clone(),
        if block.busy {
            format!("busy: {owners}")
        } else {
            owners
        },
    ]
}

fn cell(text: &str, slices: u32) -> String {
    let width = slices as usize * CELL - 1;
    if text.chars().count() > width {
        format!("│{text:.0$}…", width - 1)
    } else {
        format!("│{text:width$}")
    }
}
