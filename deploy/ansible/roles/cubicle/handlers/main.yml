- name: Restart the daemons
  ansible.builtin.command: systemctl try-restart cubicle.target
  changed_when: true

- name: Apply the kernel's settings
  ansible.builtin.command: /lib/systemd/systemd-sysctl /etc/sysctl.d/60-cubicle.conf
  changed_when: true
