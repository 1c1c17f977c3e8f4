//! Runs PTX on the CPU, one thread after another, so that the shipped kernels themselves are what
//! gets checked. It knows the instructions that they use, and refuses code with any other.

use crate::memory::Memory;
use std::collections::HashMap;

const KNOWN: [&str; 15] = [
    "add", "and", "bra", "cvta", "fma", "ld", "mad", "mov", "mul", "ret", "selp", "setp", "st",
    "sub", "trap",
];
/// Registers 0 to 11, before the parameters.
const SPECIAL: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Constant(u64),
}

struct Instruction {
    guard: Option<(usize, bool)>,
    words: Vec<String>,
    operands: Vec<Operand>,
}

pub struct Kernel {
    pub name: String,
    pub sizes: Vec<usize>,
    pub most_shared: std::sync::atomic::AtomicU32,
    registers: usize,
    code: Vec<Instruction>,
}

pub fn parse(text: &str) -> Result<Vec<Kernel>, String> {
    let text: String = text
        .lines()
        .map(|line| line.split("//").next().unwrap().to_owned() + "\n")
        .collect();
    if !text.contains(".version") {
        return Err("fatal: missing .version directive".into());
    }
    text.split(".entry")
        .skip(1)
        .map(|entry| {
            kernel(entry)
                .ok_or("fatal: cannot parse an entry".into())
                .flatten()
        })
        .collect()
}

fn kernel(entry: &str) -> Option<Result<Kernel, String>> {
    let (name, rest) = entry.split_once('(')?;
    let (parameters, rest) = rest.split_once(')')?;
    let body = rest.split_once('{')?.1.rsplit_once('}')?.0;
    let specials = SPECIAL
        .iter()
        .flat_map(|name| ["x", "y", "z"].map(|axis| format!("{name}.{axis}")));
    let (mut names, mut sizes): (HashMap<String, usize>, _) =
        (specials.zip(0..).collect(), Vec::new());
    for parameter in parameters.split(',').filter(|it| !it.trim().is_empty()) {
        let [_, kind, name] = parameter.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        sizes.push(kind[2..].parse::<usize>().ok()? / 8);
        names.insert(name.into(), names.len());
    }
    let mut lines = Vec::new();
    let mut labels = HashMap::new();
    for statement in body.split(';') {
        let mut parts: Vec<&str> = statement.split(':').map(str::trim).collect();
        let line = parts.pop()?;
        labels.extend(parts.into_iter().map(|label| (label, lines.len() as u64)));
        lines.extend(Some(line).filter(|line| !line.is_empty() && !line.starts_with('.')));
    }
    let mut code = Vec::new();
    for line in lines {
        let mut operand = |word: &str| {
            let hex = word
                .strip_prefix("0f")
                .or(word.strip_prefix("0x"))
                .and_then(|hex| u64::from_str_radix(hex, 16).ok());
            let constant = hex
                .or(word.parse::<i64>().ok().map(|it| it as u64))
                .or(labels.get(word).copied());
            let next = names.len();
            constant.map_or_else(
                || Operand::Register(*names.entry(word.into()).or_insert(next)),
                Operand::Constant,
            )
        };
        let mut words = line
            .split(|c: char| c.is_whitespace() || ",[]".contains(c))
            .filter(|it| !it.is_empty())
            .peekable();
        let guard = words.next_if(|word| word.starts_with('@')).map(|word| {
            (
                operand(word.trim_start_matches(['@', '!'])),
                !word.contains('!'),
            )
        });
        let guard = guard.and_then(|(it, when)| {
            if let Operand::Register(register) = it {
                Some((register, when))
            } else {
                None
            }
        });
        let opcode: Vec<String> = words.next()?.split('.').map(String::from).collect();
        if !KNOWN.contains(&opcode[0].as_str()) || line.contains('+') {
            return Some(Err(format!("error: unknown instruction {line:?}")));
        }
        code.push(Instruction {
            guard,
            words: opcode,
            operands: words.map(operand).collect(),
        });
    }
    Some(Ok(Kernel {
        name: name.trim().into(),
        sizes,
        most_shared: (48 << 10).into(),
        registers: names.len(),
        code,
    }))
}

fn coordinates([x, y, z]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..z).flat_map(move |z| (0..y).flat_map(move |y| (0..x).map(move |x| [x, y, z])))
}

impl Kernel {
    /// `None` is a fault.
    pub fn run(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        arguments: &[u64],
        memory: &mut Memory,
    ) -> Option<()> {
        for (which, thread) in coordinates(grid)
            .flat_map(|which| coordinates(block).map(move |thread| (which, thread)))
        {
            let specials = [thread, block, which, grid]
                .into_iter()
                .flatten()
                .map(u64::from);
            let mut registers: Vec<u64> = specials.chain(arguments.iter().copied()).collect();
            registers.resize(self.registers, 0);
            self.thread(&mut registers, memory)?;
        }
        Some(())
    }

    fn thread(&self, registers: &mut [u64], memory: &mut Memory) -> Option<()> {
        let mut next = 0;
        while let Some(Instruction {
            guard,
            words,
            operands,
        }) = self.code.get(next)
        {
            next += 1;
            if guard.is_some_and(|(register, when)| (registers[register] != 0) != when) {
                continue;
            }
            let value = |index: usize| match operands.get(index) {
                Some(Operand::Register(register)) => registers[*register],
                Some(Operand::Constant(constant)) => *constant,
                None => 0,
            };
            let kind = words[words.len() - 1].as_str();
            let a = value(1);
            let b = value(2);
            let c = value(3);
            let x = f32::from_bits(a as u32);
            let y = f32::from_bits(b as u32);
            let z = f32::from_bits(c as u32);
            let variant = words.get(1).map_or("", String::as_str);
            let float = |value: f32| u64::from(value.to_bits());
            let result = match (words[0].as_str(), variant, kind) {
                ("ret", ..) => break,
                ("bra", ..) => {
                    next = value(0) as usize;
                    continue;
                }
                ("st", "global", "f32" | "u32") => {
                    memory
                        .at(value(0), 4)?
                        .copy_from_slice(&(a as u32).to_le_bytes());
                    continue;
                }
                ("ld", "global", "f32" | "u32") => {
                    u32::from_le_bytes(memory.at(a, 4)?.try_into().ok()?).into()
                }
                ("ld", "param", _) | ("mov" | "cvta", ..) => a,
                ("add", _, "f32") => float(x + y),
                ("sub", _, "f32") => float(x - y),
                ("mul", _, "f32") => float(x * y),
                ("fma", _, "f32") => float(x.mul_add(y, z)),
                ("add", ..) => a.wrapping_add(b),
                ("sub", ..) => a.wrapping_sub(b),
                ("mul", "lo", _) | ("mul", "wide", "u32") => a.wrapping_mul(b),
                ("mad", "lo", _) => a.wrapping_mul(b).wrapping_add(c),
                ("and", ..) => a & b,
                ("selp", ..) => [b, a][usize::from(c != 0)],
                ("setp", "lt", "f32") => (x < y).into(),
                ("setp", "gt", "f32") => (x > y).into(),
                ("setp", "lt", "u32") => (a < b).into(),
                ("setp", "eq", "s32" | "u32") => (a as u32 == b as u32).into(),
                ("setp", "ne", "s32" | "u32") => (a as u32 != b as u32).into(),
                _ => return None,
            };
            let Operand::Register(target) = operands[0] else {
                return None;
            };
            registers[target] = if kind.ends_with("32") && variant != "wide" {
                result & 0xffff_ffff
            } else {
                result
            };
        }
        Some(())
    }
}
