use super::units::{BitRate, Dscp, Rate};
use super::*;
use proptest::prelude::*;
use serde_json::Value;

const EXAMPLE: &str = include_str!("../../policies/example.toml");
const SCHEMA: &str = include_str!("../../policies/schema.json");

pub fn parsed(text: &str) -> Result<Policy, Invalid> {
    Source {
        name: "p.toml".into(),
        text: text.into(),
    }
    .parse()
}

/// Classes with the given weights, DSCPs 0, 1, 2..., and any further lines for each.
pub fn with_classes(classes: &[(u32, String)]) -> Result<Policy, Invalid> {
    let class = |(n, (weight, extra)): (usize, &(u32, String))| {
        format!("[class.c{n}]\nweight = {weight}\ndscp = {n}\n{extra}\n")
    };
    let classes: String = classes.iter().enumerate().map(class).collect();
    parsed(&format!(
        "version = 1\ndefault_class = 'c0'\n{classes}[[link]]\ninterface = 'eth0'"
    ))
}

#[test]
fn the_example_divides_as_documented() {
    let shares = bandwidth::divide(
        &parsed(EXAMPLE).unwrap().classes,
        BitRate(1_000_000_000),
        "eth0",
    )
    .unwrap();
    let megabits = |rate: BitRate| (rate.0 as f64 / 1e6).round() as u64;
    let figures: Vec<_> = shares
        .iter()
        .map(|it| [it.rate, it.ceil, it.busy].map(megabits))
        .collect();
    assert_eq!(figures, [[300, 800, 755], [200, 1000, 245]]);
}

#[test]
fn a_class_without_a_rate_gets_its_fraction_of_what_is_left() {
    let policy = with_classes(&[
        (100, "rate = '40%'".into()),
        (50, String::new()),
        (50, "ceil = '100mbit'".into()),
    ]);
    let shares =
        bandwidth::divide(&policy.unwrap().classes, BitRate(1_000_000_000), "eth0").unwrap();
    assert_eq!(
        shares
            .iter()
            .map(|it| it.rate.0 / 1_000_000)
            .collect::<Vec<_>>(),
        [400, 150, 100]
    );
}

#[test]
fn ordinary_spellings_mean_the_same() {
    let respelt = [
        ("\"300mbit\"", "' 300 Mbit/s '"),
        ("\"800mbit\"", "'0.8 Gb/s'"),
        ("\"200mbit\"", "'200000 K BIT'"),
        ("\"EF\"", "'ef'"),
        ("\"BE\"", "0"),
        ("\"80ms\"", "'80 MS'"),
        ("[8443]", "['8443']"),
        ("29500-29600", "29500 - 29600"),
        ("\"system.slice", "\"/system.slice"),
        ("10.42.7.0/24", "10.42.7.9/24"),
        ("\"auto\"", "'Auto'"),
        ("\n", "\r\n"),
    ];
    let text = respelt
        .iter()
        .fold(format!("\u{feff}{EXAMPLE}"), |text, (from, to)| {
            assert!(text.contains(from), "{from}");
            text.replace(from, to)
        });
    assert_eq!(parsed(&text).unwrap(), parsed(EXAMPLE).unwrap());
}

