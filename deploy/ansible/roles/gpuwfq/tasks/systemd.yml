- name: Install the units
  ansible.builtin.copy:
    # The package has its own.
    content: "{{ lookup('ansible.builtin.file', item, rstrip=false) | replace('=gpuwfq ', '=' ~ gpuwfq_path ~ ' ') }}"
    dest: /etc/systemd/system/{{ item }}
    mode: "0644"
  loop: [gpuwfq-restore.service, gpuwfq-agent.service, gpuwfq-mps.service, gpuwfq-tune.service, gpuwfq-tune.timer]
  register: gpuwfq_units
  when: gpuwfq_binary | length > 0

- name: Write their environment
  ansible.builtin.copy:
    content: |
      {% for name, value in gpuwfq_environment | combine({'GPUWFQ_AGENT_FLAGS': gpuwfq_agent_flags}) | dictsort %}
      {{ name }}={{ value | string | quote }}
      {% endfor %}
    dest: /etc/default/gpuwfq
    mode: "0644"
  register: gpuwfq_defaults

- name: Enable, start and restart them
  ansible.builtin.systemd:
    name: "{{ item.name }}"
    enabled: "{{ item.enabled | bool }}"
    state: "{{ (item.state if item.enabled | bool else 'stopped') or omit }}"
    daemon_reload: "{{ gpuwfq_units is changed }}"
  loop:
    - { name: gpuwfq-restore.service, enabled: true, state: "" }
    - name: gpuwfq-agent.service
      enabled: "{{ gpuwfq_agent }}"
      state: "{{ 'restarted' if gpuwfq_new | bool or gpuwfq_units is changed or gpuwfq_defaults is changed else 'started' }}"
    - { name: gpuwfq-tune.timer, enabled: "{{ gpuwfq_tune }}", state: started }
  loop_control:
    label: "{{ item.name }}"
  # Under --check, units that would have been installed are not there to ask about.
  when: not (ansible_check_mode and (gpuwfq_new | bool or gpuwfq_units is changed))
