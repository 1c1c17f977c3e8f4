# The policy, on the controller. It is a template, so it may use host variables. Required.
gpuwfq_policy: ""
# A copy of the confirmed policy is kept here, for people and for --diff.
gpuwfq_policy_path: /etc/gpuwfq/policy.toml

# What to install, from the controller: the .deb, or a bare binary. With neither, the host must have gpuwfq.
gpuwfq_package: ""
gpuwfq_binary: ""
gpuwfq_path: "{{ '/usr/local/bin/gpuwfq' if gpuwfq_binary else '/usr/bin/gpuwfq' if gpuwfq_package else 'gpuwfq' }}"

# The host rolls back by itself after this long, unless it can still be reached and passes the check. false turns that off.
gpuwfq_confirm_within: 60s
# A shell command, run on the host after a change, such as a request to its serving endpoint.
gpuwfq_check: ""
# As --disruptive: qdisc, mig or both. It needs gpuwfq_confirm_within: false if it comes to that.
gpuwfq_disruptive: []

# Whether containers, services and logins are governed with no `gpuwfq run`. false takes the files away.
gpuwfq_export_cdi: false
gpuwfq_export_systemd: false
gpuwfq_export_login: false
# The PAM files that every kind of session includes. These are Debian's and Ubuntu's.
gpuwfq_pam_files: [/etc/pam.d/common-session, /etc/pam.d/common-session-noninteractive]

# Whether to manage the units below.
gpuwfq_systemd: "{{ ansible_facts.service_mgr | default('') == 'systemd' }}"
gpuwfq_agent: true
gpuwfq_agent_flags: ""
gpuwfq_tune: false
# For every gpuwfq command and unit, such as KUBECONFIG or GPUWFQ_STATE_DIR.
gpuwfq_environment: {}