#[test]
fn each_error_names_file_line_key_and_remedy() {
    let cases = [
        (
            "weight = 100 ",
            "wieght = 100 ",
            "class.inference.wieght",
            "did you mean `weight`?",
        ),
        (
            "weight = 100 ",
            "weight = 0 ",
            "class.inference.weight",
            "1 to 10000",
        ),
        (
            "weight = 100 ",
            "weight = '100' ",
            "class.inference.weight",
            "without quotes",
        ),
        (
            "match.ports = [8443]",
            "ports = [8443]",
            "class.inference.ports",
            "`match.ports`",
        ),
        (
            "leaf = \"auto\"",
            "trust_dscp = false",
            "link.trust_dscp",
            "above the first [table]",
        ),
        ("\"300mbit\"", "\"900mbit\"", "", "under the class's rate"),
        (
            "\"200mbit\"",
            "\"701mbit\"",
            "class.training.rate",
            "exceeds the 1 Gbit/s",
        ),
        (
            "\"800mbit\"",
            "\"20%\"",
            "class.inference.ceil",
            "raise ceil",
        ),
        (
            "\"300mbit\"",
            "\"500MBps\"",
            "class.inference.rate",
            "\"500mbit\" for bits or \"4000mbit\" for bytes",
        ),
        (
            "\"300mbit\"",
            "\"30 MB/s\"",
            "class.inference.rate",
            "\"240mbit\"",
        ),
        ("\"300mbit\"", "300", "class.inference.rate", "has no unit"),
        (
            "\"300mbit\"",
            "\"1,5gbit\"",
            "class.inference.rate",
            "not a rate",
        ),
        (
            "\"300mbit\"",
            "\"101%\"",
            "class.inference.rate",
            "up to 100%",
        ),
        ("\"300mbit\"", "300mbit", "rate", "double quotes"),
        (
            "\"BE\"",
            "46",
            "class.training.dscp",
            "class inference already has EF",
        ),
        ("\"EF\"", "184", "class.inference.dscp", "its DSCP is 46"),
        (
            "= \"training\"",
            "= \"trainig\"",
            "default_class",
            "did you mean `training`?",
        ),
        (
            "version = 1",
            "gpu_gate = 'devise'\nversion = 1",
            "gpu_gate",
            "did you mean `device`?",
        ),
        (
            "weight = 100 ",
            "gpu_threads = 30\nweight = 100 ",
            "class.inference.gpu_threads",
            "such as \"30%\"",
        ),
        (
            "weight = 100 ",
            "gpu_threads = '130%'\nweight = 100 ",
            "class.inference.gpu_threads",
            "up to 100%",
        ),
        ("version = 1", "version = 2", "version", "upgrade"),
        (
            "\"80ms\"",
            "80",
            "class.inference.latency_slo",
            "with a unit",
        ),
        (
            "29500-29600",
            "29600-29500",
            "class.training.match.ports",
            "rising range",
        ),
        (
            "[8443]",
            "8443",
            "class.inference.match.ports",
            "square brackets",
        ),
        (
            "10.42.7.0/24",
            "10.42.7.0/33",
            "class.training.match.addresses",
            "not an address",
        ),
        (
            "system.slice/",
            "../../etc/",
            "class.inference.match.cgroups",
            "without `.` or `..`",
        ),
        ("\"eth0\"", "\"../eth0\"", "link.interface", "`ip link`"),
        ("[[link]]", "[link]", "link", "[[link]]"),
        (
            "[class.inference]",
            "[class.\"\\u001b[2J\"]",
            "class.\\u{1b}[2J",
            "letters, digits",
        ),
    ];
    for (from, to, key, words) in cases {
        let line = EXAMPLE[..EXAMPLE.find(from).unwrap()]
            .lines()
            .count()
            .max(1);
        let message = parsed(&EXAMPLE.replacen(from, to, 1))
            .unwrap_err()
            .to_string();
        let at = |line| format!("p.toml:{line}: {key}");
        let found = message.lines().any(|it| {
            (it.starts_with(&at(line)) || it.starts_with(&at(line + 1))) && it.contains(words)
        });
        assert!(
            found && !message.contains('\x1b'),
            "{to} near line {line}: {message}"
        );
    }
}

#[test]
fn missing_keys_are_all_reported_at_their_tables() {
    let message = parsed("version = 1\n\n[class.a]\n\n[[link]]\n")
        .unwrap_err()
        .to_string();
    let places: Vec<_> = message
        .lines()
        .map(|line| line.split(": missing; add").next().unwrap())
        .collect();
    let expected = [
        "1: default_class",
        "3: class.a.weight",
        "3: class.a.dscp",
        "5: link.interface",
    ];
    assert_eq!(places, expected.map(|place| format!("p.toml:{place}")));
}

#[test]
fn limits_are_enforced() {
    let ports = |count| vec![(1, format!("match.ports = [{}]", "80,".repeat(count)))];
    assert!(with_classes(&ports(65_536)).is_ok());
    assert!(
        with_classes(&ports(65_537))
            .unwrap_err()
            .to_string()
            .contains("more than 65536 match rules")
    );
    assert!(with_classes(&vec![(1, String::new()); 64]).is_ok());
    assert!(
        with_classes(&vec![(1, String::new()); 65])
            .unwrap_err()
            .to_string()
            .contains("more than 64 classes")
    );
    assert!(parsed(&format!("a = {}", "[".repeat(100_000))).is_err());
}

