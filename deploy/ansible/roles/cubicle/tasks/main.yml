- name: Install or upgrade
  ansible.builtin.import_tasks: install.yml

- name: Configure
  ansible.builtin.import_tasks: configure.yml

- name: Join
  ansible.builtin.import_tasks: join.yml
  when: inventory_hostname != cubicle_control

- name: Take up what has changed
  ansible.builtin.meta: flush_handlers

- name: Start the daemons, now and at boot
  ansible.builtin.systemd:
    name: cubicle.target
    state: started
    enabled: true

# On the control machine it makes a sandbox. On another it waits until the scheduler can call it.
- name: Wait until this machine serves
  ansible.builtin.command: cubectl up
  changed_when: false
