# SSMA for a tiny planner on the phone. tiny-phone is its frozen grounder, made to start each reply with the step.
extends: phone.yaml
model: {name: tiny-planner, micro_batch: 32, threads: 1}
format: {name: compact-planner}
grounder:
  name: local
  args: {model: tiny-phone, format: compact, prefill: "{target} tap", max_tokens: 3}
tasks:
  train: [shop.add_to_cart, shop.remove_from_cart, chat.block_contact, travel.cancel_trip, ask, told]
collection: {episodes: 24, max_tokens: 16}
algorithm: {rounds: 4}
budget: {iterations: 3}
eval: {episodes: 240, every: 3}