#[test]
fn the_schema_has_the_parsers_keys_and_accepts_every_example() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    for (at, keys) in parse::TABLES {
        let documented: Vec<_> = schema
            .pointer(&format!("{at}/properties"))
            .unwrap()
            .as_object()
            .unwrap()
            .keys()
            .collect();
        assert_eq!(documented, keys, "{at}");
    }
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler.add_resource("urn:policy", schema).unwrap();
    let index = compiler.compile("urn:policy", &mut schemas).unwrap();
    let accepts = |text: &str| {
        schemas
            .validate(&toml::from_str(text).unwrap(), index)
            .is_ok()
    };
    let paths: Vec<_> = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/policies/*.toml"))
        .unwrap()
        .flatten()
        .collect();
    assert!(paths.len() >= 4);
    for path in paths {
        let source = Source::read(&path).unwrap();
        assert!(accepts(&source.text) && source.parse().is_ok(), "{path:?}");
    }
    assert!(
        !accepts(&EXAMPLE.replace("dscp = \"BE\"", ""))
            && !accepts(&EXAMPLE.replace("ceil", "cap"))
    );
}

proptest! {
    #[test]
    fn damaged_text_gives_a_placed_error_or_a_policy(at in 0..EXAMPLE.len(), cut in 0..12usize, junk in any::<String>()) {
        let text = format!("{}{junk}{}", &EXAMPLE[..at], EXAMPLE.get(at + cut..).unwrap_or(""));
        match parsed(&text) {
            Ok(policy) => prop_assert!(policy.default_class < policy.classes.len()),
            Err(Invalid(problems)) => {
                prop_assert!(!problems.is_empty());
                for problem in problems {
                    prop_assert!((1..=text.lines().count() + 1).contains(&problem.line) && !problem.fault.remedy.is_empty());
                }
            }
        }
    }

    #[test]
    fn rates_parse_exactly(kilobits in 1..800_000_000u64, unit in "(?i-u: ?m ?(bit|bit/s|bits))| ?[mM]b/s") {
        let text = format!("{}.{:03}{unit}", kilobits / 1000, kilobits % 1000);
        prop_assert_eq!(Rate::parse(&text), Ok(Rate::Fixed(BitRate(kilobits * 1000))));
    }

    #[test]
    fn bps_is_always_refused(text in "(?i-u)[1-9][0-9]{0,3} ?[kmg]?bps") {
        prop_assert!(Rate::parse(&text).unwrap_err().cause.contains("ambiguous"));
    }

    #[test]
    fn dscps_print_as_they_parse(value in 0..64u8) {
        let dscp = Dscp::parse(&value.to_string()).unwrap();
        prop_assert_eq!(Dscp::parse(&dscp.to_string().to_lowercase()).unwrap().value(), value);
    }

    #[test]
    fn shares_fit_the_link_and_fill_it(
        link in 1_000_000..=800_000_000_000u64,
        classes in prop::collection::vec((1..=10_000u32, prop::option::of(1..12u32), 12..=100u32), 1..8),
    ) {
        let lines = |(weight, rate, ceil): &(u32, Option<u32>, u32)| {
            (*weight, format!("ceil = '{ceil}%'\n{}", rate.map_or(String::new(), |rate| format!("rate = '{rate}%'"))))
        };
        let policy = with_classes(&classes.iter().map(lines).collect::<Vec<_>>()).unwrap();
        let shares = bandwidth::divide(&policy.classes, BitRate(link), "eth0").unwrap();
        let sum = |figure: fn(&bandwidth::Share) -> BitRate| shares.iter().map(|it| figure(it).0).sum::<u64>();
        prop_assert!(shares.iter().all(|it| 0 < it.rate.0 && it.rate <= it.busy && it.busy <= it.ceil && it.ceil.0 <= link));
        prop_assert!(sum(|it| it.rate) <= link + 64);
        prop_assert!(sum(|it| it.busy).abs_diff(link.min(sum(|it| it.ceil))) <= 64);
    }
}
