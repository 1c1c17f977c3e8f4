# A connection that is already open may outlive a change that lets no new one in.
- name: Drop the connection
  ansible.builtin.meta: reset_connection

- name: Check the host over a new one
  ansible.builtin.shell: "{{ gpuwfq_check or 'true' }}"
  register: gpuwfq_checked
  changed_when: false
  failed_when: false

# restore, unlike rollback, cannot go back one too far if the timer has got there first.
- name: Roll back
  ansible.builtin.command:
    argv: ["{{ gpuwfq_path }}", "{{ 'restore' if gpuwfq_timed else 'rollback' }}"]
  changed_when: true
  when: gpuwfq_checked.rc != 0 and 'policy' in (gpuwfq_apply.stdout | from_json).changes | map(attribute='target')

# Before confirming, so that the rest of a bad batch rolls back too.
- name: Stop if the check failed
  ansible.builtin.fail:
    msg: "gpuwfq_check failed, so the host is back on its earlier policy: {{ gpuwfq_checked.stdout }} {{ gpuwfq_checked.stderr }}"
  when: gpuwfq_checked.rc != 0

- name: Confirm
  ansible.builtin.command:
    argv: ["{{ gpuwfq_path }}", confirm]
  changed_when: false
  when: gpuwfq_timed
