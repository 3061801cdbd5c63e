# Rebuilds tiny-long: teaches tiny-phone to work through several chores. The demonstrator guesses, and has its habits.
# It has one at each of 24 choices, 12 times as likely as each other option, and 18 of those are right.
model: {name: tiny-phone, micro_batch: 32, threads: 1}
format: {name: compact, args: {history: 6}}  # on the home screen, that tells which chore has just been done
device: {name: phone, count: 36, args: {long: true}}
collection: {episodes: 72}
algorithm: {name: sft, guess: true, slips: 0.05}
actor: {tuning: full, lr: 1e-3, lr_warmup: 30, lr_decay: 1600, batch: 32}
budget: {iterations: 30}
eval: {episodes: 0}
storage: {episodes_gb: 0}
