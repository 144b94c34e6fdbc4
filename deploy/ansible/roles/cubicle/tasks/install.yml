- name: Require the package
  ansible.builtin.assert:
    that: cubicle_package | basename is match('cubicle_[^_]+_amd64.deb$')
    fail_msg: Run deploy/build-package, or set cubicle_package to a file that it made.
    quiet: true

- name: Ask what is installed
  ansible.builtin.command: dpkg-query --show --showformat '${db:Status-Status} ${Version}' cubicle
  register: cubicle_installed
  check_mode: false
  changed_when: false
  failed_when: cubicle_installed.rc > 1

# On an upgrade, the package restarts the daemons one by one.
- name: Install this version
  when: cubicle_installed.stdout != 'installed ' + (cubicle_package | basename).split('_')[1]
  block:
    - name: Update apt's lists
      ansible.builtin.apt:
        update_cache: true
      when: cubicle_update_apt_cache

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ cubicle_package }}"
        dest: /var/cache/apt/archives/cubicle.deb
        mode: "0644"

    - name: Install the package
      ansible.builtin.apt:
        deb: /var/cache/apt/archives/cubicle.deb
        install_recommends: false

    - name: Remove the copy
      ansible.builtin.file:
        path: /var/cache/apt/archives/cubicle.deb
        state: absent
