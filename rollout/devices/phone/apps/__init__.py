"""One file per app: its data, its screens, and its tasks with what they want."""

from rollout.devices.phone.apps import chat, music, planner, school, settings, shop, travel

APPS = {module.app.name: module.app for module in (shop, planner, chat, travel, settings, school, music)}
