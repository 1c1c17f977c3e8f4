- name: Apply the policy
  ansible.builtin.command:
    argv: "{{ [gpuwfq_path, 'apply'] + gpuwfq_flags }}"
    stdin: "{{ gpuwfq_text }}"
    stdin_add_newline: false
  register: gpuwfq_apply
  changed_when: gpuwfq_apply.rc == 0 and (gpuwfq_apply.stdout | from_json).changed
  # Also with nothing planned, if an apply is pending: that is for its author to confirm, and this then fails.
  when: not ansible_check_mode and (gpuwfq_plan.rc == 3 or (gpuwfq_plan.stdout | from_json).pending is not none)

- name: Confirm the change if the host is still well
  ansible.builtin.include_tasks: confirm.yml
  when: gpuwfq_apply is changed

- name: Make the policy's folder
  ansible.builtin.file:
    path: "{{ gpuwfq_policy_path | dirname }}"
    state: directory

- name: Keep a copy of the policy
  ansible.builtin.template:
    src: "{{ gpuwfq_policy }}"
    dest: "{{ gpuwfq_policy_path }}"
    mode: "0644"
