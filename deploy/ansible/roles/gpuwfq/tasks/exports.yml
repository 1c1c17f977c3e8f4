- name: Govern containers, services and logins
  vars:
    gpuwfq_formats: >-
      {{ (['cdi'] if gpuwfq_export_cdi | bool else [])
         + (['systemd'] if gpuwfq_export_systemd | bool else [])
         + (['login', 'login --pam'] if gpuwfq_export_login | bool else []) }}
    gpuwfq_unwanted: >-
      {{ ([] if gpuwfq_export_cdi | bool else ['/etc/cdi/gpuwfq.json', '/etc/tmpfiles.d/gpuwfq-cdi.conf'])
         + ([] if gpuwfq_export_systemd | bool else ['/etc/systemd/system/service.d/gpuwfq.conf'])
         + ([] if gpuwfq_export_login | bool else ['/etc/profile.d/gpuwfq.sh'] + gpuwfq_pam_files) }}
    gpuwfq_printed: "{{ gpuwfq_exported.results | default([]) | selectattr('stdout', 'defined') | list }}"
    gpuwfq_files: "{{ gpuwfq_printed | rejectattr('item', '==', 'login --pam') | map(attribute='stdout') | map('from_json') | list }}"
    gpuwfq_pam: "{{ gpuwfq_printed | selectattr('item', '==', 'login --pam') | map(attribute='stdout') | map('from_json') | list }}"
    gpuwfq_pam_rule: '^-session optional pam_env\.so .*/gpuwfq-shim-current/'
  block:
    # This installs the loader, so --check skips it, and then shows only what would be taken away.
    - name: Export what is on
      ansible.builtin.command:
        argv: "{{ [gpuwfq_path, 'export'] + item.split() + ['-', '--json'] }}"
        stdin: "{{ gpuwfq_text }}"
        stdin_add_newline: false
      loop: "{{ gpuwfq_formats }}"
      register: gpuwfq_exported
      changed_when: gpuwfq_exported.rc == 0 and (gpuwfq_exported.stdout | from_json).changed
      failed_when: gpuwfq_exported.rc != 0 or not (gpuwfq_exported.stdout | from_json).loader_installed
      when: not ansible_check_mode

    - name: Make the folders
      ansible.builtin.file: { path: "{{ item }}", state: directory, mode: "0755" }
      loop: "{{ gpuwfq_files | map(attribute='path') | map('dirname') | list + (['/etc/tmpfiles.d'] if gpuwfq_export_cdi | bool else []) }}"

    - name: Have each boot make what containers mount
      ansible.builtin.copy:
        content: >-
          {{ lookup('ansible.builtin.file', 'tmpfiles.conf', rstrip=false)
             | replace('/run/gpuwfq', gpuwfq_environment.GPUWFQ_RUN_DIR | default('/run/gpuwfq', true) | replace('%', '%%')) }}
        dest: /etc/tmpfiles.d/gpuwfq-cdi.conf
        mode: "0644"
      when: gpuwfq_export_cdi | bool

    - name: Write the files
      ansible.builtin.copy:
        # Without the filter, Ansible would parse the CDI spec and write it anew on one line.
        content: "{{ item.text | string }}"
        dest: "{{ item.path }}"
        mode: "0644"
      loop: "{{ gpuwfq_files }}"
      loop_control:
        label: "{{ item.path }}"
      register: gpuwfq_written

    - name: Add the PAM rule
      ansible.builtin.lineinfile:
        path: "{{ item }}"
        regexp: "{{ gpuwfq_pam_rule }}"
        line: "{{ gpuwfq_pam[0].text.splitlines() | last }}"
      loop: "{{ gpuwfq_pam_files }}"
      when: gpuwfq_pam | length > 0

    # The loader stays, since running programs still name it.
    - name: Find what is off but installed
      ansible.builtin.command:
        argv: "{{ ['grep', '--files-with-matches', '--no-messages', 'gpuwfq', '/dev/null'] + gpuwfq_unwanted }}"
      register: gpuwfq_left
      check_mode: false
      changed_when: false
      failed_when: false

    - name: Take the files away
      ansible.builtin.file: { path: "{{ item }}", state: absent }
      loop: "{{ gpuwfq_left.stdout_lines | difference(gpuwfq_pam_files) }}"
      register: gpuwfq_taken

    - name: Take the PAM rule away
      ansible.builtin.lineinfile:
        path: "{{ item }}"
        regexp: "{{ gpuwfq_pam_rule }}|^# gpuwfq: "
        state: absent
      loop: "{{ gpuwfq_left.stdout_lines | intersect(gpuwfq_pam_files) }}"

    - name: Have systemd read its drop-ins
      ansible.builtin.systemd:
        daemon_reload: true
      when: gpuwfq_systemd | bool and (gpuwfq_written is changed or gpuwfq_taken is changed)
