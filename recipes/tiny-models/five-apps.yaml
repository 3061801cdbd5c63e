# Rebuilds tiny-five-apps. Unlike tiny-phone, it has seen no screen of the two held-out apps.
extends: warm-start.yaml
model: {name: five-apps-policy.yaml}
