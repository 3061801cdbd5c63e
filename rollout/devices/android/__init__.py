"""Real Android: any phone through adb, and the AndroidWorld and AndroidLab benchmarks."""
