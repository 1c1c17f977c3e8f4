//! Parsing, its messages and the division of bandwidth. Other folders' tests use the helpers here.

use super::bandwidth::{self, Share};
use super::model::Policy;
use super::parse;
use super::problem::Invalid;
use super::source::Source;
use super::units::{BitRate, Dscp, Rate};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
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

/// Makes a property test try the same cases in every run.
pub fn fixed_seed() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A policy with one link and a class for each weight, which has DSCP 0, 1, 2 and so on, and the
/// further lines given.
pub fn with_classes(classes: &[(u32, String)]) -> Result<Policy, Invalid> {
    let mut text = String::from("version = 1\ndefault_class = 'c0'\n");
    for (index, (weight, lines)) in classes.iter().enumerate() {
        text += &format!("[class.c{index}]\nweight = {weight}\ndscp = {index}\n{lines}\n");
    }
    parsed(&(text + "[[link]]\ninterface = 'eth0'"))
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
        .map(|share| [share.rate, share.ceil, share.busy].map(megabits))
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
            .map(|share| share.rate.0 / 1_000_000)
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
    let mut text = format!("\u{feff}{EXAMPLE}");
    for (from, to) in respelt {
        assert!(text.contains(from), "{from}");
        text = text.replace(from, to);
    }
    assert_eq!(parsed(&text).unwrap(), parsed(EXAMPLE).unwrap());
}

#[test]
fn each_error_names_file_line_key_and_remedy() {
    // Each case replaces some text of the example, and expects a key and some words.
    #[rustfmt::skip]
    let cases = [
        ("weight = 100 ", "wieght = 100 ", "class.inference.wieght", "did you mean `weight`?"),
        ("weight = 100 ", "weight = 0 ", "class.inference.weight", "1 to 10000"),
        ("weight = 100 ", "weight = '100' ", "class.inference.weight", "without quotes"),
        ("match.ports = [8443]", "ports = [8443]", "class.inference.ports", "`match.ports`"),
        ("leaf = \"auto\"", "trust_dscp = false", "link.trust_dscp", "above the first [table]"),
        ("\"300mbit\"", "\"900mbit\"", "", "under the class's rate"),
        ("\"200mbit\"", "\"701mbit\"", "class.training.rate", "exceeds the 1 Gbit/s"),
        ("\"800mbit\"", "\"20%\"", "class.inference.ceil", "raise ceil"),
        ("\"300mbit\"", "\"500MBps\"", "class.inference.rate",
            "\"500mbit\" for bits or \"4000mbit\" for bytes"),
        ("\"300mbit\"", "\"30 MB/s\"", "class.inference.rate", "\"240mbit\""),
        ("\"300mbit\"", "300", "class.inference.rate", "has no unit"),
        ("\"300mbit\"", "\"1,5gbit\"", "class.inference.rate", "not a rate"),
        ("\"300mbit\"", "\"101%\"", "class.inference.rate", "up to 100%"),
        ("\"300mbit\"", "300mbit", "rate", "double quotes"),
        ("= \"300mbit\"", "=\u{a0}\"300mbit\"", "rate", "no-break spaces"),
        ("\"BE\"", "46", "class.training.dscp", "class inference already has EF"),
        ("\"EF\"", "184", "class.inference.dscp", "its DSCP is 46"),
        ("= \"training\"", "= \"trainig\"", "default_class", "did you mean `training`?"),
        ("version = 1", "gpu_gate = 'devise'\nversion = 1", "gpu_gate", "did you mean `device`?"),
        ("weight = 100 ", "gpu_threads = 30\nweight = 100 ", "class.inference.gpu_threads",
            "write \"30%\""),
        ("weight = 100 ", "gpu_threads = '130%'\nweight = 100 ", "class.inference.gpu_threads",
            "up to 100%"),
        ("version = 1", "version = 2", "version", "upgrade"),
        ("\"80ms\"", "80", "class.inference.latency_slo", "with a unit"),
        ("29500-29600", "29600-29500", "class.training.match.ports", "rising range"),
        ("[8443]", "8443", "class.inference.match.ports", "square brackets"),
        ("10.42.7.0/24", "10.42.7.0/33", "class.training.match.addresses", "not an address"),
        ("system.slice/", "../../etc/", "class.inference.match.cgroups", "without `.` or `..`"),
        ("\"eth0\"", "\"../eth0\"", "link.interface", "`ip link`"),
        ("[[link]]", "[link]", "link", "[[link]]"),
        ("[class.inference]", "[class.\"\\u001b[2J\"]", "class.\\u{1b}[2J", "letters, digits"),
    ];
    for (from, to, key, words) in cases {
        let text_before = &EXAMPLE[..EXAMPLE.find(from).unwrap()];
        let line = text_before.lines().count().max(1);
        let message = parsed(&EXAMPLE.replacen(from, to, 1))
            .unwrap_err()
            .to_string();
        let is_expected = |problem: &str| {
            let is_at = |line| problem.starts_with(&format!("p.toml:{line}: {key}"));
            (is_at(line) || is_at(line + 1)) && problem.contains(words)
        };
        assert!(
            message.lines().any(is_expected),
            "{to} near line {line}: {message}"
        );
        assert!(!message.contains('\x1b'), "{message:?}");
    }
}

