#!/usr/bin/env bash
# Boots the emulator with AndroidWorld's own script, then serves it in place of AndroidWorld's server.
set -euo pipefail

rm -rf "$HOME"/.android/avd/*.avd/*.lock  # left by the emulator that a restart killed
env -u COACH_WORKER_TOKEN /docker_setup/start_emu_headless.sh
adb root

cd /tmp  # the sources under / lack generated files that the installed package has
exec python3 -m rollout.worker androidworld setup=true "$@" --host 0.0.0.0 --exit-after 1
