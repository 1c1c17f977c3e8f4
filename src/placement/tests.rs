use super::table::Reason;
use super::{Hints, Table, Whereabouts, pattern};
use proptest::prelude::*;

/// Clients outlive upgrades, so this sample must go on reading the same.
const SAMPLE: &str = include_str!("../../tests/formats/classes.1");

fn hints(text: &str) -> Hints {
    Hints::read(|name| {
        if name == "LD_AUDIT" {
            return Some("/gpuwfq-loader.so".into());
        }
        let mut pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(short, _)| name == format!("GPUWFQ_{short}"))?;
        Some(value.into())
    })
}

fn at(path: &str, ids: &[u64]) -> Whereabouts {
    Whereabouts {
        path: Some(path.into()),
        ids: ids.into(),
    }
}

fn hidden(ids: &[u64]) -> Whereabouts {
    Whereabouts {
        path: None,
        ids: ids.into(),
    }
}

#[test]
fn the_file_reads_as_it_was_written_and_unknown_records_are_passed_over() {
    let table = Table::parse(SAMPLE);
    assert_eq!(table.to_string(), SAMPLE);
    let later = format!("tenant a b\ncgroup x serving -\npod\n{SAMPLE}");
    assert_eq!(Table::parse(&later), table);
}

#[test]
fn a_process_gets_the_class_of_where_it_is() {
    use Reason::*;
    let table = Table::parse(SAMPLE);
    let vllm = "system.slice/vllm-7b.service/worker";
    let job = "system.slice/slurm/job 7/step_0";
    let pod = "kubepods/podaa-bb/container";
    #[rustfmt::skip]
    let cases = [
        (at("user.slice", &[]),          "",                             "training",    Default),
        (at("", &[]),                    "",                             "training",    Default),
        (at(vllm, &[]),                  "",                             "serving",     Rule),
        (at(job, &[41, 40, 1]),          "",                             "serving",     Assigned),
        // The job's cgroup was made again, so its assignment has ended.
        (at(job, &[91, 90, 1]),          "",                             "interactive", Rule),
        (at(pod, &[]),                   "",                             "interactive", Pod),
        (at("kubepods/podccdd", &[]),    "",                             "training",    Default),
        // The class at the start gives way to the place, and a claim does not.
        (at("user.slice", &[]),          "CLASS=serving",                "training",    Default),
        (at(vllm, &[]),                  "CLASS=training CLAIM=",        "serving",     Rule),
        (at(vllm, &[]),                  "CLAIM=training",               "training",    Claim),
        // A pod claims only what its namespace may, and cannot pass for another.
        (at(pod, &[]),                   "CLAIM=serving",                "interactive", Pod),
        (at(pod, &[]),                   "CLAIM=training",               "training",    Claim),
        (hidden(&[60]),                  "POD_UID=ee-ff CLAIM=serving",  "interactive", CgroupId),
        (hidden(&[99]),                  "POD_UID=aa-bb CLAIM=serving",  "interactive", PodInVariable),
        // The deepest id that is published decides.
        (hidden(&[99, 50, 60]),          "CLASS=training",               "serving",     CgroupId),
        (hidden(&[99]),                  "",                             "training",    Hidden),
        (hidden(&[99]),                  "CLASS=serving",                "serving",     Variable),
        (at("kubepods/podnew", &[]),     "POD_UID=new CLASS=serving",    "serving",     Variable),
    ];
    for (place, variables, class, reason) in cases {
        let hints = hints(variables);
        let verdict = table.class_of(&place, &hints).unwrap();
        assert_eq!(
            (verdict.class, verdict.reason),
            (class, reason),
            "{place:?} {variables}"
        );
    }
}

#[test]
fn a_pod_goes_by_its_cgroup_if_the_policy_gives_pods_no_classes() {
    let table = Table::parse(&SAMPLE.replace("classes pods\n", ""));
    let hints = hints("POD_UID=new CLASS=training");
    assert_eq!(
        table.class_of(&hidden(&[50]), &hints).unwrap().class,
        "serving"
    );
}

#[test]
fn with_no_table_only_the_hints_count() {
    let table = Table::default();
    for (variables, class) in [
        ("", None),
        ("CLASS=a", Some("a")),
        ("CLASS=a CLAIM=b", Some("b")),
    ] {
        let hints = hints(variables);
        let verdict = table.class_of(&at("user.slice", &[]), &hints);
        assert_eq!(verdict.map(|verdict| verdict.class), class, "{variables}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_pattern_covers_the_cgroups_that_the_glob_crate_says(
        names in prop::collection::vec(
            r"\*\*|(a|b|-|\*|\?|\[!?(a|a-b|\]|b-|-a|\]a)\]){1,3}", 1..4),
        path in "[ab\\]-]{1,2}(/[ab]{1,2}){0,3}",
    ) {
        let text = names.join("/");
        if let Ok(theirs) = glob::Pattern::new(&text) {
            let options = glob::MatchOptions {
                require_literal_separator: true,
                ..glob::MatchOptions::new()
            };
            prop_assert_eq!(pattern::matches(&text, &path), theirs.matches_with(&path, options));
        }
    }
}
