- name: Install the binary
  ansible.builtin.copy:
    src: "{{ gpuwfq_binary }}"
    dest: "{{ gpuwfq_path }}"
    mode: "0755"
  diff: false
  register: gpuwfq_copied
  when: gpuwfq_binary | length > 0

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ gpuwfq_package }}"
    dest: /var/cache/gpuwfq.deb
    mode: "0644"
  diff: false
  register: gpuwfq_fetched
  when: gpuwfq_package | length > 0

# By its bytes and not its version, which two builds may share.
- name: Compare the installed binary with the package's
  ansible.builtin.shell: dpkg-deb --fsys-tarfile /var/cache/gpuwfq.deb | tar -xO ./usr/bin/gpuwfq | cmp -s - /usr/bin/gpuwfq
  register: gpuwfq_same
  check_mode: false
  changed_when: false
  failed_when: false
  when: gpuwfq_package | length > 0

- name: Note whether gpuwfq is new here
  ansible.builtin.set_fact:
    gpuwfq_new: "{{ gpuwfq_copied is changed or gpuwfq_fetched is changed or gpuwfq_same.rc | default(0) != 0 }}"

- name: Install the package
  ansible.builtin.command: dpkg --install /var/cache/gpuwfq.deb
  changed_when: true
  when: gpuwfq_package | length > 0 and gpuwfq_new | bool
