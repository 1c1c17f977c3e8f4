# --check installs nothing, so it plans with a copy that it takes away again.
- name: Validate the policy against this host
  check_mode: false
  diff: false
  vars:
    gpuwfq_borrows: "{{ gpuwfq_dry_run and gpuwfq_new | bool }}"
  block:
    - name: Make a temporary folder
      ansible.builtin.tempfile: { state: directory, path: /var/tmp }
      register: gpuwfq_temporary
      changed_when: false
      when: gpuwfq_borrows

    - name: Put gpuwfq in it
      ansible.builtin.copy:
        src: "{{ gpuwfq_binary or gpuwfq_package }}"
        dest: "{{ gpuwfq_temporary.path }}/gpuwfq{{ '.deb' if gpuwfq_package else '' }}"
        mode: "0755"
      changed_when: false
      when: gpuwfq_borrows

    - name: Unpack it
      ansible.builtin.shell:
        cmd: dpkg-deb --fsys-tarfile gpuwfq.deb | tar -x --strip-components 3 ./usr/bin/gpuwfq
        chdir: "{{ gpuwfq_temporary.path }}"
      changed_when: false
      when: gpuwfq_borrows and gpuwfq_package | length > 0

    - name: Plan the change
      ansible.builtin.command:
        argv: "{{ [gpuwfq_temporary.path ~ '/gpuwfq' if gpuwfq_borrows else gpuwfq_path, 'plan', '--exit-code'] + gpuwfq_flags }}"
        stdin: "{{ gpuwfq_text }}"
        stdin_add_newline: false
      register: gpuwfq_plan
      changed_when: gpuwfq_dry_run and gpuwfq_plan.rc == 3
      failed_when: false
  always:
    - name: Remove the temporary folder
      ansible.builtin.file: { path: "{{ gpuwfq_temporary.path }}", state: absent }
      changed_when: false
      when: gpuwfq_temporary.path is defined

# Out here, because a failure in a block that has `always` does not stop the rest of the batch.
- name: Stop if this host refuses the policy
  ansible.builtin.fail:
    msg: "{{ gpuwfq_plan.stderr | default('') or gpuwfq_plan.msg }}"
  when: gpuwfq_plan.rc not in [0, 3]

- name: Show the changes to the node
  ansible.builtin.debug:
    msg: "{% for it in gpuwfq_planned.changes %}{{ it.target }}: {{ it.action }} {{ it.detail }}\n{% endfor %}"
  vars:
    gpuwfq_planned: "{{ gpuwfq_plan.stdout | from_json }}"
  when: gpuwfq_plan.rc == 3 and (ansible_diff_mode or ansible_verbosity > 0)

- name: Show the warnings
  ansible.builtin.debug:
    msg: "{{ (gpuwfq_plan.stdout | from_json).warnings }}"
  when: (gpuwfq_plan.stdout | from_json).warnings | length > 0
