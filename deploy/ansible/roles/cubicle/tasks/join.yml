- name: Ask whether it has joined
  ansible.builtin.stat:
    path: /var/lib/cubicle/cluster/machine.json
  register: cubicle_joined

- name: Join with a new token
  when: not cubicle_joined.stat.exists
  block:
    - name: Make the token
      ansible.builtin.command:
        argv: [cubectl, node, token, --name, "{{ cubicle_name }}", --roles, "{{ cubicle_roles | join(',') }}"]
      delegate_to: "{{ cubicle_control }}"
      register: cubicle_token
      changed_when: true
      no_log: true

    - name: Use the token
      ansible.builtin.command:
        argv: [cubectl, join, "-", --name, "{{ cubicle_name }}", --address, "{{ cubicle_address }}", --no-start]
        stdin: "{{ cubicle_token.stdout }}"
      changed_when: true
