# AndroidWorld-Generalization's unseen templates. Its lists are not published, so these 18 are drawn by us.
extends: androidworld-unseen-instance.yaml
split: {regimes: [template], share: 0.23}
