# The model and settings of androidworld.yaml, on your own phone and tasks. Set-up: docs/adb.md.
extends: androidworld.yaml
device:
  name: adb  # with no addresses, the one device that adb lists
  args: {tasks: ../examples/adb_tasks.yaml}
  isolate: true
  quarantine_seconds: 10
eval: {episodes: 20}
