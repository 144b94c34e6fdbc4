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

- name: Wait until they run
  ansible.builtin.command: cubectl status
  register: cubicle_status
  until: cubicle_status.rc == 0
  retries: 30
  delay: 2
  changed_when: false

- name: Wait until the scheduler hears from this machine
  ansible.builtin.command:
    argv: [cubectl, node, show, --json, "{{ cubicle_name }}"]
  delegate_to: "{{ cubicle_control }}"
  when: inventory_hostname != cubicle_control
  register: cubicle_member
  until: cubicle_member.rc == 0 and (cubicle_member.stdout | from_json).ready
  retries: 30
  delay: 2
  changed_when: false
