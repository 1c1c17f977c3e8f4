# ansible-playbook -i INVENTORY rollout.yml -e gpuwfq_package=$PWD/gpuwfq.deb -e gpuwfq_policy=$PWD/policy.toml
- name: Roll out a gpuwfq policy, and stop at the first bad batch
  hosts: "{{ gpuwfq_hosts | default('all') }}"
  become: "{{ gpuwfq_become | default(true) }}"
  serial: "{{ gpuwfq_batches | default([1, '10%', '25%']) }}"
  # The first counts hosts that cannot be reached, and the second those that fail inside a block.
  any_errors_fatal: true
  max_fail_percentage: 0
  gather_subset: ["!all"]
  roles: [gpuwfq]
