- name: Write the settings
  ansible.builtin.template:
    src: cubicle.conf.j2
    dest: /etc/cubicle/cubicle.conf
    mode: "0644"
    validate: cubectl check %s
  notify: Restart the daemons

- name: Forward the sandboxes' packets
  ansible.builtin.copy:
    content: "net.ipv4.ip_forward = 1\n"
    dest: /etc/sysctl.d/60-cubicle.conf
    mode: "0644"
  when: cubicle_forwarding and (inventory_hostname == cubicle_control or 'node' in cubicle_roles)
  notify: Apply the kernel's settings

- name: Install the certificate
  when: cubicle_tls_certificate | length > 0
  block:
    - name: Make its folder
      ansible.builtin.file:
        path: /var/lib/cubicle/tls
        state: directory
        mode: "0755"

    # The daemons take the two up without a restart.
    - name: Copy it and its key
      ansible.builtin.copy:
        src: "{{ item.from }}"
        dest: /var/lib/cubicle/tls/{{ item.to }}
        group: "{{ item.group }}"
        mode: "{{ item.mode }}"
      diff: false
      loop:
        - {from: "{{ cubicle_tls_key }}", to: server.key, group: cubicle-tls, mode: "0640"}
        - {from: "{{ cubicle_tls_certificate }}", to: server.pem, group: root, mode: "0644"}
