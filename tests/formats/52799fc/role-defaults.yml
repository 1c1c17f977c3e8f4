gpuwfq_policy: ""
gpuwfq_policy_path: /etc/gpuwfq/policy.toml
gpuwfq_package: ""
gpuwfq_binary: ""
gpuwfq_path: "{{ '/usr/local/bin/gpuwfq' if gpuwfq_binary else '/usr/bin/gpuwfq' if gpuwfq_package else 'gpuwfq' }}"
gpuwfq_confirm_within: 60s
gpuwfq_check: ""
gpuwfq_disruptive: []
gpuwfq_systemd: "{{ ansible_facts.service_mgr | default('') == 'systemd' }}"
gpuwfq_agent: true
gpuwfq_agent_flags: ""
gpuwfq_tune: false
gpuwfq_environment: {}
