# ansible-playbook -i INVENTORY rollout.yml -e gpuwfq_package=$PWD/gpuwfq.deb -e gpuwfq_policy=$PWD/policy.toml
- name: Roll out a gpuwfq policy, and stop at the first bad batch
  hosts: "{{ gpuwfq_hosts | default('all') }}"
  become: "{{ gpuwfq_become | default(true) }}"
  # No host is confirmed before its whole batch is checked, so a larger batch needs more forks or more time.
  serial: "{{ gpuwfq_batches | default([1, 5, 20]) }}"
  any_errors_fatal: true
  max_fail_percentage: 0
  gather_subset: ["!all"]
  pre_tasks:
    # Ansible itself goes on to the next batch after a host that it could not reach.
    - name: Stop if a host has been lost
      ansible.builtin.assert:
        that: ansible_play_hosts | length == ansible_play_hosts_all | length
        fail_msg: "lost {{ ansible_play_hosts_all | difference(ansible_play_hosts) | join(', ') }}"
        quiet: true
  roles: [gpuwfq]
