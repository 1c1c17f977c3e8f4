//! `import mig-parted`.

use crate::rig::{Node, edit};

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
        (
            "mig-devices: {}",
            "mig-device: {}",
            ":8: not a mig-parted file",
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
