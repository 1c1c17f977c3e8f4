galaxy_info:
  author: gpuwfq developers
  description: Installs gpuwfq, and applies a policy that rolls back by itself unless the host is still well
  license: MIT OR Apache-2.0
  min_ansible_version: "2.14"
dependencies: []
