# SmolLM2 imitates nine demonstrations of each training template, and sees no held-out template or app.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, micro_tokens: 600, threads: 1}
format: {name: elements, args: {system: ""}}  # cloning teaches the syntax, so the prompt need not
device: {name: phone, count: 24, args: {named: true}}
split:
  regimes: [instance, template, app]
  templates: [held_out_template]
  apps: [school, music]
  test: 4
collection: {episodes: 25, max_tokens: 10}
algorithm: {name: sft, slips: 0}
actor: {lr: 1e-3, lr_warmup: 5, lr_decay: 260, batch: 6}
budget: {iterations: 9}
eval: {episodes: 0}
