use super::*;

const DEFAULTS: Defaults = Defaults {
    classes: &["inference", "training"],
    class: Some(0),
    cost: 4_000_000,
};

fn rows(text: &str) -> Vec<(f64, usize, Nanos)> {
    let arrivals = read(text.as_bytes(), DEFAULTS).unwrap_or_else(|why| panic!("{text}: {why:?}"));
    let rows = arrivals.rows.iter();
    rows.map(|row| (row.seconds, row.class, row.cost)).collect()
}

fn refusal(text: impl Read) -> String {
    let Refusal { line, fault } = read(text, DEFAULTS).unwrap_err();
    format!("{line}: {}; {}", fault.cause, fault.remedy)
}

#[test]
fn every_spelling_of_a_file_gives_the_same_rows() {
    let clean = "time,class,cost_ms\n0.5,inference,1200\n2,training,2.5\n";
    let expected = [(0.5, 0, 1_200_000_000), (2.0, 1, 2_500_000)];
    let headers = [
        "time,class,cost_ms",
        "Time,Class,Cost Ms",
        "time (s), class, cost (ms)",
        "arrivalTime,className,costMs",
        "TIMESTAMP,CLASS,COSTMS",
        "Time [sec],class,\"GPU time\nin milliseconds\"",
        "Arrivals; by time\n\nExported,2026,time\ntime,class,duration-ms",
    ];
    for header in headers {
        let text = clean.replace("time,class,cost_ms", header);
        assert_eq!(rows(&text), expected, "{header}");
    }
    for text in [
        "time_ms,class,cost (\u{b5}s)\n500,inference,1200000\n2000,Training,2500",
        "time,class,cost_s\n0.5,,1.2\ntime,class,cost_s\n2,training,0.0025,",
        "time,class,cost_ms\n0.5,inference,\"1,200\"\n2,training,2.5",
        "0.5, \"inference\",\"1,200.0\"\r2,training,2.5",
        "sep=;\ntime;class;cost_ms\n0,5;inference;1.200\n2;training;2,500",
        "\n0,5\tinference\t1\u{202f}200\n2\ttraining\t2,5",
        "0.5|inference|1'200\n2|training|2.500",
    ] {
        assert_eq!(rows(text), expected, "{text}");
    }
    let utf16 = format!("\u{feff}{clean}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(&utf16[..], DEFAULTS).unwrap().rows.len(), 2);
    assert_eq!(rows("1.200\n2.400")[0].0, 1.2);
}

#[test]
fn what_could_be_misread_is_refused_with_its_line_and_value() {
    #[rustfmt::skip]
    let cases = [
        ("0,,4\n1,,\"1,200\"", "2: the cost \"1,200\" could be 1200 or 1.2"),
        ("0;;950\n1;;1.200", "2: the cost \"1.200\" could be 1.2 or 1200"),
        ("0;;0.5\n1;;0,5\n2;;1,200", "3: the cost \"1,200\" could be"),
        ("time,class,cost_ms\r\n\r\n0.5,,1,200", "3: the field \"200\" is under no column"),
        ("0.5,,1,200", "1: the field \"200\" is under no column"),
        ("time,cost\n0,4", "1: the column \"cost\" names no unit"),
        ("time,cots_ms\n0,4", "1: the column \"cots_ms\" may be the cost"),
        ("time,cost (ticks)\n0,4", "1: the column \"cost (ticks)\" may be the cost"),
        ("time,cost_ms,Cost us\n0,4,4", "1: the columns \"cost_ms\" and \"Cost us\" both"),
        ("time,tenant\n0,training", "2: the column \"tenant\" names a class"),
        ("time,\n0,training", "2: the column \"\" names a class"),
        ("time,class\ns,\n0,training", "2: the time \"s\" is not a number"),
        ("0\n12:00:01", "2: the time \"12:00:01\" is not a number"),
        ("0,,4 ms", "1: the cost \"4 ms\" is not a number"),
        ("0,,0", "1: the cost \"0\" is out of range"),
        ("0,trainig", "1: the policy has no such class as \"trainig\"; did you mean `training`?"),
        ("1700000000000\n1700000009000", "2: with the time \"1700000009000\" it spans over"),
    ];
    for (text, words) in cases {
        let message = refusal(text.as_bytes());
        assert!(message.starts_with(words), "{text}: {message}");
    }
    let latin1 = refusal(&b"time,cost (\xb5s)\n0,4"[..]);
    assert!(latin1.contains("may be the cost"), "{latin1}");
}

#[test]
fn a_column_that_is_left_out_gets_a_note() {
    let arrivals = read(&b",time,host,id\n0,0,a,1"[..], DEFAULTS).unwrap();
    assert_eq!(arrivals.notes, ["columns left out: \"host\", \"id\""]);
}

#[test]
fn each_limit_is_named() {
    assert!(refusal(io::repeat(0)).contains("limit of 128 MiB"));
    assert!(refusal(io::repeat(b',').take(MIB)).contains("limit of 64 KiB"));
    assert!(refusal(io::repeat(b'\n').take(6_000_000)).contains("limit of 5000000 rows"));
}
