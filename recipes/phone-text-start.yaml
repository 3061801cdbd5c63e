# SmolLM2 learns from one demonstration of each training template, and sees no held-out template or app.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, threads: 1}
format: {name: elements, args: {system: ""}}  # cloning teaches the syntax, so the prompt need not
device: {name: phone, count: 24, args: {named: true}}
split:
  regimes: [instance, template, app]
  templates: [held_out_template]
  apps: [school, music]
  test: 4
collection: {max_tokens: 10}
algorithm: {name: offline-sft}
data: {episodes: 25}
actor: {lr: 1e-3, lr_warmup: 5, lr_decay: 140, batch: 4}
budget: {iterations: 4}
eval: {episodes: 0}
