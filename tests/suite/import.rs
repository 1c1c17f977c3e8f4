//! `import mig-parted`.

use crate::rig::{Node, edit};
use serde_json::json;

const FILE: &str = "
version: v1
mig-configs:
  off:
    - devices: all
      mig-enabled: false
  layered:
    - {devices: all, mig-enabled: true, mig-devices: {}}
    - device-filter: ['0x233010DE', '0x20B210DE']
      devices: all
      mig-enabled: true
      mig-devices:
        1c.3g.40gb: 2
        1g.10gb+me: 1
        7g.80gb: 0
    - devices: [1, 2]
      device-filter: 0x233010DE
      mig-enabled: false
";

#[test]
fn the_last_entry_to_match_a_gpu_wins() {
    let node = Node::with_gpus(&["H100-80GB", "H100-80GB", "A100-80GB", "A30"]);
    let policy = node
        .run(
            "import mig-parted - --config layered",
            &FILE.replace('\n', "\r\n"),
        )
        .exits(0)
        .out;
    node.run("apply - --disruptive mig", &policy).exits(0);
    let sliced = "1g.10gb+me@3 3g.40gb@4[1, 1]";
    assert_eq!(
        [0, 1, 2, 3].map(|gpu| node.layout(gpu)),
        [sliced, "off", sliced, ""]
    );
}

#[test]
fn a_lone_config_needs_no_name() {
    let lone = FILE.split("  layered").next().unwrap();
    let imported = Node::new()
        .run("import mig-parted - --json", lone)
        .exits(0)
        .json();
    assert!(
        imported["policy"]
            .as_str()
            .unwrap()
            .ends_with("devices = \"all\"\nmig = false\n"),
        "{imported}"
    );
}

#[test]
fn bad_files_exit_2_and_say_where() {
    let node = Node::new();
    node.run("import mig-parted -", FILE)
        .exits(2)
        .says("--config: off, layered");
    node.run("import mig-parted - --config layerd", FILE)
        .exits(2)
        .says("did you mean `layered`?");
    for (from, to, words) in [
        ("v1", "v2", "version"),
        (
            "7g.80gb: 0",
            "7g.80gb: 4000000000",
            ":9: mig-configs.layered: cannot fit",
        ),
        ("1g.10gb+me", "'1g\"]'", "is not a MIG profile"),
        ("[1, 2]", "some", "write `all` or a list"),
        ("0x20B210DE", "A100", "is not a PCI id"),
        ("0x20B210DE", "0x20B210DE:0x123410DE", "has subsystem ids"),
        ("  off:", "  off: {{ .Values.off }}", "`helm template`"),
        (
            "mig-devices: {}",
            "mig-device: {}",
            ":8: mig-configs.layered: \"mig-device\" is not a key",
        ),
    ] {
        node.run(
            "import mig-parted - --config layered",
            &edit(FILE, from, to),
        )
        .exits(2)
        .says(words);
    }
}

fn indent(text: &str, spaces: usize) -> String {
    text.replace('\n', &format!("\n{}", " ".repeat(spaces)))
}

fn config_map(file: &str) -> String {
    let start = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: mig}\ndata:\n  config.yaml: |";
    format!("{start}{}\n", indent(file, 4))
}

#[test]
fn a_config_imports_wherever_kubernetes_users_keep_it() {
    let node = Node::new();
    let import = |text: &str| node.run("import mig-parted - --config layered", text);
    let expected = import(FILE).exits(0).out;

    let map = config_map(FILE);
    let (_, set) = FILE.split_once("mig-configs:").unwrap();
    let values = |data: String| format!("migManager:\n  config:\n    data:{}", indent(&data, 6));
    let chart = values(format!("\nconfig.yaml: |-{}", indent(FILE, 2)));
    let earlier = json!({ "data": { "config.yaml": edit(FILE, "[1, 2]", "[3]") } }).to_string();
    let from_kubectl = json!({
        "kind": "ConfigMap",
        "metadata": { "annotations": { "last-applied-configuration": earlier } },
        "data": { "config.yaml": FILE },
    });
    for text in [
        format!("---{FILE}---\n"),
        format!("{FILE}  off:\n    - {{devices: [0], mig-enabled: false}}\n"),
        format!("kind: Namespace\n---\n---\n{map}---\nkind: DaemonSet\n...\n"),
        format!("kind: List\nitems:\n- {0}\n- {0}", indent(&map, 2)),
        map.replace('\n', "\r\n"),
        from_kubectl.to_string(),
        values(format!(" |-{set}")),
        values(set.into()),
        format!("spec:\n  helm:\n    values: |\n      {}", indent(&chart, 6)),
        chart,
    ] {
        let ran = import(&text).exits(0);
        assert_eq!((&ran.out, ran.err.as_str()), (&expected, ""), "{text}");
    }

    let twice = edit(FILE, "  off:", "  layered:");
    let ran = import(&twice).exits(0).says("the last counts, at line 8");
    assert_eq!(ran.out, expected);
    let other = edit(FILE, "[1, 2]", "[3]");
    let ran = import(&format!("{FILE}---{other}")).exits(0);
    assert_eq!(ran.says("only the first document").out, expected);
    for (text, words) in [
        (format!("{map}---\n{}", config_map(&other)), "differs from"),
        (edit(&map, "0x20B210DE", "A100"), ":13: mig-configs.layered"),
        (edit(&map, "[1, 2]", "[1, 2]]"), ":20: not valid YAML"),
        ("migManager: {}".into(), "holds no mig-parted config"),
    ] {
        import(&text).exits(2).says(words);
    }
}

#[test]
fn the_gpus_that_exist_are_laid_out_and_none_at_all_is_a_warning() {
    let node = Node::with_gpus(&["H100-80GB", "H100-80GB"]);
    let import = |devices: &str| {
        let entry = format!("{{{devices}, mig-enabled: true, mig-devices: {{7g.80gb: 1}}}}");
        let file = format!("version: v1\nmig-configs: {{whole: [{entry}]}}");
        node.run("import mig-parted -", &file).exits(0).out
    };
    let warning = "no [[gpu]] entry with `mig` matches";
    for devices in ["devices: [9]", "devices: all, device-filter: 0x20B710DE"] {
        for command in ["plan -", "apply -", "validate - --gpu-model H100-80GB"] {
            node.run(command, &import(devices)).exits(0).says(warning);
        }
    }
    let applied = node.run("apply -", &import("devices: [0, 1, 2, 3]"));
    assert!(!applied.exits(0).err.contains(warning));
    assert_eq!([node.layout(0), node.layout(1)], ["7g.80gb@0"; 2]);
}

#[test]
fn all_devices_means_those_that_have_mig_and_an_empty_id_in_a_list_is_refused() {
    let node = Node::with_gpus(&["L4", "H100-80GB"]);
    let import = |filter: &str| {
        let entry =
            format!("{{devices: all, {filter}mig-enabled: true, mig-devices: {{7g.80gb: 1}}}}");
        node.run(
            "import mig-parted -",
            &format!("version: v1\nmig-configs: {{whole: [{entry}]}}"),
        )
    };
    node.apply(&import("").exits(0).out);
    assert_eq!([node.layout(0), node.layout(1)], ["off", "7g.80gb@0"]);
    // mig-parted takes this to match no GPU, where "" and [] match all.
    import("device-filter: [''], ").exits(2).says("PCI id");
}
