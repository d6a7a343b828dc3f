- id: leapp-check
  name: leapp check
  description: Checks leapp.yaml, in an environment that pre-commit installs.
  entry: leapp check
  language: python
  files: (^|/)leapp\.ya?ml$

- id: leapp-check-system
  name: leapp check
  description: Checks leapp.yaml with the `leapp` that is already installed, and so with your plug-in backends.
  entry: leapp check
  language: system
  files: (^|/)leapp\.ya?ml$
