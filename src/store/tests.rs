use super::files::{self, Damaged, Folder, Format, WORLD_READABLE};
use super::{Journal, State};
use serde_json::{Value, json};

fn format(version: u32) -> Format {
    Format {
        name: "sample.json",
        version,
        folder: Folder::Run,
        mode: WORLD_READABLE,
    }
}

#[test]
fn a_file_is_read_under_its_own_version_and_refused_under_another() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("sample.json");
    files::write(&path, &format(2), &json!({ "answer": 42 })).unwrap();

    let read = files::read::<Value>(&path, &format(2)).unwrap();
    assert_eq!(read, Some(json!({ "version": 2, "answer": 42 })));

    let refusal = files::read::<Value>(&path, &format(1)).unwrap_err();
    assert!(!refusal.is::<Damaged>());
    assert!(
        refusal
            .to_string()
            .contains("has format 2 and this gpuwfq reads 1")
    );
}

#[test]
fn a_missing_file_is_empty_and_a_truncated_one_is_damaged() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("sample.json");
    assert_eq!(files::read::<Value>(&path, &format(1)).unwrap(), None);

    std::fs::write(&path, r#"{ "version": 1, "answ"#).unwrap();
    let error = files::read::<Value>(&path, &format(1)).unwrap_err();
    assert!(error.is::<Damaged>());
}

#[test]
fn renamed_fields_keep_their_stored_keys() {
    let untimed = json!({
        "weight": 30, "base": 10, "by": "tune", "at": 1, "until": null, "earlier": null,
    });
    let timed = json!({
        "weight": 50, "base": 10, "by": "user root", "at": 2, "until": 3, "earlier": untimed,
    });
    let stored = json!({
        "generation": 4,
        "current": null,
        "history": [],
        "overrides": { "training": timed },
        "lapse": { "at": 5, "left": ["a GPU"] },
    });
    let state: State = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(state), stored);

    let stored = json!({ "pid": 1, "generation": 2, "steps": [], "mends": true });
    let journal: Journal = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(journal), stored);
}
