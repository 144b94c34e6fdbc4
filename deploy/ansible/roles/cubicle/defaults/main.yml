# The package, on the machine that runs Ansible, under the name that deploy/build-package gave it.
cubicle_package: "{{ lookup('fileglob', playbook_dir + '/../../build/packages/cubicle_*_amd64.deb') }}"
cubicle_update_apt_cache: true

cubicle_control: "{{ groups['cubicle_control'][0] }}"
# How the other machines reach this one.
cubicle_address: "{{ ansible_host | default(inventory_hostname) }}"
# What a machine that joins is called, and which of node, gateway and proxy it is.
cubicle_name: "{{ inventory_hostname_short }}"
cubicle_roles: [node]

# The content of cubicle.conf, as a mapping of sections. It is laid over cubicle_base_settings.
cubicle_settings: {}
cubicle_base_settings:
  cluster:
    address: "{{ cubicle_address }}"
  metrics:
    listen: 127.0.0.1:9470

# A certificate chain for the gateways and proxies, and its key. Empty: the cluster makes its own.
cubicle_tls_certificate: ""
cubicle_tls_key: ""

# Whether nodes get net.ipv4.ip_forward=1, which makes their sandboxes' network faster.
cubicle_forwarding: true
