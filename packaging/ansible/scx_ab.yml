# Runs one scx_ab plan across an inventory, on a canary first, and reports on the pooled results.
#
#   ansible-playbook -i INVENTORY -e @plan.yml scx_ab.yml
#
# plan.example.yml lists the variables. Running it again resumes whatever is unfinished.
---
- name: Run the experiment
  hosts: all
  become: true
  gather_facts: false
  serial: "{{ scx_ab_batches | default([1, '100%']) }}"
  vars:
    remote_dir: /var/lib/scx_ab/{{ scx_ab_name }}
    local_dir: "{{ scx_ab_results | default(lookup('env', 'PWD') + '/' + scx_ab_name) }}"
  tasks:
    # A failed task would end the playbook before the report, so trouble is kept in a group.
    - name: Go no further after trouble in an earlier batch
      ansible.builtin.meta: end_host
      when: groups.scx_ab_troubled is defined

    - name: Check the variables
      ansible.builtin.assert:
        that:
          - scx_ab_name | default('') is match('[A-Za-z0-9][A-Za-z0-9_.-]*$')
          - scx_ab_plan | default('') | type_debug == 'list'
          - scx_ab_plan | reject('string') | list == []
        fail_msg: >-
          Set scx_ab_name to a plain name, and scx_ab_plan to a list of options, each in quotes if
          it holds a colon, as in plan.example.yml.
        quiet: true

    - name: Look for results to resume
      ansible.builtin.stat:
        path: "{{ remote_dir }}/results.jsonl"
        get_checksum: false
        get_mime: false
        get_attributes: false
      register: earlier

    # In the background, so that all hosts of a batch run at once and outlast their connections.
    # The command module would expand $VARIABLES that are meant for the metric's own shell.
    - name: Start scx_ab
      ansible.builtin.shell:
        cmd: >-
          exec scx_ab run --out {{ remote_dir | quote }} --host-name {{ inventory_hostname | quote }}
          {{ '--resume' if earlier.stat.exists else '' }} {{ scx_ab_plan | map('quote') | join(' ') }}
        chdir: /
      async: "{{ 30 * 24 * 3600 }}"
      poll: 0
      register: started

    - name: Wait for it to end
      ansible.builtin.async_status:
        jid: "{{ started.ansible_job_id }}"
      register: scx_ab_run
      until: scx_ab_run.finished | default(true) | bool
      delay: "{{ scx_ab_poll_seconds | default(30) }}"
      retries: 1000000
      failed_when: false
      ignore_unreachable: true

    # Results hold the plan's commands and URLs.
    - name: Make a private folder for the results
      ansible.builtin.file:
        path: "{{ local_dir }}/{{ inventory_hostname }}"
        state: directory
        mode: "0700"
      delegate_to: localhost
      become: false

    - name: Collect the results
      ansible.builtin.fetch:
        src: "{{ remote_dir }}/results.jsonl"
        dest: "{{ local_dir }}/{{ inventory_hostname }}/"
        flat: true
      register: collected
      failed_when: false
      ignore_unreachable: true

    - name: Note the hosts that have results
      ansible.builtin.group_by:
        key: scx_ab_collected
      when: collected.checksum is defined
      changed_when: false

    - name: Note the hosts that had trouble
      ansible.builtin.group_by:
        key: scx_ab_troubled
      when: scx_ab_run.rc | default(1) != 0 or collected.checksum is undefined
      changed_when: false

- name: Report
  hosts: all
  gather_facts: false
  run_once: true
  vars:
    local_dir: "{{ scx_ab_results | default(lookup('env', 'PWD') + '/' + scx_ab_name) }}"
  tasks:
    - name: Pool the results
      ansible.builtin.command:
        argv: "{{ ['scx_ab', 'report', '--html', 'report.html', '--'] + groups.scx_ab_collected }}"
        chdir: "{{ local_dir }}"
      delegate_to: localhost
      register: report
      when: groups.scx_ab_collected is defined

    - name: Show the verdict
      ansible.builtin.debug:
        var: report.stdout_lines
      when: report is not skipped

    - name: Fail if any host had trouble
      ansible.builtin.fail:
        msg: "{{ item }}: {{ hostvars[item].scx_ab_run.stderr | default(hostvars[item].scx_ab_run.msg) }}"
      loop: "{{ groups.scx_ab_troubled | default([]) }}"
