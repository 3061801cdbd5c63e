"""AndroidLab's 138 tasks and its judges, read from the user's checkout."""

from rollout.devices.android.androidlab.device import AndroidLab as AndroidLab
