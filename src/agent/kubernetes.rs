//! Watches this node's pods. While the API server is away, the last known ones keep their classes.

use super::{Part, Shared, lock};
use crate::policy::pods::{ANNOTATION, Pod};
use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use kube::api::{ApiResource, Object};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config};
use serde::Deserialize;
use std::sync::Arc;
use std::time::Duration;

const CONFIG_HASH: &str = "kubernetes.io/config.hash";
const BANDWIDTH: &str = "kubernetes.io/egress-bandwidth";
/// Each watch is renewed after this, which also bounds how long a silent server goes unnoticed.
const WATCH_SECONDS: u32 = 60;
const RETRIES: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(20);

/// Only the fields that we use, so that the rest costs no memory and cannot fail to parse.
type Listed = Object<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<Address>,
}

#[derive(Clone, Debug, Deserialize)]
struct Address {
    ip: String,
}

/// Root's own `~/.kube/config` may be for some other cluster, so it counts only once a node is named.
pub fn is_configured(node_named: bool) -> bool {
    let set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let in_home = || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    set("KUBECONFIG") || set("KUBERNETES_SERVICE_HOST") || node_named && in_home()
}

/// A pod that has finished keeps its address in the API, though another may have it by now.
fn running(listed: Listed) -> Option<Pod> {
    let meta = listed.metadata;
    let status = listed.status.unwrap_or_default();
    let annotation = |key| {
        meta.annotations
            .as_ref()?
            .get(key)
            .map(|text| text.trim().chars().take(128).collect())
    };
    let addresses = status
        .addresses
        .iter()
        .filter(|_| !listed.spec.host_network);
    (!matches!(status.phase.as_str(), "Succeeded" | "Failed")).then_some(Pod {
        config_hash: annotation(CONFIG_HASH),
        annotation: annotation(ANNOTATION),
        awaits_qdisc: status.addresses.is_empty()
            && !listed.spec.host_network
            && annotation(BANDWIDTH).is_some(),
        uid: meta.uid?,
        namespace: meta.namespace?,
        name: meta.name?,
        labels: meta.labels.unwrap_or_default(),
        addresses: addresses.filter_map(|it| it.ip.parse().ok()).collect(),
        had_cgroup: false,
    })
}

pub fn watch(shared: Arc<Shared>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let mut pause = RETRIES.start;
            loop {
                let began = std::time::Instant::now();
                let why = follow(&shared)
                    .await
                    .err()
                    .map(|error| error.root_cause().to_string())
                    .unwrap_or_default();
                lock(&shared.roster).lose_touch();
                let kept = "the pods that are known keep their classes";
                shared.complain(
                    Part::Kubernetes,
                    [format!("cannot watch the pods ({why:.300}); {kept}")],
                );
                shared.bell.ring();
                pause = if began.elapsed() > RETRIES.end {
                    RETRIES.start
                } else {
                    (pause * 2).min(RETRIES.end)
                };
                // So that a thousand nodes do not all come back at once.
                tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            }
        })
}

/// Starts from the configuration each time, since certificates rotate, and from a list, which shows that we are back.
async fn follow(shared: &Shared) -> Result<()> {
    let mut config = match std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty()) {
        Some(_) => Config::from_kubeconfig(&Default::default()).await?,
        None => Config::infer().await?,
    };
    config.connect_timeout = Some(Duration::from_secs(10));
    config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 4));
    let pods = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
    let api: Api<Listed> = Api::all_with(Client::try_from(config).context("make a client")?, &pods);
    let here = format!("spec.nodeName={}", shared.node_name().to_lowercase());
    let settings = watcher::Config::default()
        .fields(&here)
        .timeout(WATCH_SECONDS)
        .page_size(50);

    let mut events = std::pin::pin!(watcher::watcher(api, settings));
    let mut listed = Vec::new();
    while let Some(event) = events.try_next().await? {
        let changed = match event {
            Event::Init => {
                listed.clear();
                false
            }
            Event::InitApply(pod) => {
                let age = (
                    pod.metadata.deletion_timestamp.is_none(),
                    pod.metadata.creation_timestamp.clone(),
                );
                listed.extend(running(pod).map(|pod| (age, pod)));
                false
            }
            Event::InitDone => {
                listed.sort_by(|a, b| a.0.cmp(&b.0));
                shared.complain(Part::Kubernetes, []);
                lock(&shared.roster).replace(listed.drain(..).map(|(_, pod)| pod).collect());
                true
            }
            Event::Apply(pod) => {
                let uid = pod.metadata.uid.clone().unwrap_or_default();
                let mut roster = lock(&shared.roster);
                if let Some(pod) = running(pod) {
                    roster.put(pod)
                } else {
                    roster.remove(&uid)
                }
            }
            Event::Delete(pod) => {
                lock(&shared.roster).remove(&pod.metadata.uid.unwrap_or_default())
            }
        };
        if changed {
            shared.bell.ring();
        }
    }
    Ok(())
}
