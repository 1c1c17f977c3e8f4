//! The messages of `nri.pkg.api.v1alpha1`, with only the fields that the plugin uses.
//!
//! The tags are NRI's. A field that is left out is skipped, so it cannot fail to decode.

use prost::Message;
use prost::bytes::Bytes;
use std::collections::BTreeMap;

pub const RUNTIME_SERVICE: &str = "nri.pkg.api.v1alpha1.Runtime";

/// An event's number. Its bit in a subscription is one lower.
pub mod event {
    pub const STOP_POD_SANDBOX: i32 = 2;
    pub const REMOVE_POD_SANDBOX: i32 = 3;
    pub const CREATE_CONTAINER: i32 = 4;
    pub const POST_START_CONTAINER: i32 = 7;
    pub const STOP_CONTAINER: i32 = 10;
    pub const REMOVE_CONTAINER: i32 = 11;
}

pub const CONTAINER_STOPPED: i32 = 4;

#[derive(Message)]
pub struct RegisterPluginRequest {
    #[prost(string, tag = "1")]
    pub plugin_name: String,
    #[prost(string, tag = "2")]
    pub plugin_idx: String,
}

#[derive(Message)]
pub struct ConfigureRequest {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

#[derive(Message)]
pub struct ConfigureResponse {
    #[prost(int32, tag = "2")]
    pub events: i32,
}

/// The items stay encoded, so that they are in memory one at a time, and a bad one costs no other.
#[derive(Message)]
pub struct SynchronizeRequest {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub pods: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub containers: Vec<Bytes>,
    /// The lists go on in another request.
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub struct SynchronizeResponse {
    /// The runtime drops a plugin that does not repeat the request's.
    #[prost(bool, tag = "2")]
    pub more: bool,
}

/// `CreateContainerRequest`, and the requests of the other methods that concern a pod or a container.
#[derive(Message)]
pub struct ContainerRequest {
    #[prost(message, required, tag = "1")]
    pub pod: PodSandbox,
    #[prost(message, required, tag = "2")]
    pub container: Container,
}

#[derive(Message)]
pub struct CreateContainerResponse {
    #[prost(message, required, tag = "1")]
    pub adjust: ContainerAdjustment,
}

#[derive(Message)]
pub struct StateChangeEvent {
    #[prost(int32, tag = "1")]
    pub event: i32,
    #[prost(message, required, tag = "2")]
    pub pod: PodSandbox,
    #[prost(message, required, tag = "3")]
    pub container: Container,
}

#[derive(Message)]
pub struct PodSandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub uid: String,
    #[prost(string, tag = "4")]
    pub namespace: String,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, required, tag = "8")]
    pub linux: LinuxPodSandbox,
}

#[derive(Message)]
pub struct LinuxPodSandbox {
    #[prost(string, tag = "3")]
    pub cgroup_parent: String,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub pod_sandbox_id: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(int32, tag = "4")]
    pub state: i32,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: BTreeMap<String, String>,
    #[prost(string, repeated, tag = "7")]
    pub args: Vec<String>,
    /// Each is `NAME=VALUE`.
    #[prost(string, repeated, tag = "8")]
    pub env: Vec<String>,
    #[prost(message, repeated, tag = "9")]
    pub mounts: Vec<Mount>,
    #[prost(message, required, tag = "11")]
    pub linux: LinuxContainer,
    #[prost(message, repeated, tag = "20")]
    pub cdi_devices: Vec<CdiDevice>,
}

impl Container {
    /// Of two with one name, runc keeps the later.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let mut entries = self.env.iter().rev();
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

#[derive(PartialEq, Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub source: String,
    #[prost(string, repeated, tag = "4")]
    pub options: Vec<String>,
}

#[derive(Message)]
pub struct LinuxContainer {
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<LinuxDevice>,
}

#[derive(Message)]
pub struct LinuxDevice {
    #[prost(string, tag = "1")]
    pub path: String,
}

#[derive(Message)]
pub struct CdiDevice {
    /// As in `nvidia.com/gpu=0`.
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub struct ContainerAdjustment {
    #[prost(message, repeated, tag = "3")]
    pub mounts: Vec<Mount>,
    #[prost(message, repeated, tag = "4")]
    pub env: Vec<KeyValue>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}
