# AndroidWorld-Generalization's five unseen apps. Then: python -m coach.adapt RUN --app tasks
extends: androidworld-unseen-instance.yaml
split:
  regimes: [app]
  apps: [audio recorder, clock, osmand, tasks, broccoli app]
