//! `match.pods` and `[kubernetes]`, and which class they give a pod.

use super::Policy;
use super::parse::class_index;
use super::problem::{Fault, fault, quoted};
use super::reader::Value;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const RULE_KEYS: &[&str] = &["namespace", "labels"];
pub const KUBERNETES_KEYS: &[&str] = &["annotations"];
pub const ANNOTATION: &str = "gpuwfq/class";
const ANY: &str = "*";

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    namespace: String,
    labels: BTreeMap<String, String>,
}

/// By namespace, the classes that its pods may name.
pub type Claims = BTreeMap<String, Vec<usize>>;

/// What we keep of a pod that runs on this node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub uid: String,
    /// A static pod's cgroup is named by this, since its UID belongs to the API server's copy.
    pub config_hash: Option<String>,
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotation: Option<String>,
    /// None with `hostNetwork`, where they are the node's.
    pub addresses: Vec<IpAddr>,
    /// It has no address yet, and the CNI's bandwidth plugin is about to put an `ingress` qdisc on its veth.
    pub awaits_qdisc: bool,
    /// With no cgroup after this, the pod has ended, whatever the API server last said.
    pub had_cgroup: bool,
}

/// What gave a pod its class.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Annotation,
    Rule,
    Cgroup,
    Default,
}

impl Rule {
    fn matches(&self, pod: &Pod) -> bool {
        let fits = |wanted: &str, found: &str| wanted == ANY || wanted == found;
        fits(&self.namespace, &pod.namespace)
            && self
                .labels
                .iter()
                .all(|(key, wanted)| pod.labels.get(key).is_some_and(|found| fits(wanted, found)))
    }
}

impl Policy {
    pub fn classes_pods(&self) -> bool {
        !self.claims.is_empty()
            || self
                .classes
                .iter()
                .any(|class| !class.rules.pods.is_empty())
    }

    pub fn claimable_in(&self, namespace: &str) -> impl Iterator<Item = usize> {
        [namespace, ANY]
            .into_iter()
            .filter_map(|key| self.claims.get(key))
            .flatten()
            .copied()
    }

    /// The class that its annotation or a rule gives a pod, and why an annotation was passed over.
    pub fn class_of_pod(&self, pod: &Pod) -> (Option<(usize, Reason)>, Option<String>) {
        let by_rule = || {
            self.classes
                .iter()
                .position(|class| class.rules.pods.iter().any(|rule| rule.matches(pod)))
        };
        let Some(name) = &pod.annotation else {
            return (by_rule().zip(Some(Reason::Rule)), None);
        };
        let why = match self.classes.iter().position(|class| class.name == *name) {
            Some(class) if self.claimable_in(&pod.namespace).any(|it| it == class) => {
                return (Some((class, Reason::Annotation)), None);
            }
            Some(class) if by_rule() == Some(class) => return (Some((class, Reason::Rule)), None),
            Some(_) => "`kubernetes.annotations` does not allow its namespace",
            None => "the policy lacks",
        };
        let warning = format!(
            "pod {}/{}: {ANNOTATION} names {}, which {why}",
            pod.namespace,
            pod.name,
            quoted(name)
        );
        (by_rule().zip(Some(Reason::Rule)), Some(warning))
    }
}

fn spelled(text: &str, longest: usize, allowed: impl Fn(char) -> bool) -> bool {
    text == ANY || text.len() <= longest && text.chars().all(allowed)
}

fn namespace(text: &str) -> Result<String, Fault> {
    if !text.is_empty()
        && spelled(text, 63, |c| {
            c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-'
        })
    {
        return Ok(text.into());
    }
    Err(fault(
        format!("{} cannot name a namespace", quoted(text)),
        "write its whole name, or \"*\" for any",
    ))
}

fn label((key, value): &(&str, Value<'_>)) -> Option<(String, String)> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if key.is_empty() || *key == ANY || !spelled(key, 317, |c| plain(c) || c == '/') {
        return value.refuse(
            "cannot name a label",
            "write it as `kubectl get pods --show-labels` does",
        );
    }
    if value.is_table() {
        return value.refuse("is a table", "put a label that has dots in double quotes");
    }
    let text = value.string()?;
    if !spelled(text, 63, plain) {
        return value.refuse(
            format!("no label can be {}", quoted(text)),
            "write its whole value, or \"*\" for any",
        );
    }
    Some((key.to_string(), text.into()))
}

pub(super) fn rules(value: &Value<'_>) -> Vec<Rule> {
    let rule = |value: &Value<'_>| {
        let table = value.table(RULE_KEYS)?;
        let labels = table
            .get("labels")
            .and_then(Value::entries)
            .unwrap_or_default();
        Some(Rule {
            labels: labels.iter().filter_map(label).collect(),
            namespace: table
                .get("namespace")
                .map_or(Some(ANY.into()), |value| value.parse(namespace))?,
        })
    };
    value
        .items("a list such as [{ namespace = \"serving\" }]")
        .iter()
        .filter_map(rule)
        .collect()
}

pub(super) fn claims(value: &Value<'_>, classes: &[&str]) -> Option<Claims> {
    let claim = |(name, value): &(&str, Value<'_>)| {
        Some((
            value.check(namespace(name))?,
            value.list(|class| class_index(class, classes)),
        ))
    };
    Some(
        value
            .table(KUBERNETES_KEYS)?
            .get("annotations")?
            .entries()?
            .iter()
            .filter_map(claim)
            .collect(),
    )
}
