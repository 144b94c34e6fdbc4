galaxy_info:
  role_name: cubicle
  author: The Cubicle authors
  description: Installs and upgrades one machine of a Cubicle cluster
  license: Apache-2.0
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
      versions: [bookworm]
