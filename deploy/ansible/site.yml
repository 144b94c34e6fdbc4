# Installs, changes or upgrades a cluster: the control machine first, then the others one at a time.
# It stops at the first machine that does not come back. No step ends a sandbox.
- name: Control machine
  hosts: cubicle_control
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles: [cubicle]

- name: Other machines
  hosts: cubicle_members
  become: true
  gather_facts: false
  serial: "{{ cubicle_batch | default(1) }}"
  any_errors_fatal: true
  roles: [cubicle]
