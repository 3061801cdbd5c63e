# Online SSMA on three orders of four apps, and without rehearsal on the first. Its settings were chosen on other seeds.
recipe: ../phone-stages.yaml
seeds: [1421, 1422, 1423]
overrides: {continual.shuffle: true}
arms:
  ssma: {}
  no-rehearsal: {seeds: [1421], overrides: {continual.rehearse: false}}
