# One container per emulator, each with its own adb server and worker. Set-up: docs/androidworld.md.
# They cannot share a server, because AndroidWorld restarts it whenever a command fails.
# Add `--profile eight` for the eight of recipes/androidworld-paper.yaml.
name: android-coach

x-emulator: &emulator
  build:
    context: ../..
    dockerfile: examples/androidworld/Dockerfile
    args:
      IMAGE: ${ANDROID_WORLD_IMAGE:-android_world:latest}
  privileged: true  # as AndroidWorld's guide asks, for KVM
  init: true
  command: ${WORKER_ARGS:-}  # more key=value for the worker
  restart: unless-stopped  # the worker exits when its emulator is beyond repair, and this boots a new one
  stop_grace_period: 45s
  environment:
    COACH_WORKER_TOKEN: ${COACH_WORKER_TOKEN:?export a long random value, for the trainer too}

services:
  emulator-1: {<<: *emulator, ports: ["127.0.0.1:7101:7100"]}
  emulator-2: {<<: *emulator, ports: ["127.0.0.1:7102:7100"]}
  emulator-3: {<<: *emulator, ports: ["127.0.0.1:7103:7100"]}
  emulator-4: {<<: *emulator, ports: ["127.0.0.1:7104:7100"]}
  emulator-5: {<<: *emulator, ports: ["127.0.0.1:7105:7100"], profiles: [eight]}
  emulator-6: {<<: *emulator, ports: ["127.0.0.1:7106:7100"], profiles: [eight]}
  emulator-7: {<<: *emulator, ports: ["127.0.0.1:7107:7100"], profiles: [eight]}
  emulator-8: {<<: *emulator, ports: ["127.0.0.1:7108:7100"], profiles: [eight]}