#[test]
fn a_near_miss_gets_its_right_spelling() {
    #[rustfmt::skip]
    let cases = [
        ("rate = '100M'", r#"write "100mbit""#),
        ("rate = '25 GbE'", r#"write "25gbit""#),
        ("rate = '1 gigabit per second'", r#"write "1gbit""#),
        ("rate = '12 megabytes'", r#"write "96mbit""#),
        ("rate = '1,5 Gbit/s'", r#"write "1.5gbit""#),
        ("rate = '1,200mbit'", r#"write "1200mbit" or "1.2mbit""#),
        ("rate = 1e9", r#"write "1gbit""#),
        ("ceil = 30", r#"write "30mbit" or "30%""#),
        ("ceil = '12,5 %'", r#"write "12.5%""#),
        ("dscp = 106", r#"its DSCP is 26 or "AF31""#),
        ("dscp = 0x6a", r#"its DSCP is 26 or "AF31""#),
        ("dscp = 'b8'", r#"its DSCP is 46 or "EF""#),
        ("dscp = '101110'", r#"write 46 or "EF""#),
        ("dscp = 'dscp-af41'", r#"write 34 or "AF41""#),
        ("dscp = 'best effort'", r#"write 0 or "BE""#),
        ("gpu_memory = 40", r#"write "40%" or "40GiB""#),
        ("gpu_memory = 42949672960", r#"write "40960MiB""#),
        ("gpu_memory = '40 gigabytes'", r#"write "40GB""#),
        ("gpu_memory = '1,5GiB'", r#"write "1.5GiB""#),
        ("gpu_threads = 0.3", r#"write "30%""#),
        ("latency_slo = 0.08", r#"write "0.08s""#),
        ("latency_slo = 80", r#"write "80ms" or "80s" or "80m""#),
        ("latency_slo = '80 milliseconds'", r#"write "80ms""#),
        ("latency_slo = '1,5s'", r#"write "1.5s""#),
        ("latency_slo = '00:01:30'", r#"write "0h 1m 30s""#),
        ("latency_slo = 'PT5M'", r#"write "5m""#),
        ("latency_slo = '00'", r#"as in "80ms""#),
        (r#"latency_slo = "pt7.\u000b18M""#, r#"as in "80ms""#),
        // This sum makes humantime panic.
        ("latency_slo = '18446744073709551615s 1000ms'", r#"as in "80ms""#),
        ("[[gpu]]\npci_ids = ['10de:2330']", r#"write "0x233010DE""#),
    ];
    for (line, remedy) in cases {
        let text = format!("version = 1\ndefault_class = 'a'\n[class.a]\nweight = 1\n{line}");
        let message = parsed(&text).unwrap_err().to_string();
        assert!(message.ends_with(remedy), "{line}: {message}");
    }
}

#[test]
fn gpu_entries_are_checked_offline() {
    const START: &str = "version = 1\ndefault_class = 'a'\nclass.a.weight = 1\nclass.b.weight = 1";
    let with = |entries: &str| parsed(&format!("{START}\n[[gpu]]\n{entries}"));
    let refused = [
        (
            "devices = [0, 1]\n[[gpu]]\ndevices = [1]",
            "p.toml:7: gpu: the entry at line 6 already claims GPU 1",
        ),
        ("[[gpu]]\nmodel = 'H100'", "already claims"),
        (
            "model = 'A100'\n[[gpu]]\nmodel = 'a100 40gb'",
            "already claims",
        ),
        ("reserve = 'c'", "there is no class \"c\""),
        ("mig = { sharde = [] }", "did you mean `shared`?"),
        (
            "reserve = 'a'\nmig = { b = ['1g.5gb'] }",
            "keeps this class off",
        ),
        ("mig = true", "write false, \"by-weight\""),
        ("mig = { a = ['3g'] }", "not a MIG profile"),
        ("mig = { a = ['3c.4g.20gb'] }", "use one of 1c, 2c, 4c"),
        ("mig = { a = ['7g.40gb', '7g.40gb'] }", "14 compute slices"),
        ("devices = []", "has 0 items"),
        ("devices = 0", "\"all\", or a list"),
        ("devices = ['MIG-1234']", "is not a GPU"),
    ];
    for (entries, words) in refused {
        let message = with(entries).unwrap_err().to_string();
        assert!(message.contains(words), "{entries}: {message}");
    }
    let accepted = [
        "model = 'A10'\n[[gpu]]\nmodel = 'A100'",
        "exclude = [0]\n[[gpu]]\ndevices = [0]",
    ];
    for entries in accepted {
        assert!(with(entries).is_ok(), "{entries}");
    }
    let respelt = with("devices = ['1', 0]\nmig = { b = ['MIG 3C.3G.20GB'], a = ['1g.5gb+ME'] }");
    let plain = with("devices = [0, 1]\nmig = { a = ['1g.5gb+me'], b = ['3g.20gb'] }");
    assert_eq!(respelt.unwrap(), plain.unwrap());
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
    #![proptest_config(fixed_seed())]

    #[test]
    fn damaged_text_gives_a_placed_error_or_a_policy(
        at in 0..EXAMPLE.len(),
        cut in 0..12usize,
        junk in any::<String>(),
    ) {
        let text = format!("{}{junk}{}", &EXAMPLE[..at], EXAMPLE.get(at + cut..).unwrap_or(""));
        match parsed(&text) {
            Ok(policy) => prop_assert!(policy.default_class < policy.classes.len()),
            Err(Invalid(problems)) => {
                prop_assert!(!problems.is_empty());
                for problem in problems {
                    prop_assert!((1..=text.lines().count() + 1).contains(&problem.line));
                    prop_assert!(!problem.fault.remedy.is_empty());
                }
            }
        }
    }

    #[test]
    fn rates_parse_exactly(
        kilobits in 1..800_000_000u64,
        unit in "(?i-u: ?m ?(bit|bit/s|bits))| ?[mM]b/s",
    ) {
        let text = format!("{}.{:03}{unit}", kilobits / 1000, kilobits % 1000);
        prop_assert_eq!(Rate::parse(&text), Ok(Rate::Fixed(BitRate(kilobits * 1000))));
    }

    #[test]
    fn bps_is_always_refused(text in "(?i-u)[1-9][0-9]{0,3} ?[kmg]?bps") {
        prop_assert!(Rate::parse(&text).unwrap_err().cause.contains("ambiguous"));
    }

    #[test]
    fn shares_fit_the_link_and_fill_it(
        link in 1_000_000..=800_000_000_000u64,
        classes in prop::collection::vec(any_class(), 1..8),
    ) {
        let policy = with_classes(&classes).unwrap();
        let shares = bandwidth::divide(&policy.classes, BitRate(link), "eth0").unwrap();
        for share in &shares {
            prop_assert!(0 < share.rate.0 && share.rate <= share.busy);
            prop_assert!(share.busy <= share.ceil && share.ceil.0 <= link);
        }
        let total = |figure: fn(&Share) -> u64| shares.iter().map(figure).sum::<u64>();
        let usable = link.min(total(|share| share.ceil.0));
        prop_assert!(total(|share| share.rate.0) <= link + 64);
        prop_assert!(total(|share| share.busy.0).abs_diff(usable) <= 64);
    }
}

prop_compose! {
    /// A class's weight and lines. Its ceil is above any rate, and seven such rates fit a link.
    fn any_class()(
        weight in 1..=10_000u32,
        rate in prop::option::of(1..12u32),
        ceil in 12..=100u32,
    ) -> (u32, String) {
        let mut lines = format!("ceil = '{ceil}%'\n");
        if let Some(rate) = rate {
            lines += &format!("rate = '{rate}%'");
        }
        (weight, lines)
    }
}

#[test]
fn dscps_print_as_they_parse() {
    for value in 0..64u8 {
        let printed = Dscp::parse(&value.to_string()).unwrap().to_string();
        assert_eq!(Dscp::parse(&printed.to_lowercase()).unwrap().value(), value);
    }
}
