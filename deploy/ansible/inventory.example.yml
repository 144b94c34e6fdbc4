all:
  vars:
    cubicle_settings:
      api:
        domain: sandbox.example.com:8473
        listen_tls: 0.0.0.0:8472
      proxy:
        listen_tls: 0.0.0.0:8473
  children:
    cubicle_control:
      hosts:
        control: {ansible_host: 10.0.0.1}
    cubicle_members:
      hosts:
        node1: {ansible_host: 10.0.0.2}
        edge1: {ansible_host: 10.0.0.3, cubicle_roles: [gateway, proxy]}
