//! The two kinds of trace: a CSV of arrivals, and a PyTorch profile.

#[path = "../../../src/experiment/arrival_file/mod.rs"]
mod arrival_file;
#[path = "../../../src/experiment/profile/mod.rs"]
mod profile;
#[path = "../../../src/experiment/trace.rs"]
mod trace;

pub fn traces(bytes: &[u8]) {
    if matches!(bytes.first(), Some(b'{' | b'[' | 0x1f)) {
        profile(bytes);
    } else {
        arrivals(bytes);
    }
}

fn arrivals(bytes: &[u8]) {
    let defaults = arrival_file::Defaults {
        classes: &["inference", "training"],
        class: Some(0),
        cost: 1_000,
    };
    let rows = match arrival_file::read(bytes, defaults) {
        Ok(arrivals) => arrivals.rows,
        Err(refusal) => return assert!(!refusal.fault.cause.contains(char::is_control)),
    };
    for row in &rows {
        assert!((0.0..=3600.0).contains(&(row.seconds - rows[0].seconds)));
        assert!(row.class < 2 && (1_000..=60_000_000_000).contains(&row.cost));
    }
}

/// Checks what `trace.rs` promises to the replay.
fn profile(bytes: &[u8]) {
    let Ok(profile) = profile::parse(bytes, profile::LIMITS) else {
        return;
    };
    assert!(!profile.steps.is_empty());
    for step in &profile.steps {
        let is_wait = |call: &trace::Call| {
            matches!(
                call.action,
                trace::Action::SyncStream | trace::Action::SyncDevice
            )
        };
        assert!(!step.calls.iter().all(is_wait));
        for (index, call) in step.calls.iter().enumerate() {
            assert!(usize::from(call.stream) < trace::MOST_STREAMS);
            if let Some(after) = call.after {
                assert!((after as usize) < index);
                assert_ne!(step.calls[after as usize].stream, call.stream);
            }
        }
    }
}
