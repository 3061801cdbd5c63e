"""Stand-ins for what needs an emulator. They say nothing about how real Android reacts."""
