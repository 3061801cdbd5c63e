# Teaches SmolLM2 the syntax, for miniwob-steps.yaml. The demonstrator guesses, and knows no task.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  micro_tokens: 700
  threads: 1
format: {name: elements, args: {system: "", history: 3}}  # cloning teaches the syntax, so the prompt need not
device: {name: miniwob, count: 4, args: {max_steps: 8}}
tasks:
  train:
    - click-button-sequence
    - click-checkboxes
    - click-collapsible
    - click-option
    - click-tab-2
    - enter-password
    - enter-text
    - login-user
    - navigate-tree
    - search-engine
collection: {episodes: 40, max_tokens: 24}
algorithm: {name: sft, guess: true, slips: 0}
actor: {lr: 1e-3, lr_warmup: 10, lr_decay: 160, batch: 8, rank: 32}
budget: {iterations: 12}
eval: {episodes: 0}
